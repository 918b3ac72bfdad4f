"""What the evidence model settles by trial: its terms, its plan, and a budget that it can bear."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.learning.plan_search import PlanSearch
from filtrun.models.evidence.learning.problem import Binned, Problem
from filtrun.models.evidence.learning.screening import informative_blocks, tell_together
from filtrun.models.evidence.learning.training import Plan, Trainer
from filtrun.models.evidence.learning.training_set import capped_rows
from filtrun.models.evidence.learning.trials import Outcome, Split, trial


class Screened(NamedTuple):
    """The terms to read, and what a small model without a budget does with the telling ones."""

    binned: Binned
    reference: Outcome  # on its own training rows
    recall_floor: Array


@dataclass(frozen=True)
class Found:
    """The trained model, how it does on its own rows, and how a trial of it did on others."""

    trainer: Trainer
    fitted: Outcome
    held_out: Outcome


class Search:
    """Trials on some rows of a problem. `components` fixes the size, unless it is None."""

    def __init__(
        self, problem: Problem, rows: Array, splits: list[Split], components: int | None
    ) -> None:
        self.recipe = problem.recipe.searching
        self.protection = problem.recipe.protection
        self.rows = rows
        rng = np.random.default_rng(problem.seed)
        self.own_rows = Split(rows, rows[capped_rows(problem.y[rows], self.recipe.most_rows, rng)])
        # If every class has a single row, none can be held out.
        self.splits = splits or [self.own_rows]
        self.plans = PlanSearch(self.recipe, rows, self.splits, components)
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

    def without_noise(self, problem: Problem, budget_for: Callable[[Binned], int]) -> Screened:
        """The problem's terms, without the blocks that show nothing.

        Those stay if held-out rows clearly favour them, as where a column matters only beside
        another. If they show something together, they stay unless those rows clearly object.
        """
        narrow = self._screened(problem, self.rows).binned
        reference = trial(replace(problem, binned=narrow, budget=0), Plan(1), [self.own_rows])
        recall_floor = self.protection.recall_floor * np.nan_to_num(reference.recall)
        budget = budget_for(narrow)
        problem = replace(problem, recall_floor=recall_floor, budget=budget).on(problem.binned)
        keep_all = narrow is problem.binned or self._noise_helps(problem, narrow, budget)
        return Screened(problem.binned if keep_all else narrow, reference, recall_floor)

    def _noise_helps(self, problem: Problem, narrow: Binned, budget: int) -> bool:
        """Whether to keep the terms that are not in `narrow`."""
        dropped = trial(problem, self.probe, self.splits, self._screened)
        # Of a shortlist's terms no test is fair, and it has weighed what they say together.
        if problem.binned.passed_over:
            if dropped.room(budget) <= self.recipe.least_gain:
                return False
            kept = self.plans.outcome(problem, self.probe)
            return kept.worth(budget) - dropped.worth(budget) > kept.doubt(dropped, budget)
        failed = ~np.isin(problem.binned.terms.first, narrow.terms.first)
        weak = tell_together(problem.binned, failed, self.rows, problem.y, problem.training.weight)
        needed = self.recipe.clear_gain
        if not weak and dropped.room(budget) <= needed:
            return False
        kept = self.plans.outcome(problem, self.probe)
        if weak:
            needed = -min(needed, self.recipe.clear_share * kept.room(budget))
        return kept.worth(budget) - dropped.worth(budget) > needed

    def train(self, problem: Problem, reference: Outcome, axes: Binned | None) -> Found:
        """The best model found. No budget may be met by giving up a class.

        Each class has to keep most of the recall that a small model without a budget gives it. A
        budget that still costs a class, or that few rows could meet, is trained as a lower one.
        """
        while self._is_out_of_reach(problem):
            problem = self._eased(problem)
        best = self.plans.best(problem, axes)
        while True:
            if not self._only_remembers_a_class(best.outcome):
                trainer = Trainer(best.problem, self.rows, self.plans.grown(best), final=True).run()
                clean = replace(best.problem, budget=0)
                fitted = Outcome.of(clean, trainer.scorer, self.own_rows.judged)
                if not problem.budget or not fitted.given_up(reference).any():
                    return Found(trainer, fitted, best.outcome)
            # One trial for each lower budget finds where another search is worth its time.
            eased = self.plans.tried(self._eased(best.problem), best.plan)
            while self._only_remembers_a_class(eased.outcome):
                eased = self.plans.tried(self._eased(eased.problem), best.plan)
            problem = replace(problem, budget=eased.problem.budget)
            best = max(self.plans.best(problem, axes), eased, key=lambda tried: tried.worth)

    def without_budget(self, problem: Problem) -> Outcome:
        """How a small model that ignores the budget does on the held-out rows."""
        return self.plans.outcome(replace(problem, budget=0), Plan(1))

    def _screened(self, problem: Problem, rows: Array) -> Problem:
        kept = informative_blocks(problem.binned, rows, problem.y, problem.training.weight)
        if not kept.any() and problem.binned.passed_over and rows is not self.rows:
            # To fall back on the whole shortlist would credit the few with what the many say.
            kept[0] = True
        if not kept.any() or kept.mean() > 1 - self.recipe.least_dropped:
            return problem
        return problem.on(problem.binned.only(kept))

    def _eased(self, problem: Problem) -> Problem:
        return replace(problem, budget=int(problem.budget * self.protection.easing))

    def _only_remembers_a_class(self, held_out: Outcome) -> bool:
        """Whether a class is given up on new rows, and is small enough to hide that on its own."""
        problem = held_out.problem
        small = np.bincount(problem.y[self.rows]) < self.protection.memorable_rows
        suspect = small & (held_out.recall < self.protection.given_up)
        if not problem.budget or not suspect.any():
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
