"""The erasure models: the network, LightGBM frozen and refitted, regression, and speed.

    python benchmarks/erasure.py FOLDER network|frozen|refitted|regression|speed [--only NAME ...]

A set of recordings, and the TEP log in FOLDER/raw, become ten statistics for each channel. A frozen
LightGBM learns from three quarters of the training rows, and the rule is fitted on the rest. With
--validation, a quarter of the training rows stands in for the test rows.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import polars as pl
from datasets import Data
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing
from threadpoolctl import threadpool_limits
from timing import seconds

import filtrun
from filtrun.data.training_rows import stretch_folds

SENSOR_CASES = [
    ("hydraulic", 1),
    ("hydraulic", 2),
    ("daily_sports", 1),
    ("daily_sports", 2),
    ("gas", 2),
    ("myo", 1),
    ("natops", 1),
]
WRAPPED_CASES = ["hydraulic", "natops", "daily_sports", "tep", "spambase", "wall_robot"]
REGRESSION_CASES = ["ames", "communities_crime", "residential_building"]
TEP_WINDOW = 10
QUARTERS = 4
STRETCHES_A_QUARTER = 3
TIMED_ERASURES = 200_000
LIGHTGBM = {"verbose": -1, "random_state": 0, "n_jobs": 1}

Loader = Callable[[str], Data]


def statistics(windows: np.ndarray) -> np.ndarray:
    """Ten for each channel of rows × channels × time, one channel after another."""
    mean = windows.mean(axis=2)
    crossings = np.diff(np.sign(windows - mean[..., None])) != 0
    found = [mean, windows.std(axis=2), windows.min(axis=2), windows.max(axis=2)]
    found += [np.abs(np.diff(windows)).mean(axis=2), crossings.mean(axis=2)]
    found += [quarter.mean(axis=2) for quarter in np.array_split(windows, QUARTERS, axis=2)]
    return np.stack(found, axis=2).reshape(len(windows), -1)


def tep_windows(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each window within a run, and the state at its last row."""
    runs = pl.read_csv(path).partition_by("run")
    channels = [run.drop("timestamp", "run", "state").to_numpy() for run in runs]
    windows = [np.lib.stride_tricks.sliding_window_view(each, TEP_WINDOW, 0) for each in channels]
    states = [run["state"].to_numpy()[TEP_WINDOW - 1 :] for run in runs]
    return np.concatenate(windows), np.concatenate(states)


