"""Parquet files, and folders of them, a block at a time.

Polars holds a whole row group, which can be a million rows. PyArrow holds a page of each column.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet, types

from filtrun.files.read_options import ReadOptions
from filtrun.files.sources import BLOCK_CELLS, Source, Wanted, locate, numbered
from filtrun.phrases import listed

# So that wide rows, or long text, neither crawl nor fill the memory.
_FEWEST_ROWS = 64
_BLOCK_BYTES = 2**23
# A page is about a megabyte, so a larger row group is read a few columns at a time.
GROUP_BYTES = 2**25
_COLUMNS_AT_ONCE = 8
_NO_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"
# Spark's and Hive's own files, such as _SUCCESS.
_HIDDEN = ("_", ".")
# These formats keep old files beside the live ones, and only a log tells them apart.
_TABLE_LOGS = {
    "Delta": "_delta_log",
    "Iceberg": "metadata/[v0-9]*.metadata.json*",
    "Hudi": ".hoodie",
}


@dataclass(frozen=True)
class _Part:
    """What one file says of itself. Its columns are known by their places in the whole table."""

    height: int
    categorical: set[int]
    temporal: set[int]
    extra: list[str]  # the columns that the table does not have


def open_parquet(path: Path, wanted: Wanted, options: ReadOptions) -> Source:
    """The table in a Parquet file, or in all the files of a folder."""
    files, skipped = _files_in(path) if path.is_dir() else ([path], [])
    with _opened(files[0], path) as file:
        names = _names(file, _partition(files[0], path))
        index = _pandas_index(file.schema_arrow)
    parts = [_described(each, path, names, index) for each in files]
    height = sum(part.height for part in parts)
    done = 0

    def blocks() -> Iterator[pa.RecordBatch]:
        nonlocal done
        for each in files:
            for block in _blocks(each, path, names, index):
                done += block.num_rows
                yield block

    source = Source(
        str(path),
        numbered(len(names)) if options.no_header else wanted.columns(names),
        blocks(),
        share=lambda: done / max(1, height),
        categorical=frozenset(j for part in parts for j in part.categorical),
        temporal=frozenset(j for part in parts for j in part.temporal),
        pandas_index=frozenset(j for j, name in enumerate(names) if name in index),
        padded=False,
        remarks=skipped,
    )
    if extra := list(dict.fromkeys(name for part in parts for name in part.extra)):
        source.remarks.append(f"Skipped the columns that {files[0]} lacks: {listed(extra)}.")
    return source


def _files_in(folder: Path) -> tuple[list[Path], list[str]]:
    """The files that PyArrow finds, with part.2 before part.10, and a remark on any others."""
    # This loads pandas, which a single file has no use for.
    from pyarrow import dataset

    hidden = _check_folder(folder)
    remarks = [f"Skipped names that start with _ or a point: {listed(hidden)}."] if hidden else []
    root = folder.resolve()
    # With a schema it opens no file, and so leaves a damaged one to `_opened`.
    found = dataset.dataset(root, pa.schema([]), ignore_prefixes=list(_HIDDEN)).files
    if not found:
        problem = f"{folder} is a folder with no Parquet file. Give the name of a file."
        raise ValueError(" ".join([problem, *remarks]))
    found.sort(key=lambda name: re.sub("[0-9]+", lambda number: number[0].zfill(20), name))
    return [folder / Path(name).relative_to(root) for name in found], remarks


def _check_folder(folder: Path) -> list[str]:
    """Refuse a folder whose files are not each row once. Return the names that PyArrow skips."""
    hidden: list[str] = []
    visited: dict[Path, str] = {}
    checked: set[Path] = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if visited.setdefault(real, parent) != parent:
            raise ValueError(
                f"{visited[real]} and {parent} are one folder, whose rows would be read twice. "
                "Remove the link."
            )
        for above in {real, *real.parents} - checked:
            _refuse_logged_table(above, folder)
            checked.add(above)
        for path in (Path(parent, name) for name in folders + files):
            if path.name.startswith(_HIDDEN):
                hidden.append(str(path.relative_to(folder)))
            elif not path.exists():
                raise ValueError(f"{path} is a link to nothing. Restore its target, or remove it.")
        folders[:] = [name for name in folders if not name.startswith(_HIDDEN)]
    return sorted(hidden)


def _refuse_logged_table(root: Path, given: Path) -> None:
    for kind, log in _TABLE_LOGS.items():
        if any(root.glob(log)):
            raise ValueError(
                f"{given} has files of the {kind} table {root}, which can hold deleted rows. "
                f"Read the table with a library for {kind}, and save it as plain Parquet elsewhere."
            )


def _described(path: Path, folder: Path, names: list[str], index: set[str]) -> _Part:
    with _opened(path, folder) as file:
        schema = file.schema_arrow
        own = _names(file, _partition(path, folder))
        order = _order(names, own, index, path)
        fields = {j: schema.field(at) for j, at in enumerate(order) if at < len(schema)}
        unread = {own[at] for at in set(range(len(own))).difference(order)}
        return _Part(
            file.metadata.num_rows,
            categorical={j for j, field in fields.items() if types.is_dictionary(field.type)},
            temporal={j for j, field in fields.items() if _is_temporal(field)},
            extra=sorted(unread - _pandas_index(schema)),
        )


def _names(file: parquet.ParquetFile, partition: dict[str, str | None]) -> list[str]:
    stored = file.schema_arrow.names
    return stored + [name for name in partition if name not in stored]


def _order(names: list[str], own: list[str], index: set[str], path: Path) -> Sequence[int]:
    """The place of each name among a file's `own`, or past them for an index that it lacks."""
    if own == names:
        return range(len(own))
    # pandas does not store an index that only counts the rows.
    return locate(names, own + sorted(index.difference(own)), str(path))


