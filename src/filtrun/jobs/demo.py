"""The demo: an ordinary model and ours, audited on a real table that scikit-learn ships."""

from itertools import chain, count
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import load_breast_cancer

from filtrun.auditing.auditor import audit
from filtrun.data.training_rows import stretch_folds
from filtrun.progress import Progress, silent
from filtrun.report.audit_result import Audit
from filtrun.selection.choice import choose_model
from filtrun.selection.splits import LabelledRows
from filtrun.task import CLASSIFICATION
from filtrun.trees import BoostedTrees

ABOUT = (
    "The Wisconsin breast cancer data (Wolberg, Street and Mangasarian) has 30 measurements of "
    "each of 569 tumours. Boosted trees and a filtrun classifier learn from two thirds of them, "
    "and are audited on the rest."
)
_BUDGET = 3
_FOLDS = 3


def run_demo(progress: Progress = silent) -> Audit:
    """Fit both models, and audit them on rows that neither has seen."""
    data = load_breast_cancer()
    X = pl.DataFrame(data.data, data.feature_names.tolist(), orient="row")
    y = np.asarray(data.target_names)[data.target]
    held = stretch_folds(data.target, _FOLDS) == 0
    train = X.filter(~held)
    labels = y[~held]
    rows = LabelledRows.of(train, labels, CLASSIFICATION)
    model = choose_model(rows, budget=_BUDGET, progress=progress).model
    progress(None, "boosted trees, and auditing both")
    trees = BoostedTrees(model, train, labels)
    return audit(model, X.filter(held), y[held], trees, domain=train, progress=False)


def unused_path() -> Path:
    """A name for the demo's page that nothing in this folder has."""
    numbered = (f"filtrun-demo-{number}.html" for number in count(2))
    paths = map(Path, chain(["filtrun-demo.html"], numbered))
    return next(path for path in paths if not (path.exists() or path.is_symlink()))
