"""The rows to learn from: as a rule each distinct row once, with the weight of all its copies."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.batching import blocks
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.models.class_labels import rows_by_class
from filtrun.models.evidence.kernels.coding import hash_rows
from filtrun.models.evidence.learning.recurring import is_crowded, with_recurring_copies

# Training draws fewer rows than this in all, so more would only take memory.
_MOST_ROWS = 2**19
_MOST_CELLS = 2**28
# Fewer rows than this have no stretches to speak of, so their order is made not to matter.
_ORDERED_ROWS = 64
# Bins and sums of columns are learned from a sample of about this many cells, and this many rows.
_SAMPLE_CELLS = 2**22
_SAMPLE_ROWS = (256, 2**15)
# When rows are capped, a class keeps at least this much of an equal share.
_LEAST_CLASS_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Some rows of a table. A copy is held out from its row only if the row will come again."""

    table: Table
    schema: Schema
    rows: Array
    y: Array
    weight: Array  # the copies of each row, or their total sample weight
    crowded: bool  # rows repeat by chance, so new rows will mostly be among these

    @classmethod
    def of(
        cls,
        table: Table,
        schema: Schema,
        y: Array,
        sample_weight: Array | None,
        rng: np.random.Generator,
    ) -> Self:
        """The distinct rows of a table, in its order, up to as many as training can use."""
        # The low bits of a cell's float are mostly 0, so the class goes there.
        hashes = y.astype(np.uint64) + np.uint64(1)
        for part, tile in schema.tiles(table):
            hash_rows(tile, hashes[part])
        _, rows, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
        weight = np.bincount(copy_of, sample_weight).astype(float)
        weight /= min(weight.mean(), 1)  # Small weights must not pass for few rows.
        if len(rows) >= _ORDERED_ROWS:
            order = np.argsort(rows)
            rows, weight = rows[order], weight[order]
        crowded = is_crowded(table, schema, rows, weight)
        rows, weight = with_recurring_copies(rows, weight, crowded, rng)
        y = y[rows]
        kept = capped_rows(y, min(_MOST_ROWS, _MOST_CELLS // table.width), rng)
        thinning = np.bincount(y) / np.bincount(y[kept])
        return cls(table, schema, rows[kept], y[kept], weight[kept] * thinning[y[kept]], crowded)

    def __len__(self) -> int:
        return len(self.rows)

    def tiles(self) -> Iterator[tuple[slice, Array]]:
        """The encoded rows, with their places among `rows`."""
        for block in blocks(len(self), self.schema.width):
            for part, tile in self.schema.tiles(self.table.take(self.rows[block])):
                yield slice(block.start + part.start, block.start + part.stop), tile

    def sample(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Encoded rows in which no class is rare, and their classes. A rare row may be repeated."""
        size = min(len(self), int(np.clip(_SAMPLE_CELLS // self.schema.width, *_SAMPLE_ROWS)))
        members = rows_by_class(rng.permutation(len(self)), self.y)
        chosen = with_no_rare_class(members, size)
        return self.schema.sample(self.table, self.rows[chosen]), self.y[chosen]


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
