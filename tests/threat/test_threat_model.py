import numpy as np
import pandas as pd
import pytest

from filtrun.data.frames import as_table
from filtrun.data.schema import Schema
from filtrun.threat.threat_model import ANY_WAY, DOWN, UP, Threat, column_directions
from filtrun.threat.units import Units

FRAME = pd.DataFrame({"a": [0, 1], "b": [0, 1], "c": [0, 1], "colour": ["red", "blue"]})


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
