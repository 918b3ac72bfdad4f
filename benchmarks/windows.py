"""`Windowed` on raw recordings and on the TEP log, beside LightGBM and MiniRocket.

    python benchmarks/windows.py FOLDER accuracy|flicker|suspects|speed [--only NAME ...]

The budget is one sensor. A *broken* sensor reads 0, or 1,000 times its value, for a whole window.
Only full windows are scored. With --validation no test row is read: folds of the training rows
stand in, which are subjects for myo, and for TEP stretches of each run. MiniRocket needs aeon.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from lightgbm import LGBMClassifier
from sklearn.linear_model import RidgeClassifier, RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from timing import seconds

import filtrun
from filtrun.windows.features import FOR_LOGS, Windows, training_windows

RAW_NAMES = ["natops", "myo", "tep"]
TEP_WINDOW = 10
QUARTERS = 4
FOLDS = {"natops": 5, "myo": 3}
HELD_QUARTERS = (1, 3)
BREAKS = (0, 1000)
# Each sensor is broken in so many windows, evenly spaced.
BROKEN_WINDOWS = 300
# A wrapped LightGBM is certified on as many windows as have so many erasures in all.
WRAPPED_ERASURES = 2_250_000
# MiniRocket's penalty is one of these, chosen on so many windows.
PENALTIES = np.logspace(-3, 3, 10)
PENALTY_WINDOWS = 1500
SMOOTHS = (1, 5, 9)
TIMED_LENGTHS = (10, 100, 1000)
TIMED_CHANNELS = (4, 52)
TIMED_ROWS = 20_000
LIGHTGBM = {"verbose": -1, "n_jobs": 1}

Lines = Iterator[tuple[str, Any]]


@dataclass(frozen=True)
class Readings:
    """Recordings, as rows × channels × time, or a log with runs that are each in one piece."""

    X: np.ndarray
    y: np.ndarray
    runs: np.ndarray | None = None
    length: int | None = None

    def take(self, rows: np.ndarray) -> "Readings":
        """The rows in a mask. Where it cuts a run, a new one starts."""
        if self.runs is None:
            return Readings(self.X[rows], self.y[rows])
        runs = self.runs + np.cumsum(~rows)
        return replace(self, X=self.X[rows], y=self.y[rows], runs=runs[rows])

    def windows(self, groups: np.ndarray | None = None) -> Windows:
        return training_windows(self.X, self.runs, self.length, groups)

    def full_windows(self) -> "Readings":
        """Each full window as a recording, with the label of its last row."""
        if self.length is None:
            return self
        ends = np.flatnonzero(self.windows().is_full)
        views = np.lib.stride_tricks.sliding_window_view(self.X, self.length, axis=0)
        return Readings(views[ends + 1 - self.length], self.y[ends])

    def spread(self, count: int) -> "Readings":
        """Up to so many recordings, evenly spaced."""
        rows = evenly_spaced(count, len(self.y))
        return Readings(self.X[rows], self.y[rows])


@dataclass(frozen=True)
class Case:
    """Rows to fit, rows to score, and each channel's sensor."""

    train: Readings
    test: Readings
    sensors: np.ndarray


def read(folder: Path, name: str, part: str) -> Readings:
    if name != "tep":
        file = np.load(folder / f"{name}.npz")
        return Readings(file[f"X_{part}"].astype(float), file[f"y_{part}"])
    log = pl.read_csv(folder / "raw" / f"tep_{part}.csv")
    channels = log.drop("timestamp", "run", "state").to_numpy()
    runs = log["run"].rle_id().to_numpy().astype(int)
    return Readings(channels, log["state"].to_numpy().astype(str), runs, TEP_WINDOW)


def sensors_of(folder: Path, name: str) -> np.ndarray:
    """Each channel's sensor."""
    groups = None if name == "tep" else np.load(folder / f"{name}.npz").get("groups")
    return np.arange(read(folder, name, "train").X.shape[1]) if groups is None else groups


def held_rows(folder: Path, name: str, train: Readings) -> list[np.ndarray]:
    """The mask of each validation fold."""
    rows = np.arange(len(train.y))
    if train.runs is not None:
        place = rows - train.runs.searchsorted(train.runs)
        quarter = place * QUARTERS // np.bincount(train.runs)[train.runs]
        return [quarter == each for each in HELD_QUARTERS]
    subject = np.load(folder / f"{name}.npz").get("subject_train")
    fold = rows * FOLDS[name] // len(rows) if subject is None else subject % FOLDS[name]
    return [fold == each for each in range(FOLDS[name])]


