import numpy as np
import polars as pl

from filtrun.files.numbers import Readings

ONE_READING = {
    "1.5": 1.5,
    "1,5": 1.5,
    "0,123": 0.123,
    "1234,567": 1234.567,
    "1,234.5": 1234.5,
    "1.234,5": 1234.5,
    "1,234,567": 1234567,
    "1.234.567": 1234567,
    "12,34,567": 1234567,
    "1\u202f234,5": 1234.5,
    "1'234.5": 1234.5,
    " −2,5e3 ": -2500,
    "(12.5)": -12.5,
    "12-": -12,
    "-$1,200.50": -1200.5,
    "3,5 €": 3.5,
    "１２": 12,
    "TRUE": 1,
    "-inf": -np.inf,
}


def test_a_number_with_one_reading_has_it_under_either_mark():
    readings = Readings.of(pl.Series(list(ONE_READING)))
    for mark in ".,":
        assert dict(zip(ONE_READING, readings.under(mark), strict=True)) == ONE_READING


def test_the_mark_settles_a_number_with_two_readings():
    readings = Readings.of(pl.Series(["1,234", "-1.234"]))
    assert readings.under(".").tolist() == [1234, -1.234]
    assert readings.under(",").tolist() == [1.234, -1234]


def test_words_are_told_from_ways_to_say_missing():
    words, gaps = ["ERR", "#DIV/0!", "1,2,3", "12 kg", "01.02.2024"], ["?", " NA", "n/a", "", None]
    readings = Readings.of(pl.Series(words + gaps))
    assert np.isnan(readings.value).all()
    assert readings.word.tolist() == [True] * 5 + [False] * 5
