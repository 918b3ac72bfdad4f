"""Columns' names, and the check that rows to answer have the columns that training had."""

import warnings
from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Protocol

# The names of a frame's columns, when they are not text. Whole numbers stay so, and the rest are
# spelled out.
Keys = tuple[int | str, ...]

_NAMES_SHOWN = 5


class Columns(Protocol):
    """A table or a schema. It has `names`, or `keys`, or neither."""

    @property
    def names(self) -> tuple[str, ...] | None: ...

    @property
    def keys(self) -> Keys | None: ...

    @property
    def width(self) -> int: ...


class KeyedLabel(str):
    """The label, such as x0, of a column whose own name is a `key` that is not text."""

    key: int | str


def labels_of(columns: Columns) -> tuple[str, ...]:
    """What to call each column: its name, or x0, x1, … as scikit-learn does."""
    if columns.names:
        return columns.names
    labels = [f"x{position}" for position in range(columns.width)]
    for position, key in enumerate(columns.keys or ()):
        if key != position:
            label = KeyedLabel(labels[position])
            label.key = key
            labels[position] = label
    return tuple(labels)


def names_and_keys(given: Sequence[Any]) -> tuple[tuple[str, ...] | None, Keys | None]:
    """A frame's column names as `names` if they are text, and otherwise as `keys`."""
    types = set(map(type, given))
    if types == {int}:
        return None, tuple(given)
    is_text = [issubclass(each, str) for each in types]
    if not any(is_text):
        return None, tuple(int(key) if isinstance(key, Integral) else str(key) for key in given)
    if not all(is_text):
        raise TypeError(
            "Some of X's column names are text and some are not. Make them all text: "
            "X.columns = X.columns.astype(str)."
        )
    if len(set(given)) < len(given):
        repeated, _ = Counter(given).most_common(1)[0]
        raise ValueError(f"X has more than one column named {repeated!r}. Rename or drop one.")
    return tuple(given if types == {str} else map(str, given)), None


def require_same_columns(given: Columns, fitted: Columns, model: str) -> None:
    """Refuse columns that are not those of training, and warn if only one side has names.

    The messages are worded as scikit-learn's, since programs and its own checks match on them.
    """
    if given.names != fitted.names:
        if given.names and fitted.names:
            raise ValueError(_difference(given.names, fitted.names))
        if given.names:
            message = f"X has feature names, but {model} was fitted without feature names"
        else:
            message = (
                f"X does not have valid feature names, but {model} was fitted with feature names"
            )
        warnings.warn(message, stacklevel=4)  # The line that called the model's method.
    if given.width != fitted.width:
        raise ValueError(
            f"X has {given.width} features, but {model} is expecting {fitted.width} features as "
            "input."
        )
    # Other numbers are no mistake: they shift when a file lacks the column of labels.
    if given.keys != fitted.keys and set(given.keys or ()) == set(fitted.keys or ()):
        raise ValueError(
            "X has the columns of fit in another order. Put them in that order, which begins "
            f"{list(fitted.keys or ())[:_NAMES_SHOWN]}."
        )


def _difference(given: Sequence[str], fitted: Sequence[str]) -> str:
    lines = ["The feature names should match those that were passed during fit."]
    unseen = set(given) - set(fitted)
    absent = set(fitted) - set(given)
    if unseen:
        lines += ["Feature names unseen at fit time:", *_bullets(unseen)]
    if absent:
        lines += ["Feature names seen at fit time, yet now missing:", *_bullets(absent)]
    if not unseen and not absent:
        lines.append("Feature names must be in the same order as they were in fit.")
    lines.append("Select the columns in the model's feature_names_in_.")
    return "\n".join(lines)


def _bullets(names: set[str]) -> list[str]:
    shown = sorted(names)[:_NAMES_SHOWN]
    if len(names) > len(shown):
        shown.append("...")
    return [f"- {name}" for name in shown]