def cases(folder: Path, validation: bool, name: str) -> list[Case]:
    train = read(folder, name, "train")
    sensors = sensors_of(folder, name)
    if not validation:
        return [Case(train, read(folder, name, "test"), sensors)]
    folds = held_rows(folder, name, train)
    return [Case(train.take(~held), train.take(held), sensors) for held in folds]


def windowed(kind: Callable[..., Any], case: Case, seed: int) -> Any:
    inner = kind(budget=1, groups=case.sensors, random_state=seed, n_jobs=1)
    return filtrun.Windowed(inner, case.train.length).fit(
        case.train.X, case.train.y, case.train.runs
    )


def lightgbm(case: Case, seed: int) -> Any:
    """On the features that a `Windowed` has for these rows."""
    features = windowed(filtrun.EvidenceClassifier, case, seed).features
    trees = LGBMClassifier(random_state=seed, **LIGHTGBM)
    train = case.train.full_windows()
    return make_pipeline(FunctionTransformer(features), trees).fit(train.X, train.y)


def minirocket(case: Case, seed: int) -> Any:
    """As aeon's classifier, but that takes many minutes to choose its penalty on all of myo."""
    from aeon.transformations.collection.convolution_based import MiniRocket

    train = case.train.full_windows()
    transform = make_pipeline(MiniRocket(random_state=seed), StandardScaler(with_mean=False))
    features = transform.fit_transform(train.X)
    some = evenly_spaced(PENALTY_WINDOWS, len(features))
    penalty = RidgeClassifierCV(PENALTIES).fit(features[some], train.y[some]).alpha_
    return make_pipeline(transform, RidgeClassifier(penalty).fit(features, train.y))


OWN_MODELS = {
    "evidence": partial(windowed, filtrun.EvidenceClassifier),
    "network": partial(windowed, filtrun.ErasureClassifier),
}
MODELS = OWN_MODELS | {
    "guarded": partial(windowed, partial(filtrun.ErasureClassifier, LGBMClassifier(**LIGHTGBM))),
    "lightgbm": lightgbm,
    "minirocket": minirocket,
}


