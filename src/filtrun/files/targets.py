"""The columns that are about the rows: the target, the subjects and the weights.

A target holds classes, whose labels stay as they were typed, or a quantity.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.limits import LARGEST_TARGET
from filtrun.data.schema import MissingCodes
from filtrun.data.tables import factorize
from filtrun.data.targets import encode_labels, is_quantity
from filtrun.files.columns import Notation, likely_code, matching, without_codes
from filtrun.files.sources import folded, locate, nearest
from filtrun.phrases import clipped, counted, listed

# "NA" and "null" are not here: they can be names of classes.
_NO_LABEL = ["", "?", "n/a", "#n/a", "nan", "<na>"]
_WHOLE = r"^(0|-?[1-9][0-9]{0,17})$"
_PLAIN_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$"
# A class may be a range, such as "<0.5", which is then no number.
_BOUNDS = ("<", ">", "≤", "≥")
# A target with more classes than this, and under two rows a class, is taken for an ID.
_FEW_CLASSES = 21
# A list cuts its entries short, and must leave a cell's count.
_QUOTED_LENGTH = 24

# A number with a zero in front, such as 020, is a code.
_CODE = r"^0[0-9]"
_PERCENT_SIGN = r"\s*[%％](\)?)\s*$"
# A spreadsheet's accounting format writes 0 as a dash beside the currency sign.
_ACCOUNTING_ZERO = r"^\s*(\p{Sc}\s*[-−–—]|[-−–—]\s*\p{Sc})\s*$"
# More classes than this that are numbers may well be a quantity.
_FEW_NUMBERED_CLASSES = 10


class NotClassesError(ValueError):
    """A target that was to have classes looks like a quantity or an ID."""


def locate_target(target: str, others: Sequence[str], source: str) -> int:
    """The place of the labels among the columns that are not features."""
    if folded(target) not in map(folded, others):
        hint = nearest(target, others) or f"Its other columns: {listed(others) or 'none'}."
        raise ValueError(f"{source} has no column of labels named {target!r}. {hint}")
    return locate([target], others, source)[0]


def training_labels(text: pl.Series, name: str, allow_one_class: bool) -> tuple[Array, Array]:
    """The mask of the rows that have a label, and their labels: integers if all are plain ones."""
    text = text.str.strip_chars().str.normalize("NFC").fill_null("")
    lower = text.str.to_lowercase()
    present = ~lower.is_in(_NO_LABEL)
    certain = text.filter(~lower.is_in(list(cells.MISSING))).unique()
    if len(certain) > 1 and certain.str.contains(_PLAIN_NUMBER).all():
        present = text.is_in(certain.implode())
    text = text.filter(present)
    short = text.str.replace(r"^(-?[0-9]+)\.0$", "${1}")  # One gap makes pandas write 1 as 1.0.
    text = short.zip_with(short.is_in(certain.implode()), text)
    if not (allow_one_class and text.n_unique() == 1):
        _check_classes(text, name)
    labels = text.cast(pl.Int64) if text.str.contains(_WHOLE).all() else text
    return present.to_numpy(), labels.to_numpy()


def lookalikes(labels: Array) -> list[str]:
    """A remark on classes that may be one class, typed in two ways, if there are any."""
    alike: dict[cells.Meaning, list[str]] = {}
    for label in map(str, dict.fromkeys(labels.tolist())):
        alike.setdefault(loosely(label.rstrip(".")), []).append(label)
    pairs = [" and ".join(map(repr, each)) for each in alike.values() if len(each) > 1]
    return [f"Classes that look alike, and stay apart: {listed(pairs, 3)}."] if pairs else []


def skipped_targets(text: pl.Series, labelled: Array) -> list[str]:
    """A remark that quotes the targets of the rows without a label, unless all are empty."""
    skipped = Counter(filter(None, text.filter(~labelled).str.strip_chars().to_list()))
    quoted = [f"{clipped(cell, _QUOTED_LENGTH)!r} ({n:,})" for cell, n in skipped.most_common()]
    return [f"Targets that were skipped: {listed(quoted)}."] if quoted else []


def _check_classes(text: pl.Series, name: str) -> None:
    classes = text.unique(maintain_order=True)
    if len(classes) < 2:
        found = f"only the label {clipped(classes[0])!r}" if len(classes) else "no labels"
        raise ValueError(f"Column {name!r} has {found}. A classifier needs two classes or more.")
    numbers = Notation().read(text.filter(~text.str.contains_any(list(_BOUNDS)))).values
    numbers = numbers[np.isfinite(numbers)]
    try:
        if 2 * len(numbers) > len(text) and np.ptp(numbers):
            encode_labels(numbers, len(numbers))
        encode_labels(classes.to_numpy(), len(classes))
    except ValueError as error:
        problem = str(error).removeprefix("Unknown label type: ").replace("y is", f"{name!r} is")
        raise NotClassesError(problem) from None
    if len(classes) > max(_FEW_CLASSES, len(text) // 2):
        raise NotClassesError(
            f"Column {name!r} has {len(classes):,} values in {len(text):,} rows: it is continuous "
            "or an ID, not a class label. Cut it into ranges, or choose another --target."
        )


def known_labels(text: pl.Series, classes: Array, source: str) -> tuple[Array, Array]:
    """The mask of the rows that have a label, and their labels in the type of a model's classes."""
    text = text.str.strip_chars().fill_null("")
    exact = {str(each): each for each in classes.tolist()}
    loose: dict[cells.Meaning, list[Any]] = {}
    for name, each in exact.items():
        loose.setdefault(loosely(name), []).append(each)
    found = {}
    unknown = []
    for label in text.unique(maintain_order=True):
        matches = [exact[label]] if label in exact else loose.get(loosely(label), [])
        if len(matches) == 1:
            found[label] = matches[0]
        elif cells.meaning(label) is not None:
            unknown.append(label)
    numeric = not isinstance(classes.tolist()[0], str)
    new = {label: cells.number(label) if numeric else label for label in unknown}
    if not found or (numeric and not np.isfinite(list(new.values())).all()):
        has = f"the labels {listed(unknown)}" if unknown else "no labels"
        raise ValueError(f"{source} has {has}, and the model's classes are {listed(list(exact))}.")
    found |= new
    index = text.replace_strict(list(found), list(range(len(found))), default=-1).to_numpy()
    present = index >= 0
    return present, np.array(list(found.values()), None if numeric else object)[index[present]]


