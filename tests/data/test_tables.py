"""Whatever the container and whatever a cell holds, that cell alone is affected."""

import tracemalloc
from contextlib import suppress
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from odd_cells import (
    FAR_FLOATS,
    FAR_OBJECTS,
    FAR_TEXT,
    FAR_WHOLE,
    ODD_CELLS,
    ODD_NUMBERS,
    ODD_TEXT,
    negated,
)
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from filtrun import ClippedClassifier, EvidenceClassifier, FilTrunClassifier
from filtrun.data import cells
from filtrun.data.schema import Schema
from filtrun.data.tables import as_table
from filtrun.models.pipelines import certify

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:X does not have valid feature", "ignore:X has feature names"
)
NAMES = [f"c{j}" for j in range(12)]
LONG = 2**60


@cache
def table(mixed):
    """Rows of Python values, and their classes. A mixed table ends in four kinds of category."""
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    sides = np.where(rng.random((200, 12)) < 0.93, y[:, None], 1 - y[:, None])
    columns = [np.round(3 * sides[:, j] + rng.normal(size=200), 1).tolist() for j in range(6)]
    pairs = [(0, 1), (1.0, None)]
    if mixed:
        pairs += [("red", "blue"), ("1.1", "1.10"), ("x", None), (str(LONG), str(LONG + 1))]
    else:
        pairs += [(-1, 5)] * 4
    columns += [[pair[side] for side in sides[:, j]] for j, pair in enumerate(pairs, 6)]
    return [list(row) for row in zip(*columns, strict=True)], y


@cache
def model(kind, mixed):
    rows, y = table(mixed)
    return kind(budget=2).fit(pd.DataFrame(rows, columns=NAMES), y)


def object_array(rows):
    out = np.empty((len(rows), len(rows[0])), object)
    for i, j in np.ndindex(out.shape):
        out[i, j] = rows[i][j]
    return out


def typed_columns(rows):
    """Each column as floats, or as text once a single cell of it is text."""
    return {
        name: [cells.spelled(cell) for cell in column]
        if any(isinstance(cell, str) for cell in column)
        else [None if cell is None else float(cell) for cell in column]
        for name, column in zip(NAMES, zip(*rows, strict=True), strict=True)
    }


def pandas_frame(rows):
    return pd.DataFrame(typed_columns(rows))


def floats(rows):
    return np.array(rows, float)


PLAIN = [*ODD_NUMBERS, *ODD_TEXT, None]
# How to make each container, what its cells can hold, and whether it can hold a mixed table.
CONTAINERS = {
    "lists": (list, ODD_CELLS, True),
    "lists of numbers": (list, [*ODD_NUMBERS, True, 2**70, 10**400, np.float32(0.1)], False),
    "tuples": (lambda rows: tuple(map(tuple, rows)), ODD_CELLS, True),
    "rows as arrays": (lambda rows: list(object_array(rows)), ODD_CELLS, True),
    "objects": (object_array, ODD_CELLS, True),
    "text": (lambda rows: pandas_frame(rows).to_numpy(na_value=np.nan).astype("T"), PLAIN, True),
    "floats": (floats, ODD_NUMBERS, False),
    "complex": (lambda rows: np.array(rows, complex), [*ODD_NUMBERS, 1j], False),
    "masked": (lambda rows: np.ma.masked_invalid(floats(rows)), ODD_NUMBERS, False),
    "sparse": (lambda rows: sparse.csr_array(floats(rows)), ODD_NUMBERS, False),
    "pandas objects": (
        lambda rows: pd.DataFrame(object_array(rows), columns=NAMES, dtype=object),
        ODD_CELLS,
        True,
    ),
    "pandas": (pandas_frame, PLAIN, True),
    "pandas categories": (lambda rows: pandas_frame(rows).astype("category"), PLAIN, True),
    "pandas on Arrow": (
        lambda rows: pa.table(typed_columns(rows)).to_pandas(types_mapper=pd.ArrowDtype),
        PLAIN,
        True,
    ),
    "polars": (lambda rows: pl.DataFrame(typed_columns(rows)), PLAIN, True),
    "arrow": (lambda rows: pa.table(typed_columns(rows)), PLAIN, True),
    "arrow batch": (lambda rows: pa.record_batch(typed_columns(rows)), PLAIN, True),
}


