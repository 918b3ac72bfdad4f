"""The erasure models: the network, LightGBM frozen and refitted, regression, and speed.

    python benchmarks/erasure.py FOLDER network|frozen|refitted|regression|speed [--only NAME ...]

Recordings, and the TEP log in FOLDER/raw, become the features that `Windowed` derives. A frozen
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
from datasets import Data
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing
from threadpoolctl import threadpool_limits
from timing import seconds
from windows import RAW_NAMES, Readings, certified_rows, read, sensors_of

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
QUARTERS = 4
STRETCHES_A_QUARTER = 3
TIMED_ERASURES = 200_000
LIGHTGBM = {"verbose": -1, "random_state": 0, "n_jobs": 1}

Loader = Callable[[str], Data]


def features(readings: Readings, sensors: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, Any]:
    """What `Windowed` gives its model: each full window's features and label, and their groups."""
    windows = readings.windows(sensors)
    is_full = windows.is_full
    groups = np.array(windows.windowing.unit_settings["groups"])
    return windows.numbers()[is_full], readings.y[is_full], groups


def load(folder: Path, validation: bool, name: str) -> Data:
    if name in RAW_NAMES:
        sensors = sensors_of(folder, name)
        train, test = (features(read(folder, name, part), sensors) for part in ("train", "test"))
        data = Data(name, *train[:2], *test)
    else:
        data = datasets.load(name, folder)
    if np.ndim(data.X_train) == 3:  # Recordings of one reading each are a table.
        train, test = (each.squeeze(axis=2).astype(float) for each in (data.X_train, data.X_test))
        data = replace(data, X_train=train, X_test=test)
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
    """Clean and certified."""
    rows = certified_rows(model, len(data.y_test))
    found = model.certify(data.X_test[rows])
    certified = found.certified_accuracy(data.y_test[rows], model.budget_)
    return np.array([model.score(data.X_test, data.y_test), certified])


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
