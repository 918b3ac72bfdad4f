"""What a model knows of its columns, which alone decides how a cell is read."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data import cells, limits
from filtrun.data.batching import (
    Nonzero,
    blocks,
    column_counts,
    extend_nonzero_ranges,
    extend_ranges,
    nonzero_copy,
    tiles,
)
from filtrun.data.cells import Codebook
from filtrun.data.column_kinds import FEWEST_TICKS, Category, categories_of, is_often
from filtrun.data.tables import Edit, Keys, Rows, SparseTable, Table

Categories = dict[int, tuple[Category, ...]]

# Fewer gaps than this in a row are no outage, unless there are no more columns to lose.
_FEWEST_OUTAGE_GAPS = 3

_NAMES_SHOWN = 5
# Rounding to single precision moves a number by less than this share, unless it is out of range.
_SINGLE_ROUNDING = 1e-7
# As a share of a number, this is a step that single precision does not round away.
_STEP_OFF_A_CODE = 1e-6


@dataclass(frozen=True)
class MissingCodes:
    """Numbers and words that stand for a missing cell.

    A number matches in any spelling, and a word in any letter case.

    Attributes
    ----------
    typed : tuple of str
        The codes, as the user gave them.

    Examples
    --------
    >>> codes = MissingCodes(("-999", "none"))
    >>> [codes.has(cell) for cell in (-999, "-999.0", " None", 999)]
    [True, True, True, False]
    """

    typed: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.typed)

    @cached_property
    def words(self) -> list[str]:
        """The codes that are no numbers, in lower case."""
        return [code.strip().lower() for code in self.typed if math.isnan(cells.number(code))]

    @cached_property
    def numbers(self) -> list[float]:
        """The codes that are numbers, and what a column of single precision makes of them."""
        exact = np.array([cells.number(code) for code in self.typed], float)
        exact = exact[~np.isnan(exact)]
        with np.errstate(over="ignore"):
            single = exact.astype(np.float32).astype(float)
        in_range = np.isclose(single, exact, rtol=_SINGLE_ROUNDING, atol=0)
        return np.union1d(exact, single[in_range]).tolist()

    def has(self, cell: object, decimal: str = ".") -> bool:
        """Whether a cell is one of the codes."""
        value = cells.meaning(cell, decimal)
        if isinstance(value, str):
            return value.lower() in self.words
        return value in self.numbers

    def masked(self, values: Array) -> Array:
        """Numbers with NaN in place of the codes. It is the same array if it has none."""
        if not self.numbers:
            return values
        coded = np.isin(values, self.numbers)
        return np.where(coded, np.nan, values) if coded.any() else values


_NO_CODES = MissingCodes()


class KeyedLabel(str):
    """The label, such as x0, of a column whose own name is a `key` that is not text."""

    key: int | str


@dataclass(frozen=True, eq=False)
class Schema:
    """Each column's name and kind, and the values that it took in training.

    An *encoded* table is numbers only: a category is its index, and a missing cell, a word in a
    numeric column or an unseen category is NaN. The blank of a tick box is a category, None.

    Attributes
    ----------
    names : tuple of str or None
        The columns' names, if they had names that are text.
    categories : dict of int to tuple
        The categories of each categorical column, by its position, in ascending order.
    low, high : ndarray of float
        The range of each column's finite encoded values.
    integer : ndarray of bool
        Whether every finite value was whole.
    gaps : ndarray of bool
        Whether some cell was missing or infinite.
    often_missing : ndarray of bool
        Whether NaN was frequent outside outages, which are rows that lack most of the columns that
        are usually filled. Then it is a value like any other, and not a lost cell.
    keys : tuple or None
        The columns' names, if they had names that are not text.
    decimal : {".", ","}
        The decimal mark, which settles whether the text "1,234" is 1234 or 1.234.
    missing : MissingCodes
        The numbers and words that are read as an empty cell is, in every column.
    """

    names: tuple[str, ...] | None
    categories: Categories
    low: Array
    high: Array
    integer: Array
    gaps: Array
    often_missing: Array
    keys: Keys | None = None
    decimal: str = "."
    missing: MissingCodes = _NO_CODES

    @classmethod
    def infer(cls, table: Table, trusted: Array | None = None) -> Self:
        """The schema of training rows. The columns in the mask `trusted` may outlast an outage."""
        limits.require(table.width, limits.COLUMNS, "columns", "Select fewer.")
        categories = {}
        for column in np.flatnonzero(~table.numeric).tolist():
            if (found := categories_of(table, column)) is not None:
                categories[column] = found
        ticks = {column: each for column, each in categories.items() if None in each}
        categories |= {column: each[:-1] for column, each in ticks.items()}
        survey = _survey(table, categories)

        # A column of one number and gaps is a tick box too.
        one_value = (survey.low == survey.high) & (len(table) - survey.missing >= FEWEST_TICKS)
        may_be_box = one_value.copy()
        may_be_box[list(ticks)] = True
        can_fail = np.ones(table.width, bool) if trusted is None else ~trusted
        usually_filled = (2 * survey.missing < len(table)) & ~may_be_box
        outages, outage_gaps = _outages(table, categories, survey, can_fail, usually_filled)
        rows = len(table) - outages
        boxes = np.flatnonzero(may_be_box & is_often(survey.missing - outage_gaps, rows))
        if len(boxes):
            for column in boxes.tolist():
                values = categories.get(column, (float(survey.low[column]),))
                categories[column] = (*values, None)
            categories = dict(sorted(categories.items()))
            survey = _survey(table, categories)
            outage_gaps[boxes] = 0
        survey = survey._replace(missing=survey.missing - outage_gaps)
        return cls._of_survey(table, categories, survey, rows)

    @classmethod
    def measured(
        cls, table: Table, categories: Categories, codes: MissingCodes = _NO_CODES
    ) -> Self:
        """The schema of rows whose categories are settled. No row is taken for an outage."""
        survey = _survey(table, categories, codes)
        return replace(cls._of_survey(table, categories, survey, len(table)), missing=codes)

    @classmethod
    def _of_survey(cls, table: Table, categories: Categories, survey: "_Survey", rows: int) -> Self:
        empty = survey.low > survey.high
        # Good and Turing: unseen categories will come about as often as those seen once came.
        expected_gaps = survey.missing + survey.seen_once
        return cls(
            names=table.names,
            categories=categories,
            low=np.where(empty, 0.0, survey.low),
            high=np.where(empty, 0.0, survey.high),
            integer=~survey.fraction,
            gaps=survey.gaps,
            often_missing=is_often(expected_gaps, rows),
            keys=table.keys,
        )

    @classmethod
    def of_numbers(cls, low: Array, high: Array) -> Self:
        """The schema of unnamed real columns with these ranges."""
        no = np.zeros(len(low), bool)
        return cls(None, {}, low, high, integer=no, gaps=no, often_missing=no)

    @property
    def width(self) -> int:
        return len(self.low)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """What to call each column: its name, or x0, x1, … as scikit-learn does."""
        return labels_of(self)

    @cached_property
    def categorical(self) -> Array:
        """The mask of the categorical columns."""
        return np.isin(np.arange(self.width), list(self.categories))

    @cached_property
    def category_starts(self) -> Array:
        """Where each categorical column starts in a list of all categories, and then its length."""
        return np.cumsum([0, *map(len, self.categories.values())])

    @property
    def category_places(self) -> Array:
        """For kernels: each categorical column, beside its start."""
        return frozen(np.column_stack([list(self.categories), self.category_starts[:-1]]), np.intp)

    @property
    def varies(self) -> Array:
        """The columns that are not constant."""
        return self.low < self.high

    @property
    def keeps_numbers(self) -> bool:
        """Whether every number is its own encoded value."""
        return not self.categories and not self.missing.numbers

    def encode(self, table: Table) -> Array:
        """A table's cells as numbers. It is the table's own array, where that will do."""
        if not self.categories and table.numeric.all():
            return self.missing.masked(table.numbers())
        out = self.missing.masked(self._numeric_columns(table))
        by_cell = np.flatnonzero(~table.numeric).tolist()
        for column, book in self._codebooks.items():
            if table.numeric[column] and book.takes_floats:
                out[:, column] = book.codes_of_floats(out[:, column])
            elif table.numeric[column]:
                by_cell.append(column)
        for column in by_cell:
            index, values = table.distinct(column)
            np.take(self.codes(column, values), index, out=out[:, column], mode="clip")
        return out

    def _numeric_columns(self, table: Table) -> Array:
        """A new array of the table's shape, filled in where a column's type is a number's."""
        if table.numeric.all():
            return np.array(table.numbers(), np.float64)
        out = np.empty((len(table), self.width), order="F")
        if table.numeric.any():
            out[:, table.numeric] = table.numbers(np.flatnonzero(table.numeric))
        return out

    def nonzero(self, table: SparseTable) -> Nonzero:
        """The encoded cells that are not 0, of the sparse rows that this schema was inferred from.

        Their only categorical columns are tick boxes, in which a 0 is encoded as 0.
        """
        nonzero = nonzero_copy(table.data)
        if not self.categories:
            return nonzero
        by_column = nonzero.tocsc()
        for column, book in self._codebooks.items():
            values = by_column.data[by_column.indptr[column] : by_column.indptr[column + 1]]
            values[:] = book.codes_of_floats(values)
        return nonzero_copy(by_column.tocsr())

    def sample(self, table: Table, rows: Rows) -> Array:
        """Some rows, encoded, as a new float64 array."""
        return np.array(self.encode(table.take(rows)), np.float64, order="C")

    def tiles(
        self, table: Table, rows: slice | None = None, least_rows: int = 1
    ) -> Iterator[tuple[slice, Array]]:
        """Encoded rows (by default, all) as kernels take them, with their place in the table."""
        for block in [rows] if rows else blocks(len(table), self.width):
            whole = block.stop - block.start == len(table)
            encoded = self.encode(table if whole else table.take(block))
            for part, tile in tiles(encoded, least_rows=least_rows):
                yield slice(block.start + part.start, block.start + part.stop), tile

    def edits(self, rows: Array, columns: Array, values: Array) -> Iterator[Edit]:
        """Encoded values for single cells, as the edits that write them to a table."""
        order = np.argsort(columns, kind="stable")
        column_starts = np.flatnonzero(np.diff(columns[order])) + 1
        for part in np.split(order, column_starts):
            if len(part):
                column = int(columns[part[0]])
                yield column, rows[part], self.decode(column, values[part])

    def beside_missing_codes(self, columns: Array, values: Array) -> Array:
        """Encoded values to write, with any that would be read as missing moved off its code."""
        if not self.missing.numbers:
            return values
        codes = [code for code in self.missing.numbers if np.isfinite(code)]
        numeric = ~self.categorical[columns]
        while (coded := numeric & np.isin(values, codes)).any():
            step = _STEP_OFF_A_CODE * np.maximum(np.abs(values[coded]), 1)
            step = np.where(self.integer[columns[coded]], np.ceil(step), step)
            values = values.copy()
            values[coded] += np.copysign(step, values[coded])
        return values

    def decode(self, column: int, values: Array) -> Array:
        """A column's encoded values as a user would write them."""
        if column not in self.categories:
            return values
        spellings = np.array([*self.categories[column], None], object)
        return spellings[np.where(np.isnan(values), -1, values).astype(int)]

    def codes(self, column: int, values: Sequence[Any]) -> list[float]:
        """Some cells of one column, encoded."""
        if self.missing:
            values = [None if self.missing.has(each, self.decimal) else each for each in values]
        if column in self.categories:
            return list(map(self._codebooks[column].code, values))
        return [cells.number(value, self.decimal) for value in values]

    @cached_property
    def _codebooks(self) -> dict[int, Codebook]:
        return {column: Codebook(each) for column, each in self.categories.items()}


