"""The demo: an ordinary model, alone and guarded, on a real table that scikit-learn ships."""

from dataclasses import replace
from itertools import chain, count
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import load_breast_cancer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from filtrun.auditing.auditor import audit
from filtrun.data.training_rows import stretch_folds
from filtrun.erasure.estimators import ErasureClassifier
from filtrun.report.audit_result import Audit

ABOUT = (
    "A logistic regression learns to tell tumours apart by 30 measurements (the Wisconsin data of "
    "Wolberg, Street and Mangasarian). filtrun then guards that very model against one bad cell."
)
_NAMES = ("Guarded", "LogisticRegression")
# The rows are dealt to the model, the guard and the audit in this many stretches each.
_STRETCHES = 4


def run_demo() -> Audit:
    """Fit a model, guard it, and audit both on rows that neither has seen."""
    data = load_breast_cancer()
    X = pl.DataFrame(data.data, data.feature_names.tolist(), orient="row")
    y = np.asarray(data.target_names)[data.target]
    part = stretch_folds(data.target, 3, _STRETCHES)
    for_model, for_guard, (X_new, y_new) = ((X.filter(part == k), y[part == k]) for k in range(3))
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(*for_model)
    guarded = ErasureClassifier(FrozenEstimator(model), budget=1).fit(*for_guard)
    report = audit(guarded, X_new, y_new, model, budgets=[1, 2], progress=False)
    named = (replace(each, name=name) for each, name in zip(report.models, _NAMES, strict=True))
    return replace(report, models=tuple(named))


def unused_path() -> Path:
    """A name for the demo's page that nothing in this folder has."""
    numbered = (f"filtrun-demo-{number}.html" for number in count(2))
    paths = map(Path, chain(["filtrun-demo.html"], numbered))
    return next(path for path in paths if not (path.exists() or path.is_symlink()))