@pytest.mark.parametrize("kind", [EvidenceClassifier, ClippedClassifier, FilTrunClassifier])
@pytest.mark.parametrize(("make", "odd", "mixed"), CONTAINERS.values(), ids=CONTAINERS)
def test_no_label_moves_when_a_radius_of_cells_is_overwritten(kind, make, odd, mixed):
    fitted = model(kind, mixed)
    rows = table(mixed)[0][:40]
    found = fitted.certify(make(rows))
    np.testing.assert_array_equal(found.radius, fitted.certify(pandas_frame(rows)).radius)
    assert np.median(found.radius) >= 2
    rng = np.random.default_rng(1)
    for _ in range(5):
        spoilt = [list(row) for row in rows]
        for row, radius in zip(spoilt, found.radius, strict=True):
            for j in rng.permutation(len(row))[:radius]:
                row[j] = odd[rng.integers(len(odd))]
        np.testing.assert_array_equal(fitted.predict(make(spoilt)), found.label)


@cache
def one_way():
    """A detector whose even columns go up and odd ones down, and rows that it is sure of.

    A gap speaks for the other class, so a number that is read as one moves a label.
    """
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    X = rng.poisson(1 + 2 * y[:, None], (600, 12)) * np.tile([1.0, -1.0], 6)
    X[(y[:, None] == 0) & (rng.random(X.shape) < 0.3)] = np.nan
    directions = {j: ["up", "down"][j % 2] for j in range(12)}
    fitted = EvidenceClassifier(budget=2, directions=directions, protect=1).fit(X, y)
    return fitted, X[(y == 1) & (fitted.predict(X) == 1)][:20].astype(int).tolist()


def moved_along(rows, radii, far):
    """The rows, each with a radius of its cells at `far`, or at minus that if they go down."""
    rng = np.random.default_rng(0)
    rows = [list(row) for row in rows]
    for row, radius in zip(rows, radii, strict=True):
        for j in rng.permutation(len(row))[:radius]:
            row[j] = negated(far) if j % 2 else far
    return rows


def by_name(rows, convert):
    columns = zip(*rows, strict=True)
    return {name: list(map(convert, column)) for name, column in zip(NAMES, columns, strict=True)}


def arrow_decimals(rows):
    types = pa.schema(dict.fromkeys(NAMES, pa.decimal256(76, 0)))
    return pa.table(by_name(rows, Decimal), types)


def polars_of(kind):
    return lambda rows: pl.DataFrame(by_name(rows, int), dict.fromkeys(NAMES, kind))


def longdoubles(rows):
    return np.array(rows, np.longdouble)


LONGDOUBLES = [np.finfo(np.longdouble).max]
FAR_CELLS = {id(ODD_CELLS): [*FAR_OBJECTS, *FAR_TEXT], id(PLAIN): [*FAR_FLOATS, *FAR_TEXT]}
ORDERED_CONTAINERS = {
    **{
        name: (make, FAR_CELLS.get(id(odd), FAR_FLOATS))
        for name, (make, odd, _) in CONTAINERS.items()
    },
    "masked": (lambda rows: np.ma.masked_equal(floats(rows), 0.5), FAR_FLOATS),
    "float32": (lambda rows: np.array(rows, np.float32), [3e38, np.inf]),
    "longdouble": (longdoubles, LONGDOUBLES),
    "sparse longdouble": (lambda rows: sparse.csr_array(longdoubles(rows)), LONGDOUBLES),
    "pandas longdouble": (lambda rows: pd.DataFrame(longdoubles(rows)), LONGDOUBLES),
    "pandas integers": (lambda rows: pd.DataFrame(rows), FAR_WHOLE),
    "pandas decimals": (
        lambda rows: arrow_decimals(rows).to_pandas(types_mapper=pd.ArrowDtype),
        [*FAR_WHOLE, 10**75],
    ),
    "polars 128 bits": (polars_of(pl.Int128), FAR_WHOLE),
    "polars decimals": (polars_of(pl.Decimal(38, 0)), [10**38 - 1]),
    "polars objects": (polars_of(pl.Object), [10**400]),
    "arrow decimals": (arrow_decimals, [*FAR_WHOLE, 10**75]),
}


@pytest.mark.parametrize(("make", "far_cells"), ORDERED_CONTAINERS.values(), ids=ORDERED_CONTAINERS)
@np.errstate(over="ignore")
def test_no_label_moves_when_a_radius_of_cells_goes_the_allowed_way(make, far_cells):
    fitted, rows = one_way()
    found = fitted.certify(make(rows))
    assert np.median(found.radius) >= 2
    assert (fitted.predict(floats(moved_along(rows, found.radius, np.nan))) != found.label).any()
    for far in far_cells:
        moved = make(moved_along(rows, found.radius, far))
        assert not np.isnan(fitted.schema_.encode(as_table(moved))).any()
        np.testing.assert_array_equal(fitted.predict(moved), found.label)


