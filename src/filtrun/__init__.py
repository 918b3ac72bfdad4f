"""Classifiers that survive corrupted features, with proof.

Names load on first use, so that the command line starts without scikit-learn or Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from filtrun import theory as theory
    from filtrun.attacks.sparse import sparse_attack as sparse_attack
    from filtrun.classifiers.evidence.classifier import EvidenceClassifier as EvidenceClassifier
    from filtrun.classifiers.gaussian.clipped import ClippedClassifier as ClippedClassifier
    from filtrun.classifiers.gaussian.truncated import FilTrunClassifier as FilTrunClassifier
    from filtrun.classifiers.scoring import certified_scorer as certified_scorer
    from filtrun.core.results import Attack as Attack
    from filtrun.core.results import Certificate as Certificate
    from filtrun.core.results import Explanation as Explanation
    from filtrun.core.truncation import truncated_dot as truncated_dot
    from filtrun.files.models import load as load
    from filtrun.files.models import save as save
    from filtrun.workflows.audit.result import Audit as Audit
    from filtrun.workflows.audit.run import audit as audit

_HOMES = {
    "Attack": "core.results",
    "Audit": "workflows.audit.result",
    "Certificate": "core.results",
    "ClippedClassifier": "classifiers.gaussian.clipped",
    "EvidenceClassifier": "classifiers.evidence.classifier",
    "Explanation": "core.results",
    "FilTrunClassifier": "classifiers.gaussian.truncated",
    "audit": "workflows.audit.run",
    "certified_scorer": "classifiers.scoring",
    "load": "files.models",
    "save": "files.models",
    "sparse_attack": "attacks.sparse",
    "truncated_dot": "core.truncation",
}

__all__ = [*_HOMES, "theory"]


def __getattr__(name: str) -> Any:
    if name == "theory":
        return import_module("filtrun.theory")
    if name == "__version__":
        return import_module("importlib.metadata").version("filtrun")
    if name not in _HOMES:
        raise AttributeError(f"module 'filtrun' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"filtrun.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
