"""Finding the rows that are copies of others, since a copy in training gives the answer away."""

import numpy as np

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.models.evidence.kernels.coding import hash_rows

# A row is no copy if independent columns would put it in a table this often.
_BY_CHANCE = 0.5
# The frequencies of values are counted in about this many cells, and at least this many rows.
_SAMPLE_CELLS = 2**22
_FEWEST_ROWS = 64


def originals(table: Table) -> Array:
    """For each row, the place of the first row that it is a copy of, or else its own.

    Copies have the same features, whatever their labels. But a table of a few coarse columns
    repeats its rows by chance, and so will the rows to come. Those are not counted as copies.
    """
    schema = Schema.infer(table)
    hashes = np.ones(len(table), np.uint64)
    for part, tile in schema.tiles(table):
        hash_rows(tile, hashes[part])
    _, first, which, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    is_copied = counts > 1
    if is_copied.any():
        is_copied &= len(first) * _chances(table, schema, first, counts) < _BY_CHANCE
    return np.where(is_copied[which], first[which], np.arange(len(table)))


def _chances(table: Table, schema: Schema, distinct: Array, counts: Array) -> Array:
    """The chance of each distinct row, if the columns were independent.

    Only the most repeated rows are looked at, as many as fit in memory. The others get 0.
    """
    most = max(_SAMPLE_CELLS // table.width, _FEWEST_ROWS)
    commonest = np.argsort(-counts, kind="stable")[:most]
    share = counts[commonest] / counts[commonest].sum()
    chance = np.ones(len(commonest))
    for column in schema.sample(table, distinct[commonest]).T:
        _, value = np.unique(column, return_inverse=True)
        chance *= np.bincount(value, share)[value]
        if len(distinct) * chance.max() < _BY_CHANCE:
            break
    chances = np.zeros(len(distinct))
    chances[commonest] = chance
    return chances
