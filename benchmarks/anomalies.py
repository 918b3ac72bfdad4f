"""`AnomalyDetector` beside the usual detectors, on clean rows and with one broken sensor.

    python benchmarks/anomalies.py FOLDER {tables,log,contamination,speed}

Every model has budget 1 and one thread. The others' limits are set as filtrun's is, on five
held-out stretches of the training rows, but for those rows as they are. A *broken* sensor is a
random one in each row. In a normal row it is 10 standard deviations out, and in an anomaly it is
stuck at its training mean.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from timing import seconds

import filtrun

TABLES = ["ad_tep", "ad_cardio", "ad_mnist"]
RATES = (0.01, 0.05)
WINDOW = 10
FOLDS = 5
BROKEN_DEVIATIONS = 10
NEIGHBOURS = 5
CONTAMINATIONS = (0, 0.01, 0.03)
ANSWERS = ("predict", "decision_function", "certify")

# From rows to scores that are high for an anomaly.
Scorer = Callable[[np.ndarray], np.ndarray]
Line = tuple[str, dict[str, float]]


def isolation_forest(train: np.ndarray) -> Scorer:
    forest = IsolationForest(random_state=0).fit(train)
    return lambda X: -forest.score_samples(X)


def mahalanobis(train: np.ndarray) -> Scorer:
    scaler = StandardScaler().fit(train)
    precision = LedoitWolf().fit(scaler.transform(train)).precision_
    return lambda X: ((Z := scaler.transform(X)) @ precision * Z).sum(axis=1)


def nearest_neighbours(train: np.ndarray) -> Scorer:
    scaler = StandardScaler().fit(train)
    index = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(scaler.transform(train))
    return lambda X: index.kneighbors(scaler.transform(X))[0].mean(axis=1)


PEERS = {
    "isolation forest": isolation_forest,
    "Mahalanobis": mahalanobis,
    "nearest neighbours": nearest_neighbours,
}


def detector(rate: float) -> filtrun.AnomalyDetector:
    return filtrun.AnomalyDetector(budget=1, false_alarms=rate, n_jobs=1)


def held_out_limit(peer: Any, train: np.ndarray, rate: float, overlap: int = 0) -> float:
    scores = []
    for held in np.array_split(np.arange(len(train)), FOLDS):
        near = slice(max(held[0] - overlap, 0), held[-1] + 1 + overlap)
        scores.append(peer(np.delete(train, near, axis=0))(train[held]))
    return float(np.quantile(np.concatenate(scores), 1 - rate, method="weibull"))


def broken(X: np.ndarray, train: np.ndarray, is_anomaly: np.ndarray, sensor: Any) -> np.ndarray:
    """The rows with each one's `sensor` broken so as to raise a false alarm or hide a true one."""
    mean = train.mean(axis=0)
    values = np.where(is_anomaly[:, None], mean, X + BROKEN_DEVIATIONS * train.std(axis=0))
    return np.where(np.arange(X.shape[1]) == sensor[:, None], values, X)


def rates(is_anomaly: np.ndarray, alarm: np.ndarray, alarm_if_broken: np.ndarray) -> dict:
    return {
        "false alarms": alarm[~is_anomaly].mean(),
        "detected": alarm[is_anomaly].mean(),
        "false alarms, broken": alarm_if_broken[~is_anomaly].mean(),
        "detected, broken": alarm_if_broken[is_anomaly].mean(),
    }


def proved(is_anomaly: np.ndarray, band: Any, flagged: np.ndarray) -> dict:
    """What only filtrun has: the worst cases, and the rows with an alarm or a suspect."""
    either = (band.value <= 0) | flagged.any(axis=1)
    return {
        "false alarms, worst": (band.low <= 0)[~is_anomaly].mean(),
        "certified": (band.high <= 0)[is_anomaly].mean(),
        "either, normal": either[~is_anomaly].mean(),
        "either, anomalies": either[is_anomaly].mean(),
    }


