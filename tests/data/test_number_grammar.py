import math

import pytest

from filtrun.data.number_grammar import read_number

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
