"""Parquet files, a block at a time.

Polars holds a whole row group, which can be a million rows. PyArrow holds a page of each column.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import polars as pl
import pyarrow as pa
from pyarrow import parquet

from filtrun.core import limits
from filtrun.files.blocks import Block, FrameBlock, Source
from filtrun.files.headers import column_names, numbered
from filtrun.files.options import ReadOptions

BLOCK_CELLS = 2**19
# So that wide rows, or long text, neither crawl nor fill the memory.
_FEWEST_ROWS, _BLOCK_BYTES = 64, 2**23


def open_parquet(stream: BinaryIO, name: str, options: ReadOptions) -> Source:
    """The table in a Parquet file."""
    with _reading(name):
        file = parquet.ParquetFile(stream, pre_buffer=False, buffer_size=2**14)
        fields, height = list(file.schema_arrow), file.metadata.num_rows
    limits.require(len(fields), limits.COLUMNS, "columns", "Select fewer.")
    places = numbered(len(fields))

    def blocks() -> Iterator[Block]:
        first, done = file.metadata.row_group(0), 0
        by_size = _BLOCK_BYTES * first.num_rows // max(1, first.total_byte_size)
        step = max(_FEWEST_ROWS, min(BLOCK_CELLS // len(fields), by_size))
        with _reading(name):
            for batch in file.iter_batches(step, use_threads=False):
                done += batch.num_rows
                yield FrameBlock(pl.DataFrame(batch.rename_columns(places)), done / height)

    columns = places if options.no_header else column_names([field.name for field in fields])
    declared = (j for j, field in enumerate(fields) if pa.types.is_dictionary(field.type))
    return Source(name, columns, blocks() if height else iter([]), declared=frozenset(declared))


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{name} is not a Parquet file, or is damaged: {cause}") from None
