"""The rows to learn from: as a rule each distinct row once, with the weight of all its copies.

No row is then held out from its twin. But where rows repeat by chance, a new row is mostly an old
one, and copies are kept apart. To hold out all the copies of such a row would judge a model as if
it were new, and would leave behind only its copies with other labels.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from filtrun.arrays import Array, frozen
from filtrun.data.batching import Nonzero, blocks, equal_runs
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.data.targets import rows_by_class
from filtrun.data.training_rows import TrainingRows
from filtrun.evidence.binning import Terms
from filtrun.evidence.learning.thin_tables import (
    NARROW_COLUMNS,
    cells_if_thin,
    column_scores,
    common_columns,
    row_hashes,
    screened_columns,
)

# A table is *crowded* if its rows repeat by chance. They then have this many copies on average.
_CROWDED_COPIES = 1.25
# Its columns' values combine in at most this many ways for each distinct row, whatever the weights.
_CROWDED_COMBINATIONS = 32
# Or this share of its rows also come with another label, which no resampling brings about.
_DISPUTED_SHARE = 0.25
# Or it has a few columns of codes, which may follow from each other as a town does from a postcode,
# and its rows have this many copies on average.
_CODE_COLUMNS = 8
_CODE_COPIES = 4
# It is kept as about this many rows at most, since weights can ask for any number.
_CROWDED_ROWS = 2**16
# In any table, a row is *dominant* if it is this share of the whole, and this many typical rows.
_DOMINANT_SHARE = 0.05
_DOMINANT_COPIES = 20
# It is kept as this many rows, which gives every fold its share and drowns no other row.
_DOMINANT_ROWS = 256

# Training draws fewer rows than this in all, so more would only take memory.
_MOST_ROWS = 2**19
_MOST_CELLS = 2**28
# Fewer rows than this have no stretches to speak of, so their order is made not to matter.
_ORDERED_ROWS = 64
# Bins and sums of columns are learned from a sample of about this many cells, and this many rows.
_SAMPLE_CELLS = 2**22
_FEWEST_SAMPLE_ROWS = 256
_MOST_SAMPLE_ROWS = 2**15
# When rows are capped, a class keeps at least this much of an equal share.
_LEAST_CLASS_SHARE = 0.25
# A thin table gives up half of its rows for twice the columns, if that adds this much score a row.
_CLEAR_GAIN = 1.2
# This many of its cells are made dense at a time, in the cache.
_DENSE_CELLS = 2**17


def with_recurring_copies(
    rows: Array, weight: Array, crowded: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Distinct rows and their weights, with the copies of recurring rows at random places."""
    dominant = weight > max(_DOMINANT_SHARE * weight.sum(), _DOMINANT_COPIES * np.median(weight))
    most = np.where(dominant, _DOMINANT_ROWS, 1)
    if crowded:
        most = np.maximum(most, math.ceil(_CROWDED_ROWS / len(rows)))
    copies = np.minimum(np.ceil(weight), most).astype(np.intp)
    if copies.max() == 1:
        return rows, weight
    original = np.repeat(np.arange(len(rows)), copies)
    place = np.where(copies[original] > 1, len(rows) * rng.random(len(original)), original)
    original = original[np.argsort(place, kind="stable")]
    return rows[original], (weight / copies)[original]


def is_crowded(
    table: Table, schema: Schema, cells: Nonzero | None, rows: Array, weight: Array
) -> bool:
    """Whether these distinct rows, which have these numbers of copies, repeat by chance.

    `cells` has the nonzero cells of a thin table.
    """
    if weight.mean() < _CROWDED_COPIES:
        return False
    is_code = (schema.categorical | schema.integer)[schema.varies]
    few_codes = is_code.all() and len(is_code) <= _CODE_COLUMNS and schema.categorical.any()
    return bool(
        (few_codes and weight.mean() >= _CODE_COPIES)
        or _has_few_combinations(table, schema, rows, weight)
        or _disputed_share(table, schema, cells, rows, weight) >= _DISPUTED_SHARE
    )


