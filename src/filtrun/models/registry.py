"""Every kind of model, by the name that model files and the command line use."""

from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.evidence.evidence_classifier import EvidenceClassifier
from filtrun.models.gaussian.clipped_classifier import ClippedClassifier
from filtrun.models.gaussian.filtrun_classifier import FilTrunClassifier
from filtrun.models.regression.certified_regressor import CertifiedRegressor
from filtrun.models.regression.evidence_regressor import EvidenceRegressor
from filtrun.models.regression.filtrun_regressor import FilTrunRegressor

KINDS: dict[str, type[CertifiedClassifier]] = {
    "evidence": EvidenceClassifier,
    "clipped": ClippedClassifier,
    "filtrun": FilTrunClassifier,
}
REGRESSORS: dict[str, type[CertifiedRegressor]] = {
    "evidence": EvidenceRegressor,
    "filtrun": FilTrunRegressor,
}
# In a file, a regressor's name says that it is one.
FILE_KINDS: dict[str, type[CertifiedClassifier | CertifiedRegressor]] = {
    **KINDS,
    **{f"{name} regressor": kind for name, kind in REGRESSORS.items()},
}
