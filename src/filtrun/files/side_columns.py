"""Columns that are about the rows, and are no features: their subjects and their weights."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.tables import factorize
from filtrun.files.features import matching
from filtrun.files.target_column import loosely
from filtrun.phrases import clipped, counted, listed


def side_column(given: str | None, names: Sequence[str], target: str, option: str) -> str | None:
    """The one column that an option names, if it was given."""
    if given is None:
        return None
    found = matching([given], names, option)
    if len(found) > 1:
        raise ValueError(f"{option} takes one column, and {given!r} matches {listed(found)}.")
    if found[0] == target:
        raise ValueError(f"{option} names the target, {target!r}. Give another column.")
    return found[0]


def subjects_of(text: pl.Series, name: str) -> Array:
    """A number for each row's value. S1 and s1, or 7 and 7.0, are one subject typed in two ways."""
    index, values = factorize(text.fill_null("").str.strip_chars().to_list())
    is_blank = np.array([cells.meaning(value) is None for value in values])
    if blanks := int(is_blank[index].sum()):
        raise ValueError(
            f"Column {name!r} has no value in {counted(blanks, 'labelled row')}, and --split-by "
            "needs one in each. Fill them in, or remove those rows."
        )
    subject, _ = factorize([loosely(value) for value in values])
    return subject[index]


def weights_of(read: Array | pl.Series, text: pl.Series, name: str, file_rows: Array) -> Array:
    """The rows' weights, from a column as `TrainingColumns` read it and as it was typed.

    `file_rows` has each row's number in the file, for a message.
    """
    if isinstance(read, pl.Series):
        read = np.array([cells.number(cell) for cell in read.to_list()])
    bad = np.flatnonzero(~np.isfinite(read) | (read < 0))
    if len(bad):
        cell = text[int(bad[0])]
        found = repr(clipped(cell)) if cell else "an empty cell"
        raise ValueError(
            f"Column {name!r} has {found} in row {file_rows[bad[0]]}, counted from 0 below the "
            "header, and --weight needs a number, 0 or more, in each labelled row. The weight 0 "
            "leaves a row out."
        )
    if not read.any():
        raise ValueError(f"Column {name!r} is 0 in every row, so --weight would leave all out.")
    return read