def _has_few_combinations(table: Table, schema: Schema, rows: Array, weight: Array) -> bool:
    """Whether a typical row would have a copy even if the columns were independent."""
    most = min(weight.sum(), _CROWDED_COMBINATIONS * len(rows))
    step = 1 + len(rows) * schema.width // _SAMPLE_CELLS
    sample = schema.sample(table, rows[::step])
    share = weight[::step] / weight[::step].sum()
    combinations = 1.0
    for column in np.flatnonzero(schema.varies & (sample != sample[0]).any(axis=0)):
        value = np.unique(sample[:, column], return_inverse=True)[1]
        chance_of_a_match = np.square(np.bincount(value, share)).sum()
        combinations /= chance_of_a_match
        if combinations > most:
            return False
    return True


def _disputed_share(
    table: Table, schema: Schema, cells: Nonzero | None, rows: Array, weight: Array
) -> float:
    """The share of the weight on rows whose cells also come with another label."""
    hashes = row_hashes(table, schema, cells, labels=np.zeros(len(table)))[rows]
    _, alike, labels = np.unique(hashes, return_inverse=True, return_counts=True)
    return float(weight[labels[alike] > 1].sum() / weight.sum())


class BinningSample(NamedTuple):
    """Encoded rows in which no class is rare. A rare row may be repeated."""

    X: Array  # the cells of `columns`
    columns: Array  # every column, or the common ones of a thin table
    y: Array
    nonzero: Nonzero | None  # of a thin table: a larger sample, with every column

    def read(self, terms: Terms) -> Array | Nonzero:
        """The terms' values, which are sparse for a thin table."""
        if self.nonzero is None:
            return terms.read(self.X)
        shape = (self.nonzero.shape[1], len(terms))
        return self.nonzero @ sparse.csc_array((terms.weights, terms.columns, terms.starts), shape)


