"""Choosing among the classifiers on held-out training rows."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.jobs.candidate_trials import HeldOut, choosing_rows, final_fit, try_kinds
from filtrun.jobs.evaluation import Truth
from filtrun.jobs.holding_out import LabelledRows
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.registry import KINDS
from filtrun.progress import Progress, silent

PREFERENCE = ("evidence", "clipped", "filtrun")
# A candidate must keep this share of the best one's lead over guessing, in balanced accuracy.
_LEAST_LEAD = 0.75
# The Gaussian classifiers tune a duel for each pair of classes.
_DUELLING_CLASSES = 40


class Standing(Enum):
    """What became of a candidate."""

    CHOSEN = auto()
    LOWER_SCORE = auto()
    NO_CLEAR_GAIN = auto()  # Its score is no lower, but the chosen one is preferred.
    NEARLY_CONSTANT = auto()  # Its balanced accuracy is too close to that of guessing.
    GUESSES = auto()  # No candidate clearly beats guessing, so the preferred one stays.


@dataclass(frozen=True)
class Candidate:
    """A kind of classifier, and its figures on the rows that were held out to choose."""

    kind: str
    clean: float
    balanced: float
    certified: float
    score: float
    standing: Standing


@dataclass(frozen=True, eq=False)
class Choice:
    """The classifier that was chosen.

    Attributes
    ----------
    kind : str
        Its name.
    model : CertifiedClassifier
        The classifier, fitted on all rows.
    candidates : tuple of Candidate
        Those that it was chosen from, if there was a choice.
    held_out : HeldOut
        The trials, which all had the model's budget.
    unused : ndarray of bool
        The mask of the held-out rows that took no part in the choice.
    """

    kind: str
    model: CertifiedClassifier
    candidates: tuple[Candidate, ...]
    held_out: HeldOut
    unused: Array


def choose_model(
    rows: LabelledRows,
    kind: str = "auto",
    *,
    measure: bool = False,
    random_state: int = 0,
    progress: Progress = silent,
    **settings: Any,
) -> Choice:
    """Fit the classifier of a `kind`, or for "auto" the one that does best on held-out rows.

    Parameters
    ----------
    rows : LabelledRows
        The training rows.
    kind : str
        The name of a classifier, or "auto".
    measure : bool
        Whether to hold out rows for the figures too. The same fits then serve both ends: half of
        the held-out rows choose, and the other half are left unused.
    random_state : int
        The seed of the fits, which also picks the first rows to hold out.
    progress : callable
        Is told the share of the work that is done.
    **settings
        The classifiers' settings. "auto" tries only the kinds that take all of them.

    Returns
    -------
    Choice
    """
    kinds = _kinds(kind, settings, classes=len(set(rows.truth.y.tolist())))
    held = try_kinds(rows, kinds, settings, measure, random_state, progress)
    choosing = choosing_rows(rows, held, measure)
    candidates: tuple[Candidate, ...] = ()
    if choosing.any():
        candidates = compare(
            {each: radius[choosing] for each, radius in held.results.items()},
            rows.truth.take(held.rows[choosing]),
            int(held.budget),
            balanced=settings.get("class_weight") is not None,
        )
    best = next((each.kind for each in candidates if each.standing is Standing.CHOSEN), kinds[0])
    model = final_fit(rows, best, held, settings, random_state, progress)
    return Choice(best, model, candidates, held, unused=~choosing)


def compare(
    radii: dict[str, Array], truth: Truth, budget: int, balanced: bool = False
) -> tuple[Candidate, ...]:
    """Choose a candidate, from each one's radii on the same rows, with −1 for a wrong row.

    The score is the mean of clean and certified accuracy, overall and balanced. A near-constant
    answer is certified on most rows, so a candidate far behind in balanced clean accuracy is out.
    A later candidate must lead by a standard error.
    """
    classes, index = np.unique(truth.y, return_inverse=True)
    plain = truth.weight / truth.weight.sum()
    even = plain / (len(classes) * np.bincount(index, plain)[index])
    weight = even if balanced else (even + plain) / 2

    lead = {kind: even @ (radius >= 0) - 1 / len(classes) for kind, radius in radii.items()}
    top = max(lead.values())
    eligible = [kind for kind in radii if lead[kind] >= _LEAST_LEAD * top]
    error_of_guessing = np.linalg.norm(np.bincount(truth.original, even)) / 2
    all_guess = top <= error_of_guessing
    if all_guess:  # The score would favour the most constant.
        eligible = list(radii)[:1]
    credit = {kind: np.mean([radius >= 0, radius >= budget], 0) for kind, radius in radii.items()}
    best, *rivals = eligible
    for rival in rivals:
        gain = credit[rival] - credit[best]
        mean_gain = weight @ gain
        standard_error = np.linalg.norm(np.bincount(truth.original, weight * (gain - mean_gain)))
        if mean_gain > standard_error:
            best = rival

    def standing(kind: str) -> Standing:
        if kind == best:
            return Standing.CHOSEN
        if kind not in eligible:
            return Standing.GUESSES if all_guess else Standing.NEARLY_CONSTANT
        is_lower = weight @ credit[kind] < weight @ credit[best]
        return Standing.LOWER_SCORE if is_lower else Standing.NO_CLEAR_GAIN

    return tuple(
        Candidate(
            kind=kind,
            clean=float(plain @ (radius >= 0)),
            balanced=float(even @ (radius >= 0)),
            certified=float(plain @ (radius >= budget)),
            score=float(weight @ credit[kind]),
            standing=standing(kind),
        )
        for kind, radius in radii.items()
    )


def _kinds(kind: str, settings: dict[str, Any], classes: int) -> list[str]:
    """The kinds to try, with the preferred one first."""
    if kind in KINDS:
        return [kind]
    if kind != "auto":
        raise ValueError(f"The model must be auto, {', '.join(KINDS)}, and is {kind!r}.")
    able = [each for each in PREFERENCE if settings.keys() <= KINDS[each]().get_params().keys()]
    return able if classes <= _DUELLING_CLASSES else able[:1]
