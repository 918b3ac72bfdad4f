"""Classifiers that survive corrupted features, with proof.

Names load on first use, so that the command line starts without scikit-learn or Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from filtrun import theory as theory
    from filtrun.anomalies.estimator import AnomalyDetector as AnomalyDetector
    from filtrun.auditing.auditor import audit as audit
    from filtrun.auditing.sparse_attack import sparse_attack as sparse_attack
    from filtrun.erasure.estimators import ErasureClassifier as ErasureClassifier
    from filtrun.erasure.estimators import ErasureRegressor as ErasureRegressor
    from filtrun.erasure.rule import Overrulings as Overrulings
    from filtrun.evidence.classifier import EvidenceClassifier as EvidenceClassifier
    from filtrun.export.c_files import export_c as export_c
    from filtrun.gaussian.classifiers import ClippedClassifier as ClippedClassifier
    from filtrun.gaussian.classifiers import FilTrunClassifier as FilTrunClassifier
    from filtrun.model_files import load as load
    from filtrun.model_files import save as save
    from filtrun.models.metrics import Roc as Roc
    from filtrun.models.metrics import certified_roc as certified_roc
    from filtrun.models.metrics import certified_scorer as certified_scorer
    from filtrun.models.pipelines import certify as certify
    from filtrun.models.results import Band as Band
    from filtrun.models.results import Breakdown as Breakdown
    from filtrun.models.results import Certificate as Certificate
    from filtrun.models.results import Explanation as Explanation
    from filtrun.regression.regressors import EvidenceRegressor as EvidenceRegressor
    from filtrun.regression.regressors import FilTrunRegressor as FilTrunRegressor
    from filtrun.report.audit_result import Audit as Audit
    from filtrun.report.audit_result import RegressionAudit as RegressionAudit
    from filtrun.selection.sweep import ErrorSweep as ErrorSweep
    from filtrun.selection.sweep import Sweep as Sweep
    from filtrun.selection.sweep import sweep as sweep
    from filtrun.suspects.detector import Suspects as Suspects
    from filtrun.theory.truncation import truncated_dot as truncated_dot
    from filtrun.threat.enforcement import Attack as Attack
    from filtrun.votes.estimators import VoteClassifier as VoteClassifier
    from filtrun.votes.estimators import VoteRegressor as VoteRegressor
    from filtrun.windows.estimator import Windowed as Windowed
    from filtrun.windows.stream import Stream as Stream

_HOMES = {
    "AnomalyDetector": "anomalies.estimator",
    "Attack": "threat.enforcement",
    "Audit": "report.audit_result",
    "Band": "models.results",
    "Breakdown": "models.results",
    "Certificate": "models.results",
    "ClippedClassifier": "gaussian.classifiers",
    "ErasureClassifier": "erasure.estimators",
    "ErasureRegressor": "erasure.estimators",
    "ErrorSweep": "selection.sweep",
    "EvidenceClassifier": "evidence.classifier",
    "EvidenceRegressor": "regression.regressors",
    "Explanation": "models.results",
    "FilTrunClassifier": "gaussian.classifiers",
    "FilTrunRegressor": "regression.regressors",
    "Overrulings": "erasure.rule",
    "RegressionAudit": "report.audit_result",
    "Roc": "models.metrics",
    "Stream": "windows.stream",
    "Suspects": "suspects.detector",
    "Sweep": "selection.sweep",
    "VoteClassifier": "votes.estimators",
    "VoteRegressor": "votes.estimators",
    "Windowed": "windows.estimator",
    "audit": "auditing.auditor",
    "certified_roc": "models.metrics",
    "certified_scorer": "models.metrics",
    "certify": "models.pipelines",
    "export_c": "export.c_files",
    "load": "model_files",
    "save": "model_files",
    "sparse_attack": "auditing.sparse_attack",
    "sweep": "selection.sweep",
    "truncated_dot": "theory.truncation",
}

__all__ = [*_HOMES, "theory"]


def __getattr__(name: str) -> Any:
    if name == "theory":
        return import_module("filtrun.theory")
    if name == "__version__":
        return import_module("filtrun.version").VERSION
    if name not in _HOMES:
        raise AttributeError(f"module 'filtrun' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"filtrun.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
