"""Malware that is detected on drebin whatever features it adds, at a chosen false alarm rate.

    python benchmarks/detector.py FOLDER [--rate 0.01] [--seeds 3]

Every threshold is set on training rows. The peer is LightGBM with monotone constraints, from which
no number of additions can hide a row that it detects.
"""

import argparse
from pathlib import Path

import datasets
import numpy as np
from lightgbm import LGBMClassifier
from sklearn.model_selection import cross_val_predict

from filtrun import EvidenceClassifier

BUDGETS = (5, 20)
MALWARE = 1


def evidence(data: datasets.Data, budget: int, rate: float, seed: int) -> list[float]:
    """The shares of false alarms, of detected malware, and of certified malware."""
    model = EvidenceClassifier(budget, directions="up", false_alarms=rate, random_state=seed)
    found = model.fit(data.X_train, data.y_train).certify(data.X_test)
    alarm, malware = found.label == MALWARE, data.y_test == MALWARE
    certified = alarm & (found.radius >= budget)
    return [alarm[~malware].mean(), alarm[malware].mean(), certified[malware].mean()]


def monotone_trees(data: datasets.Data, rate: float) -> list[float]:
    """As `evidence`. The threshold comes from five-fold predictions of the training rows."""
    X, y = data.X_train, data.y_train
    trees = LGBMClassifier(monotone_constraints=[1] * X.shape[1], verbose=-1, random_state=0)
    held_out = cross_val_predict(trees, X, y, method="predict_proba")[y != MALWARE, MALWARE]
    score = trees.fit(X, y).predict_proba(data.X_test)[:, MALWARE]
    alarm, malware = score > np.quantile(held_out, 1 - rate), data.y_test == MALWARE
    return [alarm[~malware].mean(), alarm[malware].mean(), alarm[malware].mean()]


def show(model: str, shares: list[float]) -> None:
    print(" | ".join([model, *(f"{share:.3f}" for share in shares)]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="that has drebin.npz")
    parser.add_argument("--rate", type=float, default=0.01)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    data = datasets.load("drebin", args.folder)
    print("model | false alarms | detected | certified")
    for budget in BUDGETS:
        runs = [evidence(data, budget, args.rate, seed) for seed in range(args.seeds)]
        show(f"Evidence, budget {budget}", np.mean(runs, axis=0).tolist())
    show("Monotone LightGBM, any budget", monotone_trees(data, args.rate))


if __name__ == "__main__":
    main()
