"""Every kind of model. Model files, `--model` and the choice of `auto` all follow this one list.

Classes are named and not imported, so that a command loads only what its model needs.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any


@dataclass(frozen=True)
class Kind:
    """A kind of model.

    Attributes
    ----------
    name : str
        What `--model` calls it.
    task : "classify", "regress" or "detect"
        What it is for.
    estimator_path, rule_path : str
        The class that fits it and the class that answers, as `module:name`.
    """

    name: str
    task: str
    estimator_path: str
    rule_path: str

    @property
    def estimator(self) -> Any:
        """The class that fits."""
        return resolve_name(self.estimator_path)

    @property
    def rule(self) -> Any:
        """The class that answers."""
        return resolve_name(self.rule_path)

    @property
    def name_in_file(self) -> str:
        """What a model file calls it."""
        return f"{self.name} regressor" if self.task == "regress" else self.name


# Where two do equally well, `auto` takes the earlier.
KINDS = (
    Kind(
        "evidence",
        "classify",
        "filtrun.evidence.classifier:EvidenceClassifier",
        "filtrun.evidence.rule:EvidenceRule",
    ),
    Kind(
        "clipped",
        "classify",
        "filtrun.gaussian.classifiers:ClippedClassifier",
        "filtrun.gaussian.rules:ClippedRule",
    ),
    Kind(
        "filtrun",
        "classify",
        "filtrun.gaussian.classifiers:FilTrunClassifier",
        "filtrun.gaussian.rules:TruncatedRule",
    ),
    Kind(
        "erasure",
        "classify",
        "filtrun.erasure.estimators:ErasureClassifier",
        "filtrun.erasure.rule:ErasureLabelRule",
    ),
    Kind(
        "evidence",
        "regress",
        "filtrun.regression.regressors:EvidenceRegressor",
        "filtrun.regression.ordinal_rule:OrdinalRule",
    ),
    Kind(
        "filtrun",
        "regress",
        "filtrun.regression.regressors:FilTrunRegressor",
        "filtrun.regression.ensemble_rule:EnsembleRule",
    ),
    Kind(
        "erasure",
        "regress",
        "filtrun.erasure.estimators:ErasureRegressor",
        "filtrun.erasure.rule:ErasureValueRule",
    ),
    Kind(
        "anomaly",
        "detect",
        "filtrun.anomalies.estimator:AnomalyDetector",
        "filtrun.anomalies.rule:AnomalyRule",
    ),
)
NAMES = tuple(dict.fromkeys(kind.name for kind in KINDS if kind.task != "detect"))


def estimators(task: str) -> dict[str, Any]:
    """The classes that fit a task's models, by name, with the preferred one first."""
    return {kind.name: kind.estimator for kind in KINDS if kind.task == task}


def kind_of(model: Any) -> Kind | None:
    """The kind of a fitted model, or None if it is none of these."""
    rule = type(model.rule_)
    path = f"{rule.__module__}:{rule.__name__}"
    return next((kind for kind in KINDS if kind.rule_path == path), None)


def is_detector(model: Any) -> bool:
    """Whether a fitted model is an anomaly detector."""
    kind = kind_of(model)
    return kind is not None and kind.task == "detect"


def name_of(model: Any) -> str:
    """What `--model` calls a fitted model, or else the name of its class."""
    kind = kind_of(model)
    return type(model).__name__ if kind is None else kind.name