def load(folder: Path, validation: bool, name: str) -> Data:
    if name == "tep":
        train, test = (
            tep_windows(folder / "raw" / f"tep_{part}.csv") for part in ("train", "test")
        )
        data = Data(name, *train, *test)
    else:
        data = datasets.load(name, folder)
    if np.ndim(data.X_train) == 3:
        channels, length = data.X_train.shape[1:]
        reduce = statistics if length > 1 else partial(np.squeeze, axis=2)
        train, test = (reduce(each.astype(float)) for each in (data.X_train, data.X_test))
        sensors = np.arange(channels) if data.groups is None else data.groups
        data = replace(
            data, X_train=train, X_test=test, groups=sensors.repeat(train.shape[1] // channels)
        )
    return split(data) if validation else data


def split(data: Data) -> Data:
    """The training rows alone, with a quarter of each class in stretches as the test rows."""
    is_quantity = data.name in REGRESSION_CASES
    index = np.unique(data.y_train * 0 if is_quantity else data.y_train, return_inverse=True)[1]
    is_held = stretch_folds(index, QUARTERS, STRETCHES_A_QUARTER) == 1
    parts = [
        _safe_indexing(each, rows)
        for rows in (~is_held, is_held)
        for each in (data.X_train, data.y_train)
    ]
    return Data(data.name, *parts, data.groups)


def accuracies(model: Any, data: Data) -> np.ndarray:
    found = model.certify(data.X_test)
    return np.array([found.certified_accuracy(data.y_test, k) for k in (0, model.budget_)])


def network(data_of: Loader, names: list[str], seeds: int) -> Iterator[tuple[str, list[float]]]:
    print("| Data, budget | Evidence, clean | Certified | Network, clean | Certified |")
    for name, budget in (case for case in SENSOR_CASES if case[0] in names):
        data = data_of(name)
        figures = []
        for kind in (filtrun.EvidenceClassifier, filtrun.ErasureClassifier):
            models = (kind(budget=budget, groups=data.groups, random_state=s) for s in range(seeds))
            runs = [accuracies(model.fit(data.X_train, data.y_train), data) for model in models]
            figures.extend(np.mean(runs, axis=0))
        yield f"{name}, {budget}", figures


def guarded(data: Data) -> tuple[Any, Any]:
    parts = split(data)
    trees = LGBMClassifier(**LIGHTGBM).fit(parts.X_train, parts.y_train)
    model = filtrun.ErasureClassifier(FrozenEstimator(trees), groups=data.groups)
    return trees, model.fit(parts.X_test, parts.y_test)


def frozen(data_of: Loader, names: list[str], _: int) -> Iterator[tuple[str, list[float]]]:
    print("| Data | LightGBM | Slack | Guarded, clean | Certified |")
    for data in map(data_of, (name for name in WRAPPED_CASES if name in names)):
        trees, model = guarded(data)
        own = trees.score(data.X_test, data.y_test)
        yield data.name, [own, model.slack_, *accuracies(model, data)]


def refitted(data_of: Loader, names: list[str], _: int) -> Iterator[tuple[str, list[float]]]:
    print("| Data | LightGBM, refitted | Slack | Guarded, clean | Certified |")
    for data in map(data_of, (name for name in WRAPPED_CASES if name in names)):
        model = filtrun.ErasureClassifier(LGBMClassifier(**LIGHTGBM), groups=data.groups)
        own = model.fit(data.X_train, data.y_train).estimator_.score(data.X_test, data.y_test)
        yield data.name, [own, model.slack_, *accuracies(model, data)]


def regression(data_of: Loader, names: list[str], seeds: int) -> Iterator[tuple[str, list[float]]]:
    models = ("Evidence", "FilTrun", "Network", "At slack 0", "Frozen")
    print("| Data | LightGBM |", *(f"{name} | Worst |" for name in models))
    for data in map(data_of, (name for name in REGRESSION_CASES if name in names)):
        constant = np.abs(data.y_test - np.median(data.y_train)).mean()

        def errors(model: Any, data: Data = data) -> np.ndarray:
            band = model.certify(data.X_test)
            return np.mean(
                [np.abs(band.value - data.y_test), band.worst_error(data.y_test)], axis=1
            )

        parts = split(data)
        trees = LGBMRegressor(**LIGHTGBM).fit(parts.X_train, parts.y_train)
        figures = [np.abs(trees.predict(data.X_test) - data.y_test).mean()]
        tight = partial(filtrun.ErasureRegressor, slack=0)
        for kind in (
            filtrun.EvidenceRegressor,
            filtrun.FilTrunRegressor,
            filtrun.ErasureRegressor,
            tight,
        ):
            fits = (kind(budget=1, random_state=seed) for seed in range(seeds))
            figures.extend(np.mean([errors(m.fit(data.X_train, data.y_train)) for m in fits], 0))
        model = filtrun.ErasureRegressor(FrozenEstimator(trees)).fit(parts.X_test, parts.y_test)
        yield data.name, list(np.append(figures, errors(model)) / constant)


def speed(data_of: Loader, names: list[str], _: int) -> Iterator[tuple[str, list[float]]]:
    """On one core. LightGBM's time on all the erased rows is taken on as many whole ones."""
    print("| Data | Units | certify / erased rows | predict / LightGBM | Network / products |")
    for data in map(data_of, (name for name in WRAPPED_CASES if name in names)):
        trees, model = guarded(data)
        own = filtrun.ErasureClassifier(groups=data.groups, n_jobs=1).fit(
            data.X_train, data.y_train
        )
        erasures = len(model.rule_.erasures.sets)
        rng = np.random.default_rng(0)
        units = len(model.units_)
        few, some = (rng.choice(data.X_test, TIMED_ERASURES // each) for each in (erasures, units))
        with threadpool_limits(1):
            a_row = seconds(partial(trees.predict_proba, few.repeat(erasures // 4, 0))) / (
                erasures // 4
            )
            certify = seconds(partial(model.certify, few)) / (a_row * erasures)
            predict = seconds(partial(model.predict, some)) / seconds(partial(trees.predict, some))
            many = few.repeat(10, axis=0)
            products = seconds(partial(matrix_products, own, len(many)))
            yield (
                data.name,
                [units, certify, predict, seconds(partial(own.certify, many)) / products],
            )


def matrix_products(model: Any, rows: int, at_once: int = 512) -> None:
    """The network's, for so many rows and all of their erasures, on data that is in the cache."""
    pairs = rows * len(model.rule_.erasures.sets)
    for layer, count in (
        ("branch", rows),
        ("hidden", pairs),
        ("output", pairs),
    ):
        weights = model.rule_.arrays[f"network.{layer}_weights"].astype(np.float32)
        for matrix in weights.reshape(-1, *weights.shape[-2:]):
            inputs, outputs = (np.ones((at_once, width), np.float32) for width in matrix.shape)
            for _ in range(count // at_once):
                np.dot(inputs, matrix, out=outputs)


def main() -> None:
    tables = {each.__name__: each for each in (network, frozen, refitted, regression, speed)}
    names = sorted({*dict(SENSOR_CASES), *WRAPPED_CASES, *REGRESSION_CASES})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .npz files")
    parser.add_argument("table", choices=tables)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # The figures show what they warn of.
    lines = []
    data_of = partial(load, args.folder, args.validation)
    for name, figures in tables[args.table](data_of, args.only, args.seeds):
        lines.append(figures)
        print(f"| {name} |", *(f"{figure:.3f} |" for figure in figures), flush=True)
    print("| Mean |", *(f"{figure:.3f} |" for figure in np.mean(lines, axis=0)))


if __name__ == "__main__":
    main()
