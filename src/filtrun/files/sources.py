"""Opening a table. Its name gives its format, so that no cell can."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filtrun.files.delimited import open_delimited
from filtrun.files.headers import Wanted
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.row_blocks import Source

_PARQUET = {".parquet", ".pq", ".parq"}
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_COMPRESSED = {".gz", ".bz2", ".xz", ".zst", ".zip"}
_FOREIGN = {".arff", ".json", ".jsonl", ".npz", ".npy", ".pkl", ".feather", ".h5", ".safetensors"}


@contextmanager
def open_table(place: Place, wanted: Wanted, options: ReadOptions) -> Iterator[Source]:
    """The table in a file, in a folder of Parquet files, or on standard input for "-"."""
    path = Path(place)
    name = str(place)
    suffix = path.suffix.lower()
    if name == "-":
        yield open_delimited(sys.stdin.buffer, "standard input", 0, wanted, options)
    # These two formats load libraries of some 20 MB, which a text file has no use for.
    elif path.is_dir() or suffix in _PARQUET:
        from filtrun.files.parquet import open_parquet

        yield open_parquet(path, wanted, options)
    elif suffix in _WORKBOOKS:
        from filtrun.files.workbooks import open_workbook

        yield open_workbook(path.read_bytes(), name, wanted, options)
    elif suffix in _COMPRESSED:
        raise ValueError(f"{name} is compressed. Unpack it, or pipe it in and give - as DATA.")
    elif suffix in _FOREIGN:
        raise ValueError(
            f"{name} is a {suffix} file, which filtrun does not read. "
            "Save it as CSV, TSV, Parquet or an Excel workbook."
        )
    else:
        with path.open("rb") as stream:
            yield open_delimited(stream, name, path.stat().st_size, wanted, options)