def table(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training rows, the test rows, and which of those are anomalies."""
    file = np.load(folder / f"{name}.npz")
    return file["X_train"].astype(float), file["X_test"].astype(float), file["y_test"] == 1


def tables(folder: Path) -> Iterator[Line]:
    for name in TABLES:
        train, X, is_anomaly = table(folder, name)
        sensor = np.random.default_rng(0).integers(X.shape[1], size=len(X))
        bad = broken(X, train, is_anomaly, sensor)
        for rate in RATES:
            model = detector(rate).fit(train)
            band = model.margin_band(X)
            figures = {"AUC": roc_auc_score(is_anomaly, -band.value)}
            figures |= rates(is_anomaly, band.value <= 0, model.predict(bad) == -1)
            figures |= proved(is_anomaly, band, model.suspects(X).flagged)
            yield f"{name} at {rate:.0%}, filtrun", figures
            for label, peer in PEERS.items():
                score, limit = peer(train), held_out_limit(peer, train, rate)
                figures = {"AUC": roc_auc_score(is_anomaly, score(X))}
                figures |= rates(is_anomaly, score(X) > limit, score(bad) > limit)
                yield f"{name} at {rate:.0%}, {label}", figures


def tep_log(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The readings, the runs, and whether each row has a fault."""
    frame = pl.read_csv(folder / "raw" / f"tep_{part}.csv")
    readings = frame.drop("timestamp", "run", "state").to_numpy()
    return readings, frame["run"].to_numpy(), (frame["state"] != "normal").to_numpy()


def tep_model(folder: Path) -> tuple[filtrun.Windowed, np.ndarray]:
    """A detector of windows, and the normal readings that it was fitted to."""
    readings, _, is_faulty = tep_log(folder, "train")
    normal = readings[~is_faulty]
    return filtrun.Windowed(detector(RATES[0]), length=WINDOW).fit(normal), normal


def log(folder: Path) -> Iterator[Line]:
    """The TEP log in windows, where one sensor is broken for the whole of each run."""
    model, normal = tep_model(folder)
    readings, runs, is_faulty = tep_log(folder, "test")
    _, firsts, run = np.unique(runs, return_index=True, return_inverse=True)
    sensor = np.random.default_rng(0).integers(readings.shape[1], size=len(firsts))[run]
    is_full = np.arange(len(run)) - firsts[run] >= WINDOW - 1
    train = np.asarray(model.features(normal))[WINDOW - 1 :]
    X = np.asarray(model.features(readings, runs))[is_full]
    bad = np.asarray(model.features(broken(readings, normal, is_faulty, sensor), runs))[is_full]
    is_faulty = is_faulty[is_full]

    def on_the_curve(score: np.ndarray) -> dict:
        cut = np.quantile(score[~is_faulty], 1 - RATES[0], method="higher")
        auc = roc_auc_score(is_faulty, score)
        return {"AUC": auc, "detected at 1% on the curve": (score[is_faulty] > cut).mean()}

    inner = model.estimator_
    with warnings.catch_warnings(action="ignore"):  # The arrays lack the features' names.
        band = inner.margin_band(X)
        roc = filtrun.certified_roc(inner, X, np.where(is_faulty, -1, 1))
        figures = on_the_curve(-band.value)
        figures["certified there"] = roc.certified[roc.index_at(RATES[0])]
        figures |= rates(is_faulty, band.value <= 0, inner.predict(bad) == -1)
    figures |= proved(is_faulty, band, model.suspects(readings, runs).flagged[is_full])
    yield "filtrun", figures
    for label, peer in PEERS.items():
        score, limit = peer(train), held_out_limit(peer, train, RATES[0], WINDOW - 1)
        yield label, on_the_curve(score(X)) | rates(is_faulty, score(X) > limit, score(bad) > limit)


def contamination(folder: Path) -> Iterator[Line]:
    """Some of the test anomalies are moved among the training rows."""
    for name in TABLES:
        train, X, is_anomaly = table(folder, name)
        rng = np.random.default_rng(0)
        moved = rng.permutation(np.flatnonzero(is_anomaly))[: int(CONTAMINATIONS[-1] * len(train))]
        test, is_anomaly = np.delete(X, moved, axis=0), np.delete(is_anomaly, moved)
        for share in CONTAMINATIONS:
            added = X[moved[: int(share * len(train))]]
            mixed = np.insert(train, rng.integers(len(train), size=len(added)), added, axis=0)
            for rate in RATES:
                with warnings.catch_warnings(action="ignore"):  # It says that it found them.
                    score = detector(rate).fit(mixed).decision_function(test)
                figures = {"AUC": roc_auc_score(is_anomaly, -score)}
                figures["detected"] = (score[is_anomaly] <= 0).mean()
                yield f"{name} at {rate:.0%}, with {share:.0%} anomalies", figures


def speed(folder: Path) -> Iterator[Line]:
    """How many times as fast as the isolation forest's `predict` or `fit`, on the test rows."""
    cases = {name: (*table(folder, name)[:2], None) for name in TABLES}
    model, normal = tep_model(folder)
    readings, runs, _ = tep_log(folder, "test")
    windows = np.nan_to_num(np.asarray(model.features(readings, runs)))
    train = np.asarray(model.features(normal))[WINDOW - 1 :]
    cases["TEP windows"] = train, windows, model.estimator_.groups
    for name, (train, X, groups) in cases.items():
        ours = detector(RATES[0]).set_params(groups=groups)
        forest = IsolationForest(random_state=0)
        fit, their_fit = (seconds(partial(each.fit, train)) for each in (ours, forest))
        theirs = seconds(partial(forest.predict, X))
        figures = {each: theirs / seconds(partial(getattr(ours, each), X)) for each in ANSWERS}
        one_row, their_row = (seconds(partial(each.predict, X[:1])) for each in (ours, forest))
        yield name, figures | {"predict, one row": their_row / one_row, "fit": their_fit / fit}


def main() -> None:
    parts = {each.__name__: each for each in (tables, log, contamination, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .npz files, with the TEP log under raw/")
    parser.add_argument("part", choices=parts)
    args = parser.parse_args()
    with threadpool_limits(1):
        for name, figures in parts[args.part](args.folder):
            shown = "; ".join(f"{what} {figure:.3f}" for what, figure in figures.items())
            print(f"{name}: {shown}", flush=True)


if __name__ == "__main__":
    main()
