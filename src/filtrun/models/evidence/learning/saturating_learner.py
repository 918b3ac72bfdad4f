"""Training saturating tables, by gradient descent with momentum."""

import math

import numpy as np

from filtrun.arrays import Array
from filtrun.data.batching import equal_runs, in_threads
from filtrun.models.evidence.binning import MOST_BINS, aligned_zeros
from filtrun.models.evidence.kernels.drops import Scored
from filtrun.models.evidence.kernels.loss import Loss, Slopes
from filtrun.models.evidence.kernels.saturating_descent import (
    LOGIT,
    BlockPulls,
    SaturatingStep,
    SaturatingWeights,
    descend_saturating,
    gather_pulls,
)
from filtrun.models.evidence.kernels.scores import LEVELS
from filtrun.models.evidence.learning.clustering import clustered
from filtrun.models.evidence.learning.learner import AT_REST, Learner, Moment
from filtrun.models.evidence.learning.problem import Problem
from filtrun.models.evidence.scorers import (
    MOST_WEIGHT,
    USUAL_WEIGHT,
    SaturatingScorer,
)
from filtrun.simd.selection import scratch
from filtrun.simd.vectors import VECTOR_BYTES

# One vector for each bin of a term.
_WORK = (MOST_BINS + 1) * VECTOR_BYTES // np.float32().nbytes


class _Adam:
    """An array that follows its pulls, with Adam's momentum and step size for each entry."""

    def __init__(self, values: Array, momentum: float, damping: float) -> None:
        self.values = values
        self.momentum = momentum
        self.damping = damping
        self.velocity = np.zeros_like(values)
        self.energy = np.zeros_like(values)

    def move(self, pull: Array, rate: float, moment: Moment) -> None:
        self.velocity += (1 - self.momentum) * (pull - self.velocity)
        self.energy += moment.forgetting * (pull * pull - self.energy)
        self.values += rate * moment.pace * self.velocity / (np.sqrt(self.energy) + self.damping)


class SaturatingLearner(Learner):
    """Tables and offsets in logits, and block strengths that are 1 on average."""

    scorer: SaturatingScorer

    def __init__(
        self,
        problem: Problem,
        members: list[Array],
        sizes: Array,
        varied: bool,
        rng: np.random.Generator,
    ) -> None:
        self.problem = problem
        self.recipe = recipe = problem.recipe.saturating if varied else problem.recipe.steady
        self.final_patience = recipe.final_patience
        bins = problem.binned.bins
        blocks = problem.binned.blocks
        self.count = count = int(sizes.sum())
        self.scorer = SaturatingScorer(bins, blocks, np.repeat(np.arange(len(members)), sizes))
        start = clustered(problem.binned, members, sizes, recipe.reach, rng)
        tables, pull, velocity = aligned_zeros((3, *self.scorer.tables.shape), np.float32)
        smallness = np.minimum(recipe.usual_terms / blocks.sizes, recipe.most_smallness)
        self.rate = recipe.rate * math.sqrt(np.median(smallness))
        gain = recipe.start_gain * smallness[blocks.of_term[bins.term]]
        tables[:, :count] = ((start.smooth - start.overall_smooth)[:, bins.slot] * gain).T
        energy = np.zeros((len(bins), tables.shape[1]), np.float32)
        shares = start.overall[bins.slot]
        links = start.links[bins.slot]
        self.weights = SaturatingWeights(tables, pull, velocity, energy, shares, links)
        shape = self.scorer.offsets.shape
        inertia = (recipe.momentum, problem.recipe.batching.damping)
        self.offsets = _Adam(np.full(shape, recipe.start_offset, np.float32), *inertia)
        self.strengths = _Adam(np.ones(shape, np.float32), *inertia)
        self.bias = _Adam(np.zeros(shape[1]), *inertia)
        vote = self.scorer.unit_span
        self.loss = Loss(
            budget=problem.budget,
            clean_width=recipe.clean_width * vote,
            robust_width=recipe.robust_width * vote,
            aim=recipe.aim * vote,
            hopeless=recipe.hopeless * vote,
        )
        self.clean_weight = recipe.clean_weight
        self.solo_steps = recipe.solo_steps
        self.most_moves = problem.budget
        self._descend(slice(0, len(blocks)), AT_REST)
        self.round_to_scorer()

    def update(
        self, rows: Scored, slopes: Slopes, importance: Array, moment: Moment, threads: int
    ) -> None:
        scorer = self.scorer
        pulls = BlockPulls(*np.zeros((2, *scorer.offsets.shape), np.float32))
        solo_weight = self.recipe.solo_weight * importance
        negligible = self.problem.recipe.batching.negligible
        given = (rows, slopes, solo_weight, negligible, self.strengths.values)
        where = (scorer.bins.offsets, scorer.blocks.exposure)

        def work(blocks: slice) -> None:
            on_logits = np.empty(len(scorer.bias), np.float32)
            on_tables = self.weights.pull
            gather_pulls(*given, *where, blocks.start, blocks.stop, on_logits, on_tables, pulls)
            self._descend(blocks, moment)

        in_threads(work, equal_runs(len(scorer.blocks), threads), threads)
        on_margins = slopes.clean + slopes.robust
        signed = np.column_stack([on_margins.sum(axis=1), -on_margins])
        on_bias = np.bincount(slopes.pairs.ravel(), signed.ravel(), len(scorer.bias))
        self.bias.move(on_bias, self.recipe.bias_rate, moment)
        self.offsets.move(pulls.offsets, self.recipe.rate, moment)
        self.strengths.move(pulls.strengths, self.recipe.strength_rate, moment)
        self.round_to_scorer()

    def _descend(self, blocks: slice, moment: Moment) -> None:
        scorer = self.scorer
        exposure = scorer.blocks.exposure
        step = SaturatingStep(
            rate=self.rate * moment.pace,
            momentum=self.recipe.momentum,
            damping=self.problem.recipe.batching.damping,
            forgetting=moment.forgetting,
        )
        terms = exposure.members[exposure.bounds[blocks.start] : exposure.bounds[blocks.stop]]
        work = scratch(1, _WORK, np.float32)[0]
        bins = scorer.bins
        descend_saturating(terms, step, self.weights, bins.offsets, bins.sizes, work, scorer.tables)

    def round_to_scorer(self) -> None:
        """Write all but the tables to the scorer. Training takes every vote to be in reach."""
        scorer = self.scorer
        real = slice(self.count)
        strengths = self.strengths.values[:, real]
        # The margins' scale is fixed, or the loss could be lowered by stretching it.
        strengths /= max(strengths.mean(), 1 / USUAL_WEIGHT)
        np.clip(strengths, 0, MOST_WEIGHT / USUAL_WEIGHT, out=strengths)
        scorer.weights[:, real] = np.rint(USUAL_WEIGHT * strengths)
        scorer.ceilings[:] = LEVELS * scorer.weights
        scorer.offsets[:, real] = np.rint(LEVELS / 2 + LOGIT * self.offsets.values[:, real])
        scorer.bias[:] = np.rint(scorer.unit_span * self.bias.values)
        scorer.forget_duels()

    def arrays(self) -> dict[str, Array]:
        scorer = self.scorer
        real = slice(self.count)
        return {
            "tables": np.ascontiguousarray(scorer.tables[:, real].T),
            "block_offsets": np.ascontiguousarray(scorer.offsets[:, real].T, np.int64),
            "block_weights": np.ascontiguousarray(scorer.weights[:, real].T, np.int64),
            "bias": scorer.bias[real].astype(np.int64),
        }
