"""Fitting some kinds of model without some rows, until enough rows have been held out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.jobs.holding_out import LabelledRows, Partition, judged_rows
from filtrun.models.registry import KINDS, REGRESSORS
from filtrun.progress import Progress

# Subjects differ more than the rows of one do, so one or two make a poor sample, however long.
_ENOUGH_SUBJECTS = 3
# Rows are held out until there are this many to choose by, and as many to measure by. A share of
# them is then known to within 7 points, and every further fit would gain less.
_ENOUGH_ROWS = 200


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


def new_model(kind: str, numeric: bool, seed: int, settings: dict[str, Any]) -> Any:
    """A new classifier of a kind, or a regressor if the target is `numeric`."""
    model = (REGRESSORS if numeric else KINDS)[kind](**settings)
    if "random_state" in model.get_params():
        model.set_params(random_state=seed)
    return model


def try_kinds(
    rows: LabelledRows,
    kinds: Sequence[str],
    settings: dict[str, Any],
    measure: bool,
    seed: int,
    progress: Progress,
) -> HeldOut:
    """Fit each kind on one partition after another, until enough rows have been held out.

    Rows are needed to choose among several kinds, and to `measure` the chosen one.

    The first fit of the first kind settles an automatic budget for all. A partition on which that
    kind cannot be fitted is skipped, and any other kind that cannot be fitted drops out.
    """
    held = HeldOut(settings.get("budget", "auto"))
    wanted_rows = _ENOUGH_ROWS * sum([measure, len(kinds) > 1])
    if not wanted_rows:
        return held
    partitions = rows.partitions(seed)
    planned = _needed(rows, partitions, wanted_rows, settings.get("protect"))
    favourite, *rivals = kinds
    results: dict[str, list[Array]] = {kind: [] for kind in kinds}

    def attempt(kind: str, partition: Partition) -> bool:
        done = len(held.partitions)
        # The saved model's fit is still to come.
        share = (done + kinds.index(kind) / len(kinds)) / (planned + 1)
        progress(share, f"the {kind} model, trial {done + 1} of {planned}")
        model = new_model(kind, rows.numeric, seed, settings | {"budget": held.budget})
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


def choosing_rows(rows: LabelledRows, held: HeldOut, measure: bool) -> Array:
    """The mask of the held-out rows that choose a kind. Half are left if they must `measure` it."""
    if len(held.results) < 2:
        return np.zeros(len(held.rows), bool)
    return rows.halves(held.rows) if measure else np.ones(len(held.rows), bool)


def final_fit(
    rows: LabelledRows,
    kind: str,
    held: HeldOut,
    settings: dict[str, Any],
    seed: int,
    progress: Progress,
) -> Any:
    """A model of the chosen kind, fitted on all rows with the budget of the trials."""
    trials = len(held.partitions)
    progress(trials / (trials + 1), f"the {kind} model on all rows")
    return rows.fit(new_model(kind, rows.numeric, seed, settings | {"budget": held.budget}))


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
