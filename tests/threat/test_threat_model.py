import numpy as np
import pandas as pd
import pytest
from helpers import blobs

from filtrun import ClippedClassifier
from filtrun.data.schema import Schema
from filtrun.data.tables import as_table
from filtrun.threat.threat_model import (
    ANY_WAY,
    DOWN,
    UP,
    Threat,
    Units,
    column_directions,
    select_columns,
)

FRAME = pd.DataFrame({"a": [0, 1], "b": [0, 1], "c": [0, 1], "colour": ["red", "blue"]})

X, y = blobs(40, 6)
FROM_ONE = pd.DataFrame(X, columns=range(1, 7))


def threat(directions, frame=FRAME, groups=None, trusted="colour"):
    schema = Schema.infer(as_table(frame))
    units = Units.build(schema.labels, groups, trusted)
    return Threat(units, 1, column_directions(directions, schema, units))


@pytest.mark.parametrize(
    ("old", "new", "up", "down"),
    [
        (1, 2, True, False),
        (1, np.inf, True, False),
        (1, 0, False, True),
        (1, 1, True, True),
        (1, np.nan, False, False),
        (np.nan, -5, True, True),
    ],
)
def test_a_cell_may_move_only_its_way_and_a_trusted_one_not_at_all(old, new, up, down):
    permits = threat({"a": "up", "b": "down"}).permits
    allowed = permits(np.arange(4), np.full(4, old, float), np.full(4, new, float))
    assert allowed.tolist() == [up, down, True, False]


@pytest.mark.parametrize(
    ("directions", "expected"),
    [
        (None, [ANY_WAY] * 4),
        ("up", [UP, UP, UP, ANY_WAY]),
        ({"a": "down", 2: "up"}, [DOWN, ANY_WAY, UP, ANY_WAY]),
        ({("a", "b"): "down", "colour": "up"}, [DOWN, DOWN, ANY_WAY, ANY_WAY]),
    ],
)
def test_directions_go_to_the_columns_that_can_change(directions, expected):
    found = threat(directions)
    assert found.directions.tolist() == expected
    assert found.one_way == (directions is not None)


@pytest.mark.parametrize(
    ("directions", "message"),
    [
        ("up", "'colour' is categorical"),
        ({"colour": "down"}, "'colour' is categorical"),
        ("sideways", "not 'sideways'"),
        (["up"] * 4, "a dict of column"),
        ({"a": 1}, "not 1"),
        ({"z": "up"}, "directions names 'z'"),
    ],
)
def test_bad_directions_are_named(directions, message):
    with pytest.raises(ValueError, match=message):
        threat(directions, trusted=None)


def test_a_direction_for_an_ambiguous_number_is_refused():
    with pytest.raises(ValueError, match="directions has 1, which is ambiguous"):
        threat({1: "up"}, pd.DataFrame(np.eye(3), columns=[1, 2, 3]), trusted=None)


@pytest.mark.parametrize(
    ("directions", "words"),
    [
        (None, "1 of 3 columns"),
        ("up", "1 of 3 columns, increases only"),
        ("down", "1 of 3 columns, decreases only"),
        ({"a": "up"}, "1 of 3 columns, increases only in 1 of the columns"),
        (
            {("a", "b"): "up", "c": "down"},
            "1 of 3 columns, increases only in 2 and decreases only in 1 of the columns",
        ),
    ],
)
def test_a_threat_is_described_with_its_directions(directions, words):
    assert threat(directions).describe() == words


def test_a_radius_is_described_in_groups():
    grouped = threat(None, groups={"pair": ["a", "b"]})
    assert grouped.describe(0) == grouped.with_budget(0).describe() == "0 of 2 groups"


def test_only_the_protected_class_is_exposed():
    anyone = threat(None)
    labels = np.array(["ill", "well"])
    assert anyone.exposes(labels).tolist() == [True, True]
    protected = Threat(anyone.units, 1, anyone.directions, protect="ill")
    assert protected.exposes(labels).tolist() == [True, False]


@pytest.mark.parametrize("columns", [["b", "d"], [1, -1], {"b", 3}, [False, True, False, True]])
def test_columns_are_chosen_by_name_position_or_mask(columns):
    assert select_columns(columns, "abcd", "keep").tolist() == [False, True, False, True]


def test_a_trusted_column_leaves_its_group():
    units = Units.build("abcde", groups=["g", None, "g", "g", "h"], trusted=["c", "e"])
    assert units.names == ("g", "b")
    assert units.of_column.tolist() == [0, 1, -1, 0, -1]
    assert units.total(np.array([1, 2, 4, 8, 16])).tolist() == [9, 2]
    rows, columns = units.cells(np.array([5, 6]), np.array([1, 0]))
    assert list(zip(rows, columns, strict=True)) == [(5, 1), (6, 0), (6, 3)]


@pytest.mark.parametrize("setting", [{"trusted": [1]}, {"groups": {"g": [1, 0]}}, {"keep": [1, 0]}])
def test_a_position_that_is_another_columns_name_is_refused(setting):
    with pytest.raises(ValueError, match="'x0' for the column named 1, or 'x1' for the one at"):
        ClippedClassifier(budget=0, **setting).fit(FROM_ONE, y)


@pytest.mark.parametrize(
    ("names", "trusted", "position"),
    [
        (range(1, 7), "x0", 0),
        (range(1, 7), "x1", 1),
        (range(1, 7), 0, 0),
        (range(1, 7), 6, 5),
        (range(6), 1, 1),
        ([0, 1, 2, 3, 5, 4], 1, 1),
        (list("123456"), 1, 1),
        (list("123456"), "1", 0),
    ],
)
def test_what_can_mean_only_one_column_is_taken(names, trusted, position):
    model = ClippedClassifier(trusted=[trusted]).fit(pd.DataFrame(X, columns=names), y)
    assert np.flatnonzero(model.units_.trusted).tolist() == [position]
