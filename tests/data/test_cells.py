import enum
import math
import tracemalloc
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from odd_cells import ODD_CELLS, Hostile, shared_lists

from filtrun.data import cells
from filtrun.data.cells import read_number

SPELLINGS = {
    1.5: ["1.5", "1,5", " 15e-1 ", "0,15E1", "1,5 €", "$1.50", "+ 1.5", "１．５", "١.٥", "≤1,5"],
    1234.5: ["1,234.5", "1.234,5", "1 234,5", "1\u202f234,5", "1'234.5", "1’234.5"],
    1234567: ["1,234,567", "1.234.567", "12,34,567", "1 234 567"],
    -12: ["−12", "– 12", "(12)", "12-", "-$12", "$-12", "($12)", "< -12", "-12."],
    500: ["> 500", ">=500", "<500"],
    0.125: ["0,125", "0.125", ",125"],
    1: ["true", "TRUE"],
    -math.inf: ["-inf", "-Infinity"],
}


class Colour(enum.Enum):
    RED = 1


@pytest.mark.parametrize(
    ("meant", "spellings"),
    [
        (1.0, [1, True, np.True_, "1", " 1.0 ", "TRUE", b"1\0", 1 + 0j, np.array(1), Decimal(1)]),
        (1.5, ["1,5", "1,5 €", "<1.5", "+ 1.5", Fraction(3, 2), np.float16(1.5)]),
        (-12.0, ["−12", "(12)", "12-"]),
        (np.inf, [10**400, 2**1024 - 1, Fraction(10**400, 3), Decimal(10**400), "9" * 400]),
        (-np.inf, [-(10**5000), Fraction(-(10**400), 3), Decimal("-1e999999"), "-1e400"]),
        (None, [None, np.nan, pd.NA, pd.NaT, np.ma.masked, np.datetime64("NaT"), " N/A", "-nan"]),
        ("on", ["on", b"on\0\0", "on \0 \0 ", np.str_("on")]),
        ("(0, 1]", [pd.Interval(0, 1)]),
        ("(1, 'a')", [(1, "a")]),
        ("Colour.RED", [Colour.RED]),
        ("00000000-0000-0000-0000-000000000007", [uuid.UUID(int=7)]),
        ("5 nanoseconds", [np.timedelta64(5, "ns")]),
        (cells.UNREADABLE, [Hostile(), shared_lists(), np.ones(3), list(range(10**4))]),
    ],
    ids=lambda each: "" if isinstance(each, list) else None,
)
def test_what_cells_mean(meant, spellings):
    assert [cells.meaning(cell) for cell in spellings] == [meant] * len(spellings)


@given(st.text("0123456789.,+-−eE _<(infty٣") | st.floats().map(repr) | st.text(max_size=3))
def test_text_is_a_number_just_where_the_grammar_says_so(text):
    meant = cells.meaning(text)
    assert (meant if isinstance(meant, float) else None) == read_number(text.rstrip("\0"))


def test_no_object_takes_much_memory_to_read():
    tracemalloc.start()
    meanings = [cells.meaning(cell) for cell in ODD_CELLS]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert {type(each) for each in meanings} == {float, str, type(None)}
    assert peak < 2**21


@pytest.mark.parametrize("decimal", ".,")
@pytest.mark.parametrize("value", SPELLINGS)
def test_a_number_with_one_reading_needs_no_decimal_mark(value, decimal):
    assert {read_number(text, decimal) for text in SPELLINGS[value]} == {value}


def test_the_decimal_mark_settles_a_number_with_two_readings():
    assert [read_number(text, ".") for text in ("1,234", "-1.234")] == [1234, -1.234]
    assert [read_number(text, ",") for text in ("1,234", "-1.234")] == [1.234, -1234]


def test_other_text_is_no_number():
    words = ["", "-", ".", "$", "<", "()", "nan", "ERR", "12 kg", "45%", "1_000", "10²", "0x10"]
    words += ["1.2.3", "1,2,3", "1 2", "--1", "5-10", "1e", "2024-01-31", "-true", "ınf", "\ud800"]
    assert [text for text in words if read_number(text) is not None] == []


@pytest.mark.parametrize("piece", ["1", ",111", ",11", ".111", " 111", " ", "$", "(", "\u0301"])
def test_a_cell_of_a_million_characters_is_read(piece):
    assert read_number("1" + piece * (10**6 // len(piece)) + "x") is None