def evenly_spaced(count: int, rows: int) -> np.ndarray:
    """Up to `count` of so many rows."""
    return np.unique(np.arange(count) * rows // count)


def certified_rows(model: Any, rows: int) -> np.ndarray:
    """All rows, or fewer where a wrapped model would have to answer too many erasures."""
    if getattr(model, "estimator_", None) is None:
        return np.arange(rows)
    return evenly_spaced(WRAPPED_ERASURES // len(model.rule_.erasures.sets), rows)


def certified(model: Any, test: Readings) -> float:
    if not isinstance(model, filtrun.Windowed):
        return np.nan
    rows = certified_rows(model.estimator_, len(test.y))
    return model.certify(test.X[rows]).certified_accuracy(test.y[rows], budget=1)


def with_a_broken_sensor(model: Any, test: Readings, sensors: np.ndarray) -> list[float]:
    """The mean accuracy over all sensors and breaks, and that with each row's worst."""
    is_right = [
        model.predict(test.X * np.where(sensors == sensor, factor, 1)[:, None]) == test.y
        for sensor in np.unique(sensors)
        for factor in BREAKS
    ]
    return [np.mean(is_right), np.all(is_right, axis=0).mean()]


def fits(args: argparse.Namespace, name: str, model: str) -> Iterator[tuple[Any, Case]]:
    for case in cases(args.folder, args.validation, name):
        for seed in range(args.seeds):
            yield MODELS[model](case, seed), case


def own_models(args: argparse.Namespace) -> list[str]:
    return [model for model in args.models if model in OWN_MODELS]


def accuracy(args: argparse.Namespace) -> Lines:
    print("| Data, model | Clean | Certified | One broken, mean | Each row's worst |")

    def figures(model: Any, case: Case) -> list[float]:
        test = case.test.full_windows()
        broken = with_a_broken_sensor(model, test.spread(BROKEN_WINDOWS), case.sensors)
        return [np.mean(model.predict(test.X) == test.y), certified(model, test), *broken]

    for name in args.only:
        for model in args.models:
            yield f"{name}, {model}", [figures(*fit) for fit in fits(args, name, model)]


def flicker(args: argparse.Namespace) -> Lines:
    """On TEP. A change is counted between two normal rows that follow each other in a run."""
    print("| Model, smooth | Changes in 1,000 normal rows | Clean | Certified |")

    def figures(model: Any, test: Readings, smooth: int) -> list[float]:
        model.smooth_ = smooth  # It has no part in the fit.
        found = model.certify(test.X, test.runs)
        is_full = test.windows().is_full
        is_normal = is_full & (test.y == "normal")
        changes = (found.label[1:] != found.label[:-1])[is_normal[1:] & is_normal[:-1]]
        is_right = (found.label == test.y)[is_full]
        is_proved = is_right & (found.radius[is_full] >= 1)
        return [1000 * changes.mean(), is_right.mean(), is_proved.mean()]

    for name in own_models(args):
        fitted = list(fits(args, "tep", name))
        for smooth in SMOOTHS:
            yield f"{name}, {smooth}", [figures(model, case.test, smooth) for model, case in fitted]


def suspects(args: argparse.Namespace) -> Lines:
    """On TEP. A frozen channel keeps its window's first reading."""
    print(
        "| Model | Channels that normally move | Frozen and flagged | Of all channels "
        "| Clean windows with a flag | Normal ones |"
    )

    def figures(model: Any, case: Case) -> list[float]:
        train, test = case.train.full_windows(), case.test.full_windows()
        moves = (np.ptp(train.X[train.y == "normal"], axis=2) > 0).all(axis=0)
        some = test.spread(BROKEN_WINDOWS).X
        flagged = np.empty(len(moves))
        for channel in range(len(moves)):
            stuck = some.copy()
            stuck[:, channel] = some[:, channel, :1]
            flagged[channel] = model.suspects(stuck).flagged[:, channel].mean()
        has_flag = model.suspects(test.X).flagged.any(axis=1)
        false_flags = has_flag.mean(), has_flag[test.y == "normal"].mean()
        return [moves.sum(), flagged[moves].mean(), flagged.mean(), *false_flags]

    for name in own_models(args):
        yield name, [figures(*fit) for fit in fits(args, "tep", name)]


def rolling_features(log: pl.DataFrame, length: int) -> pl.DataFrame:
    """`FOR_LOGS`, by Polars. A lazy query works out the parts that they share only once."""
    x = pl.all()
    mean = x.rolling_mean(length)
    deviation = x.rolling_std(length, ddof=0)
    step = x.diff().abs().rolling_mean(length - 1)
    found = {
        "last": x,
        "mean": mean,
        "deviation": deviation,
        "minimum": x.rolling_min(length),
        "maximum": x.rolling_max(length),
        "step": step,
        "roughness": step / deviation,
    }
    for quarter in range(QUARTERS):
        start, stop = (each * length // QUARTERS for each in (quarter, quarter + 1))
        found[f"quarter {quarter + 1}"] = x.rolling_mean(stop - start).shift(length - stop) - mean
    return log.lazy().select(found[name].name.suffix(f": {name}") for name in FOR_LOGS).collect()


def speed(args: argparse.Namespace) -> Lines:
    """Deriving features takes one core. Set POLARS_MAX_THREADS=1 to give Polars the same."""
    print(f"| Channels, length | Polars on {pl.thread_pool_size()} threads / features |")
    for channels in TIMED_CHANNELS:
        log = pl.DataFrame(np.random.default_rng(0).normal(size=(TIMED_ROWS, channels)))
        for length in TIMED_LENGTHS:
            start = log[: 2 * length]
            model = filtrun.Windowed(filtrun.ClippedClassifier(budget=1), length)
            model.fit(start, np.arange(len(start)) % 2)
            ours, theirs = partial(model.features, log), partial(rolling_features, log, length)
            np.testing.assert_allclose(ours()[length:], theirs()[length:], atol=1e-9)
            yield f"{channels}, {length}", [[seconds(theirs) / seconds(ours)]]

    print("\n| Model, on TEP | push / one-row certify | push, in microseconds |")
    case = cases(args.folder, args.validation, "tep")[0]
    for name in own_models(args):
        yield name, [push_times(MODELS[name](case, 0), case.test.X[:BROKEN_WINDOWS])]


def push_times(model: Any, log: np.ndarray) -> list[float]:
    """Both sides answer the same rows, since the time of an answer depends on its row."""
    live = model.stream()
    features = model.features(np.vstack([log, log]))[len(log) :, None]
    push = seconds(lambda: [live.push(row) for row in log])
    certify = seconds(lambda: [model.estimator_.certify(row) for row in features])
    return [push / certify, 1e6 * push / len(log)]


def main() -> None:
    tables = {each.__name__: each for each in (accuracy, flicker, suspects, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .npz files, with the TEP log in raw/")
    parser.add_argument("table", choices=tables)
    parser.add_argument("--only", nargs="+", choices=RAW_NAMES, default=RAW_NAMES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # The figures show what they warn of.
    for name, runs in tables[args.table](args):
        print(f"| {name} |", *(f"{each:.3f} |" for each in np.mean(runs, axis=0)), flush=True)


if __name__ == "__main__":
    main()
