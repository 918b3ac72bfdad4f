import csv
import io

import numpy as np
import pyarrow as pa
import pytest
from sheets import as_csv, set_block_size

from filtrun.data import limits
from filtrun.files import delimited
from filtrun.files.read_options import ReadOptions
from filtrun.files.sources import Wanted
from filtrun.files.text import TextBuffer

HEADER = ["a", "b", "c"]
CHARACTERS = [*'a1 ,;\t""\r\n\\é\ufeff', "\0", "a" * 20]


def rows_of(text):
    buffer = TextBuffer(io.BytesIO(text.encode()), "log", "utf-8")
    source = delimited.open_delimited(buffer, Wanted(HEADER), ReadOptions())
    table = pa.Table.from_batches(source.blocks)
    return [[cell or "" for cell in row.values()] for row in table.to_pylist()]


@pytest.fixture(params=[7, 2**20], autouse=True)
def block(request, monkeypatch):
    set_block_size(monkeypatch, request.param)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_what_the_csv_module_writes_is_read_back(separator, quoting):
    rng = np.random.default_rng(0)

    def cell():
        return "".join(CHARACTERS[i] for i in rng.integers(len(CHARACTERS), size=rng.integers(6)))

    rows = [[cell(), cell(), cell()] for _ in range(300)]
    assert rows_of(as_csv([HEADER, *rows], separator, quoting=quoting)) == rows


@pytest.mark.parametrize("below", ["4,5,6\n", '4,5,"six"\n', '4,5,6"x\n', ""])
@pytest.mark.parametrize("line", ['1,2,"3\n', '1,"2,3\n', '"1,2,3\n', '1,2, "3\n'])
def test_a_quote_that_never_closes_swallows_no_row(line, below):
    with pytest.raises(ValueError, match="line 202, has a quote that never closes"):
        rows_of("a,b,c\r\n" + "1,2,3\r\n" * 200 + line + below * 50)


def test_a_quote_inside_a_cell_is_text_and_one_after_padding_is_a_quote():
    text = 'a, "b", c\n5" pipe, "x, ""y""",z "\n'
    assert rows_of(text) == [['5" pipe', 'x, "y"', 'z "']]


@pytest.mark.parametrize("text", ["a,b,c\n1,2,3,\n4,5,,\n", "a,b,c,\n1,2,3\n4,5,\n"])
def test_a_separator_at_the_end_of_the_rows_or_of_the_header_is_no_column(text):
    assert rows_of(text) == [["1", "2", "3"], ["4", "5", ""]]


def test_a_cell_after_a_trailing_separator_is_never_dropped():
    with pytest.raises(ValueError, match="line 4, has 4 cells"):
        rows_of("a,b,c\n1,2,3,\n1,2,3,\n1,2,3,4\n")


def test_a_nul_byte_late_in_a_long_file_stays_in_its_cell(monkeypatch):
    set_block_size(monkeypatch, 2**21)
    # PyArrow takes eight bytes at a time once it has seen many rows of long cells.
    rows = [["a" * 20] * 3] * 20_000 + [["b" * size + "\0", "c", "d" * 20] for size in range(16)]
    assert rows_of(as_csv([HEADER, *rows]))[-17:] == rows[-17:]


@pytest.mark.parametrize("mark", ";|\t")
def test_a_cell_with_more_separators_than_a_table_has_columns_is_one_cell(monkeypatch, mark):
    monkeypatch.setattr(limits, "COLUMNS", 50)
    assert rows_of(f'a,b,c\n1,"{mark * 60}",3\n') == [["1", mark * 60, "3"]]
    with pytest.raises(ValueError, match="Select fewer"):
        rows_of(mark.join(HEADER + ["d"] * 60))


@pytest.mark.parametrize(
    ("encoding", "bad"),
    [
        ("utf-16-le", b"\x3d\xd8"),
        ("utf-16-le", b"\x00\xdc"),
        ("utf-16-be", b"\xd8\x3d"),
        ("utf-32-le", b"\x00\x00\x11\x00"),
        ("shift-jis", b"\x81"),
        ("cp1252", b"\x81"),
    ],
)
def test_bytes_that_are_no_character_spoil_one_cell_in_any_encoding(encoding, bad):
    data = "a,b,c\n1,@,3\n4,5,@\n".encode(encoding).replace("@".encode(encoding), bad)
    options = ReadOptions(encoding=encoding)
    buffer = TextBuffer(io.BytesIO(data), "log", encoding)
    source = delimited.open_delimited(buffer, Wanted(HEADER), options)
    rows = [list(row.values()) for block in source.blocks for row in block.to_pylist()]
    assert rows == [["1", "\ufffd", "3"], ["4", "5", "\ufffd"]]
    assert "line 2" in source.bad_bytes