def alarm_labels(text: pl.Series, normal: str | None) -> tuple[Array, Array]:
    """The mask of the rows that have a label, and 1 for each that is normal or −1 for the rest.

    `normal` is the label of a detector's training rows, if they had one. 0 and 1 alone do not say
    which is normal.
    """
    index, typed = factorize(text.fill_null("").str.strip_chars().to_list())
    meanings = [loosely(label) if label.lower() not in _NO_LABEL else None for label in typed]
    if normal is not None:
        quiet = loosely(normal)
    elif "normal" in meanings or {-1.0} <= set(meanings) <= {1.0, -1.0, None}:
        quiet = "normal" if "normal" in meanings else 1.0
    else:
        raise ValueError(
            f"Column {text.name!r} has the labels {listed(typed)}, and the detector does not know "
            "which is normal. Spell that one 'normal', or give --target to filtrun fit --normal."
        )
    labels = np.array([0 if each is None else 1 if each == quiet else -1 for each in meanings])[
        index
    ]
    return labels != 0, labels[labels != 0]


def loosely(label: str) -> cells.Meaning:
    """What two spellings of one label have in common."""
    meaning = cells.meaning(label)
    is_number = isinstance(meaning, float) and not label.startswith(_BOUNDS)
    return meaning if is_number else folded(label)


def holds_quantity(text: pl.Series, codes: MissingCodes) -> bool:
    """Whether most of a column's cells are numbers, which look like measurements."""
    filled = _filled_cells(_plain(text, codes, Notation()))
    numbers = Notation().read(filled).values
    numbers = numbers[np.isfinite(numbers)]
    if 2 * len(numbers) <= len(filled) or filled.str.contains(_CODE).any():
        return False
    return is_quantity(numbers)


def could_be_quantity(labels: Array) -> bool:
    """Whether many of the classes are numbers."""
    classes = pl.Series(list(map(str, set(labels.tolist()))))
    numbers = Notation().read(_plain(classes, MissingCodes(), Notation())).values
    return bool(np.isfinite(numbers).sum() > _FEW_NUMBERED_CLASSES)


def target_numbers(
    text: pl.Series, name: str, codes: MissingCodes, notation: Notation
) -> tuple[Array, Array]:
    """The mask of the cells that are finite numbers, and those. Most filled cells must be."""
    plain = _plain(text, codes, notation)
    numbers = notation.read(plain).values
    present = np.isfinite(numbers)
    if 2 * present.sum() <= len(_filled_cells(plain)):
        words = _filled_cells(plain.filter(~present))
        found = f"cells such as {clipped(words[0])!r}" if len(words) else "no cells"
        raise ValueError(f"Column {name!r} has {found}, and a regressor's target must be numbers.")
    if len(huge := np.flatnonzero(present & (np.abs(numbers) > LARGEST_TARGET))):
        raise ValueError(
            f"{clipped(text[int(huge[0])])!r} in column {name!r} is past the limit of "
            f"{LARGEST_TARGET:g} for a target. Remove that row."
        )
    return present, numbers[present]


def far_target(targets: Array) -> list[str]:
    """A remark on a value that looks like a code for a missing target, if there is one."""
    code = likely_code(targets)
    if code is None:
        return []
    rows = counted(int(np.sum(targets == code)), "row")
    return [f"The target {cells.spelled(code)}, in {rows}, is far from the rest, and is kept."]


def _plain(text: pl.Series, codes: MissingCodes, notation: Notation) -> pl.Series:
    """A target's cells without missing codes, and with 61% as 61 and `$ -` as 0."""
    text = without_codes(text, codes, notation)
    text = text.str.replace(_PERCENT_SIGN, "${1}").str.replace(_ACCOUNTING_ZERO, "0")
    return without_codes(text, codes, notation)


def _filled_cells(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars().drop_nulls()
    return text.filter(~text.str.to_lowercase().is_in(list(cells.MISSING)))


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
