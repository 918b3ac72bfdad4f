import numpy as np
import polars as pl
import pytest

from filtrun.data.cells import read_number
from filtrun.files.columns import Notation

PIECES = ["0", "1", "12", "234", "234", ".", ".", ",", ",", "-", "+", "e", " ", "<", "$", "inf"]


@pytest.mark.parametrize("mark", ".,")
def test_the_fast_cast_reads_every_cell_as_the_grammar_does(mark):
    rng = np.random.default_rng(0)
    cells = ["".join(rng.choice(PIECES, size)) for size in rng.integers(7, size=20_000)]
    expected = np.array([read_number(cell, mark) for cell in cells], float)
    assert np.isfinite(expected).sum() > 2000
    np.testing.assert_array_equal(Notation(mark).read(pl.Series(cells)).values, expected)


@pytest.mark.parametrize(
    ("notation", "values", "ambiguous"),
    [
        (Notation("."), [1234, -1.234, 1234], [0, 2]),
        (Notation(","), [1.234, -1234, 1.234], [1]),
        (Notation(".", thousands=False), [1.234, -1.234, 1.234], [0, 2]),
        (Notation(",", thousands=False), [1.234, -1.234, 1.234], [1]),
    ],
)
def test_the_notation_settles_a_number_with_two_readings(notation, values, ambiguous):
    numbers = notation.read(pl.Series(["1,234", "-1.234", "$1,234", "0,125", "0.125"]))
    assert numbers.values.tolist() == [*values, 0.125, 0.125]
    assert numbers.ambiguous.tolist() == ambiguous


def test_words_are_told_from_ways_to_say_missing():
    words = ["ERR", "#DIV/0!", "1,2,3", "12 kg", "01.02.2024"]
    numbers = Notation().read(pl.Series([*words, "?", " NA", "n/a", "nan", "", None]))
    assert np.isnan(numbers.values).all()
    assert numbers.words.tolist() == [0, 1, 2, 3, 4]
