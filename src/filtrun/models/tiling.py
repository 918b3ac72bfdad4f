"""Cutting a table into the tiles that a rule takes, and sharing those among threads."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeGuard, TypeVar

from filtrun.arrays import Array
from filtrun.data.batching import blocks, csr_batches, filled_tiles, in_threads
from filtrun.data.schema import Schema
from filtrun.data.tables import SparseTable, Table
from filtrun.models.rule import Rule
from filtrun.threat.enforcement import stays_sparse

T = TypeVar("T")
# From a tile of encoded rows and its place in the table, to a result.
Work = Callable[[Any, slice], T]
# From a block of a table's rows, to its tiles with their places.
Tiles = Callable[[slice], Iterable[tuple[slice, Any]]]

# A stored cell is looked up on its own, which is about this many multiplications' work.
_STORED_EFFORT = 32
# Sparse rows are written to one array of about this many cells, and wiped from it again.
_CELLS_TO_FILL = 2**19
# Past this share of stored cells, SciPy makes new dense rows as quickly.
_FULLEST_TO_FILL = 1 / 16


@dataclass
class Tiling:
    """One model's way through a table. Each method gives the tiles' results in their order."""

    schema: Schema
    rule: Rule
    n_jobs: int | None

    def stays_stored(self, table: Table) -> TypeGuard[SparseTable]:
        """Whether `map` gives this table's rows as their stored cells alone."""
        is_sparse = isinstance(table, SparseTable)
        return is_sparse and self.rule.takes_csr_batches and not self.schema.missing.numbers

    def map(self, table: Table, work: Work[T]) -> list[T]:
        """Work on the tiles that suit the rule best."""
        if not self.stays_stored(table):
            return self.map_dense(table, work, len(table) * table.width)
        tiles = partial(csr_batches, table, step=self.rule.rows_at_once)
        return self._in_threads(work, tiles, self._sparse_blocks(table, row_effort=0))

    def map_dense(self, table: Table, work: Work[T], cells: int) -> list[T]:
        """Work on tiles that hold every cell of their rows, up to about so many `cells`."""
        step = min(self.rule.rows_at_once, 1 + cells // table.width)
        if self._is_mostly_zeros(table):
            tiles = partial(filled_tiles, table, step=min(step, 1 + _CELLS_TO_FILL // table.width))
            parts = self._sparse_blocks(table, row_effort=table.width * self.rule.effort)
            return self._in_threads(work, tiles, parts)
        parts = blocks(len(table), table.width, self.n_jobs, self.rule.effort)
        return self._in_threads(work, partial(self._encoded_tiles, table, step=step), parts)

    def _encoded_tiles(
        self, table: Table, block: slice, step: int
    ) -> Iterator[tuple[slice, Array]]:
        for rows, tile in self.schema.tiles(table, block, min(self.rule.least_rows, step)):
            for start in range(0, len(tile), step):
                part = tile[start : start + step]
                first_row = rows.start + start
                yield slice(first_row, first_row + len(part)), part

    def _is_mostly_zeros(self, table: Table) -> TypeGuard[SparseTable]:
        """Whether the encoded rows are best made by writing only their stored cells."""
        most_stored = _FULLEST_TO_FILL * len(table) * table.width
        return stays_sparse(table, self.schema) and table.data.nnz < most_stored

    def _sparse_blocks(self, table: SparseTable, row_effort: int) -> list[slice]:
        """`row_effort` is the work that a row takes beyond that of its stored cells."""
        cells_a_row = 1 + table.data.nnz // len(table)
        effort = _STORED_EFFORT + row_effort // cells_a_row
        return blocks(len(table), cells_a_row, self.n_jobs, effort)

    def _in_threads(self, work: Work[T], tiles: Tiles, parts: list[slice]) -> list[T]:
        def run(block: slice) -> list[T]:
            return [work(tile, rows) for rows, tile in tiles(block)]

        return [result for results in in_threads(run, parts, self.n_jobs) for result in results]
