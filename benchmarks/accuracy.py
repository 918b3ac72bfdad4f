"""Clean and certified accuracy of the three classifiers, beside FPA, a soft vote and LightGBM.

    python benchmarks/accuracy.py [FOLDER] [--only NAME ...] [--seeds 3] [-o curves.csv]

Every model is given the budget and nothing else, and makes its choices on training rows. The
evidence model's figures are means over its seeds. The CSV has certified accuracy at every budget.
"""

import argparse
import csv
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import hard_cases
import numpy as np
from fpa import tuned_fpa
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from soft_vote import SoftVote

from filtrun import Certificate, ClippedClassifier, EvidenceClassifier, FilTrunClassifier

GAUSSIAN = {"Clipped": ClippedClassifier, "FilTrun": FilTrunClassifier}
OURS = ("Evidence", *GAUSSIAN)
ON_TABLES = (*OURS, "FPA", "LightGBM")
ON_GROUPS = (*ON_TABLES, "Vote")
MODELS = (*ON_GROUPS, "Logistic", "LightGBM-diff")

Loader = Callable[[Path | None, np.random.Generator], datasets.Data]


class Case(NamedTuple):
    load: Loader
    budget: int  # at which the figures are given
    models: tuple[str, ...] = ON_TABLES
    needs: str | None = None  # the set that it is made from
    grouped: bool = False
    balanced: bool = False
    automatic: bool = False  # our models are not told the budget


def stored(name: str, budget: int, models: tuple[str, ...] = ON_TABLES, **how: bool) -> Case:
    return Case(lambda folder, _: datasets.load(name, folder), budget, models, name, **how)


def made_up(make: Callable[..., datasets.Data], budget: int, *peers: str) -> Case:
    return Case(lambda _, rng: make(rng), budget, (*OURS, *peers), automatic=True)


CASES = {name: stored(name, budget) for name, budget in datasets.TABLES.items()}
CASES |= {name: stored(name, k, (*OURS, "LightGBM")) for name, k in datasets.IMAGES.items()}
CASES |= {
    "drebin_balanced": stored("drebin", 5, balanced=True),
    "gas_sensors": stored("gas", 2, ON_GROUPS, grouped=True),
    "daily_sports": stored("daily_sports", 2, ON_GROUPS, grouped=True),
    "hydraulic": stored("hydraulic", 2, ON_GROUPS, grouped=True),
    "rare_1": made_up(partial(hard_cases.rare_class, 0.01, 6000), 0, "Logistic"),
    "rare_0.1": made_up(partial(hard_cases.rare_class, 0.001, 40_000), 0, "Logistic"),
    "noise": Case(hard_cases.noisy_spambase, 3, (*OURS, "LightGBM"), "spambase"),
    "categories": made_up(hard_cases.many_categories, 1, "LightGBM"),
    "differences": made_up(hard_cases.differences, 2, "LightGBM", "LightGBM-diff"),
}


def certificates(name: str, case: Case, data: datasets.Data, seeds: int) -> Iterator[Certificate]:
    """One model's certificates of the test rows. A model that proves nothing has radii of 0."""
    X, y, test = data.X_train, data.y_train, data.X_test
    weight = "balanced" if case.balanced else None
    groups = data.groups if case.grouped else None
    ours = {"budget": "auto" if case.automatic else case.budget, "groups": groups}
    if name == "Evidence":
        for seed in range(seeds):
            model = EvidenceClassifier(**ours, class_weight=weight, random_state=seed)
            yield model.fit(X, y).certify(test)
    elif name in GAUSSIAN:
        yield GAUSSIAN[name](**ours, class_weight=weight).fit(X, y).certify(test)
    elif name == "FPA":
        yield tuned_fpa(X, y, case.budget, groups, weight).certify(test)
    elif name == "Vote":
        yield SoftVote(data.groups).fit(X, y).certify(test)
    else:
        plain = LGBMClassifier(verbose=-1, random_state=0, class_weight=weight)
        plain = LogisticRegression() if name == "Logistic" else plain
        if name == "LightGBM-diff":
            X, test = np.diff(X, axis=1), np.diff(test, axis=1)
        yield Certificate(plain.fit(X, y).predict(test), np.zeros(len(data.y_test), int))


def figures(found: Certificate, y: np.ndarray, case: Case) -> list[float]:
    """Clean and certified accuracy, the lowest class's certified share, and the median radius."""
    certified = found.radius_if_right(y) >= case.budget
    by_class = np.bincount(y, certified) / np.bincount(y)
    shares = [found.certified_accuracy(y, k, case.balanced) for k in (0, case.budget)]
    return [*shares, by_class.min(), found.median_radius(y)]


def curve(found: list[Certificate], y: np.ndarray, most: int) -> Iterator[tuple[Any, ...]]:
    """Each budget up to `most`, with the mean certified accuracy there, plain and balanced."""
    for k in range(most + 1):
        shares = [[each.certified_accuracy(y, k, even) for even in (False, True)] for each in found]
        yield k, *np.mean(shares, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of .npz files; by default, OpenML")
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("-o", "--output", type=Path, default=Path("accuracy.csv"))
    args = parser.parse_args()
    curves: list[tuple[Any, ...]] = [("case", "model", "budget", "certified", "balanced")]
    tables: dict[str, list[tuple[float, float]]] = {}
    print("clean / certified (lowest class's certified; median radius)")
    for name in args.only:
        case = CASES[name]
        if case.needs and case.needs not in datasets.names(args.folder):
            continue
        data = case.load(args.folder, np.random.default_rng(0))
        y = data.y_test
        cells = [name, str(case.budget), f"majority {np.bincount(y).max() / len(y):.3f}"]
        for model in (each for each in case.models if each in args.models):
            found = list(certificates(model, case, data, args.seeds))
            curves += [(name, model, *point) for point in curve(found, y, 3 * case.budget)]
            clean, certified, worst, median = np.mean([figures(f, y, case) for f in found], axis=0)
            cells.append(f"{model} {clean:.3f} / {certified:.3f} ({worst:.2f}; {median:.3g})")
            if name in datasets.TABLES:
                tables.setdefault(model, []).append((clean, certified))
        print(" | ".join(cells), flush=True)
    for model, pairs in tables.items():
        clean, certified = np.mean(pairs, axis=0)
        print(f"mean of {len(pairs)} tables | {model} {clean:.4f} / {certified:.4f}")
    with args.output.open("w", newline="") as file:
        csv.writer(file).writerows(curves)


if __name__ == "__main__":
    main()
