"""Training summed tables, by projected gradient descent."""

import math
from collections import defaultdict

import numpy as np

from filtrun.arrays import Array
from filtrun.data.batching import equal_runs, in_threads
from filtrun.models.evidence.binning import Listed
from filtrun.models.evidence.kernels.binning import CHUNK, unusual_slots
from filtrun.models.evidence.kernels.drops import Scored
from filtrun.models.evidence.kernels.loss import Loss, Slopes, empty_slopes
from filtrun.models.evidence.kernels.scores import LEVELS
from filtrun.models.evidence.kernels.summed_descent import (
    SummedStep,
    SummedWeights,
    descend_summed,
)
from filtrun.models.evidence.learning.clustering import Start, clustered
from filtrun.models.evidence.learning.kernels.few_scores import scores_by_component
from filtrun.models.evidence.learning.learner import AT_REST, Learner, Moment
from filtrun.models.evidence.learning.problem import Problem
from filtrun.models.evidence.scorers import SummedScorer
from filtrun.simd.selection import scratch

# Looking up one unusual term for all components takes as long as reading this many slots of one.
_SLOTS_A_LOOKUP = 64


class SummedLearner(Learner):
    """Tables between 0 and 1, which the scorer holds in `LEVELS` steps."""

    scorer: SummedScorer

    def __init__(
        self,
        problem: Problem,
        members: list[Array],
        sizes: Array,
        varied: bool,
        rng: np.random.Generator,
    ) -> None:
        self.problem = problem
        self.recipe = recipe = (
            problem.recipe.one_way if problem.is_mostly_one_way else problem.recipe.summed
        )
        self.patience = recipe.patience
        binned = problem.binned
        rows = sum(map(len, members))
        owner = np.repeat(np.arange(len(members)), sizes)
        self.scorer = SummedScorer(binned.bins, binned.blocks, owner)
        self.weights = self._starting_weights(
            clustered(binned, members, sizes, self._reach(rows), rng, recipe.unusual_reach)
        )
        self.entries = float(self.weights.real.sum())
        self.dropout = recipe.dropout
        grown = recipe.clean_weight * math.sqrt(rows / recipe.clean_rows)
        self.clean_weight = min(max(grown, recipe.clean_weight), recipe.most_clean_weight)
        block_sizes = np.sort(binned.blocks.changeable_sizes)[::-1]
        self.most_moves = int(block_sizes[: problem.budget].sum())
        terms_a_block = float(block_sizes.mean()) if len(block_sizes) else 1.0
        root = math.sqrt(max(len(block_sizes), 1))

        def scale(widest: float) -> float:
            """The loss's scale, in whole ranges of one term."""
            blocks = max(min(problem.budget, widest * root), recipe.least_scale * root, 1)
            return terms_a_block * blocks

        self.clean_scale = scale(recipe.widest_clean_scale)
        self.loss = Loss(
            budget=problem.budget,
            clean_width=recipe.clean_width * LEVELS * self.clean_scale,
            robust_width=recipe.robust_width * LEVELS * scale(recipe.widest_robust_scale),
            aim=recipe.aim * LEVELS * scale(recipe.widest_robust_scale),
            hopeless=recipe.hopeless * LEVELS * scale(math.inf),
        )
        # Work space for the thread that starts at each chunk of components.
        self.buffers: dict[int, Array] = defaultdict(
            lambda: scratch(2, binned.bins.slot_count, np.float32)
        )
        shares = self.weights.shares[:, binned.bins.slot[binned.bins.offsets + binned.bins.usual]]
        unusual_terms = (1 - shares).sum(axis=1).mean()
        # A few components are quicker to score one by one, which needs no second copy by slot.
        self.one_by_one = self.weights.tables.size < _SLOTS_A_LOOKUP * unusual_terms
        self.round_to_scorer()
        self._no_rows = self.scorer.scored(binned.codes[:0])

    def round_to_scorer(self) -> None:
        """Write the weights to the scorer, by a step that moves nothing."""
        binned = self.problem.binned
        self._descend(binned.bins.listed(binned.codes[:0]), empty_slopes(0, 0), AT_REST, 1)
        self.finish()

    def start_batches(self, size: int) -> None:
        binned = self.problem.binned
        self._batch = binned.bins.listed(np.zeros((size, binned.codes.shape[1]), np.uint8))

    def scored(self, codes: Array, part: slice) -> Scored:
        scorer = self.scorer
        layout = scorer.bins.layout
        codes = codes[part]
        listed = Listed(self._batch.slots[part], self._batch.counts[part])
        unusual_slots(codes, layout, *listed)
        if not self.one_by_one:
            return self._no_rows._replace(codes=codes, scores=scorer.scores(listed))
        scores = np.zeros((len(codes), self._no_rows.scores.shape[1]), np.int32)
        scores_by_component(codes, layout.starts, scorer.tables, scorer.bias, scores)
        return self._no_rows._replace(codes=codes, scores=scores)

    def finish(self) -> None:
        self.scorer.refresh()

    def _reach(self, rows: int) -> float:
        bins = self.problem.binned.bins
        recipe = self.recipe
        reach = np.clip(recipe.reach * rows**-0.25, *recipe.reach_limits)
        finest = bins.sizes[~bins.categorical].max(initial=recipe.reach_bins)
        return float(reach * recipe.reach_bins / finest)

    def _starting_weights(self, start: Start) -> SummedWeights:
        """T starts at P / (P + mean P), where P is a cluster's smoothed bin frequencies."""
        binned = self.problem.binned
        bins = binned.bins
        prior = self.recipe.start_prior
        tables = start.smooth
        height = np.empty(len(tables))
        # One component at a time, in place, since a copy of all would double the fit's memory.
        for component, (table, shares) in enumerate(zip(tables, start.shares, strict=True)):
            table[:] = (table + prior) / (table + start.overall_smooth + 2 * prior)
            height[component] = (table * (shares - start.overall)).sum(dtype=float) / 2
        real = np.zeros(bins.slot_count, np.float32)
        real[bins.slot[bins.is_value | binned.has_gaps[bins.term]]] = 1
        energy = np.zeros((len(tables), 2))
        return SummedWeights(
            tables, height - height.mean(), start.shares, energy, start.links, real
        )

    def update(
        self, rows: Scored, slopes: Slopes, importance: Array, moment: Moment, threads: int
    ) -> None:
        self._descend(self._batch, slopes, moment, threads)

    def _descend(self, rows: Listed, slopes: Slopes, moment: Moment, threads: int) -> None:
        scorer = self.scorer
        batching = self.problem.recipe.batching
        table_rate = self.recipe.table_rate * moment.pace
        step = SummedStep(
            table_rate=table_rate,
            height_rate=self.recipe.height_rate * self.clean_scale * moment.pace,
            longest=self.recipe.longest_move * table_rate,
            damping=batching.damping,
            forgetting=moment.forgetting,
            negligible=batching.negligible,
            entries=self.entries,
        )
        given = (*rows, slopes, step, self.weights, scorer.bins.layout)

        def work(chunks: slice) -> None:
            start = chunks.start * CHUNK
            stop = min(chunks.stop * CHUNK, len(scorer.bias))
            buffers = self.buffers[chunks.start]
            descend_summed(*given, buffers, start, stop, scorer.tables, scorer.bias)
            if not self.one_by_one:
                scorer.refresh(chunks)

        in_threads(work, equal_runs(len(scorer.by_slot), threads), threads)

    def arrays(self) -> dict[str, Array]:
        bins = self.scorer.bins
        weights = self.weights
        # This rounds as the kernel does, so that the saved model is the trained one.
        levels = np.floor(weights.tables[:, bins.slot] * np.float32(LEVELS) + np.float32(0.5))
        # A gap that training never saw says what the term says on average.
        overall = weights.shares[:, bins.slot].mean(axis=0)
        average = np.add.reduceat(levels * overall, bins.offsets, axis=1)
        unseen = weights.real[bins.slot] == 0
        levels[:, unseen] = np.clip(np.rint(average), 0, LEVELS)[:, bins.term[unseen]]
        usual = levels[:, bins.offsets + bins.usual].sum(axis=1, dtype=np.int64)
        return {"tables": np.ascontiguousarray(levels, np.uint8), "bias": self.scorer.bias - usual}
