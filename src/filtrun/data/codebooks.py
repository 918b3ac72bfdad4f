"""Which of a column's categories a cell is. The cell and the categories alone decide."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from filtrun.arrays import Array
from filtrun.data import cells

# Leading zeros aside, the digits of a finite float. Longer text would be slow to make an int of.
_WHOLE = re.compile(r"([+-]?)0*+([0-9]{1,309})")


class Codebook:
    """Finds a cell's *code*: its index among some categories, or NaN if it is none of them.

    A cell is the category that is spelled as it is. Failing that, it is the only category with its
    number, or with its text in another letter case. If several have that, it is none of them.

    Examples
    --------
    >>> book = Codebook(["1.1", "1.10", "007", "beta"])
    >>> [book.code(cell) for cell in ("1.10", 7.0, "BETA", 1.1)]
    [1.0, 2.0, 3.0, nan]
    """

    def __init__(self, categories: Iterable[object]) -> None:
        self._literals = [cells.literal(category) for category in categories]
        # The type is part of the key, since a float can equal an int that it only rounds.
        self._by_literal: dict[tuple[type, cells.Literal], float] = {}
        self._by_likeness: dict[cells.Meaning, list[int]] = defaultdict(list)
        for code, held in enumerate(self._literals):
            self._by_literal.setdefault((type(held), held), float(code))
            self._by_likeness[_likeness(held)].append(code)

    def code(self, cell: object) -> float:
        """One cell's code."""
        if type(cell) is str and (found := self._by_literal.get((str, cell))) is not None:
            return found
        if type(cell) is int and (found := self._by_int.get(cell)) is not None:
            return found
        return self._looked_up(cell)

    def _looked_up(self, cell: object) -> float:
        held = cells.literal(cell)
        if (found := self._by_literal.get((type(held), held))) is not None:
            return found
        alike = self._by_likeness.get(_likeness(held), [])
        if alike and (digits := _long_whole(held)) is not None:
            alike = [code for code in alike if _long_whole(self._literals[code]) in (None, digits)]
        return float(alike[0]) if len(alike) == 1 else math.nan

    @cached_property
    def _by_int(self) -> dict[int, float]:
        """The codes of the categories' whole numbers, which are many in a column of IDs."""
        whole = (int(number) for number in self._numbers.tolist() if number.is_integer())
        return {number: self._looked_up(number) for number in whole}

    @cached_property
    def takes_floats(self) -> bool:
        """Whether a number has the same code after it is rounded to a float."""
        return not cells.has_long_numbers(self._numbers[np.isfinite(self._numbers)])

    def codes_of_floats(self, values: Array) -> Array:
        """`code` of each of an array's floats."""
        at = np.searchsorted(self._numbers, values)
        known = (self._numbers[at] == values) | np.isnan(values)
        return np.where(known, self._number_codes[at], np.nan)

    @cached_property
    def _numbers(self) -> Array:
        """The categories' numbers in order, and then NaN, which NumPy sorts last."""
        numbers = [key for key in self._by_likeness if isinstance(key, float)]
        return np.array([*sorted(numbers), np.nan])

    @cached_property
    def _number_codes(self) -> Array:
        return np.array([self._looked_up(number) for number in self._numbers.tolist()])


def _likeness(held: cells.Literal) -> cells.Meaning:
    """What stays of a literal when pandas respells it, or a person types it in another case."""
    number = cells.plain_number(held)
    return held.casefold() if number is None and isinstance(held, str) else number


def _long_whole(held: cells.Literal) -> int | None:
    """A literal's exact value, if it gives all the digits of a number that a float would round."""
    if not isinstance(held, str):
        return held if isinstance(held, int) else None
    match = _WHOLE.fullmatch(held)
    if match is None:
        return None
    whole = int(match[1] + match[2])
    return whole if abs(whole) >= cells.EXACT_WHOLE else None
