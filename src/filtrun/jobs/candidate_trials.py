"""Fitting some kinds of model without some rows, until enough rows have been held out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.jobs.holding_out import LabelledRows, Partition, judged_rows
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.registry import KINDS, REGRESSORS
from filtrun.models.regression.certified_regressor import CertifiedRegressor
from filtrun.progress import Progress

# Subjects differ more than the rows of one do, so one or two make a poor sample, however long.
_ENOUGH_SUBJECTS = 3


@dataclass
class HeldOut:
    """How some kinds of model did on rows that they were not fitted on.

    Attributes
    ----------
    budget : int or "auto"
        The budget of every fit. It is a number once one has been made.
    partitions : list of Partition
        The ways in which rows were held out.
    results : dict
        For each kind, what `held_out_results` gave for `rows`.
    refusals : dict
        For each kind that could not be fitted, the reason.
    """

    budget: int | str
    partitions: list[Partition] = field(default_factory=list)
    results: dict[str, Array] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)

    @property
    def rows(self) -> Array:
        """The places of the held-out rows."""
        return judged_rows(self.partitions)


def classifier(kind: str, random_state: int, settings: dict[str, Any]) -> CertifiedClassifier:
    """A new classifier of a kind."""
    model = KINDS[kind](**settings)
    if "random_state" in model.get_params():
        model.set_params(random_state=random_state)
    return model


def regressor(kind: str, random_state: int, settings: dict[str, Any]) -> CertifiedRegressor:
    """A new regressor of a kind."""
    return REGRESSORS[kind](**settings, random_state=random_state)


def try_kinds(
    rows: LabelledRows,
    kinds: Sequence[str],
    settings: dict[str, Any],
    wanted_rows: int,
    seed: int,
    progress: Progress,
) -> HeldOut:
    """Fit each kind on one partition after another, until `wanted_rows` have been held out.

    The first fit of the first kind settles an automatic budget for all. A partition on which that
    kind cannot be fitted is skipped, and any other kind that cannot be fitted drops out.
    """
    held = HeldOut(settings.get("budget", "auto"))
    partitions = rows.partitions(seed)
    planned = _needed(rows, partitions, wanted_rows, settings.get("protect"))
    favourite, *rivals = kinds
    results: dict[str, list[Array]] = {kind: [] for kind in kinds}

    def attempt(kind: str, partition: Partition) -> bool:
        done = len(held.partitions)
        # The saved model's fit is still to come.
        share = (done + kinds.index(kind) / len(kinds)) / (planned + 1)
        progress(share, f"the {kind} model, trial {done + 1} of {planned}")
        new_model = regressor if rows.numeric else classifier
        model = new_model(kind, seed, settings | {"budget": held.budget})
        try:
            results[kind].append(rows.held_out_results(model, partition))
        except ValueError as error:  # Too few columns vary in these rows, or it is past a limit.
            held.refusals[kind] = str(error)
            return False
        held.budget = model.budget_
        return True

    for partition in partitions:
        if len(held.partitions) < planned and attempt(favourite, partition):
            rivals = [kind for kind in rivals if attempt(kind, partition)]
            held.partitions.append(partition)
    if held.partitions:
        held.refusals.pop(favourite, None)
        held.results = {kind: np.concatenate(results[kind]) for kind in (favourite, *rivals)}
    return held


def _needed(rows: LabelledRows, partitions: list[Partition], wanted: int, protect: Any) -> int:
    """How many partitions hold out enough subjects, and distinct rows of the attacked classes."""
    for count in range(1, len(partitions)):
        judged = judged_rows(partitions[:count])
        attacked = judged if protect is None else judged[rows.truth.y[judged] == protect]
        if len(np.unique(rows.truth.original[attacked])) < wanted:
            continue
        if rows.subject is None or len(np.unique(rows.subject[judged])) >= _ENOUGH_SUBJECTS:
            return count
    return len(partitions)
