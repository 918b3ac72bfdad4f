"""Writing tables that are safe to open in a spreadsheet, and never over an input."""

import io
import os
import stat
import sys
from collections.abc import Collection, Iterable
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

import polars as pl

from filtrun.atomic import Draft
from filtrun.files.read_options import Place
from filtrun.files.sources import MalformedRow
from filtrun.phrases import counted, printable

_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
_HARMLESS = r"(?i)^ *([+-]([0-9.,]+(e[+-]?[0-9]+)?%?|inf)|[+-]+) *$"
_NOT_CSV = {".parquet", ".pq", ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".gz", ".zip"}
_STDIN = 0
_STDOUT = 1


def check_output(output: Place | None, *inputs: Place | None) -> None:
    """Refuse, before any work is done, an output that is an input or that cannot be written."""
    if output is None or str(output) == "-":
        if stat.S_ISREG(os.fstat(_STDOUT).st_mode):
            _spare(inputs, os.fstat(_STDOUT), "Standard output")
        return
    path = Path(output)
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file.")
    if not path.parent.is_dir():
        raise ValueError(f"{path} cannot be written: there is no folder {path.parent}.")
    if not path.is_file():
        return
    _spare(inputs, path.stat(), str(path))
    if any(Path(place).resolve() in path.resolve().parents for place in filter(None, inputs)):
        raise ValueError(f"{path} is in an input's folder, and would be lost. Write elsewhere.")
    if not os.access(path, os.W_OK):
        raise ValueError(f"{path} is read-only. Write to another file.")


def _spare(inputs: Iterable[Place | None], output: os.stat_result, name: str) -> None:
    for place in filter(None, inputs):
        found = os.fstat(_STDIN) if str(place) == "-" else Path(place).stat()
        if os.path.samestat(output, found):
            raise ValueError(f"{name} is an input, and would be lost. Write to another file.")


def defused(text: pl.Series) -> pl.Series:
    """Text with an apostrophe before whatever a spreadsheet would run. Numbers stay as they are."""
    risky = text.str.contains(_FORMULA)
    if not risky.any():
        return text
    return ("'" + text).zip_with(risky & ~text.str.contains(_HARMLESS), text).alias(text.name)


def write_csv(
    frames: pl.DataFrame | Iterable[pl.DataFrame],
    output: Place | None,
    spelled_numbers: Collection[str] = (),
    *,
    keep_rows: bool = False,
    live: bool = False,
) -> None:
    """Write frames with the same columns as one table: by default whole, or not at all.

    None or "-" is standard output. A name that ends in .tsv gets tabs. `spelled_numbers` names
    the text columns that the caller made from numbers, which need no defusing.

    With `keep_rows`, the rows above a malformed one stay in a file, and with `live` each row is
    there as soon as it is written. Only a whole table ever replaces an older file, so until then
    they may be in one beside it. A note on whatever stops the writing says where they are.
    """
    suffix = Path(output or "").suffix.lower()
    if suffix in _NOT_CSV:
        raise ValueError(f"The output is CSV, so {output} would mislead. End its name in .csv.")
    separator = "\t" if suffix == ".tsv" else ","
    to_file = output is not None and str(output) != "-"
    if not to_file and sys.__stdout__ is None:
        raise ValueError("Standard output is closed. Name a file with -o.")
    to_terminal = not to_file and sys.stdout.isatty()
    standard = None if to_file else sys.stdout.buffer
    rows = 0
    opened = Draft(Path(str(output))) if to_file else nullcontext()
    # A user's model may print while it makes the frames, and that must not get into the table.
    with opened as draft, redirect_stdout(sys.stderr):
        try:
            for place, frame in enumerate([frames] if isinstance(frames, pl.DataFrame) else frames):
                if draft and live and frame.height:
                    draft.keep()
                stream = draft.stream if draft else standard
                assert stream is not None
                if place == 0:
                    header = pl.Series(frame.columns).to_frame().transpose()
                    stream.write(_as_csv(header, separator, to_terminal))
                # Polars would hide which error a full disk or a pipe gave, so Python writes.
                stream.write(_as_csv(frame, separator, to_terminal, spelled_numbers))
                rows += frame.height
                stream.flush()
        except BaseException as error:
            is_kept = keep_rows and isinstance(error, MalformedRow)
            if draft and is_kept and rows:
                draft.keep()
            if rows and (draft.kept if draft else is_kept):
                error.add_note(_whereabouts(rows, draft, output))
            raise


def _whereabouts(rows: int, draft: Draft | None, output: Place | None) -> str:
    """Where the rows of an unfinished table are."""
    wrote = f"Wrote the {counted(rows, 'row')} before that"
    if draft is None:
        return f"{wrote}."
    if draft.kept == Path(str(output)):
        return f"{wrote} to {output}."
    return f"{wrote} to {draft.kept}, and left {output} as it was."


def _as_csv(
    rows: pl.DataFrame, separator: str, to_terminal: bool, spelled_numbers: Collection[str] = ()
) -> bytes:
    """Rows whose text can neither run in a spreadsheet nor steer a terminal."""
    text = [
        defused(column.cast(pl.String))
        for column in rows
        if not column.dtype.is_numeric() and column.name not in spelled_numbers
    ]
    if to_terminal:
        text = [column.map_elements(printable, pl.String) for column in text]
    safe = rows.with_columns(text).fill_nan(None)
    content = io.BytesIO()
    safe.write_csv(content, include_header=False, separator=separator)
    return content.getvalue()
