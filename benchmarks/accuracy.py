"""Clean and certified accuracy of the three classifiers, beside FPA and plain LightGBM.

    python benchmarks/accuracy.py [FOLDER] [--only NAME ...] [-o curves.csv]

Every model is given the budget and nothing else, and makes its choices on training rows. The CSV
has certified accuracy at every budget. FPA is left out on the images, for its cost.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import numpy as np
from fpa import tuned_fpa
from lightgbm import LGBMClassifier

from filtrun import Certificate, ClippedClassifier, EvidenceClassifier, FilTrunClassifier

OURS = {"Evidence": EvidenceClassifier, "Clipped": ClippedClassifier, "FilTrun": FilTrunClassifier}
MODELS = [*OURS, "FPA", "LightGBM"]


class Case(NamedTuple):
    data: str
    budget: int
    grouped: bool = False
    balanced: bool = False


CASES = {name: Case(name, budget) for name, budget in (datasets.TABLES | datasets.IMAGES).items()}
CASES["gas_sensors"] = Case("gas", 2, grouped=True)
CASES["drebin_balanced"] = Case("drebin", 5, balanced=True)


def certificates(case: Case, data: datasets.Data, models: list[str]) -> Iterator[tuple[str, Any]]:
    """Each model's certificate of the test rows. LightGBM's radii are all 0."""
    train, weight = (data.X_train, data.y_train), "balanced" if case.balanced else None
    groups = data.groups if case.grouped else None
    for name in models:
        if name in OURS:
            model = OURS[name](case.budget, groups=groups, class_weight=weight).fit(*train)
            yield name, model.certify(data.X_test)
        elif name == "LightGBM":
            plain = LGBMClassifier(verbose=-1, random_state=0, class_weight=weight).fit(*train)
            yield name, Certificate(plain.predict(data.X_test), np.zeros(len(data.y_test), int))
        elif case.data not in datasets.IMAGES:
            yield name, tuned_fpa(*train, case.budget, groups, weight).certify(data.X_test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of .npz files; by default, OpenML")
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("-o", "--output", type=Path, default=Path("accuracy.csv"))
    args = parser.parse_args()
    curves: list[tuple[Any, ...]] = [("case", "model", "budget", "certified", "balanced")]
    tables: dict[str, list[list[float]]] = {}
    print("clean / certified (lowest class's certified; median radius)")
    for name in args.only:
        if (case := CASES[name]).data not in datasets.names(args.folder):
            continue
        data = datasets.load(case.data, args.folder)
        y = data.y_test
        cells = [name, str(case.budget), f"majority {np.bincount(y).max() / len(y):.3f}"]
        for model, found in certificates(case, data, args.models):
            for k in range(3 * case.budget + 1):
                shares = [found.certified_accuracy(y, k, balanced) for balanced in (False, True)]
                curves.append((name, model, k, *shares))
            pair = [found.certified_accuracy(y, k, case.balanced) for k in (0, case.budget)]
            worst = (np.bincount(y, found.radius_if_right(y) >= case.budget) / np.bincount(y)).min()
            median = found.median_radius(y)
            cells.append(f"{model} {pair[0]:.3f} / {pair[1]:.3f} ({worst:.2f}; {median:g})")
            if name in datasets.TABLES:
                tables.setdefault(model, []).append(pair)
        print(" | ".join(cells), flush=True)
    for model, pairs in tables.items():
        clean, certified = np.mean(pairs, axis=0)
        print(f"mean of {len(pairs)} tables | {model} {clean:.3f} / {certified:.3f}")
    with args.output.open("w", newline="") as file:
        csv.writer(file).writerows(curves)


if __name__ == "__main__":
    main()