def stays_sparse(table: Table, schema: Schema) -> bool:
    """Whether a table is a sparse matrix that holds its own encoded values."""
    return isinstance(table, SparseTable) and schema.keeps_numbers


def labels_of(columns: Table | Schema) -> tuple[str, ...]:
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


def require_same_columns(given: Table | Schema, fitted: Schema, model: str) -> None:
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


class _Survey(NamedTuple):
    """What one pass over encoded rows finds in each column."""

    low: Array  # above `high` if no value was finite
    high: Array
    fraction: Array
    gaps: Array
    missing: Array  # how many cells were NaN
    seen_once: Array  # how many categories were in one row only


def _reader(table: Table, categories: Categories, codes: MissingCodes = _NO_CODES) -> Schema:
    """A schema that can encode a table, and knows nothing else of it."""
    zeros = np.zeros(table.width)
    return replace(Schema.of_numbers(zeros, zeros), categories=categories, missing=codes)


def _survey(table: Table, categories: Categories, codes: MissingCodes = _NO_CODES) -> _Survey:
    low = np.full(table.width, np.inf)
    high = np.full(table.width, -np.inf)
    fraction = np.zeros(table.width, bool)
    gaps = np.zeros(table.width, bool)
    missing = np.zeros(table.width, np.int64)
    reader = _reader(table, categories, codes)
    categorical = list(categories)
    starts = reader.category_starts[:-1]
    seen = np.zeros(reader.category_starts[-1], np.int64)

    def count_categories(places: Array) -> None:
        np.add.at(seen, places[~np.isnan(places)].astype(np.intp), 1)

    if isinstance(table, SparseTable) and not codes:
        nonzero = reader.nonzero(table)
        extend_nonzero_ranges(nonzero, low, high, fraction, gaps, missing)
        boxes = nonzero[:, categorical]
        count_categories(boxes.data + starts[boxes.indices])
        seen[starts] += len(table) - column_counts(boxes)
    else:
        for _, tile in reader.tiles(table):
            extend_ranges(tile, low, high, fraction, gaps, missing)
            if categories:
                count_categories(tile[:, categorical] + starts)
    seen_once = np.zeros(table.width, np.int64)
    if categories:
        seen_once[categorical] = np.add.reduceat(seen == 1, starts)
    return _Survey(low, high, fraction, gaps, missing, seen_once)