def distinct_rows(training: TrainingRows, rng: np.random.Generator) -> TrainingRows:
    """The distinct rows of a whole table, in its order, up to as many as training can use.

    Each has the weight of all its copies. A copy is held out from its row only if the row will
    come again.
    """
    table, schema = training.table, training.schema
    cells = cells_if_thin(table, schema)
    hashes = row_hashes(table, schema, cells, training.y)
    _, rows, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
    weight = np.bincount(copy_of, training.weight).astype(float)
    weight /= min(weight.mean(), 1)  # Small weights must not pass for few rows.
    if len(rows) >= _ORDERED_ROWS:
        order = np.argsort(rows)
        rows = rows[order]
        weight = weight[order]
    crowded = is_crowded(table, schema, cells, rows, weight)
    rows, weight = with_recurring_copies(rows, weight, crowded, rng)
    y = training.y[rows]
    if cells is None:
        kept = capped_rows(y, min(_MOST_ROWS, _MOST_CELLS // table.width), rng)
    else:
        cells = cells[rows]
        kept = _thin_rows(cells, y, weight, rng)
        cells = cells[kept]
    thinning = np.bincount(y) / np.bincount(y[kept])
    return TrainingRows(table, schema, rows[kept], y[kept], weight[kept] * thinning[y[kept]], cells)


def base_columns(rows: TrainingRows) -> Array:
    """The columns that are always tried: all of them, but for a thin table's rare ones."""
    return common_columns(rows.nonzero) if rows.is_thin else np.arange(rows.schema.width)


def rare_columns(rows: TrainingRows, places: Array) -> Array:
    """The other columns that are worth reading, to judge by the rows at some places."""
    if rows.nonzero is None:
        return np.zeros(0, np.intp)
    common = base_columns(rows)
    most = max(_MOST_CELLS // len(rows) - len(common), NARROW_COLUMNS)
    weight = rows.weight[places] * observations_a_weight(rows.weight[places])
    found = screened_columns(rows.nonzero[places], rows.y[places], weight, common, most)
    # A model has to read something.
    return found if len(found) or len(common) else np.zeros(1, np.intp)


def term_tiles(rows: TrainingRows, terms: Terms) -> Iterator[tuple[slice, Array]]:
    """The terms' values in runs of rows, with their places."""
    if rows.nonzero is None:
        for block in blocks(len(rows), rows.schema.width):
            for part, tile in rows.schema.tiles(rows.table.take(rows.rows[block])):
                yield slice(block.start + part.start, block.start + part.stop), terms.read(tile)
        return
    columns, among_those = np.unique(terms.columns, return_inverse=True)
    cells = rows.nonzero[:, columns]
    terms = replace(terms, columns=among_those)
    for part in equal_runs(len(rows), len(rows) * len(columns) // _DENSE_CELLS):
        yield part, terms.read(frozen(cells[part].toarray()))


def draw_sample(rows: TrainingRows, rng: np.random.Generator) -> BinningSample:
    """The rows that bins and sums of columns are learned from."""
    members = rows_by_class(rng.permutation(len(rows)), rows.y)
    columns = base_columns(rows)

    def drawn(cells_a_row: int, most_rows: int) -> Array:
        size = np.clip(_SAMPLE_CELLS // max(cells_a_row, 1), _FEWEST_SAMPLE_ROWS, most_rows)
        return with_no_rare_class(members, min(len(rows), int(size)))

    chosen = drawn(len(columns), _MOST_SAMPLE_ROWS)
    if rows.nonzero is None:
        X = rows.schema.sample(rows.table, rows.rows[chosen])
        return BinningSample(X, columns, rows.y[chosen], None)
    X = rows.nonzero[chosen][:, columns].toarray()
    more = drawn(rows.nonzero.nnz // len(rows), _MOST_ROWS)
    return BinningSample(X, columns, rows.y[chosen], rows.nonzero[more])


def _thin_rows(cells: Nonzero, y: Array, weight: Array, rng: np.random.Generator) -> Array:
    """The rows of a thin table to keep. Fewer of them leave room for more of its columns."""
    fewest_columns = len(common_columns(cells)) + NARROW_COLUMNS
    kept = capped_rows(y, min(_MOST_ROWS, _MOST_CELLS // fewest_columns), rng)
    if len(kept) * cells.shape[1] <= _MOST_CELLS:
        return kept

    def score_a_row(rows: Array) -> tuple[float, float]:
        """That of the columns for which these rows leave room, and that of all."""
        observations = weight[rows] * observations_a_weight(weight[rows])
        score = np.sort(column_scores(cells[rows], y[rows], observations)) / observations.sum()
        return score[-(_MOST_CELLS // len(rows)) :].sum(), score.sum()

    in_reach, of_all = score_a_row(kept)
    while of_all > _CLEAR_GAIN * in_reach:
        half = capped_rows(y, len(kept) // 2, rng)
        in_reach_of_half, of_all = score_a_row(half)
        if in_reach_of_half <= _CLEAR_GAIN * in_reach:
            break
        kept = half
        in_reach = in_reach_of_half
    return kept


def observations_a_weight(weight: Array) -> float:
    """How many independent observations a weight of 1 is worth.

    Where most rows occur once, a copy is one more observation. Otherwise the rows were weighted or
    repeated on purpose, which adds no evidence, and Kish's effective sample size counts them.
    """
    if np.median(weight) == 1:
        return 1.0
    return float(weight.sum() / np.square(weight).sum())


def with_no_rare_class(members: list[Array], size: int) -> Array:
    """The first rows of each class: its share of `size`, or an equal share if that is more.

    A class with too few rows repeats them.
    """
    total = sum(map(len, members))
    counts = [max(len(rows) * size // total, size // len(members), 1) for rows in members]
    return np.concatenate(list(map(np.resize, members, counts)))


def capped_rows(y: Array, most: int, rng: np.random.Generator) -> Array:
    """About `most` rows in their order, taken from the largest classes so that rare ones stay."""
    if len(y) <= most:
        return np.arange(len(y))
    members = rows_by_class(rng.permutation(len(y)), y)
    fewest = int(np.ceil(_LEAST_CLASS_SHARE * most / len(members)))
    kept = [rows[: max(len(rows) * most // len(y), fewest)] for rows in members]
    return np.sort(np.concatenate(kept))
