"""Finding the header, and matching names to it.

The header is the first row that has the wanted names, so no cell below it has a say.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import chain
from typing import TypeVar

from filtrun.data import cells, limits
from filtrun.phrases import listed

T = TypeVar("T")

TITLE_ROWS = 100
# Above a header there can be lines such as "Rate,50,Hz", and a row or two of ranges or offsets.
_METADATA_CELLS, _DATA_ROWS = 3, 3


def folded(name: str) -> str:
    """A name without its case, its padding or the apostrophe that keeps it from being a formula."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).lstrip("'\ufeff")


def numbered(width: int) -> list[str]:
    """The names of columns without a header."""
    return [str(place + 1) for place in range(width)]


def column_names(header: Sequence[str]) -> list[str]:
    """A header's names without padding. A column without one is called by its place."""
    limits.require(len(header), limits.COLUMNS, "columns", "Select fewer.")
    return [name.strip() or f"unnamed_{place + 1}" for place, name in enumerate(header)]


def distinct_names(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Names with _2, _3, … after those that have been used."""
    uses, out = Counter(taken), []
    for name in names:
        new = name
        while uses[new]:
            uses[name] += 1
            new = f"{name}_{uses[name]}"
        uses[new] = 1
        out.append(new)
    return out


def locate(wanted: Sequence[str], columns: Sequence[str], source: str) -> list[int]:
    """The place of each wanted column. An exact name comes before one in another case."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for place, name in enumerate(columns):
        exact.setdefault(name, []).append(place)
    for place in set(range(len(columns))).difference(*(exact.get(name, ()) for name in wanted)):
        loose.setdefault(folded(columns[place]), []).append(place)
    found = [exact.get(name) or loose.pop(folded(name), []) for name in wanted]
    if absent := [name for name, places in zip(wanted, found, strict=True) if not places]:
        raise ValueError(_absent(absent, columns, wanted, source))
    for name, places in zip(wanted, found, strict=True):
        if len(places) > 1:
            raise ValueError(f"{source} has {len(places)} columns named {name!r}. Keep one.")
    return [places[0] for places in found]


def locate_target(target: str, others: Sequence[str], source: str) -> int:
    """The place of the labels among the columns that are not features."""
    if folded(target) not in map(folded, others):
        hint = nearest(target, others) or f"Its other columns: {listed(others) or 'none'}."
        raise ValueError(f"{source} has no column of labels named {target!r}. {hint}")
    return locate([target], others, source)[0]


def nearest(name: str, columns: Sequence[str]) -> str:
    """A sentence on the column that was probably meant, or nothing."""
    close = get_close_matches(name, columns[:5000], 1, 0.7)
    return f"The nearest is {close[0]!r}." if close else ""


def _absent(absent: list[str], columns: Sequence[str], wanted: Sequence[str], source: str) -> str:
    others = sorted(set(columns).difference(wanted))
    problem = f"{source} has no column {listed([repr(name) for name in absent])}."
    if hint := nearest(absent[0], others):
        return f"{problem} {hint}"
    if len(absent) < len(wanted):
        return f"{problem} If its readings are lost, add it as an empty column."
    if any("\0" in name for name in columns):
        return f"{source} is not text in this encoding. Try --encoding utf-16."
    remedy = "If those are data, add --no-header." if len(columns) > 1 else "See --separator."
    return f"{problem} Its columns are {listed(columns)}. {remedy}"


@dataclass(frozen=True)
class Wanted:
    """What a reader expects of a table, which tells the header from a title."""

    names: Sequence[str]
    widths: Sequence[int] = ()  # that a table without those names may have
    separator: str | None = None  # that of the training file
    by_place: bool = False  # the training file had no header

    @cached_property
    def _keys(self) -> frozenset[str]:
        return frozenset(map(folded, self.names))

    def header(
        self, sheets: Iterable[Iterable[tuple[Sequence[str], T]]], source: str
    ) -> tuple[list[str], T]:
        """The first of the sheets' rows that has every name, and what came with it."""
        best: tuple[tuple[int, int], list[str], T] | None = None
        for row, extra, hits in chain.from_iterable(map(self._with_hits, sheets)):
            names = column_names(row)
            if hits == len(self._keys) and (2 * _filled(row) > len(row) or _filled(row) > 2):
                return names, extra
            score = (hits, _filled(row) + (len(row) in self.widths))
            if best is None or (score > best[0] and not _outranks(best[1], names, hits)):
                best = score, names, extra
        if best is None:
            raise ValueError(f"{source} is empty.")
        if self.by_place:
            raise ValueError(
                f"The model was fitted on a table without a header. Give {source} the same "
                "columns and no header, and add --no-header."
            )
        locate(self.names, best[1], source)
        raise ValueError(f"{source} seems to have no header. If so, add --no-header.")

    def _with_hits(
        self, rows: Iterable[tuple[Sequence[str], T]]
    ) -> Iterator[tuple[Sequence[str], T, int]]:
        """Each row with its count of wanted names. A row of data has none."""
        above: list[Sequence[str]] = []
        for row, extra in rows:
            hits = len(self._keys.intersection(map(folded, column_names(row))))
            data = hits > 0 and (self._is_data(row) or _under_data(above, row))
            yield row, extra, 0 if data else hits
            above.append(row)

    def _is_data(self, row: Sequence[str]) -> bool:
        """Whether a row matches by chance: columns are known by place, and it is out of order."""
        if not (self.by_place or (len(self.names) == 1 and self.names[0].isdecimal())):
            return False
        numbers = _numbers(row)
        return numbers != sorted({round(each) for each in numbers if abs(each) < 1e9})


def _numbers(row: Sequence[str]) -> list[float]:
    return [each for each in map(cells.meaning, row) if isinstance(each, float)]


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _under_data(above: Sequence[Sequence[str]], row: Sequence[str]) -> bool:
    """Whether rows above this one are data, which would be lost as titles if it were the header.

    One is enough if it has numbers as this row does. Otherwise it takes several full rows.
    """
    alike = [(len(_numbers(each)), _filled(each)) for each in above if len(each) == len(row)]
    own = len(_numbers(row))
    if own and any(2 * numbers > own for numbers, _ in alike):
        return True
    full = max(_METADATA_CELLS, len(row) / 2)
    return sum(numbers > 0 and filled > full for numbers, filled in alike) >= _DATA_ROWS


def _outranks(earlier: list[str], later: list[str], hits: int) -> bool:
    """Whether a later row is only a fuller one of the same table."""
    return len(earlier) == len(later) and not hits and "unnamed_2" not in earlier
