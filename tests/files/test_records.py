import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sheets import as_csv

from filtrun.files.numbers import Readings
from filtrun.files.records import Records, TextBlock

CELLS = st.text(st.sampled_from(list('a1 ,;\t"\r\n\0é\ufeff')), max_size=5)
TABLES = st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=4)


@given(TABLES, st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_what_the_csv_module_writes_is_read_back(rows, separator, quoting):
    records = Records.split(as_csv(rows, separator, quoting=quoting).encode(), separator)
    assert records.rows(10) == rows
    columns = records.block(3).parse([], [0, 1, 2]).text
    assert [list(row) for row in zip(*(c.fill_null("") for c in columns), strict=True)] == rows


@given(TABLES, st.integers(0, 60))
def test_text_that_is_cut_anywhere_gives_only_whole_records(rows, cut):
    data = as_csv(rows).encode()
    first = Records.split(data[:cut], ",")
    rest = Records.split(data[first.bytes_done :], ",")
    assert first.rows(10) + rest.rows(10) == rows
    assert first.lines_done + rest.lines_done == data.count(b"\n")


@given(st.lists(st.text(st.sampled_from(list("0112.,-e ")), max_size=7), min_size=1, max_size=20))
@pytest.mark.parametrize("mark", ".,")
def test_the_fast_path_reads_a_number_as_the_slow_one_does(mark, cells):
    block = Records.split(as_csv([[cell, "x"] for cell in cells], ";").encode(), ";").block(2)
    parsed = block.parse([0], [0], mark)
    parsed.numbers[parsed.odd_rows, 0] = Readings.of(parsed.odd_text).under(mark)
    np.testing.assert_array_equal(parsed.numbers[:, 0], Readings.of(parsed.text[0]).under(mark))


@pytest.mark.parametrize("first", ["x^", "\ufeff1", "\x1e", "#", ""])
def test_a_first_cell_is_never_taken_for_a_signature(first):
    block = Records.split(f"{first},2\n3,4\n".encode(), ",").block(2)
    np.testing.assert_array_equal(block.parse([0, 1], []).numbers, [[np.nan, 2], [3, 4]])


def test_a_quote_inside_a_cell_is_text_and_one_after_padding_is_a_quote():
    assert Records.split(b'5" pipe, "a,b" \n', ",").rows(1) == [['5" pipe', "a,b"]]


def test_empty_rows_are_all_gaps():
    assert np.isnan(TextBlock.empty(3, 2).parse([0, 1], []).numbers).sum() == 6
