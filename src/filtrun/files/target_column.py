"""The target column. Labels stay as they were typed."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.targets import encode_labels
from filtrun.files.headers import folded, locate, nearest
from filtrun.files.numbers import Notation
from filtrun.phrases import clipped, listed

# "NA" and "null" are not here: they can be names of classes.
_NO_LABEL = ["", "?", "n/a", "#n/a", "nan", "<na>"]
_WHOLE = r"^(0|-?[1-9][0-9]{0,17})$"
_PLAIN_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$"
# A class may be a range, such as "<0.5", which is then no number.
BOUNDS = ("<", ">", "≤", "≥")
# A target with more classes than this, and under two rows a class, is taken for an ID.
_FEW_CLASSES = 21
# A list cuts its entries short, and must leave a cell's count.
_QUOTED_LENGTH = 24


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
    numbers = Notation().read(text.filter(~text.str.contains_any(list(BOUNDS)))).values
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


def loosely(label: str) -> cells.Meaning:
    """What two spellings of one label have in common."""
    meaning = cells.meaning(label)
    is_number = isinstance(meaning, float) and not label.startswith(BOUNDS)
    return meaning if is_number else folded(label)
