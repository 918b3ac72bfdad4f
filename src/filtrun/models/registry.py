"""Every estimator, by the name that the command line gives it."""

from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.evidence.evidence_classifier import EvidenceClassifier
from filtrun.models.gaussian.clipped_classifier import ClippedClassifier
from filtrun.models.gaussian.filtrun_classifier import FilTrunClassifier
from filtrun.models.regression.certified_regressor import CertifiedRegressor
from filtrun.models.regression.evidence_regressor import EvidenceRegressor
from filtrun.models.regression.filtrun_regressor import FilTrunRegressor
from filtrun.models.rule import Rule

KINDS: dict[str, type[CertifiedClassifier]] = {
    "evidence": EvidenceClassifier,
    "clipped": ClippedClassifier,
    "filtrun": FilTrunClassifier,
}
REGRESSORS: dict[str, type[CertifiedRegressor]] = {
    "evidence": EvidenceRegressor,
    "filtrun": FilTrunRegressor,
}
# The estimator that fits each kind of rule.
ESTIMATORS: dict[type[Rule], type[CertifiedClassifier | CertifiedRegressor]] = {
    **{kind.rule_type: kind for kind in KINDS.values()},
    **{kind.rule_type: kind for kind in REGRESSORS.values()},
}
