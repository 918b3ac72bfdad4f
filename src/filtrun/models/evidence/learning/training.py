"""One run of training: batches, the slopes of their loss, and the learner's steps."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.batching import equal_runs, in_threads, thread_count
from filtrun.data.targets import rows_by_class
from filtrun.models.evidence.kernels.drops import Scored
from filtrun.models.evidence.kernels.loss import Slopes, empty_slopes, row_slopes
from filtrun.models.evidence.kernels.scores import OUT
from filtrun.models.evidence.learning.learner import Learner, Moment
from filtrun.models.evidence.learning.made_up_rows import RowMaker
from filtrun.models.evidence.learning.problem import Problem
from filtrun.models.evidence.learning.saturating_learner import SaturatingLearner
from filtrun.models.evidence.learning.summed_learner import SummedLearner
from filtrun.models.evidence.rule import reading_arrays

# A step with less work than this does not repay starting threads.
_THREAD_WORK = 2**20
_TURNS = 2**20


@dataclass(frozen=True)
class Plan:
    """What kind of model to train."""

    size: int  # the most components for a class
    saturating: bool = False
    varied: bool = False


def class_sizes(size: int | Array, rows: Array) -> Array:
    """The components of classes with so many rows. One needs two, or it would only remember one."""
    return np.minimum(size, (rows + 1) // 2)


class Trainer:
    """Descent on some of a problem's rows, which include every class.

    A trial is brief. A `final` run has larger batches, and more of them.
    """

    def __init__(self, problem: Problem, rows: Array, plan: Plan, final: bool = False) -> None:
        self.problem = problem
        self.rng = np.random.default_rng(problem.seed)
        members = rows_by_class(rows, problem.y)
        self.sizes = class_sizes(plan.size, np.bincount(problem.y[rows]))
        kind = SaturatingLearner if plan.saturating else SummedLearner
        self.learner: Learner = kind(problem, members, self.sizes, plan.varied, self.rng)
        self.scorer = self.learner.scorer
        self.maker = RowMaker(problem, members, plan.varied, self.rng)
        self.y = problem.y[self.maker.rows]
        self.chances, self.importance = self._class_chances()
        self.batch, self.steps = self._schedule(len(rows), plan, final)
        work = (self.sizes.sum() + self.batch) * problem.binned.bins.slot_count
        self.threads = thread_count(problem.n_jobs) if work > _THREAD_WORK else 1
        self.boost = np.zeros(problem.classes)
        self.least_boost = np.zeros(problem.classes)
        if problem.false_alarms is not None:
            self.least_boost[~problem.exposed] = problem.recipe.protection.least_alarm_boost
        self.learner.start_batches(self.batch)
        self.slopes = empty_slopes(self.batch, self.learner.most_moves)
        # Each thread's part of a batch, where its slopes go, and its work space.
        self.shares = [
            (part, Slopes(*(field[part] for field in self.slopes)), self.scorer.buffers())
            for part in equal_runs(self.batch, self.threads)
        ]

    def run(self) -> Self:
        """Train."""
        batching = self.problem.recipe.batching
        steps = self.steps
        # One row from each of equal parts of the list, so that every class gets its share.
        points = (np.arange(self.batch) + self.rng.random((steps, self.batch))) / self.batch
        batches = np.searchsorted(self.chances[:-1], points * self.chances[-1])
        draws = zip(batches, self._resting(), strict=True)
        for number, (places, resting) in enumerate(draws, start=1):
            y = self.y[places]
            past_solo = number > self.learner.solo_steps * steps
            class_weight = self.importance if past_solo else np.zeros_like(self.importance)
            rows = self._find_slopes(self.maker.codes(places), y, class_weight, resting)
            if past_solo:
                self._protect_classes(y)
            pace = min(1.0, 2 * (1 - number / steps) + batching.last_pace)
            moment = Moment(pace, max(1 / number, batching.forgetting))
            self.learner.update(rows, self.slopes, self.importance[y], moment, self.threads)
            del rows  # Its sums are the largest array of a step.
        self.learner.finish()
        return self

    def arrays(self) -> dict[str, Array]:
        """The trained model, as an `EvidenceRule` takes it."""
        binned = self.problem.binned
        return {
            **reading_arrays(binned.terms, binned.bins),
            **self.learner.arrays(),
            "owner": self.scorer.owner.astype(np.int64),
            "trained_budget": np.array([self.problem.budget], np.int64),
        }

    def _class_chances(self) -> tuple[Array, Array]:
        """The rows' cumulative chances of being drawn, and what a row of each class counts for."""
        batching = self.problem.recipe.batching
        weight = self.problem.weight(self.maker.rows)
        share = np.bincount(self.y, weight) / weight.sum()
        lift = np.maximum(batching.least_class_share / len(share) / share, 1)
        return np.cumsum(weight * lift[self.y]), lift**-batching.correction

    def _schedule(self, rows: int, plan: Plan, final: bool) -> tuple[int, int]:
        """The rows in a batch, and the number of batches."""
        batching = self.problem.recipe.batching
        usual = batching.usual
        steps = batching.trial_steps
        if final:
            usual = batching.final_batch
            steps = batching.final_steps if plan.varied else batching.long_steps
            steps = round(steps * self.learner.final_patience)
        if rows < batching.tiny_rows:
            steps = round(steps * batching.tiny_share)
        least = min(usual, max(rows, batching.fewest))
        size = min(max(int(rows * batching.share), least), batching.most)
        size = min(size, max(batching.most_cells // len(self.problem.binned.bins), 1))
        return size, steps * self.learner.patience

    def _resting(self) -> Array:
        """For each step, the mask of the components that sit it out. Each class keeps one."""
        resting = self.rng.random((self.steps, len(self.scorer.owner))) < self.learner.dropout
        kept_in_class = self.rng.integers(self.sizes, size=(self.steps, len(self.sizes)))
        np.put_along_axis(resting, self.scorer.starts[:-1] + kept_in_class, False, axis=1)
        return resting

    def _find_slopes(self, codes: Array, y: Array, class_weight: Array, resting: Array) -> Scored:
        scorer = self.scorer
        learner = self.learner
        turns = (_TURNS * self.rng.random(len(y))).astype(np.intp)
        clean_weight = class_weight * learner.clean_weight * np.exp(self.boost)
        robust_weight = class_weight * self.problem.exposed
        model = (learner.loss, scorer.components, scorer.bins.layout, scorer.blocks.exposure)

        def work(share: tuple[slice, Slopes, Array]) -> Scored:
            part, out, buffers = share
            rows = learner.scored(codes, part)
            np.copyto(rows.scores[:, : len(resting)], OUT, where=resting)
            batch = (rows, y[part], clean_weight, robust_weight, turns[part])
            row_slopes(*batch, *model, buffers, out)
            return rows

        parts = in_threads(work, self.shares, self.threads)
        if len(parts) == 1:
            return parts[0]
        return parts[0]._replace(codes=codes, sums=np.concatenate([each.sums for each in parts]))

    def _protect_classes(self, y: Array) -> None:
        """Weigh a class's clean loss up while it is below its floor, as a Lagrange multiplier."""
        problem = self.problem
        protection = problem.recipe.protection
        rows = np.bincount(y, minlength=problem.classes)
        wrong = np.bincount(y, ~self.slopes.right, problem.classes) / np.maximum(rows, 1)
        rise = protection.boost_rate * (wrong - (1 - problem.recall_floor))
        if problem.false_alarms is not None:
            other = ~problem.exposed
            excess = wrong[other] / problem.false_alarms - 1
            rise[other] = protection.alarm_rate * np.minimum(excess, 1 / protection.alarm_rate)
        boost = np.maximum(self.boost + rise * (rows > 0), self.least_boost)
        self.boost = np.minimum(boost, protection.most_boost)
