"""The rows to learn from: as a rule each distinct row once, with the weight of all its copies."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from filtrun.arrays import Array, frozen
from filtrun.data.batching import Nonzero, blocks, equal_runs
from filtrun.data.targets import rows_by_class
from filtrun.data.training_rows import TrainingRows
from filtrun.models.evidence.binning import Terms
from filtrun.models.evidence.learning.recurring import is_crowded, with_recurring_copies
from filtrun.models.evidence.learning.shortlisting import column_worth, shortlist
from filtrun.models.evidence.learning.thin_tables import (
    NARROW_COLUMNS,
    cells_if_thin,
    common_columns,
    row_hashes,
)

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
# A thin table gives up half of its rows for twice the columns, if that adds this much worth a row.
_CLEAR_GAIN = 1.2
# This many of its cells are made dense at a time, in the cache.
_DENSE_CELLS = 2**17


class Sample(NamedTuple):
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
    found = shortlist(rows.nonzero[places], rows.y[places], weight, common, most)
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


def draw_sample(rows: TrainingRows, rng: np.random.Generator) -> Sample:
    """The rows that bins and sums of columns are learned from."""
    members = rows_by_class(rng.permutation(len(rows)), rows.y)
    columns = base_columns(rows)

    def drawn(cells_a_row: int, most_rows: int) -> Array:
        size = np.clip(_SAMPLE_CELLS // max(cells_a_row, 1), _FEWEST_SAMPLE_ROWS, most_rows)
        return with_no_rare_class(members, min(len(rows), int(size)))

    chosen = drawn(len(columns), _MOST_SAMPLE_ROWS)
    if rows.nonzero is None:
        X = rows.schema.sample(rows.table, rows.rows[chosen])
        return Sample(X, columns, rows.y[chosen], None)
    X = rows.nonzero[chosen][:, columns].toarray()
    more = drawn(rows.nonzero.nnz // len(rows), _MOST_ROWS)
    return Sample(X, columns, rows.y[chosen], rows.nonzero[more])


def _thin_rows(cells: Nonzero, y: Array, weight: Array, rng: np.random.Generator) -> Array:
    """The rows of a thin table to keep. Fewer of them leave room for more of its columns."""
    fewest_columns = len(common_columns(cells)) + NARROW_COLUMNS
    kept = capped_rows(y, min(_MOST_ROWS, _MOST_CELLS // fewest_columns), rng)
    if len(kept) * cells.shape[1] <= _MOST_CELLS:
        return kept

    def worth_a_row(rows: Array) -> tuple[float, float]:
        """That of the columns for which these rows leave room, and that of all."""
        observations = weight[rows] * observations_a_weight(weight[rows])
        worth = np.sort(column_worth(cells[rows], y[rows], observations)) / observations.sum()
        return worth[-(_MOST_CELLS // len(rows)) :].sum(), worth.sum()

    in_reach, of_all = worth_a_row(kept)
    while of_all > _CLEAR_GAIN * in_reach:
        half = capped_rows(y, len(kept) // 2, rng)
        in_reach_of_half, of_all = worth_a_row(half)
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
