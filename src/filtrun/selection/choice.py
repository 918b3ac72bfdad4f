"""Choosing the kind of model, and its budget, on held-out training rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.estimates import standard_error
from filtrun.progress import Progress, silent
from filtrun.registry import estimators
from filtrun.selection.figures import Sample
from filtrun.selection.splits import LabelledRows, Partition, judged_rows
from filtrun.task import Losses, Task

# The balanced clean accuracy that an automatic budget may cost, against a budget of 1.
MOST_COST = 0.05
# A candidate must keep this share of the best one's lead over guessing, in balanced accuracy.
_LEAST_LEAD = 0.75
# A table with more cells is very long, and not all of its parts need be held out. Those that are
# must still give a range, enough rows of each class to choose and to measure by, and several
# subjects, since subjects differ more than the rows of one do.
_VERY_LONG = 25_000_000
_FEWEST_PARTS = 2
_ENOUGH_ROWS = 400
_ENOUGH_SUBJECTS = 3
# A slow rival is dropped if it is clearly behind after so many parts.
_PARTS_TO_DROP = 2


class Standing(Enum):
    """What became of a candidate."""

    CHOSEN = "chosen"
    WORSE_SCORE = "worse score"
    NO_CLEAR_GAIN = "no clear gain"  # Its score is no worse, but the chosen one is preferred.
    NEARLY_CONSTANT = "put out"  # Its balanced accuracy is too close to that of guessing.
    GUESSES = "no clear lead"  # No candidate clearly beats guessing, so the preferred one stays.


@dataclass(frozen=True)
class Candidate:
    """A kind of model, and its figures on the rows that were held out to choose."""

    kind: str
    clean: float
    balanced: float
    proved: float
    score: float
    standing: Standing


@dataclass(frozen=True, eq=False)
class Choice:
    """The model that was chosen, and how.

    Attributes
    ----------
    kind : str
        Its name.
    model : CertifiedModel
        The model, fitted on all rows.
    partitions : list of Partition
        The ways in which rows were held out.
    losses : Losses or None
        What that kind of model lost on their judged rows, at the model's budget.
    unused : ndarray of bool
        The mask of the judged rows that took no part in the choice.
    candidates : tuple of Candidate
        The kinds that it was chosen from, if there was a choice.
    budgets : dict of int to float
        The balanced clean accuracy at each budget that was tried, if the budget was chosen.
    refusals : dict of str to str
        For each kind that could not be fitted or was dropped early, the reason.
    parts_skipped : int
        How many parts were not held out, because the table is very long.
    """

    kind: str
    model: Any
    partitions: Sequence[Partition] = ()
    losses: Losses | None = None
    unused: Array = field(default_factory=lambda: np.zeros(0, bool))
    candidates: tuple[Candidate, ...] = ()
    budgets: Mapping[int, float] = field(default_factory=dict)
    refusals: Mapping[str, str] = field(default_factory=dict)
    parts_skipped: int = 0


def new_model(kind: str, task: Task, seed: int, settings: Mapping[str, Any]) -> Any:
    """An unfitted model of a kind."""
    model = estimators(task.name)[kind](**settings)
    if "random_state" in model.get_params():
        model.set_params(random_state=seed)
    return model


def choose_model(
    rows: LabelledRows,
    kind: str = "auto",
    *,
    measure: bool = False,
    random_state: int = 0,
    progress: Progress = silent,
    **settings: Any,
) -> Choice:
    """Fit the model of a `kind`, or for "auto" the one that does best on held-out rows.

    A classifier's automatic budget is the largest, up to the model's own, that costs at most
    `MOST_COST` of balanced clean accuracy against a budget of 1.

    Parameters
    ----------
    rows : LabelledRows
        The training rows.
    kind : str
        The name of a model, or "auto".
    measure : bool
        Whether to hold out rows for the figures too. The same fits then serve both ends: if there
        is something to choose, half of the held-out rows do that, and the rest are left unused.
    random_state : int
        The seed of the fits, which also picks the first rows to hold out.
    progress : callable
        Is told of each fit.
    **settings
        The models' settings. "auto" tries only the kinds that take all of them.

    Returns
    -------
    Choice
    """
    kinds = _kinds(kind, rows, settings)
    trials = _Trials(rows, kinds, random_state, settings, progress)
    budget = settings.get("budget", "auto")
    chooses_budget = budget == "auto" and bool(rows.task.classes(rows.sample.y))
    if not measure and len(kinds) == 1:
        model = trials.final_fit(kinds[0], budget)
        if not chooses_budget or model.budget_ <= 1:
            return Choice(kinds[0], model)
        budget = model.budget_
    budget = trials.start(budget)
    if not trials.partitions:
        return Choice(kinds[0], trials.final_fit(kinds[0], budget), refusals=trials.refusals)

    chooses_budget = chooses_budget and budget > 1
    everything = np.full(len(judged_rows(trials.partitions)), True)
    if chooses_budget or len(kinds) > 1:
        trials.choosing = rows.halves(trials.partitions) if measure else everything
    has_choice = chooses_budget or len(trials.losses_at(budget)) > 1 or trials.dropped_at(budget)
    used = trials.choosing if has_choice else ~everything
    budgets: dict[int, float] = {}
    candidates: tuple[Candidate, ...] = ()
    if used.any():
        if chooses_budget:
            budget, budgets = _affordable_budget(trials, budget)
        candidates = trials.candidates(budget)
    best = _winner(candidates).kind if candidates else kinds[0]
    return Choice(
        kind=best,
        model=trials.final_fit(best, budget),
        partitions=trials.partitions,
        losses=trials.losses_at(budget)[best],
        unused=~used,
        candidates=candidates if len(candidates) > 1 else (),
        budgets=budgets,
        refusals=trials.refusals | trials.dropped_at(budget),
        parts_skipped=trials.parts_skipped,
    )


class _Trials:
    """Fits of some kinds of model without each part of the rows. Each is made only once."""

    def __init__(
        self,
        rows: LabelledRows,
        kinds: Sequence[str],
        seed: int,
        settings: Mapping[str, Any],
        progress: Progress,
    ) -> None:
        self.rows = rows
        self.kinds = kinds
        self.seed = seed
        self.settings = settings
        self.progress = progress
        self.partitions: list[Partition] = []
        self.parts_skipped = 0
        self.refusals: dict[str, str] = {}
        self.choosing = np.zeros(0, bool)  # The judged rows on which kinds may be compared.
        self._losses: dict[tuple[str, int], Losses | None] = {}  # None for a dropped kind.

    def start(self, budget: Any) -> Any:
        """Hold out each part that the preferred kind can be fitted without, and give its budget.

        The first fit settles an automatic budget for all the others.
        """
        preferred = self.kinds[0]
        available = self.rows.partitions(self.seed)
        wanted = _parts_wanted(self.rows, available)
        self.parts_skipped = len(available) - wanted
        parts: list[Losses] = []
        for partition in available[:wanted]:
            model = self._model(preferred, budget, f"trial {len(parts) + 1} of {wanted}")
            try:
                parts.append(self.rows.trial(model, partition))
            except ValueError as error:  # Too few columns vary in these rows, or a limit is passed.
                self.refusals[preferred] = str(error)
            else:
                budget = model.budget_
                self.partitions.append(partition)
        if parts:
            self.refusals.pop(preferred, None)
            self._losses[preferred, budget] = Losses.join(parts)
        return budget

    def losses_at(self, budget: int) -> dict[str, Losses]:
        """The held-out losses of each kind that can be fitted, with the preferred one first."""
        for kind in self.kinds:
            is_settled = (kind, budget) in self._losses or kind in self.refusals
            settings = {**self.settings, "budget": budget}
            if not is_settled and (kind == self.kinds[0] or _suits(kind, self.rows, settings)):
                try:
                    self._losses[kind, budget] = self._run(kind, budget)
                except ValueError as error:
                    if kind == self.kinds[0]:
                        raise
                    self.refusals[kind] = str(error)
        losses = self._losses.items()
        return {kind: each for (kind, at), each in losses if at == budget and each is not None}

    def dropped_at(self, budget: int) -> dict[str, str]:
        """The kinds that were not fitted on every part at a budget, each with the reason."""
        reason = (
            f"It was clearly behind the {self.kinds[0]} model on the first {_PARTS_TO_DROP} of "
            f"{len(self.partitions)} parts."
        )
        losses = self._losses.items()
        return {kind: reason for (kind, at), each in losses if at == budget and each is None}

    def candidates(self, budget: int) -> tuple[Candidate, ...]:
        """How the kinds compare at a budget."""
        return self._compared(self.losses_at(budget), np.flatnonzero(self.choosing))

    def final_fit(self, kind: str, budget: Any) -> Any:
        """A model that is fitted on all rows."""
        return self.rows.fit(self._model(kind, budget, "on all rows"))

    def _run(self, kind: str, budget: int) -> Losses | None:
        parts = []
        for number, partition in enumerate(self.partitions, 1):
            model = self._model(kind, budget, f"trial {number} of {len(self.partitions)}")
            parts.append(self.rows.trial(model, partition))
            may_drop = number == _PARTS_TO_DROP < len(self.partitions) and model.rule_.is_slow
            if (
                may_drop
                and kind != self.kinds[0]
                and self._trails(kind, budget, Losses.join(parts))
            ):
                return None
        return Losses.join(parts)

    def _trails(self, kind: str, budget: int, first: Losses) -> bool:
        """Whether on the first parts the preferred kind would win, even as the later candidate."""
        preferred = self._losses[self.kinds[0], budget]
        assert preferred is not None
        rows = np.flatnonzero(self.choosing[: len(first.clean)])
        losses = {kind: first, self.kinds[0]: preferred}
        return len(rows) > 0 and _winner(self._compared(losses, rows)).kind != kind

    def _compared(self, losses: Mapping[str, Losses], rows: Array) -> tuple[Candidate, ...]:
        losses = {kind: each.take(rows) for kind, each in losses.items()}
        sample = self.rows.held_out(self.partitions).take(rows)
        balanced = self.settings.get("class_weight") is not None
        return compare(self.rows.task, losses, sample, balanced)

    def _model(self, kind: str, budget: Any, step: str) -> Any:
        self.progress(None, f"the {kind} model at budget {budget}, {step}")
        settings = {**self.settings, "budget": budget}
        return self.rows.suited(new_model(kind, self.rows.task, self.seed, settings))


def _affordable_budget(trials: _Trials, ceiling: int) -> tuple[int, dict[int, float]]:
    """The largest budget within `MOST_COST` of budget 1, and the accuracy of each that was tried.

    It takes accuracy to fall as the budget grows, and so halves the range.
    """
    accuracy: dict[int, float] = {}

    def accuracy_at(budget: int) -> float:
        accuracy[budget] = _winner(trials.candidates(budget)).balanced
        return accuracy[budget]

    # Budget 1 need not be tried if even a perfect model would not be far enough ahead.
    if accuracy_at(ceiling) >= 1 - MOST_COST:
        return ceiling, accuracy
    least = accuracy_at(1) - MOST_COST
    affordable = ceiling if accuracy[ceiling] >= least else 1
    too_dear = ceiling
    while too_dear - affordable > 1:
        middle = (affordable + too_dear) // 2
        if accuracy_at(middle) >= least:
            affordable = middle
        else:
            too_dear = middle
    return affordable, dict(sorted(accuracy.items()))


def compare(
    task: Task, losses: Mapping[str, Losses], sample: Sample, balanced: bool = False
) -> tuple[Candidate, ...]:
    """Choose a candidate, from each one's losses on the same rows.

    A score joins the clean and the worst loss, both overall and with the classes balanced. A later
    candidate must lead by a standard error.
    """
    plain = sample.weight / sample.weight.sum()
    even = plain.copy()
    classes = task.classes(sample.y)
    for rows in classes.values():
        even[rows] /= len(classes) * plain[rows].sum()
    shares = even if balanced else (even + plain) / 2

    clean_weight, worst_weight = task.score_weights
    cost = {
        kind: clean_weight * each.clean + worst_weight * each.worst for kind, each in losses.items()
    }
    standing = _constant_answers(losses, even, sample, len(classes)) if classes else {}
    best, *rivals = (kind for kind in losses if kind not in standing)
    for rival in rivals:
        gain = cost[best] - cost[rival]
        if shares @ gain > standard_error(gain, shares, sample.original):
            best = rival
    standing[best] = Standing.CHOSEN
    for kind in losses:
        is_worse = shares @ cost[kind] > shares @ cost[best]
        standing.setdefault(kind, Standing.WORSE_SCORE if is_worse else Standing.NO_CLEAR_GAIN)

    return tuple(
        Candidate(
            kind=kind,
            clean=task.figure(float(plain @ each.clean)),
            balanced=task.figure(float(even @ each.clean)),
            proved=task.figure(float(plain @ each.worst)),
            score=task.figure(float(shares @ cost[kind])),
            standing=standing[kind],
        )
        for kind, each in losses.items()
    )


def _constant_answers(
    losses: Mapping[str, Losses], even: Array, sample: Sample, classes: int
) -> dict[str, Standing]:
    """The candidates that are put out, since a nearly constant label is certified on most rows."""
    lead = {kind: 1 - even @ each.clean - 1 / classes for kind, each in losses.items()}
    top = max(lead.values())
    error_of_guessing = np.linalg.norm(np.bincount(sample.original, even)) / 2
    if top <= error_of_guessing:
        return dict.fromkeys(list(losses)[1:], Standing.GUESSES)
    return {kind: Standing.NEARLY_CONSTANT for kind in losses if lead[kind] < _LEAST_LEAD * top}


def _winner(candidates: Sequence[Candidate]) -> Candidate:
    return next(each for each in candidates if each.standing is Standing.CHOSEN)


def _kinds(kind: str, rows: LabelledRows, settings: Mapping[str, Any]) -> list[str]:
    """The kinds to try, with the preferred one first."""
    known = estimators(rows.task.name)
    if kind in known:
        return [kind]
    if kind != "auto":
        raise ValueError(f"A {rows.task.role} must be auto, {', '.join(known)}, and is {kind!r}.")
    return [name for name in known if _suits(name, rows, settings)]


def _suits(kind: str, rows: LabelledRows, settings: Mapping[str, Any]) -> bool:
    """Whether a kind takes all of some settings, and with them is worth a trial on these rows."""
    estimator = estimators(rows.task.name)[kind]
    if not settings.keys() <= estimator().get_params().keys():
        return False
    if rows.log is not None:
        settings = {**settings, **rows.log.windows.windowing.unit_settings}
    classes = len(rows.task.classes(rows.sample.y))
    return bool(estimator(**settings)._is_candidate(rows.table, classes))


def _parts_wanted(rows: LabelledRows, partitions: Sequence[Partition]) -> int:
    """How many parts to hold out: all of them, unless the table is very long."""
    if len(rows) * rows.table.width > _VERY_LONG:
        strata = rows.task.strata(rows.sample.y)
        subject = rows.sample.subject
        for count in range(_FEWEST_PARTS, len(partitions)):
            judged = judged_rows(partitions[:count])
            has_rows = np.bincount(strata[judged], minlength=strata.max() + 1).min() >= _ENOUGH_ROWS
            has_subjects = subject is None or len(np.unique(subject[judged])) >= _ENOUGH_SUBJECTS
            if has_rows and has_subjects:
                return count
    return len(partitions)
