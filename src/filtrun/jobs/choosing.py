"""Choosing among the classifiers on held-out training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data.frames import as_table
from filtrun.data.tables import Table
from filtrun.jobs.splitting import folds
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.registry import KINDS
from filtrun.progress import Progress, silent

PREFERENCE = ("evidence", "clipped", "filtrun")
_FOLDS = 5
# Folds are added until this many rows have been held out.
_ENOUGH_ROWS = 300
_TRIAL_ROWS = 20_000
# The Gaussian classifiers tune a duel for each pair of classes.
_DUELLING_CLASSES = 40
# A candidate must keep this share of the best one's lead over chance, in balanced accuracy.
_SKILL = 0.75


@dataclass(frozen=True)
class Candidate:
    """A candidate's accuracy on the rows that were held out to choose."""

    kind: str
    clean: float
    certified: float


@dataclass(frozen=True)
class Choice:
    """The classifier that was chosen, fitted on all the rows that were given."""

    kind: str
    model: CertifiedClassifier
    trials: tuple[Candidate, ...]


def choose_model(
    X: Any,
    y: Any,
    kind: str = "auto",
    *,
    random_state: int = 0,
    progress: Progress = silent,
    **settings: Any,
) -> Choice:
    """Fit the classifier of a `kind`, or for "auto" the one that does best on held-out rows.

    The `settings` are those that all classifiers take: budget, groups, trusted and class_weight.
    """
    if kind != "auto" and kind not in KINDS:
        raise ValueError(f"The model must be auto, {', '.join(KINDS)}, and is {kind!r}.")
    table, y = as_table(X), np.asarray(y)
    kinds = PREFERENCE if kind == "auto" else (kind,)
    # The favourite is fitted first: it checks the input, and settles the budget for all.
    progress(0, f"the {kinds[0]} model")
    model = _classifier(kinds[0], random_state, settings).fit(table, y)
    if len(kinds) == 1 or len(model.classes_) > _DUELLING_CLASSES:
        return Choice(kinds[0], model, ())
    trying = settings | {"budget": model.budget_}
    candidates = {each: _classifier(each, random_state, trying) for each in kinds}
    held, radii = _held_out_radii(candidates, table, y, random_state, progress)
    if not len(held):
        return Choice(kinds[0], model, ())
    best = pick(radii, y[held], model.budget_, balanced=settings.get("class_weight") is not None)
    if best != kinds[0]:
        progress(0.95, f"the {best} model")
        model = _classifier(best, random_state, settings).fit(table, y)
    trials = (
        Candidate(each, float(np.mean(radius >= 0)), float(np.mean(radius >= model.budget_)))
        for each, radius in radii.items()
    )
    return Choice(best, model, tuple(trials))


def pick(radii: dict[str, Array], y: Array, budget: int, balanced: bool = False) -> str:
    """The best candidate, from each one's radii on the same rows, with −1 for a wrong row.

    The score is the mean of clean and certified accuracy, overall and balanced. A near-constant
    answer is certified on most rows, so a candidate far behind in balanced clean accuracy is out.
    A later candidate must lead by a standard error.
    """
    _, index, sizes = np.unique(y, return_inverse=True, return_counts=True)
    even = 1 / (len(sizes) * sizes[index])
    weight = even if balanced else (even + 1 / len(y)) / 2
    skill = {kind: even @ (radius >= 0) - 1 / len(sizes) for kind, radius in radii.items()}
    top = max(skill.values())
    best, *rivals = (kind for kind in radii if skill[kind] >= _SKILL * top or top <= 0)
    scores = {kind: np.mean([radius >= 0, radius >= budget], 0) for kind, radius in radii.items()}
    for rival in rivals:
        gain = scores[rival] - scores[best]
        if weight @ gain > np.linalg.norm(weight * (gain - weight @ gain)):
            best = rival
    return best


def _classifier(kind: str, random_state: int, settings: dict[str, Any]) -> CertifiedClassifier:
    model = KINDS[kind](**settings)
    if "random_state" in model.get_params():
        model.set_params(random_state=random_state)
    return model


def _held_out_radii(
    candidates: dict[str, CertifiedClassifier], table: Table, y: Array, seed: int, show: Progress
) -> tuple[Array, dict[str, Array]]:
    """Rows, and the radii that each candidate gave them when it was fitted without them."""
    fold = folds(y, _FOLDS, seed)
    if len(y) > _TRIAL_ROWS:
        used = folds(y, -(-len(y) // _TRIAL_ROWS), seed + 1) == 0
        used[fold < 0] = True
    else:
        used = np.ones(len(y), bool)
    count = min(_FOLDS, -(-_ENOUGH_ROWS * _FOLDS // len(y)), fold.max() + 1)
    radii = {kind: np.zeros(len(y), int) for kind in candidates}
    held = np.zeros(len(y), bool)
    for part in range(count):
        inside, outside = np.flatnonzero(used & (fold != part)), np.flatnonzero(fold == part)
        fitting, judging = table.take(inside), table.take(outside)
        try:
            for place, (kind, model) in enumerate(candidates.items()):
                done = (1 + part + place / len(candidates)) / (count + 1.2)
                show(done, f"the {kind} model on trial {part + 1} of {count}")
                certificate = model.fit(fitting, y[inside]).certify(judging)
                radii[kind][outside] = certificate.radius_if_right(y[outside])
        except ValueError:  # Without this fold too few columns vary, or a rival is past a limit.
            continue
        held[outside] = True
    return np.flatnonzero(held), {kind: radius[held] for kind, radius in radii.items()}
