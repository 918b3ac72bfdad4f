"""The evidence model as named arrays, and the checks that stand between those and the kernels."""

from collections.abc import Callable, Mapping

import numpy as np

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.schema import Schema
from filtrun.models.evidence.binning import MOST_BINS, Bins
from filtrun.models.evidence.blocks import Blocks
from filtrun.models.evidence.duel_scorer import DuelScorer, is_single_duel
from filtrun.models.evidence.kernels.saturating_descent import ENTRY_LIMIT
from filtrun.models.evidence.saturating_scorer import (
    MOST_BLOCKS,
    MOST_WEIGHT,
    OFFSET_LIMIT,
    SaturatingScorer,
)
from filtrun.models.evidence.score_terms import Terms
from filtrun.models.evidence.scorer import Scorer
from filtrun.models.evidence.summed_scorer import SummedScorer

# With at most 2²⁰ terms of at most 255 each, every score then fits in 32 bits.
BIAS_LIMIT = 2**30

# `Rule._checked`: the array of this name, if it has this type and shape.
Checked = Callable[..., Array]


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


def stored_terms(arrays: Mapping[str, Array], checked: Checked, schema: Schema) -> Terms:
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


def stored_bins(checked: Checked, terms: Terms, schema: Schema) -> Bins:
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


def stored_scorer(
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
