"""Log loss of `predict_proba`, beside scikit-learn's temperature scaling of the same model.

    python benchmarks/probabilities.py [FOLDER] [--only NAME ...] [--models NAME ...]

The peer is `CalibratedClassifierCV(method="temperature", ensemble=False)`, which needs
scikit-learn 1.8. It fits the model six times, and so ends with the same model and one temperature.
`--ensemble` takes its other form, which averages five models and has no certificate. "Best" is the
temperature that suits the test rows, which no single temperature can beat by much.
"""

import argparse
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from filtrun import ClippedClassifier, EvidenceClassifier, FilTrunClassifier
from filtrun.models.calibration import fit_temperature, probabilities

MODELS = {
    "Evidence": EvidenceClassifier,
    "Clipped": ClippedClassifier,
    "FilTrun": FilTrunClassifier,
}


def log_losses(model: Any, data: datasets.Data, ensemble: bool) -> list[float]:
    """The test rows' log loss with our temperature, with the peer's, and with the best one."""
    folds = StratifiedKFold(shuffle=True, random_state=0)
    peer = CalibratedClassifierCV(clone(model), method="temperature", cv=folds, ensemble=ensemble)
    peer.fit(data.X_train, data.y_train)
    model.fit(data.X_train, data.y_train)
    scores = model.decision_function(data.X_test)
    best = fit_temperature(scores, np.searchsorted(model.classes_, data.y_test))
    answers = [
        model.predict_proba(data.X_test),
        peer.predict_proba(data.X_test),
        probabilities(scores, best),
    ]
    return [log_loss(data.y_test, each, labels=model.classes_) for each in answers]


def show(data: str, model: str, losses: Any) -> None:
    print(" | ".join([data, model, *(f"{loss:.4f}" for loss in losses)]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of .npz files; by default, OpenML")
    parser.add_argument("--only", nargs="+", choices=datasets.TABLES, default=datasets.TABLES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--ensemble", action="store_true", help="let the peer average five models")
    args = parser.parse_args()
    found: dict[str, list[list[float]]] = {model: [] for model in args.models}
    print("data | model | ours | peer | best")
    for name in args.only:
        if name not in datasets.names(args.folder):
            continue
        data = datasets.load(name, args.folder)
        for model, losses in found.items():
            losses.append(log_losses(MODELS[model](datasets.TABLES[name]), data, args.ensemble))
            show(name, model, losses[-1])
    for model, losses in found.items():
        show(f"mean of {len(losses)} tables", model, np.mean(losses, axis=0))


if __name__ == "__main__":
    main()
