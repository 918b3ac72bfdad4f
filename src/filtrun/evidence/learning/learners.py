"""The numbers that are trained in each form of the score: their start, and one step."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.data.batching import equal_runs, in_threads
from filtrun.evidence.binning import MOST_BINS, Bins, Listed, aligned_zeros
from filtrun.evidence.kernels.drops import Scored
from filtrun.evidence.kernels.loss import Loss, Slopes, empty_slopes
from filtrun.evidence.kernels.saturating_descent import (
    LOGIT,
    BlockGradients,
    SaturatingStep,
    SaturatingWeights,
    descend_saturating,
    gather_gradients,
)
from filtrun.evidence.kernels.scores import CHUNK, LEVELS, unusual_slots
from filtrun.evidence.kernels.summed_descent import (
    SummedStep,
    SummedWeights,
    cluster_shares,
    descend_summed,
    scores_by_component,
)
from filtrun.evidence.learning.problem import Binned, Problem
from filtrun.evidence.learning.sampling import with_no_rare_class
from filtrun.evidence.scorers import (
    MOST_WEIGHT,
    USUAL_WEIGHT,
    SaturatingScorer,
    Scorer,
    SummedScorer,
)
from filtrun.simd.selection import scratch
from filtrun.simd.vectors import VECTOR_BYTES

# Descent moves the components far from their start, so a rough clustering of a sample will do.
_ROUNDS = 4
_SAMPLE_CELLS = 2**22
_FEWEST_ROWS = 256
_OVERALL_ROWS = 4096
_CLASS_ROWS = 2048
_CLUSTER_ROWS = 40

# Looking up one unusual term for all components takes as long as reading this many slots of one.
_SLOTS_A_LOOKUP = 64

# One vector for each bin of a term.
_WORK = (MOST_BINS + 1) * VECTOR_BYTES // np.float32().nbytes


class Start(NamedTuple):
    """Bin frequencies by slot, for each cluster and for all rows, plain and smoothed."""

    shares: Array
    smooth: Array
    overall: Array
    overall_smooth: Array
    links: Array  # how much a slot shares with the bin before


def clustered(
    binned: Binned,
    members: list[Array],
    sizes: Array,
    reach: float,
    rng: np.random.Generator,
    unusual_reach: float = math.inf,
) -> Start:
    """`sizes` clusters for the classes with these rows. Bins are smoothed over `reach` of the rows.

    That is never more than `unusual_reach` times the rows that are outside a term's usual bin.
    Overall frequencies count no class as rare, as the bins' edges do not.
    """
    bins = binned.bins
    most = max(_SAMPLE_CELLS // binned.codes.shape[1], _FEWEST_ROWS)
    members = [rng.permutation(rows) for rows in members]
    size = min(most, _OVERALL_ROWS, sum(map(len, members)))
    sample = bins.listed(binned.codes[with_no_rare_class(members, size)])
    links = np.zeros(bins.slot_count, np.float32)
    overall = _shares(bins, links, sample)[0][0]
    # A bin's width is its share of the rows, so a frequent value such as 0 stands apart.
    is_linked = bins.is_value & (bins.code > 0) & ~bins.categorical[bins.term]
    ordered = bins.slot[is_linked]
    unusual = np.maximum(1 - overall[bins.slot[bins.offsets + bins.usual]], 1 / size)
    reaches = np.minimum(reach, unusual_reach * unusual)[bins.term[is_linked]]
    links[ordered] = np.exp(-(overall[ordered] + overall[ordered - CHUNK]) / 2 / reaches)
    shares, smooth = (np.empty((sizes.sum(), bins.slot_count), np.float32) for _ in range(2))
    for rows, count, stop in zip(members, sizes, np.cumsum(sizes), strict=True):
        enough = max(min(most, max(_CLASS_ROWS, _CLUSTER_ROWS * count)), count)
        listed = bins.listed(binned.codes[rows[:enough]])
        own = slice(stop - count, stop)
        shares[own], smooth[own] = _clusters(binned, links, listed, count, rng)
    return Start(shares, smooth, overall, _shares(bins, links, sample)[1][0], links)


def _shares(
    bins: Bins, links: Array, rows: Listed, cluster: Array | None = None, count: int = 1
) -> tuple[Array, Array]:
    """Each cluster's bin frequencies, plain and smoothed. By default all rows are one cluster."""
    cluster = np.zeros(len(rows.slots), np.intp) if cluster is None else cluster
    shares, smooth = np.zeros((2, count, bins.slot_count), np.float32)
    sizes = np.bincount(cluster, minlength=count)
    cluster_shares(*rows, cluster, sizes, links, bins.layout, np.empty_like(links), shares, smooth)
    return shares, smooth


