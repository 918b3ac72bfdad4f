"""An open table of any format, as blocks of rows.

A block is an Arrow record batch. Its columns are known by position, and each holds either numbers
or valid text, with null for an empty cell. A column of nothing but nulls may have the null type.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import polars as pl
import pyarrow as pa

from filtrun.phrases import counted

# Enough to hide the cost of each block, and little enough to stay in the processor's cache.
BLOCK_CELLS = 2**19


@dataclass
class Source:
    """An open table, whose blocks can be read once."""

    name: str
    columns: list[str]
    blocks: Iterator[pa.RecordBatch]
    share: Callable[[], float | None] = lambda: None  # of the file that has been read
    separator: str | None = None
    row_names: bool = False  # the first column holds names of rows, and had none itself
    categorical: frozenset[int] = frozenset()  # the columns whose type says so
    temporal: frozenset[int] = frozenset()
    pandas_index: frozenset[int] = frozenset()  # the columns that pandas saved its index in
    exact_width: bool = True  # a sheet cannot show that it ends in an empty column
    padded: bool = True  # a spreadsheet may have left empty rows at the end
    remarks: list[str] = field(default_factory=list)
    bad_bytes: str | None = None  # a sentence on text that is not in the stated encoding


def as_text(column: pa.Array | pa.ChunkedArray) -> pl.Series:
    """A column of a block, as text."""
    cells = pl.Series(column)
    return cells if cells.dtype == pl.String else cells.cast(pl.String)


def stacked(columns: Iterable[pa.Array | pa.ChunkedArray]) -> pl.Series:
    """Columns of text, end to end. As one long column, they cost the same however many they are."""
    parts = [part for column in columns for part in getattr(column, "chunks", [column])]
    return pl.Series(pa.concat_arrays(parts)) if parts else pl.Series(dtype=pl.String)


def empty_block(height: int, width: int) -> pa.RecordBatch:
    """Rows of empty cells."""
    return pa.record_batch([pa.nulls(height, pa.string())] * width, list(map(str, range(width))))


def without_padding(source: Source) -> Iterator[pa.RecordBatch]:
    """The blocks, up to the last row that has anything in it."""
    if not source.padded:
        yield from source.blocks
        return
    width = len(source.columns)
    step = max(1, BLOCK_CELLS // max(1, width))
    empty_rows = 0
    for block in source.blocks:
        height = _filled_height(block)
        if height:
            for done in range(0, empty_rows, step):
                yield empty_block(min(step, empty_rows - done), width)
            empty_rows = 0
            yield block.slice(0, height)
        empty_rows += block.num_rows - height
    if empty_rows:
        source.remarks.append(f"Skipped {counted(empty_rows, 'empty row')} at the end.")


def _filled_height(block: pa.RecordBatch) -> int:
    height = 0
    for column in map(block.column, range(block.num_columns)):
        if column.null_count < len(column):
            height = max(height, pl.Series(column).is_not_null().arg_true()[-1] + 1)
        if height == block.num_rows:
            break
    return height
