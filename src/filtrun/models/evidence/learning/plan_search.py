"""Choosing a plan by trials: the form of the score, its size, the axes, and made-up rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.learning.made_up_rows import come_in_runs
from filtrun.models.evidence.learning.problem import Binned, Problem
from filtrun.models.evidence.learning.recipe import Searching
from filtrun.models.evidence.learning.training import Plan, class_sizes
from filtrun.models.evidence.learning.trials import Outcome, Split, trial


class Tried(NamedTuple):
    """A way to train, and how it did on the held-out rows."""

    plan: Plan
    outcome: Outcome

    @property
    def problem(self) -> Problem:
        return self.outcome.problem

    @property
    def worth(self) -> float:
        return self.outcome.worth(self.problem.budget)

    @property
    def room(self) -> float:
        """The most that another plan could gain."""
        return self.outcome.room(self.problem.budget)


class PlanSearch:
    """Trials on splits of some rows. `components` fixes the size, unless it is None."""

    def __init__(
        self, recipe: Searching, rows: Array, splits: list[Split], components: int | None
    ) -> None:
        self.recipe = recipe
        self.rows = rows
        self.splits = splits
        self.components = components
        self._outcomes: dict[tuple[Binned, int, Plan], Outcome] = {}

    def outcome(self, problem: Problem, plan: Plan) -> Outcome:
        """A trial, which is run only once. A search's problems differ in terms and budget alone."""
        key = (problem.binned, problem.budget, plan)
        if key not in self._outcomes:
            self._outcomes[key] = trial(problem, plan, self.splits)
        return self._outcomes[key]

    def best(self, problem: Problem, axes: Binned | None) -> Tried:
        """Settle one thing at a time. `axes` is the problem's terms with their groups' axes."""
        plan = Plan(self.components or 1, varied=self._needs_moves(problem))
        best = self._best_size(self._best_form(problem, plan, axes))
        # Held-out stretches of a log drift less than later days will, and flatter a close fit.
        if (
            best.plan.varied
            and len(best.outcome.rows) >= self.recipe.telling_rows
            and not problem.is_mostly_one_way
            and not (problem.may_saturate and come_in_runs(problem, self.rows))
        ):
            best = self._better(best, best.problem, replace(best.plan, varied=False))
        return best

    def grown(self, best: Tried) -> Plan:
        """The plan for a final run, which can use more components than its trial."""
        plan = best.plan
        if self.components or plan.size == 1:
            return plan
        drifting = plan.saturating and plan.varied
        growth = self.recipe.drifting_growth if drifting else self.recipe.final_growth
        size = min(plan.size * growth, self.recipe.largest_size)
        size = self._within(self.recipe.most_final_entries, best.problem, plan, size)
        return replace(plan, size=size)

    def _best_form(self, problem: Problem, plan: Plan, axes: Binned | None) -> Tried:
        """Summed, saturating, or saturating with the axes."""
        best = self.tried(problem, plan)
        saturating = replace(plan, saturating=True)
        if problem.may_saturate:
            best = self._better(best, problem, saturating)
        if axes:
            best = self._better(best, problem.on(axes), saturating)
        return best

    def tried(self, problem: Problem, plan: Plan) -> Tried:
        return Tried(plan, self.outcome(problem, plan))

    def _needs_moves(self, problem: Problem) -> bool:
        """Whether to make up rows for this problem."""
        made_up = problem.recipe.made_up
        if len(self.rows) > made_up.most_rows:
            return False
        scarce = len(self.rows) <= made_up.scarce_rows * problem.classes
        # Sensors drift, which moves imitate. And a one-way model's long training would overfit.
        return scarce or problem.may_saturate or problem.is_mostly_one_way

    def _better(self, best: Tried, problem: Problem, plan: Plan) -> Tried:
        """The best so far, unless this plan beats it."""
        if best.room <= self.recipe.notable_gain:
            return best
        tried = self.tried(problem, plan)
        doubt = tried.outcome.doubt(best.outcome, problem.budget)
        return tried if tried.worth - best.worth > max(self.recipe.notable_gain, doubt) else best

    def _affordable(self, problem: Problem, plan: Plan, size: int) -> int:
        """The largest size up to this one for which a trial has rows enough, and time."""
        largest_class = int(np.bincount(problem.y[self.rows]).max())
        size = min(size, max(largest_class // self.recipe.rows_a_component, self.recipe.small_size))
        return self._within(self.recipe.most_entries, problem, plan, size)

    def _within(self, entries: int, problem: Problem, plan: Plan, size: int) -> int:
        """The largest size up to this one whose tables have at most so many entries, or else 1."""
        cost = self.recipe.saturating_entry_cost if plan.saturating else 1
        most = entries // (cost * problem.binned.bins.slot_count)
        counts = np.bincount(problem.y[self.rows])
        sizes = np.arange(1, size + 1)
        totals = class_sizes(sizes[:, None], counts).sum(axis=1)
        return int(sizes[totals <= most].max(initial=1))

    def _best_size(self, smallest: Tried) -> Tried:
        best = smallest
        problem = best.problem
        needed = max(self.recipe.least_gain, self.recipe.least_rows / len(best.outcome.rows))
        sizes = [self.recipe.saturating_size if best.plan.saturating else self.recipe.summed_size]
        if len(self.rows) >= self.recipe.ample_rows * problem.classes:
            sizes.append(self.recipe.ample_growth * sizes[0])
        for wanted in () if self.components else sizes:
            size = self._affordable(problem, best.plan, wanted)
            if best.room <= needed or size < 2 * best.plan.size:
                break
            tried = self.tried(problem, replace(best.plan, size=size))
            doubt = tried.outcome.doubt(best.outcome, problem.budget)
            if tried.worth - best.worth <= max(needed, self.recipe.least_errors * doubt):
                break
            best = tried
        return best
