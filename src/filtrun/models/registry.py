"""Every kind of model, by the name that model files and the command line use."""

from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.evidence.evidence_classifier import EvidenceClassifier
from filtrun.models.gaussian.clipped_classifier import ClippedClassifier
from filtrun.models.gaussian.filtrun_classifier import FilTrunClassifier

KINDS: dict[str, type[CertifiedClassifier]] = {
    "evidence": EvidenceClassifier,
    "clipped": ClippedClassifier,
    "filtrun": FilTrunClassifier,
}
