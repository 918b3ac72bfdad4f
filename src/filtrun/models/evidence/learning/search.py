"""What the evidence model settles by trial: its terms, its form and size, and a useful budget."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.learning.made_up_rows import Variation
from filtrun.models.evidence.learning.problem import Binned, Problem
from filtrun.models.evidence.learning.screening import informative_blocks
from filtrun.models.evidence.learning.training import Plan, Trainer
from filtrun.models.evidence.learning.training_set import capped_rows
from filtrun.models.evidence.learning.trials import Outcome, Split, held_out_splits, trial
from filtrun.models.evidence.saturating_scorer import MOST_BLOCKS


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
        self.probe = Plan(min(components or self.recipe.probe_size, self.recipe.probe_size))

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

        Those stay if held-out rows favour them, as they do where many columns are each too weak to
        pass a test, or where a column matters only beside another.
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
        if kept.worth(budget) > dropped.worth(budget) + self.recipe.clear_gain:
            return problem
        return problem.on(narrow)

    def train(self, problem: Problem, with_axes: Callable[[], Binned | None]) -> Found:
        """The best model found. No budget may be met by giving up a class.

        Each class has to keep most of the recall that a small model without a budget gives it. A
        budget that still costs a class, or that few rows could meet, is trained as a lower one.
        """
        while self._is_out_of_reach(problem):
            problem = self._eased(problem)
        held_reference = trial(replace(problem, budget=0), Plan(1), self.splits)
        while True:
            best = self._best_variation(self._best_size(self._best_form(problem, with_axes)))
            if not problem.budget or not best.outcome.gives_up_a_class(held_reference):
                trainer = Trainer(best.problem, self.rows, best.plan)
                trainer.run(problem.recipe.batching.final_steps)
                fitted = Outcome.of(best.problem, trainer.scorer, self.own_rows.judged)
                if not problem.budget or not fitted.gives_up_a_class(self.reference):
                    return Found(trainer, fitted, best.outcome)
            problem = self._eased(problem)

    def _screened(self, problem: Problem, rows: Array) -> Problem:
        kept = informative_blocks(problem.binned, rows, problem.y, problem.copies)
        if not kept.any() or kept.mean() > 1 - self.recipe.least_dropped:
            return problem
        return problem.on(problem.binned.only(kept))

    def _eased(self, problem: Problem) -> Problem:
        return replace(problem, budget=int(problem.budget * self.protection.easing))

    def _is_out_of_reach(self, problem: Problem) -> bool:
        """Whether the budget is large for the table, and few training rows can meet it."""
        if problem.budget**2 <= self.protection.doubtful_budget * problem.binned.blocks.changeable:
            return False
        outcome = trial(problem, Plan(self.recipe.probe_size), [self.own_rows])
        certified = outcome.by_class(outcome.certified(problem.budget))[problem.exposed]
        return bool(np.nanmean(certified) <= self.protection.least_certified)

    def _tried(self, problem: Problem, plan: Plan) -> Tried:
        return Tried(plan, trial(problem, plan, self.splits))

    def _is_better(self, new: Tried, old: Tried) -> bool:
        return new.worth > old.worth + max(self.recipe.least_gain, 1 / len(new.outcome.rows))

    def _best_form(self, problem: Problem, with_axes: Callable[[], Binned | None]) -> Tried:
        """Summed tables, or saturating ones with or without the groups' axes, at a small size."""
        plan = Plan(self.components or 1)
        best = self._tried(problem, plan)
        if not self._may_saturate(problem):
            return best
        for binned in (problem.binned, with_axes()):
            if binned is not None:
                tried = self._tried(problem.on(binned), replace(plan, saturating=True))
                best = tried if self._is_better(tried, best) else best
        return best

    def _may_saturate(self, problem: Problem) -> bool:
        """Whether most terms are single columns in groups, whose attack can be any change."""
        binned = problem.binned
        grouped = (binned.blocks.sizes > 1)[binned.blocks.of_term]
        return bool(
            grouped.mean() >= self.recipe.grouped_share
            and (binned.terms.sizes == 1).all()
            and len(binned.blocks) <= MOST_BLOCKS
            and not binned.threat.one_way
        )

    def _best_size(self, smallest: Tried) -> Tried:
        best = smallest
        problem = best.problem
        counts = np.bincount(problem.y[self.rows])
        misses = 0
        for size in () if self.components else self.recipe.sizes[1:]:
            entries = np.minimum(size, counts // 2).sum() * problem.binned.bins.slot_count
            if 2 * size > counts.max() or entries > self.recipe.most_entries:
                break
            tried = self._tried(problem, replace(best.plan, size=size))
            misses = 0 if self._is_better(tried, best) else misses + 1
            if not misses:
                best = tried
            elif (
                misses == self.recipe.patience or tried.worth < best.worth - self.recipe.clear_loss
            ):
                break
        return best

    def _best_variation(self, plain: Tried) -> Tried:
        best = plain
        if len(self.rows) <= plain.problem.recipe.made_up.most_rows:
            for variation in (Variation.SWAPS, Variation.MOVES):
                tried = self._tried(plain.problem, replace(plain.plan, variation=variation))
                best = tried if self._is_better(tried, best) else best
        return best
