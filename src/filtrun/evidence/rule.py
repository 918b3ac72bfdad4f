"""The fitted evidence model: named arrays of integers, their checks, and their certificate."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.schema import Schema
from filtrun.evidence.attacks import SaturatingAttack, SummedAttack
from filtrun.evidence.binning import MOST_BINS, Bins, Blocks, RowCoder, Terms
from filtrun.evidence.kernels.drops import Scored
from filtrun.evidence.kernels.scores import CHUNK, ENTRY_LIMIT
from filtrun.evidence.scorers import (
    MOST_BLOCKS,
    MOST_WEIGHT,
    OFFSET_LIMIT,
    DuelScorer,
    SaturatingScorer,
    Scorer,
    SummedScorer,
    is_single_duel,
)
from filtrun.models.rule import Duel, ScoreRule, Tile, Verdicts
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import Threat

# Binning a cell is about this many multiplications' work.
_BINNING_EFFORT = 4

# With at most 2²⁰ terms of at most 255 each, every score then fits in 32 bits.
BIAS_LIMIT = 2**30

# `Rule._checked`: the array of this name, if it has this type and shape.
Checked = Callable[..., Array]


class EvidenceRule(ScoreRule):
    """The class of the component with the highest score. The first wins a tie."""

    def __init__(
        self,
        arrays: Mapping[str, Array],
        schema: Schema,
        threat: Threat,
        classes: int,
        threshold: float = 0.0,
    ) -> None:
        super().__init__(arrays, schema, threat, classes, threshold)
        self.trained_budget = int(self._checked("trained_budget", np.int64, 1)[0])
        self.terms = checked_terms(arrays, self._checked, schema)
        self.bins = checked_bins(self._checked, self.terms, schema)
        self.blocks = Blocks(self.terms, threat)
        self.coder = RowCoder(self.terms, self.bins, self.blocks)
        self.scorer = checked_scorer(arrays, self._checked, self.bins, self.blocks, classes)
        self.shift = self._whole_threshold()  # taken from the second class's biases
        if self.shift:
            self.scorer.lower_second_class(self.shift)
        self.effort = _BINNING_EFFORT + len(self.scorer.owner) // CHUNK
        self.rows_at_once = self.scorer.rows_at_once
        self.least_rows = self.scorer.least_rows

    def _whole_threshold(self) -> int:
        """The threshold as a change of bias. Margins are whole, so it can be rounded down."""
        if not self.threshold:
            return 0
        if self.classes != 2 or not math.isfinite(self.threshold):
            raise ValueError("A threshold must be finite, and needs two classes.")
        components = self.scorer.components
        bias = self.arrays["bias"]
        parts = len(self.blocks) if components.saturating else len(self.terms)
        past_every_margin = int(np.ptp(bias)) + parts * components.span // 2 + 1
        shift = max(-past_every_margin, min(math.floor(self.threshold), past_every_margin))
        if int(np.abs(bias).max()) + abs(shift) > BIAS_LIMIT:
            raise ValueError(f"The threshold {self.threshold:g} is too far out for this model.")
        return shift

    @property
    def takes_csr_batches(self) -> bool:
        return self.coder.takes_csr_batches

    @cached_property
    def columns_read(self) -> Array:
        return np.isin(np.arange(self.schema.width), self.terms.columns) & self.schema.varies

    def labels(self, X: Tile) -> Array:
        return self.scorer.labels_of(self.coder.codes(X))

    def scores(self, X: Tile) -> Array:
        return self.scorer.scores_of(self.coder.codes(X)) + self.shift

    def verdicts(self, X: Tile) -> Verdicts:
        codes, lost = self.coder.codes_and_losses(X, self.watched)
        label, radius = self.scorer.radii_of(codes, lost.states)
        # A label that holds when every block changes holds when every unit does.
        intact = len(self.units) - lost.units
        radius = np.where(radius == self.blocks.changeable, intact, np.maximum(radius, 0))
        return Verdicts(label, radius, lost.units + lost.trusted)

    def band(self, X: Tile, budget: int) -> tuple[Array, Array, Array]:
        codes, lost = self.coder.codes_and_losses(X, self.watched)
        band = self.scorer.band_of(codes, lost.states, budget)
        scores, low, high = (each + self.shift for each in band) if self.shift else band
        return scores, low, high

    def propose(self, X: Array, budget: int, reach: float) -> Changes:
        rows = self._scored(X)
        rivals = self.scorer.verdicts(rows)[1]
        return self._attack.propose(X, rows, rivals, min(budget, self.blocks.changeable), reach)

    def evidence(self, X: Array) -> Duel:
        rows = self._scored(X)
        owner = self.scorer.owner
        p, q, lead = self.scorer.closest_duels(rows)
        margin = lead + float(self.threshold - self.shift) * (owner[q] - owner[p])
        evidence = self.blocks.by_unit(self.scorer.leads(rows, p, q))
        cut = np.zeros(evidence.shape, bool)
        if isinstance(self.scorer, SaturatingScorer):
            cut = self.blocks.by_unit(self.scorer.saturated(rows, p, q)) > 0
        return Duel(owner[p], owner[q], margin, margin - evidence.sum(axis=1), evidence, cut)

    def _scored(self, X: Array) -> Scored:
        return self.scorer.scored(self.coder.codes(X))

    @cached_property
    def _attack(self) -> SummedAttack | SaturatingAttack:
        if isinstance(self.scorer, SaturatingScorer):
            return SaturatingAttack(self.scorer, self.terms, self.schema)
        assert isinstance(self.scorer, SummedScorer)
        return SummedAttack(self.scorer, self.terms, self.schema)


def reading_arrays(terms: Terms, bins: Bins) -> dict[str, Array]:
    """The arrays that say how a row is binned."""
    return {
        "term_starts": terms.starts,
        "term_columns": terms.columns,
        "term_weights": terms.weights,
        "sizes": bins.sizes,
        "usual": bins.usual,
        "edges": bins.edges,
        "values": bins.values,
        "category_bins": np.concatenate([[], *bins.category_bins.values()]).astype(np.uint8),
    }


def checked_terms(arrays: Mapping[str, Array], checked: Checked, schema: Schema) -> Terms:
    """The terms, if each is one column as it is, or a sum of numeric ones."""
    starts = checked("term_starts", np.int64, len(arrays["sizes"]) + 1)
    _require(starts[0] == 0 and len(starts) > 1 and (np.diff(starts) > 0).all(), "terms")
    columns = checked("term_columns", np.int64, starts[-1])
    terms = Terms(starts, columns, checked("term_weights", np.float64, starts[-1]))
    _require(_within(columns, 0, schema.width - 1) and len(terms) <= limits.COLUMNS, "terms")
    alone = terms.sizes[terms.owners] == 1
    _require((terms.weights[alone] == 1).all(), "terms")
    _require(not schema.categorical[columns[~alone]].any(), "terms")
    return terms


def checked_bins(checked: Checked, terms: Terms, schema: Schema) -> Bins:
    """The bins, if every code that they can give has an entry."""
    sizes = checked("sizes", np.int64, len(terms))
    usual = checked("usual", np.int64, len(terms))
    _require(_within(usual, 0, sizes - 1) and _within(sizes, 1, MOST_BINS), "bins")
    categorical = np.flatnonzero(schema.categorical[terms.first])
    counts = np.array([len(schema.categories[j]) for j in terms.first[categorical].tolist()], int)
    lookup = checked("category_bins", np.uint8, counts.sum())
    _require(_within(lookup, 0, np.repeat(sizes[categorical], counts)), "bins")
    category_bins = dict(zip(categorical.tolist(), np.split(lookup, counts.cumsum()), strict=False))
    edges = checked("edges", np.float64, sizes.sum())
    values = checked("values", np.float64, sizes.sum())
    bins = Bins(sizes, usual, edges, values, category_bins)
    categories = values[np.repeat(bins.categorical, sizes)]
    _require(_within(categories, 0, np.repeat(counts - 1, sizes[categorical])), "bins")
    return bins


def checked_scorer(
    arrays: Mapping[str, Array], checked: Checked, bins: Bins, blocks: Blocks, classes: int
) -> Scorer:
    """The components, if each class has some and no score can overflow."""
    count = len(arrays["owner"])
    owner = checked("owner", np.int64, count)
    bias = checked("bias", np.int64, count)
    _require(np.array_equal(np.unique(owner), np.arange(classes)), "components")
    _require((np.diff(owner) >= 0).all() and _within(bias, -BIAS_LIMIT, BIAS_LIMIT), "components")
    _require(_within(blocks.sizes, 1, limits.GROUP_COLUMNS), "blocks")
    if "block_weights" not in arrays:
        kind = DuelScorer if is_single_duel(owner, blocks) else SummedScorer
        summed = kind(bins, blocks, owner)
        summed.assign(checked("tables", np.uint8, count, len(bins.term)), bias)
        return summed
    levels = checked("tables", np.int16, count, len(bins.term))
    offsets = checked("block_offsets", np.int64, count, len(blocks))
    weights = checked("block_weights", np.int64, count, len(blocks))
    _require(len(blocks) <= MOST_BLOCKS and not blocks.exposure.one_way, "blocks")
    _require(_within(levels, -ENTRY_LIMIT, ENTRY_LIMIT), "tables")
    _require(_within(offsets, -OFFSET_LIMIT, OFFSET_LIMIT), "offsets")
    _require(_within(weights, 0, MOST_WEIGHT), "weights")
    saturating = SaturatingScorer(bins, blocks, owner)
    saturating.assign(levels, offsets, weights, bias)
    return saturating


def arrays_of_format_1(
    arrays: Mapping[str, Array], categories: Mapping[int, int], budget: int
) -> dict[str, Array]:
    """The arrays that format 1 lacks. `categories` counts those of each categorical column.

    There, every column was a term, and a category was in the bin whose value it is, or in none.
    """
    sizes = arrays["sizes"]
    values = np.split(arrays["values"], np.cumsum(sizes))
    category_bins = {}
    for column, count in sorted(categories.items()):
        category_bins[column] = np.full(count, sizes[column])
        category_bins[column][values[column].astype(np.intp)] = np.arange(sizes[column])
    bins = Bins(sizes, arrays["usual"], arrays["edges"], arrays["values"], category_bins)
    terms = Terms.of_columns(np.arange(len(sizes)))
    return reading_arrays(terms, bins) | {"trained_budget": np.array([budget], np.int64)}


def _within(values: Array, least: int, most: int | Array) -> bool:
    return bool(((values >= least) & (values <= most)).all())


def _require(sound: object, what: str) -> None:
    if not sound:
        raise ValueError(f"The model's {what} are out of range.")
