"""Whether a training column holds numbers or categories, and which categories.

This is the one time that a column's cells are judged together.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from filtrun.data import cells, limits
from filtrun.data.cells import Codebook
from filtrun.data.tables import Table

# None is the blank of a tick box.
Category = str | float | int | bool | None

# Gaps are frequent from this share of a column's rows on. Below it, a model sees too few to learn
# what one means. A single gap is an accident, however short the table.
_OFTEN_SHARE = 0.01
_OFTEN_ROWS = 2
# A tick box has one value in this share of its filled cells, and in at least this many.
_TICK_SHARE = 0.95
FEWEST_TICKS = 2
# Up to this many distinct numbers could as well be codes.
_FEW_NUMBERS = 10
# Words are strays while there are this many numeric cells for each, or this many distinct numbers
# for each distinct word.
_CELLS_A_STRAY = 20
_NUMBERS_A_STRAY = 2
# Bare digits, as in 007 and 1.10, or the name of a range, as in <50 and >=50.
_CODE = re.compile(r"[0-9.]+|[<>≤≥].*")

_NOT_FEATURES = {
    cells.TIMES: "Column {} holds dates. Drop it, or turn it into numbers.",
    (complex, np.complexfloating): "Complex data not supported: split column {} into real ones.",
}


def is_often(gaps: Any, rows: int) -> Any:
    """Whether so many gaps (a count, or an array of counts) are frequent among so many rows."""
    return gaps >= max(_OFTEN_ROWS, _OFTEN_SHARE * rows)


def is_numeric(counts: Counter[cells.Meaning]) -> bool:
    """Whether a text column with these meanings is numbers with stray words, and not categories."""
    numbers = [count for each, count in counts.items() if isinstance(each, float)]
    words = [count for each, count in counts.items() if isinstance(each, str)]
    if not words or len(numbers) > max(_FEW_NUMBERS, _NUMBERS_A_STRAY * len(words)):
        return True
    return len(numbers) > 1 and sum(words) <= max(1, sum(numbers) // _CELLS_A_STRAY)


def are_codes(literals: Iterable[cells.Literal]) -> bool:
    """Whether a column has few numbers, and reading them as numbers would merge distinct ones.

    >>> are_codes(["1.1", "1.10"]), are_codes(["<50", ">=50"]), are_codes(["7", "7.0", "8"])
    (True, True, False)
    """
    spellings: dict[float, set[str]] = {}
    for held in literals:
        if isinstance(number := cells.meaning(held), float):
            alike = spellings.setdefault(number, set())
            if not isinstance(held, float) and _CODE.fullmatch(str(held)):
                alike.add(str(held).removesuffix(".0"))  # That is only pandas' doing.
        if len(spellings) > _FEW_NUMBERS:
            return False
    return any(len(alike) > 1 for alike in spellings.values())


def categories_of(table: Table, column: int) -> tuple[Category, ...] | None:
    """The categories of a column that is not numeric by type, or None if it holds numbers."""
    name = repr(table.names[column] if table.names else column)
    index, distinct = table.distinct(column)
    sizes = np.bincount(index, minlength=len(distinct)).tolist()
    filled = [
        (cell, held, size)
        for cell, held, size in zip(distinct, map(cells.literal, distinct), sizes, strict=True)
        if size and held is not None
    ]
    if not filled:
        return None
    _require_features(filled, name)

    meanings: Counter[cells.Meaning] = Counter()
    for _, held, size in filled:
        meanings[held if type(held) is float else cells.meaning(held)] += size
    literals = (held for _, held, _ in filled)
    if not table.declared[column] and is_numeric(meanings) and not are_codes(literals):
        return None

    _require_few(len(meanings), name)  # The quick count comes first, and may be too low.
    categories = _distinct_categories([_storable(cell, held) for cell, held, _ in filled])
    _require_few(len(categories), name)
    return (*categories, None) if _is_tick_box(meanings, len(table)) else categories


def _require_features(filled: Sequence[tuple[Any, cells.Literal, int]], name: str) -> None:
    """Refuse a column in which most cells are neither numbers nor categories."""
    half = sum(size for _, _, size in filled) / 2
    types = {type(cell) for cell, _, _ in filled}
    for refused, message in _NOT_FEATURES.items():
        found = {each for each in types if issubclass(each, refused)}
        if found and sum(size for cell, _, size in filled if type(cell) in found) > half:
            raise ValueError(message.format(name))
    if sum(size for _, held, size in filled if held == cells.UNREADABLE) > half:
        raise ValueError(
            f"Column {name} holds arrays or other large objects. Give each of their numbers a "
            "column, or turn them into text."
        )


def _require_few(categories: int, name: str) -> None:
    remedy = "Drop it if it is an ID or free text, or merge its rare values."
    limits.require(categories, limits.CATEGORIES, f"categories in column {name}", remedy)


def _storable(cell: Any, held: cells.Literal) -> Category:
    """A category's spelling, in a type that a model file can hold."""
    if type(cell) in (int, bool) and held not in (math.inf, -math.inf):
        return cell
    is_truth_word = type(cell) is str and isinstance(held, float)
    return cell.strip() if is_truth_word else held


def _distinct_categories(spellings: list[Category]) -> tuple[Category, ...]:
    """One spelling for each category, with numbers first.

    Distinct text is always distinct categories. A number joins the text that it was parsed from,
    and a float the long whole number that it rounds, unless there are several of those.
    """
    by_type: dict[type, dict[cells.Literal, Category]] = {str: {}, int: {}, float: {}}
    for spelling in spellings:
        held = cells.literal(spelling)
        by_type[type(held)].setdefault(held, spelling)
    categories = list(by_type[str].values())
    for numbers in (by_type[int], by_type[float]):
        if numbers:
            book = Codebook(categories)
            categories += [each for each in numbers.values() if math.isnan(book.code(each))]
    return tuple(sorted(categories, key=_place))


def _place(category: Category) -> tuple[bool, float, str]:
    held = cells.literal(category)
    number = cells.plain_number(held)
    return number is None, number or 0.0, str(held)


def _is_tick_box(meanings: Counter[cells.Meaning], rows: int) -> bool:
    """Whether a column says one thing or is blank. Then the blank is what it has to tell."""
    if not is_often(rows - meanings.total(), rows):
        return False
    in_any_case: Counter[str] = Counter()
    for each, size in meanings.items():
        in_any_case[str(each).casefold()] += size
    return max(in_any_case.values()) >= max(FEWEST_TICKS, _TICK_SHARE * meanings.total())
