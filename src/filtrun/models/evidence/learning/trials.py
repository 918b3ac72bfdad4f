"""Brief runs of training, judged on rows that they did not see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.training_rows import stretch_folds
from filtrun.models.evidence.learning.alarms import alarm_threshold
from filtrun.models.evidence.learning.problem import Problem
from filtrun.models.evidence.learning.recipe import Searching
from filtrun.models.evidence.learning.training import Plan, Trainer
from filtrun.models.evidence.scorers import Scorer

# However few the rows, a trial is not judged at a false alarm rate that no detector would have.
_HIGHEST_TRIAL_RATE = 0.05
_BY_ROW = ("rows", "scores", "label", "radius")


class Split(NamedTuple):
    """Rows to train on, and rows to judge by."""

    fitted: Array
    judged: Array
    number: int | None = None  # its place among the splits that hold rows out


@dataclass(frozen=True, eq=False)
class Outcome:
    """How a model did on some of a problem's rows."""

    problem: Problem
    rows: Array
    scores: Array  # as `decision_function` gives them
    label: Array
    radius: Array  # 0 where the problem has no budget

    @classmethod
    def of(cls, problem: Problem, scorer: Scorer, rows: Array) -> Self:
        """Judge a scorer. Under a false alarm rate, these rows set its threshold."""
        step = scorer.rows_at_once
        parts = [problem.binned.codes[rows[i : i + step]] for i in range(0, len(rows), step)]
        scores = np.concatenate([scorer.scores_of(part) for part in parts])
        shift = 0
        other = ~problem.exposed[problem.y[rows]]
        if problem.false_alarms is not None and other.any():
            weight = problem.training.weight[rows[other]]
            protected = int(problem.exposed.argmax())
            telling = problem.recipe.searching.telling_alarms / len(weight)
            rate = max(problem.false_alarms, min(telling, _HIGHEST_TRIAL_RATE))
            shift = alarm_threshold(scores[other], weight, rate, protected)
        scorer.lower_second_class(shift)
        if problem.budget:
            label, radius = np.hstack(
                [scorer.radii_of(part, scorer.blocks.states) for part in parts]
            )
        else:
            label = np.concatenate([scorer.labels_of(part) for part in parts])
            radius = np.zeros_like(label)
        scorer.lower_second_class(-shift)
        return cls(problem, rows, scores, label, radius)

    @classmethod
    def join(cls, problem: Problem, parts: Sequence["Outcome"]) -> Self:
        fields = ([getattr(part, name) for part in parts] for name in _BY_ROW)
        return cls(problem, *map(np.concatenate, fields))

    @cached_property
    def y(self) -> Array:
        return self.problem.y[self.rows]

    @cached_property
    def right(self) -> Array:
        return self.label == self.y

    def by_class(self, hits: Array) -> Array:
        """Each class's share of hits, or NaN if it has no row here."""
        copies = self.problem.training.weight[self.rows]
        classes = self.problem.classes
        with np.errstate(invalid="ignore"):
            return np.bincount(self.y, copies * hits, classes) / np.bincount(
                self.y, copies, classes
            )

    @cached_property
    def recall(self) -> Array:
        return self.by_class(self.right)

    def certified(self, budget: int) -> Array:
        """The rows that are right, and either have this radius or are not attacked."""
        return self.right & ((self.radius >= budget) | ~self.problem.exposed[self.y])

    def worth(self, budget: int) -> float:
        """Clean plus certified accuracy, less a charge for each class that is below its floor."""
        problem = self.problem
        shortfall = np.nanmean(np.maximum(problem.recall_floor - self.recall, 0))
        charge = problem.recipe.searching.shortfall_charge * shortfall
        return float(self._shares @ self._credit(budget) - charge)

    def room(self, budget: int) -> float:
        """How far `worth` is from the most that it can be."""
        return (2 if budget else 1) - self.worth(budget)

    def doubt(self, other: "Outcome", budget: int) -> float:
        """The standard error of this outcome's lead in `worth` over another on the same rows."""
        lead = self._credit(budget) - other._credit(budget)
        return float(np.linalg.norm(self._shares * (lead - self._shares @ lead)))

    def _credit(self, budget: int) -> Array:
        """1 for a right row, and 1 more if it is certified.

        Half of the second comes as the row's radius nears the budget, which steadies the figure.
        """
        if not budget:
            return self.right.astype(float)
        nearness = np.where(self.problem.exposed[self.y], np.minimum(self.radius / budget, 1), 1)
        return self.right + (self.certified(budget) + self.right * nearness) / 2

    @cached_property
    def _shares(self) -> Array:
        """What each row counts for in `worth`."""
        problem = self.problem
        weight = problem.weight(self.rows)
        if problem.false_alarms is not None:
            weight = weight * problem.exposed[self.y]  # The other class's recall is fixed.
        return weight / max(weight.sum(), np.finfo(float).tiny)

    def given_up(self, reference: "Outcome") -> Array:
        """The mask of the classes that lost most of the rows that a reference got right."""
        protection = self.problem.recipe.protection
        hits = np.bincount(self.y, self.right, self.problem.classes)
        possible = np.bincount(self.y, reference.right, self.problem.classes)
        lost_most = hits < protection.given_up * possible
        return lost_most & (possible - hits >= protection.lost_rows)


def held_out_splits(y: Array, rows: Array, searching: Searching) -> list[Split]:
    """Splits of these rows by stretches, as many as it takes to hold out enough of them."""
    folds = max(searching.folds, len(rows) // searching.most_rows)
    fold = stretch_folds(y[rows], folds, searching.stretches)
    used = min(folds, -(-searching.enough_rows * folds // len(rows)))
    judged = [fold == each for each in range(used) if (fold == each).any()]
    return [Split(rows[~mask], rows[mask], number) for number, mask in enumerate(judged)]


def trial(
    problem: Problem,
    plan: Plan,
    splits: Sequence[Split],
    narrowed: Callable[[Problem, Array], Problem] = lambda problem, _: problem,
) -> Outcome:
    """Train briefly on each split. `narrowed` may change the problem, given the rows to fit."""
    parts = []
    for fitted, judged, number in splits:
        own = narrowed(problem.in_split(number), fitted)
        scorer = Trainer(own, fitted, plan).run().scorer
        parts.append(Outcome.of(replace(own, budget=problem.budget), scorer, judged))
    return Outcome.join(problem, parts)