def _clusters(
    binned: Binned, links: Array, rows: Listed, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """k-means, in which two cells are as alike as the links between their bins.

    The nearest centre is then the best component for T = the smoothed frequencies.
    """
    bins = binned.bins
    if count == 1:
        return _shares(bins, links, rows)
    seeds = Listed(rows.slots[:count], rows.counts[:count])
    shares, smooth = _shares(bins, links, seeds, np.arange(count), count)
    scorer = SummedScorer(bins, binned.blocks, np.zeros(count, np.intp))
    for _ in range(_ROUNDS):
        levels = np.rint(LEVELS * smooth)
        scorer.assign(levels[:, bins.slot], -(levels * shares).sum(axis=1) / 2)
        cluster = scorer.scores(rows)[:, :count].argmax(axis=1)
        while len(empty := np.flatnonzero(np.bincount(cluster, minlength=count) == 0)):
            cluster[rng.choice(len(cluster), len(empty), replace=False)] = empty
        shares, smooth = _shares(bins, links, rows, cluster, count)
    return shares, smooth


class Moment(NamedTuple):
    """Where in its run a step is."""

    pace: float  # the share of the full rates
    forgetting: float  # the step's weight in running means, which starts at 1


AT_REST = Moment(pace=0.0, forgetting=0.0)


class Learner(ABC):
    """The real numbers that are trained, and the integer `scorer` that they are rounded to."""

    scorer: Scorer
    loss: Loss
    clean_weight: float
    dropout = 0.0
    patience = 1  # multiplies the number of steps
    final_patience = 1.0  # multiplies that of a final run again
    solo_steps = 0.0  # the share of the steps before the loss of the whole score counts
    most_moves: int  # in the worst attack on one row

    @abstractmethod
    def __init__(
        self,
        problem: Problem,
        members: list[Array],
        sizes: Array,
        augmented: bool,
        rng: np.random.Generator,
    ) -> None:
        """Start with `sizes` components for the classes that have these rows.

        `augmented` says whether batches will have augmentation.
        """

    def start_batches(self, size: int) -> None:  # noqa: B027
        """Get ready for batches of so many rows."""

    def scored(self, codes: Array, part: slice) -> Scored:
        """The scores of one part of a batch. Each part is scored before the batch's `update`."""
        return self.scorer.scored(codes[part])

    def finish(self) -> None:  # noqa: B027
        """Make `scorer` ready for any rows, after the last step."""

    @abstractmethod
    def update(
        self, rows: Scored, slopes: Slopes, importance: Array, moment: Moment, threads: int
    ) -> None:
        """Take one step on a batch, in which each row counts for its `importance`."""

    @abstractmethod
    def arrays(self) -> dict[str, Array]:
        """The components, as an `EvidenceRule` takes them."""


class SummedLearner(Learner):
    """Tables between 0 and 1, which the scorer holds in `LEVELS` steps."""

    scorer: SummedScorer

    def __init__(
        self,
        problem: Problem,
        members: list[Array],
        sizes: Array,
        augmented: bool,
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


class _Adam:
    """An array that follows its gradients, with Adam's momentum and step size for each entry."""

    def __init__(self, values: Array, momentum: float, damping: float) -> None:
        self.values = values
        self.momentum = momentum
        self.damping = damping
        self.velocity = np.zeros_like(values)
        self.energy = np.zeros_like(values)

    def move(self, neg_gradient: Array, rate: float, moment: Moment) -> None:
        self.velocity += (1 - self.momentum) * (neg_gradient - self.velocity)
        self.energy += moment.forgetting * (neg_gradient * neg_gradient - self.energy)
        self.values += rate * moment.pace * self.velocity / (np.sqrt(self.energy) + self.damping)


class SaturatingLearner(Learner):
    """Tables and offsets in logits, and block strengths that are 1 on average."""

    scorer: SaturatingScorer

    def __init__(
        self,
        problem: Problem,
        members: list[Array],
        sizes: Array,
        augmented: bool,
        rng: np.random.Generator,
    ) -> None:
        self.problem = problem
        self.recipe = recipe = problem.recipe.saturating if augmented else problem.recipe.steady
        self.final_patience = recipe.final_patience
        bins = problem.binned.bins
        blocks = problem.binned.blocks
        self.count = count = int(sizes.sum())
        self.scorer = SaturatingScorer(bins, blocks, np.repeat(np.arange(len(members)), sizes))
        start = clustered(problem.binned, members, sizes, recipe.reach, rng)
        tables, neg_gradient, velocity = aligned_zeros((3, *self.scorer.tables.shape), np.float32)
        smallness = np.minimum(recipe.usual_terms / blocks.sizes, recipe.most_smallness)
        self.rate = recipe.rate * math.sqrt(np.median(smallness))
        gain = recipe.start_gain * smallness[blocks.of_term[bins.term]]
        tables[:, :count] = ((start.smooth - start.overall_smooth)[:, bins.slot] * gain).T
        energy = np.zeros((len(bins), tables.shape[1]), np.float32)
        shares = start.overall[bins.slot]
        links = start.links[bins.slot]
        self.weights = SaturatingWeights(tables, neg_gradient, velocity, energy, shares, links)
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
        neg_gradients = BlockGradients(*np.zeros((2, *scorer.offsets.shape), np.float32))
        solo_weight = self.recipe.solo_weight * importance
        negligible = self.problem.recipe.batching.negligible
        given = (rows, slopes, solo_weight, negligible, self.strengths.values)
        where = (scorer.bins.offsets, scorer.blocks.exposure)

        def work(blocks: slice) -> None:
            on_logits = np.empty(len(scorer.bias), np.float32)
            on_tables = self.weights.neg_gradient
            gather_gradients(
                *given, *where, blocks.start, blocks.stop, on_logits, on_tables, neg_gradients
            )
            self._descend(blocks, moment)

        in_threads(work, equal_runs(len(scorer.blocks), threads), threads)
        on_margins = slopes.clean + slopes.robust
        signed = np.column_stack([on_margins.sum(axis=1), -on_margins])
        on_bias = np.bincount(slopes.pairs.ravel(), signed.ravel(), len(scorer.bias))
        self.bias.move(on_bias, self.recipe.bias_rate, moment)
        self.offsets.move(neg_gradients.offsets, self.recipe.rate, moment)
        self.strengths.move(neg_gradients.strengths, self.recipe.strength_rate, moment)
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