def _pandas_index(schema: pa.Schema) -> set[str]:
    """The columns that hold pandas' index, by the file's metadata, if that can be read."""
    with suppress(ValueError, TypeError, KeyError):
        levels = schema.pandas_metadata["index_columns"]
        return {level for level in levels if isinstance(level, str)}.intersection(schema.names)
    return set()


def _partition(file: Path, folder: Path) -> dict[str, str | None]:
    """The cells that are kept in the names of a file's folders, such as site=north."""
    pairs = (part.split("=", 1) for part in file.relative_to(folder).parts[:-1] if "=" in part)
    return {unquote(k): None if v == _NO_PARTITION_VALUE else unquote(v) for k, v in pairs}


def _is_temporal(field: pa.Field) -> bool:
    extension = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
    is_period = getattr(field.type, "extension_name", extension) == "pandas.period"
    return is_period or types.is_temporal(field.type)


@contextmanager
def _opened(path: Path, folder: Path) -> Iterator[parquet.ParquetFile]:
    with path.open("rb") as stream:
        try:
            yield parquet.ParquetFile(stream, pre_buffer=False, buffer_size=2**14)
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):  # The disk's fault, not the file's.
                raise
            cause = str(error).partition("\n")[0]
            problem = f"{path} is not a Parquet file, or is damaged: {cause}"
            remedy = "" if path == folder else f" If it is no part, move it out of {folder}."
            raise ValueError(problem + remedy) from None


def _blocks(
    path: Path, folder: Path, names: list[str], index: set[str]
) -> Iterator[pa.RecordBatch]:
    """The rows of one file, with its columns in the order of `names`."""
    partition = _partition(path, folder)
    with _opened(path, folder) as file:
        own = _names(file, partition)
        order = _order(names, own, index, path)
        for group in range(file.num_row_groups):
            for columns in _group_columns(file, group):
                height = len(columns[0])
                columns += [pa.repeat(partition[name], height) for name in own[len(columns) :]]
                columns += [pa.nulls(height)] * len(index)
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
    if column.null_count == len(column):  # Its writer had to guess a type, unlike other parts'.
        return pa.nulls(len(column))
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
