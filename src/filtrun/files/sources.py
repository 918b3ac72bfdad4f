"""Opening a table. Its name gives its format, so that no cell can."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from filtrun.core import limits
from filtrun.files.blocks import Block, FrameBlock, Source
from filtrun.files.delimited import open_delimited
from filtrun.files.headers import Wanted, column_names, numbered
from filtrun.files.options import ReadOptions
from filtrun.files.workbooks import open_workbook

BLOCK_CELLS = 2**20
_PARQUET = {".parquet", ".pq", ".parq"}
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_COMPRESSED = {".gz", ".bz2", ".xz", ".zst", ".zip"}
_FOREIGN = {".arff", ".json", ".jsonl", ".npz", ".npy", ".pkl", ".feather", ".h5", ".safetensors"}


@contextmanager
def open_table(
    place: str | os.PathLike[str], wanted: Wanted, options: ReadOptions
) -> Iterator[Source]:
    """The table in a file, or on standard input for "-"."""
    path, name = Path(place), str(place)
    suffix = path.suffix.lower()
    if name == "-":
        yield open_delimited(sys.stdin.buffer, "standard input", 0, wanted, options)
        return
    with path.open("rb") as stream:
        if suffix in _COMPRESSED:
            raise ValueError(f"{name} is compressed. Unpack it, or pipe it in and give - as DATA.")
        if suffix in _FOREIGN:
            raise ValueError(
                f"{name} is a {suffix} file, which filtrun does not read. "
                "Save it as CSV, TSV, Parquet or an Excel workbook."
            )
        if suffix in _WORKBOOKS:
            yield open_workbook(stream.read(), name, wanted, options)
        elif suffix in _PARQUET:
            yield _open_parquet(path, options)
        else:
            yield open_delimited(stream, name, os.fstat(stream.fileno()).st_size, wanted, options)


@contextmanager
def _reading_parquet(path: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{path} is not a Parquet file, or is damaged: {cause}") from None


def _open_parquet(path: Path, options: ReadOptions) -> Source:
    with _reading_parquet(path):
        scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        types, height = scan.collect_schema(), scan.select(pl.len()).collect().item()
    limits.require(len(types), limits.COLUMNS, "columns", "Select fewer.")

    def blocks() -> Iterator[Block]:
        step, done = max(1, BLOCK_CELLS // len(types)), 0
        with _reading_parquet(path):
            for frame in scan.collect_batches(chunk_size=step):
                done += frame.height
                yield FrameBlock(frame, done / height)

    columns = numbered(len(types)) if options.no_header else column_names(types.names())
    declared = (j for j, kind in enumerate(types.dtypes()) if kind in (pl.Categorical, pl.Enum))
    return Source(str(path), columns, blocks(), declared=frozenset(declared))
