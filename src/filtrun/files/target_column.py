"""The target column. Labels stay as they were typed."""

from typing import Any

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.files.headers import folded
from filtrun.files.numbers import Readings
from filtrun.models.class_labels import encode_labels
from filtrun.phrases import clipped, listed

# "NA" and "null" are not here: they can be names of classes.
_NO_LABEL = ["", "?", "n/a", "#n/a", "nan", "<na>"]
_WHOLE = r"^(0|-?[1-9][0-9]{0,17})$"


def training_labels(text: pl.Series, name: str) -> tuple[Array, Array]:
    """The mask of the rows that have a label, and their labels: integers if all are plain ones."""
    text = text.str.strip_chars().str.normalize("NFC").fill_null("")
    lower = text.str.to_lowercase()
    present = ~lower.is_in(_NO_LABEL)
    certain = text.filter(~lower.is_in(list(cells.MISSING))).unique()
    if len(certain) > 1 and certain.str.contains(r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$").all():
        present = text.is_in(certain.implode())
    text = text.filter(present)
    short = text.str.replace(r"^(-?[0-9]+)\.0$", "${1}")  # One gap makes pandas write 1 as 1.0.
    text = short.zip_with(short.is_in(certain.implode()), text)
    _check_classes(text, name)
    whole = text.str.contains(_WHOLE).all()
    return present.to_numpy(), (text.cast(pl.Int64) if whole else text).to_numpy()


def lookalikes(labels: Array) -> list[str]:
    """A remark on classes that may be one class, typed in two ways."""
    alike: dict[cells.Meaning, list[str]] = {}
    for label in map(str, dict.fromkeys(labels.tolist())):
        alike.setdefault(_key(label.rstrip(".")), []).append(label)
    pairs = [" and ".join(map(repr, each)) for each in alike.values() if len(each) > 1]
    return [f"Classes that look alike, and stay apart: {listed(pairs, 3)}."] * bool(pairs)


def _check_classes(text: pl.Series, name: str) -> None:
    classes = text.unique(maintain_order=True)
    if len(classes) < 2:
        found = f"only the label {clipped(classes[0])!r}" if len(classes) else "no labels"
        raise ValueError(f"Column {name!r} has {found}. A classifier needs two classes or more.")
    numbers = Readings.of(text).value
    numbers = numbers[np.isfinite(numbers)]
    try:
        if 2 * len(numbers) > len(text) and np.ptp(numbers):
            encode_labels(numbers, len(numbers))
        encode_labels(classes.to_numpy(), len(classes))
    except ValueError as error:
        problem = str(error).removeprefix("Unknown label type: ").replace("y is", f"{name!r} is")
        raise ValueError(problem) from None
    if len(classes) > max(21, len(text) // 2):
        raise ValueError(
            f"Column {name!r} has {len(classes):,} values in {len(text):,} rows: it is continuous "
            "or an ID, not a class label. Cut it into ranges, or choose another --target."
        )


def known_labels(text: pl.Series, classes: Array, source: str) -> tuple[Array, Array]:
    """The mask of the rows that have a label, and their labels in the type of a model's classes."""
    text = text.str.strip_chars().fill_null("")
    exact = {str(each): each for each in classes.tolist()}
    loose: dict[cells.Meaning, list[Any]] = {}
    for name, each in exact.items():
        loose.setdefault(_key(name), []).append(each)
    found, unknown = {}, []
    for label in text.unique(maintain_order=True):
        if label in exact or len(loose.get(_key(label), ())) == 1:
            found[label] = exact[label] if label in exact else loose[_key(label)][0]
        elif cells.meaning(label) is not None:
            unknown.append(label)
    numeric = not isinstance(classes.tolist()[0], str)
    if not found or (numeric and not np.isfinite([cells.number(each) for each in unknown]).all()):
        has = f"the labels {listed(unknown)}" if unknown else "no labels"
        raise ValueError(f"{source} has {has}, and the model's classes are {listed(list(exact))}.")
    found |= {label: cells.number(label) if numeric else label for label in unknown}
    index = text.replace_strict(list(found), list(range(len(found))), default=-1).to_numpy()
    labels, present = np.array(list(found.values()), None if numeric else object), index >= 0
    return present, labels[index[present]]


def _key(label: str) -> cells.Meaning:
    meaning = cells.meaning(label)
    return meaning if isinstance(meaning, float) else folded(label)