def test_a_scaler_keeps_a_one_way_label_or_gives_none():
    fitted, rows = one_way()
    scaler = StandardScaler(with_mean=False).fit([[-0.9] * 12, [0.9] * 12])
    pipeline = make_pipeline(scaler, fitted)
    found = certify(pipeline, floats(rows))
    answered = 0
    for far in [*FAR_OBJECTS, *FAR_TEXT]:
        with suppress(ValueError, OverflowError, TypeError, RuntimeWarning):
            labels = pipeline.predict(object_array(moved_along(rows, found.radius, far)))
            np.testing.assert_array_equal(labels, found.label)
            answered += 1
    assert answered >= len(FAR_WHOLE)


@pytest.mark.parametrize(
    "values",
    [
        [0, 1],
        [True, False],
        [np.float32(0.1), np.float32(0.2)],
        [LONG, LONG + 1],
        [LONG, float(LONG)],
        [b"on\0\0", b"off\0"],
        ["red", "blue"],
    ],
    ids=repr,
)
def test_no_cell_changes_how_the_cells_after_it_are_read(values):
    rows = [[value, value] for value in values * 2]
    first = pd.Series(values * 2, dtype=object)
    training = pd.DataFrame({"declared": first.astype("category"), "inferred": first})
    schema = Schema.infer(as_table(training))
    expected = schema.encode(as_table(rows))
    assert not np.isnan(expected).any()
    for cell in ODD_CELLS:
        np.testing.assert_array_equal(schema.encode(as_table([[cell, cell], *rows]))[1:], expected)


def test_a_masked_cell_leaves_long_codes_exact():
    schema = Schema.infer(as_table(pd.DataFrame(pd.Categorical([LONG, LONG + 1]))))
    hidden = np.ma.masked_equal([[0], [LONG + 1], [LONG]], 0)
    np.testing.assert_array_equal(schema.encode(as_table(hidden))[:, 0], [np.nan, 1, 0])


def test_one_long_cell_does_not_lengthen_the_others():
    rows = np.ones((500, 12), int).tolist()
    rows[0][0] = "x" * 100_000
    fitted = model(ClippedClassifier, False)
    fitted.predict(rows[:2])
    tracemalloc.start()
    fitted.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**21


def test_arrow_text_that_is_not_utf_8_spoils_one_cell():
    text = pa.array([b"\xff\xfe", b"red", b"blue"]).view(pa.string())
    schema = Schema.infer(as_table(pl.DataFrame({"colour": ["blue", "red"]})))
    for rows in (
        pa.table({"colour": text}),
        pa.table({"colour": text.dictionary_encode()}),
        pd.DataFrame({"colour": pd.arrays.ArrowExtensionArray(text)}),
    ):
        np.testing.assert_array_equal(schema.encode(as_table(rows))[:, 0], [np.nan, 1, 0])


def test_arrows_widest_decimals_are_numbers():
    rows = as_table(pa.table({"price": pa.array([1, 25]).cast(pa.decimal256(50, 2))}))
    assert Schema.infer(rows).encode(rows).tolist() == [[1], [25]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1, 2], [3]], "Row 1 of X has 1 cells, and row 0 has 2"),
        ([1.0, 2.0], r"one row alone is \[row\]"),
        (["ab", "cd"], "item 0 is of type str"),
        ([[1], {"a": 1}], "either all rows are dicts or none is"),
        ([{"a": 1}, [1]], "its item 1 is a list"),
        ({"a": [1, 2]}, "a dict of columns"),
        ([np.ones((2, 2))], "item 0 is of type ndarray"),
        ([], "0 rows"),
        ([[]], "0 columns"),
    ],
)
def test_what_is_not_a_list_of_rows_is_named(rows, message):
    with pytest.raises(ValueError, match=message):
        as_table(rows)


@pytest.mark.parametrize("kind", sorted(cells.NUMBER_TYPES, key=repr))
def test_a_list_of_one_type_of_number_keeps_that_type(kind):
    rows = [[kind(0), kind(1)], [kind(100.5), kind(1)]]
    np.testing.assert_array_equal(as_table(rows).data, np.array(rows), strict=True)
