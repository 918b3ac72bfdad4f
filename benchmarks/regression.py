"""Clean and worst-case error of the two regressors, beside FPA's median and plain LightGBM.

    python benchmarks/regression.py FOLDER [--only NAME ...] [--speed]

FOLDER has a NAME.npz for each table, as `datasets.py` describes. Every model is given the budget
and nothing else, and makes its choices on training rows. Errors are mean absolute errors on the
test rows, as shares of that of the training rows' median.
"""

import argparse
from functools import cache
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from fpa import TREES, blocks_of_columns
from lightgbm import LGBMRegressor
from sklearn.model_selection import KFold
from sklearn.utils import _safe_indexing
from timing import seconds

from filtrun import EvidenceRegressor, FilTrunRegressor, VoteRegressor
from filtrun.regression.target_rows import row_losses
from filtrun.selection.choice import choose_model
from filtrun.selection.splits import LabelledRows
from filtrun.task import REGRESSION

BUDGETS = {"ames": 3, "communities_crime": 3, "residential_building": 3, "tecator": 5}
OURS = {"evidence": EvidenceRegressor, "filtrun": FilTrunRegressor}
# FPA's paper counts a price as right if it is within this share of the true one.
PRICE_TOLERANCE = 0.15
# FPA tries this many submodels for each unit of the budget, and one more.
SUBMODELS_A_CHANGE = (2, 4, 6, 8, 12)
OBJECTIVES = ("l2", "l1")
# A table with fewer rows is tuned on four folds, and a longer one on one of them.
FEW_ROWS = 400
TIMED_ROWS = 20_000
# Every model has one thread.
LIGHTGBM = {"verbose": -1, "random_state": 0, "n_jobs": 1}


def median_fpa(X: Any, submodels: int, budget: int, **settings: Any) -> VoteRegressor:
    """Feature partition aggregation (Hammoudeh and Lowd) on random blocks of X's columns."""
    blocks = blocks_of_columns(np.arange(X.shape[1]), submodels)
    return VoteRegressor(LGBMRegressor(**LIGHTGBM, **settings), budget, blocks, n_jobs=1)


def tuned_fpa(X: Any, y: np.ndarray, budget: int) -> VoteRegressor:
    """FPA with the submodels, then the trees and their loss, that do best on held-out rows."""
    folds = list(KFold(4, shuffle=True, random_state=0).split(y))
    folds = folds if len(y) < FEW_ROWS else folds[:1]
    kinds = [{**trees, "objective": objective} for trees in TREES for objective in OBJECTIVES]

    @cache
    def loss(count: int, kind: int) -> float:
        total = 0.0
        for train, test in folds:
            model = median_fpa(X, count, budget, **kinds[kind])
            model.fit(_safe_indexing(X, train), y[train])
            band = model.certify(_safe_indexing(X, test))
            total += row_losses(band.value, band.low, band.high, y[test]).sum()
        return total

    counts = [times * budget + 1 for times in SUBMODELS_A_CHANGE]
    count = min(counts, key=lambda count: loss(count, 0))
    kind = min(range(len(kinds)), key=lambda kind: loss(count, kind))
    return median_fpa(X, count, budget, **kinds[kind]).fit(X, y)


def share_within(low: np.ndarray, high: np.ndarray, log_price: np.ndarray) -> float:
    """The share of rows whose whole range of log prices is close enough to the true one."""
    above = low - log_price >= np.log(1 - PRICE_TOLERANCE)
    below = high - log_price <= np.log(1 + PRICE_TOLERANCE)
    return float(np.mean(above & below))


def compare(data: datasets.Data, budget: int, with_speed: bool) -> np.ndarray:
    """Print one table's figures. Returns the chosen model's two errors over FPA's."""
    train = (data.X_train, data.y_train)
    y = data.y_test
    constant = np.abs(y - np.median(data.y_train)).mean()
    trees = LGBMRegressor(**LIGHTGBM).fit(*train)
    models = {name: kind(budget, n_jobs=1).fit(*train) for name, kind in OURS.items()}
    chosen = choose_model(LabelledRows.of(*train, REGRESSION), budget=budget).kind
    bands = {name: model.certify(data.X_test) for name, model in models.items()}
    bands["FPA"] = tuned_fpa(*train, budget).certify(data.X_test)

    tree_error = np.abs(trees.predict(data.X_test) - y).mean() / constant
    cells = [data.name, str(budget), f"LightGBM {tree_error:.3f}"]
    errors = {}
    for name, band in bands.items():
        errors[name] = np.array([np.abs(band.value - y).mean(), band.worst_error(y).mean()])
        clean, worst = errors[name] / constant
        cells.append(f"{name} {clean:.3f} / {worst:.3f}")
    ratios = errors[chosen] / errors["FPA"]
    cells.append(f"auto is {chosen}: {ratios[0]:.2f} / {ratios[1]:.2f} of FPA")
    print(" | ".join(cells), flush=True)
    for name, band in bands.items() if data.name == "ames" else ():
        clean = share_within(band.value, band.value, y)
        worst = share_within(band.low, band.high, y)
        print(f"  {name}, within {PRICE_TOLERANCE:.0%} of the price: {clean:.3f} / {worst:.3f}")
    if with_speed:
        X = _safe_indexing(data.X_test, np.arange(TIMED_ROWS) % len(y))
        theirs = seconds(lambda: trees.predict(X))
        for name, model in models.items():
            ratio = theirs / seconds(lambda model=model: model.certify(X))
            print(f"  {name} certifies {ratio:.1f} times as fast as LightGBM predicts")
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .npz files")
    parser.add_argument("--only", nargs="+", choices=list(BUDGETS), default=list(BUDGETS))
    parser.add_argument("--speed", action="store_true", help="time certify beside LightGBM")
    args = parser.parse_args()
    print("clean / worst case")
    tables = [datasets.load(name, args.folder) for name in args.only]
    clean, worst = np.mean([compare(data, BUDGETS[data.name], args.speed) for data in tables], 0)
    print(f"mean of {len(tables)} tables | auto {clean:.2f} / {worst:.2f} of FPA")


if __name__ == "__main__":
    main()
