"""Parquet files, and folders of them, a block at a time.

Polars holds a whole row group, which can be a million rows. PyArrow holds a page of each column.
"""

import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet, types

from filtrun.files.headers import Wanted, locate, numbered
from filtrun.files.read_options import ReadOptions
from filtrun.files.row_blocks import BLOCK_CELLS, Source

# So that wide rows, or long text, neither crawl nor fill the memory.
_FEWEST_ROWS = 64
_BLOCK_BYTES = 2**23
# A page is about a megabyte, so a larger row group is read a few columns at a time.
GROUP_BYTES = 2**25
_COLUMNS_AT_ONCE = 8
_NO_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"


def open_parquet(
    path: Path, suffixes: Collection[str], wanted: Wanted, options: ReadOptions
) -> Source:
    """The table in a Parquet file, or in all the files of a folder that have those `suffixes`."""
    files = _files_in(path, suffixes) if path.is_dir() else [path]
    with _opened(files[0]) as file:
        fields = list(file.schema_arrow)
        height = file.metadata.num_rows
    for each in files[1:]:
        with _opened(each) as file:
            height += file.metadata.num_rows
    done = 0
    names = [field.name for field in fields]
    names += [name for name in _partition(files[0], path) if name not in names]

    def blocks() -> Iterator[pa.RecordBatch]:
        nonlocal done
        for each in files:
            for block in _blocks(each, _partition(each, path), names):
                done += block.num_rows
                yield block

    return Source(
        str(path),
        numbered(len(names)) if options.no_header else wanted.columns(names),
        blocks(),
        share=lambda: done / max(1, height),
        categorical=frozenset(j for j, f in enumerate(fields) if types.is_dictionary(f.type)),
        temporal=frozenset(j for j, field in enumerate(fields) if _is_temporal(field)),
        padded=False,
    )


def _files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The files, with part.2 before part.10. Spark's and Hive's own start with _ or a point."""
    files = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes and path.is_file()
        if not any(part.startswith(("_", ".")) for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise ValueError(f"{folder} is a folder with no Parquet file. Give the name of a file.")
    return sorted(files, key=lambda path: re.sub("[0-9]+", lambda n: n[0].zfill(20), str(path)))


def _partition(file: Path, folder: Path) -> dict[str, str | None]:
    """The cells that are kept in the names of a file's folders, such as site=north."""
    pairs = (part.split("=", 1) for part in file.relative_to(folder).parts[:-1] if "=" in part)
    return {unquote(k): None if v == _NO_PARTITION_VALUE else unquote(v) for k, v in pairs}


def _is_temporal(field: pa.Field) -> bool:
    extension = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
    is_period = getattr(field.type, "extension_name", extension) == "pandas.period"
    return is_period or types.is_temporal(field.type)


@contextmanager
def _opened(path: Path) -> Iterator[parquet.ParquetFile]:
    with path.open("rb") as stream:
        try:
            yield parquet.ParquetFile(stream, pre_buffer=False, buffer_size=2**14)
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):  # The disk's fault, not the file's.
                raise
            cause = str(error).partition("\n")[0]
            raise ValueError(f"{path} is not a Parquet file, or is damaged: {cause}") from None


def _blocks(
    path: Path, partition: dict[str, str | None], names: list[str]
) -> Iterator[pa.RecordBatch]:
    """The rows of one file, with its columns in the order of `names`."""
    with _opened(path) as file:
        own = file.schema_arrow.names
        added = [name for name in partition if name not in own]
        own += added
        order = range(len(own)) if own == names else locate(names, own, str(path))
        for group in range(file.num_row_groups):
            for columns in _group_columns(file, group):
                height = len(columns[0])
                columns += [pa.array([partition[name]] * height, pa.string()) for name in added]
                yield pa.record_batch([_usable(columns[j]) for j in order], numbered(len(names)))


def _group_columns(file: parquet.ParquetFile, group: int) -> Iterator[list[pa.Array]]:
    """The rows of one row group, a block at a time."""
    about = file.metadata.row_group(group)
    names = file.schema_arrow.names
    if not about.num_rows:
        return
    rows_by_size = _BLOCK_BYTES * about.num_rows // max(1, about.total_byte_size)
    step = max(_FEWEST_ROWS, min(BLOCK_CELLS // len(names), rows_by_size))
    if about.total_byte_size <= GROUP_BYTES or len(set(names)) < len(names):
        yield from (part.columns for part in file.iter_batches(step, [group], use_threads=False))
        return
    with tempfile.TemporaryFile() as spill:
        starts: list[list[int]] = []
        for first in range(0, len(names), _COLUMNS_AT_ONCE):
            starts.append([])
            some = names[first : first + _COLUMNS_AT_ONCE]
            for part in file.iter_batches(step, [group], some, use_threads=False):
                starts[-1].append(spill.tell())
                with pa.ipc.new_stream(spill, part.schema) as writer:
                    writer.write_batch(part)
        for parts in zip(*starts, strict=True):
            columns = []
            for start in parts:
                spill.seek(start)
                columns += pa.ipc.open_stream(spill).read_next_batch().columns
            yield columns


def _usable(column: pa.Array) -> pa.Array:
    """A column of any type as numbers or valid text. Anything else can crash Polars."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return _usable(column.storage)
    if types.is_dictionary(kind):
        return _usable(column.dictionary).take(column.indices)
    if types.is_float16(kind):
        return column.cast(pa.float32())
    if types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind):
        return column
    try:
        return _checked_text(column)
    except pa.ArrowException:
        return pa.array([_spelled(column.slice(row, 1)) for row in range(len(column))], pa.string())


def _checked_text(column: pa.Array) -> pa.Array:
    if types.is_nested(column.type):
        raise pa.ArrowNotImplementedError("Arrow cannot spell a list or a record.")
    text = column if types.is_string(column.type) else column.cast(pa.string())
    text.validate(full=True)
    return text


def _spelled(cell: pa.Array) -> str | None:
    """One cell as text: the same as in a column that has no bad cell, if this is not one."""
    with suppress(pa.ArrowException):
        return _checked_text(cell)[0].as_py()
    with suppress(pa.ArrowException):
        return cell.cast(pa.binary())[0].as_py().decode(errors="backslashreplace")
    with suppress(pa.ArrowException, ValueError, OverflowError, KeyError):
        value = cell[0].as_py()
        return None if value is None else str(value)
    return "\ufffd"
