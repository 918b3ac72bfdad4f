"""The numbers that are trained in each form of the score: their start, and their rates."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.evidence.binning import MOST_BINS, Bins, Listed, aligned_zeros
from filtrun.evidence.kernels.loss import Loss
from filtrun.evidence.kernels.saturating_descent import (
    LOGIT,
    Adam,
    Rounded,
    SaturatingRates,
    SaturatingState,
    SaturatingWeights,
    round_saturating,
)
from filtrun.evidence.kernels.scores import CHUNK, ENTRY_LIMIT, LEVELS
from filtrun.evidence.kernels.summed_descent import (
    ROLES,
    SummedRates,
    SummedState,
    SummedWeights,
    cluster_shares,
    round_summed,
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
    links = aligned_zeros((bins.slot_count,), np.float32)
    overall = _shares(bins, links, sample)[0][0]
    # A bin's width is its share of the rows, so a frequent value such as 0 stands apart.
    is_linked = bins.is_value & (bins.code > 0) & ~bins.categorical[bins.term]
    ordered = bins.slot[is_linked]
    unusual = np.maximum(1 - overall[bins.slot[bins.offsets + bins.usual]], 1 / size)
    reaches = np.minimum(reach, unusual_reach * unusual)[bins.term[is_linked]]
    links[ordered] = np.exp(-(overall[ordered] + overall[ordered - CHUNK]) / 2 / reaches)
    shares, smooth = aligned_zeros((2, sizes.sum(), bins.slot_count), np.float32)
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
    shares, smooth = aligned_zeros((2, count, bins.slot_count), np.float32)
    sizes = np.bincount(cluster, minlength=count)
    cluster_shares(*rows, cluster, sizes, links, bins.layout, shares, smooth)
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
    every_slot = np.ones_like(links)
    for _ in range(_ROUNDS):
        height = np.einsum("cs,cs->c", smooth, shares).astype(float) / 2
        centres = SummedWeights(smooth, height, shares, np.zeros((count, 2)), links, every_slot)
        round_summed(centres, 0, count, bins.layout, scorer.tables, scorer.bias)
        scorer.refresh()
        cluster = scorer.scores(rows)[:, :count].argmax(axis=1)
        while len(empty := np.flatnonzero(np.bincount(cluster, minlength=count) == 0)):
            cluster[rng.choice(len(cluster), len(empty), replace=False)] = empty
        shares, smooth = _shares(bins, links, rows, cluster, count)
    return shares, smooth


class Learner(ABC):
    """The real numbers that are trained, and the integer `scorer` that they are rounded to."""

    scorer: Scorer
    loss: Loss
    clean_weight: float
    dropout = 0.0
    patience = 1  # multiplies the number of steps
    final_patience = 1.0  # multiplies that of a final run again
    solo_steps = 0.0  # the share of the steps before the loss of the whole score counts
    most_moves = 0  # the terms of summed tables that the worst attack on a row can move
    pieces: int  # the parts of the model that threads can move apart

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

    @abstractmethod
    def state(self, batch: int) -> SummedState | SaturatingState:
        """What steps on batches of so many rows read and write."""

    @abstractmethod
    def work_space(self, batch: int) -> tuple[Array, Array]:
        """The `work` and the `places` of one thread."""

    @abstractmethod
    def round_to_scorer(self) -> None:
        """Write the numbers to `scorer`, and make it ready for any rows."""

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
        self.pieces = len(self.scorer.by_slot)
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
            negligible=problem.recipe.batching.negligible,
        )
        shares = self.weights.shares[:, binned.bins.slot[binned.bins.offsets + binned.bins.usual]]
        unusual_terms = (1 - shares).sum(axis=1).mean()
        # A few components are quicker to score one by one, which needs no second copy by slot.
        self.one_by_one = bool(self.weights.tables.size < _SLOTS_A_LOOKUP * unusual_terms)
        self.round_to_scorer()
        self.rates = SummedRates(
            table=recipe.table_rate,
            height=recipe.height_rate * self.clean_scale,
            longest=recipe.longest_move,
            damping=problem.recipe.batching.damping,
            entries=float(self.weights.real.sum()),
        )

    def state(self, batch: int) -> SummedState:
        scorer = self.scorer
        listed = scorer.bins.listed(np.zeros((batch, len(scorer.bins.layout.first)), np.uint8))
        rounded = (scorer.tables, scorer.by_slot, scorer.bias)
        return SummedState(self.weights, self.rates, *rounded, self.one_by_one, *listed)

    def work_space(self, batch: int) -> tuple[Array, Array]:
        work = aligned_zeros((2, self.scorer.bins.slot_count), np.float32)
        return work, np.empty(len(self.scorer.bias) + ROLES * batch, np.intp)

    def round_to_scorer(self) -> None:
        scorer = self.scorer
        layout = scorer.bins.layout
        round_summed(self.weights, 0, len(scorer.bias), layout, scorer.tables, scorer.bias)
        scorer.refresh()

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
        real = aligned_zeros((bins.slot_count,), np.float32)
        real[bins.slot[bins.is_value | binned.has_gaps[bins.term]]] = 1
        energy = np.zeros((len(tables), 2))
        return SummedWeights(
            tables, height - height.mean(), start.shares, energy, start.links, real
        )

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


def _adam(shape: tuple[int, ...], start: float) -> Adam:
    adam = Adam(*aligned_zeros((len(Adam._fields), *shape), np.float32))
    adam.values[:] = start
    return adam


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
        gain = recipe.start_gain * smallness[blocks.of_term[bins.term]]
        tables[:, :count] = ((start.smooth - start.overall_smooth)[:, bins.slot] * gain).T
        energy = np.zeros((len(bins), tables.shape[1]), np.float32)
        shares = start.overall[bins.slot]
        links = start.links[bins.slot]
        self.weights = SaturatingWeights(tables, neg_gradient, velocity, energy, shares, links)
        shape = self.scorer.offsets.shape
        self.offsets = _adam(shape, recipe.start_offset)
        self.strengths = _adam(shape, 1)
        self.bias = _adam((1, shape[1]), 0)
        self.rates = SaturatingRates(
            table=recipe.rate * math.sqrt(np.median(smallness)),
            offset=recipe.rate,
            strength=recipe.strength_rate,
            bias=recipe.bias_rate,
            solo_weight=recipe.solo_weight,
            momentum=recipe.momentum,
            damping=problem.recipe.batching.damping,
            usual_weight=USUAL_WEIGHT,
            most_weight=MOST_WEIGHT,
        )
        vote = self.scorer.unit_span
        self.loss = Loss(
            budget=problem.budget,
            clean_width=recipe.clean_width * vote,
            robust_width=recipe.robust_width * vote,
            aim=recipe.aim * vote,
            hopeless=recipe.hopeless * vote,
            negligible=problem.recipe.batching.negligible,
        )
        self.clean_weight = recipe.clean_weight
        self.solo_steps = recipe.solo_steps
        self.pieces = len(blocks)
        self.round_to_scorer()

    def state(self, batch: int = 0) -> SaturatingState:
        scorer = self.scorer
        bins = scorer.bins
        trained = (self.weights, self.offsets, self.strengths, self.bias)
        rounded = Rounded(*(getattr(scorer, name) for name in Rounded._fields))
        return SaturatingState(*trained, self.rates, rounded, self.count, bins.offsets, bins.sizes)

    def work_space(self, batch: int) -> tuple[Array, Array]:
        work = aligned_zeros((2, max(_WORK, len(self.scorer.bias))), np.float32)
        return work, np.empty(len(self.scorer.bins), np.intp)

    def round_to_scorer(self) -> None:
        levels = np.rint(LOGIT * self.weights.tables)
        self.scorer.tables[:] = levels.clip(-ENTRY_LIMIT, ENTRY_LIMIT, out=levels)
        round_saturating(self.state())
        self.scorer.forget_duels()

    def arrays(self) -> dict[str, Array]:
        scorer = self.scorer
        real = slice(self.count)
        return {
            "tables": np.ascontiguousarray(scorer.tables[:, real].T),
            "block_offsets": np.ascontiguousarray(scorer.offsets[:, real].T, np.int64),
            "block_weights": np.ascontiguousarray(scorer.weights[:, real].T, np.int64),
            "bias": scorer.bias[real].astype(np.int64),
        }
