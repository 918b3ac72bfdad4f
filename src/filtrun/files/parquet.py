"""Parquet files, a block at a time.

Polars holds a whole row group, which can be a million rows. PyArrow holds a page of each column.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import polars as pl
import pyarrow as pa
from pyarrow import parquet

from filtrun.data import limits
from filtrun.files.headers import column_names, numbered
from filtrun.files.read_options import ReadOptions
from filtrun.files.row_blocks import Block, FrameBlock, Source

BLOCK_CELLS = 2**19
# So that wide rows, or long text, neither crawl nor fill the memory.
_FEWEST_ROWS, _BLOCK_BYTES = 64, 2**23
# A page is about a megabyte, so a larger row group is read a few columns at a time.
GROUP_BYTES = 2**25
_COLUMNS_AT_ONCE = 8


def open_parquet(stream: BinaryIO, name: str, options: ReadOptions) -> Source:
    """The table in a Parquet file."""
    with _reading(name):
        file = parquet.ParquetFile(stream, pre_buffer=False, buffer_size=2**14)
        fields, height = list(file.schema_arrow), file.metadata.num_rows
    limits.require(len(fields), limits.COLUMNS, "columns", "Select fewer.")
    places = numbered(len(fields))

    def blocks() -> Iterator[Block]:
        done = 0
        with _reading(name):
            for group in range(file.num_row_groups):
                for batch in _batches(file, group):
                    done += batch.num_rows
                    yield FrameBlock(pl.DataFrame(batch.rename_columns(places)), done / height)

    columns = places if options.no_header else column_names([field.name for field in fields])
    declared = (j for j, field in enumerate(fields) if pa.types.is_dictionary(field.type))
    return Source(name, columns, blocks(), declared=frozenset(declared))


def _batches(file: parquet.ParquetFile, group: int) -> Iterator[pa.RecordBatch]:
    """The rows of one row group."""
    about, names = file.metadata.row_group(group), file.schema_arrow.names
    by_size = _BLOCK_BYTES * about.num_rows // max(1, about.total_byte_size)
    step = max(_FEWEST_ROWS, min(BLOCK_CELLS // len(names), by_size))
    if about.total_byte_size <= GROUP_BYTES or len(set(names)) < len(names):
        yield from file.iter_batches(step, [group], use_threads=False) if about.num_rows else ()
        return
    with tempfile.TemporaryFile() as spill:
        starts: list[list[int]] = []
        for j in range(0, len(names), _COLUMNS_AT_ONCE):
            starts.append([])
            for part in file.iter_batches(step, [group], names[j : j + _COLUMNS_AT_ONCE], False):
                starts[-1].append(spill.tell())
                with pa.ipc.new_stream(spill, part.schema) as writer:
                    writer.write_batch(part)
        for parts in zip(*starts, strict=True):
            columns = []
            for start in parts:
                spill.seek(start)
                columns += pa.ipc.open_stream(spill).read_next_batch().columns
            yield pa.record_batch(columns, names)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, pl.exceptions.PolarsError) as error:
        if getattr(error, "errno", None):  # The disk's fault, not the file's.
            raise
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{name} is not a Parquet file, or is damaged: {cause}") from None