def _outages(
    table: Table, categories: Categories, survey: _Survey, can_fail: Array, usually_filled: Array
) -> tuple[int, Array]:
    """How many rows are outages, and how many of each column's gaps are in those.

    An *outage* lacks over half of the columns that can fail and are usually filled.
    """
    telling = can_fail & usually_filled
    least = max(telling.sum() // 2 + 1, min(_FEWEST_OUTAGE_GAPS, can_fail.sum()))
    outages = 0
    outage_gaps = np.zeros_like(survey.missing)
    if np.count_nonzero(survey.missing[telling]) >= least:
        for gaps in _gap_masks(table, categories):
            is_outage = gaps[:, telling].sum(axis=1) >= least
            outages += int(is_outage.sum())
            outage_gaps += gaps[is_outage].sum(axis=0)
    return outages, outage_gaps


def _gap_masks(table: Table, categories: Categories) -> Iterator[Any]:
    """The mask of the missing cells in each run of rows. That of a sparse table is sparse."""
    reader = _reader(table, categories)
    if isinstance(table, SparseTable):
        from scipy.sparse import csr_array

        stored = reader.nonzero(table)
        yield csr_array((np.isnan(stored.data), stored.indices, stored.indptr), stored.shape)
    else:
        yield from (np.isnan(tile) for _, tile in reader.tiles(table))
