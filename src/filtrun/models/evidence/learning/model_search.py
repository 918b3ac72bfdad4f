"""What the evidence model settles by trial: its terms, its form and size, and a useful budget."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.learning.made_up_rows import Variation, come_in_runs
from filtrun.models.evidence.learning.problem import Binned, Problem
from filtrun.models.evidence.learning.screening import informative_blocks, tell_together
from filtrun.models.evidence.learning.training import Plan, Trainer
from filtrun.models.evidence.learning.training_set import capped_rows
from filtrun.models.evidence.learning.trials import Outcome, Split, held_out_splits, trial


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


@dataclass(frozen=True)
class Found:
    """The trained model, how it does on its own rows, and how a trial of it did on others."""

    trainer: Trainer
    fitted: Outcome
    held_out: Outcome


class Search:
    """Trials on some rows of a problem. `components` fixes the size, unless it is None."""

    def __init__(self, problem: Problem, rows: Array, components: int | None) -> None:
        self.recipe = problem.recipe.searching
        self.protection = problem.recipe.protection
        self.rows = rows
        self.components = components
        rng = np.random.default_rng(problem.seed)
        self.own_rows = Split(rows, rows[capped_rows(problem.y[rows], self.recipe.most_rows, rng)])
        # If every class has a single row, none can be held out.
        self.splits = held_out_splits(problem, rows) or [self.own_rows]
        affordable = min(self.recipe.probe_size, 1 + len(rows) // self.recipe.probe_rows)
        self.probe = Plan(min(components or affordable, affordable))

    def columns_or_differences(self, problem: Problem, differences: Binned) -> Problem:
        """The problem on `differences`, if they give clearly better clean answers."""
        columns, paired = (
            trial(replace(problem, binned=each, budget=0), self.probe, self.splits, self._screened)
            for each in (problem.binned, differences)
        )
        if paired.worth(0) > columns.worth(0) + self.recipe.clear_gain:
            return replace(problem, binned=differences)
        return problem

    def without_noise(self, problem: Problem, budget_for: Callable[[Binned], int]) -> Problem:
        """The problem with its recall floors, and without the blocks that show nothing.

        Those stay if held-out rows clearly favour them, as where a column matters only beside
        another. If they show something together, they stay unless those rows clearly object.
        """
        narrow = self._screened(problem, self.rows).binned
        self.reference = trial(replace(problem, binned=narrow, budget=0), Plan(1), [self.own_rows])
        self.recall_floor = self.protection.recall_floor * np.nan_to_num(self.reference.recall)
        budget = budget_for(narrow)
        problem = replace(problem, recall_floor=self.recall_floor, budget=budget).on(problem.binned)
        if narrow is problem.binned:
            return problem
        dropped = trial(problem, self.probe, self.splits, self._screened)
        kept = trial(problem, self.probe, self.splits)
        failed = ~np.isin(problem.binned.terms.first, narrow.terms.first)
        weak = tell_together(problem.binned, failed, self.rows, problem.y, problem.copies)
        needed = self.recipe.clear_gain
        if weak:
            needed = -min(needed, self.recipe.clear_share * kept.room(budget))
        if kept.worth(budget) - dropped.worth(budget) > needed:
            return problem
        return problem.on(narrow)

    def train(self, problem: Problem, with_axes: Callable[[], Binned | None]) -> Found:
        """The best model found. No budget may be met by giving up a class.

        Each class has to keep most of the recall that a small model without a budget gives it. A
        budget that still costs a class, or that few rows could meet, is trained as a lower one.
        """
        while self._is_out_of_reach(problem):
            problem = self._eased(problem)
        while True:
            best = self._best_way(problem, with_axes)
            if not problem.budget or not self._only_remembers_a_class(best.outcome):
                trainer = Trainer(best.problem, self.rows, self._grown(best.plan), final=True).run()
                fitted = Outcome.of(best.problem, trainer.scorer, self.own_rows.judged)
                if not problem.budget or not fitted.given_up(self.reference).any():
                    return Found(trainer, fitted, best.outcome)
            problem = self._eased(problem)

    def without_budget(self, problem: Problem) -> Outcome:
        """How a small model that ignores the budget does on the held-out rows."""
        return trial(replace(problem, budget=0), Plan(1), self.splits)

    def _screened(self, problem: Problem, rows: Array) -> Problem:
        kept = informative_blocks(problem.binned, rows, problem.y, problem.copies)
        if not kept.any() or kept.mean() > 1 - self.recipe.least_dropped:
            return problem
        return problem.on(problem.binned.only(kept))

    def _grown(self, plan: Plan) -> Plan:
        if self.components or plan.size == 1:
            return plan
        drifting = plan.saturating and plan.variation is Variation.MOVES
        growth = self.recipe.drifting_growth if drifting else self.recipe.final_growth
        return replace(plan, size=min(plan.size * growth, self.recipe.largest_size))

    def _eased(self, problem: Problem) -> Problem:
        return replace(problem, budget=int(problem.budget * self.protection.easing))

    def _only_remembers_a_class(self, held_out: Outcome) -> bool:
        """Whether a class is given up on new rows, and is small enough to hide that on its own."""
        problem = held_out.problem
        small = np.bincount(problem.y[self.rows]) < self.protection.memorable_rows
        suspect = small & (held_out.recall < self.protection.given_up)
        if not suspect.any():
            return False
        return bool((suspect & held_out.given_up(self.without_budget(problem))).any())

    def _is_out_of_reach(self, problem: Problem) -> bool:
        """Whether the budget is large for the table, and few training rows can meet it."""
        doubtful = self.protection.doubtful_budget * problem.binned.blocks.changeable
        if problem.budget**2 <= doubtful:
            return False
        outcome = trial(problem, self.probe, [self.own_rows])
        certified = outcome.by_class(outcome.certified(problem.budget))[problem.exposed]
        return bool(np.nanmean(certified) <= self.protection.least_certified)

    def _tried(self, problem: Problem, plan: Plan) -> Tried:
        return Tried(plan, trial(problem, plan, self.splits))

    def _best_way(self, problem: Problem, with_axes: Callable[[], Binned | None]) -> Tried:
        """Settle the form of the score, its size, the groups' axes and made-up rows, in turn."""
        first, second = self._variations(problem)
        plan = Plan(self.components or 1, variation=first)
        if problem.is_mostly_one_way and not self.components:
            # Its trials are long and noisy, so only two sizes are tried, the larger first.
            ample = self._tried(problem, replace(plan, size=self._ample_size(problem)))
            return self._better(ample, problem, plan)
        best = self._tried(problem, plan)
        if problem.may_saturate:
            best = self._better(best, problem, replace(plan, saturating=True))
        axes = with_axes() if problem.may_saturate else None
        if axes and not best.plan.saturating:
            best = self._better(best, problem.on(axes), replace(plan, saturating=True))
        best = self._best_size(best)
        if axes and best.plan.saturating and best.problem.binned is not axes:
            best = self._better(best, problem.on(axes), best.plan)
        if second is not first and len(best.outcome.rows) >= self.recipe.telling_rows:
            plan = replace(best.plan, variation=second)
            if second is Variation.SWAPS and not self.components:
                # Swaps cure the memorising that may have kept the size down.
                plan = replace(plan, size=max(plan.size, self._ample_size(problem)))
            best = self._better(best, best.problem, plan)
        return best

    def _variations(self, problem: Problem) -> tuple[Variation, Variation]:
        """The likeliest way to make up rows for this problem, and the next."""
        made_up = problem.recipe.made_up
        if len(self.rows) > made_up.most_rows:
            return Variation.NONE, Variation.NONE
        # Held-out stretches of a log drift less than later days will, and flatter a close fit.
        if problem.may_saturate and come_in_runs(problem, self.rows):
            return Variation.MOVES, Variation.MOVES
        scarce = len(self.rows) <= made_up.scarce_rows * problem.classes
        # Sensors drift, which moves imitate. And a one-way model's long training would overfit.
        if scarce or problem.may_saturate or problem.is_mostly_one_way:
            return Variation.MOVES, Variation.NONE
        return Variation.NONE, Variation.SWAPS

    def _better(self, best: Tried, problem: Problem, plan: Plan) -> Tried:
        """The best so far, unless this plan beats it."""
        tried = self._tried(problem, plan)
        doubt = tried.outcome.doubt(best.outcome, problem.budget)
        return tried if tried.worth - best.worth > max(self.recipe.notable_gain, doubt) else best

    def _sizes(self, problem: Problem) -> list[int]:
        """The sizes past 1 for which there are rows enough, and time."""
        counts = np.bincount(problem.y[self.rows])
        slots = problem.binned.bins.slot_count
        return [
            size
            for size in self.recipe.sizes
            if 2 * size <= counts.max()
            and np.minimum(size, counts // 2).sum() * slots <= self.recipe.most_entries
        ]

    def _ample_size(self, problem: Problem) -> int:
        sizes = [size for size in self._sizes(problem) if size <= self.recipe.ample_size]
        return max(sizes, default=1)

    def _best_size(self, smallest: Tried) -> Tried:
        best = smallest
        for step, size in enumerate([] if self.components else self._sizes(best.problem)):
            tried = self._tried(best.problem, replace(best.plan, size=size))
            gain = tried.worth - best.worth
            if gain > max(self.recipe.least_gain, self.recipe.least_rows / len(tried.outcome.rows)):
                best = tried
            elif step > 0 or gain < -self.recipe.clear_loss:
                break
        return best
