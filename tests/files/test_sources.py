import csv
import io
import sys
import unicodedata
from zipfile import ZipFile

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from sheets import FEATURES, as_csv, fitted, log_frame, log_rows, saved, set_block_size, with_commas

from filtrun.files import parquet, sources, workbooks
from filtrun.files.read_options import ReadOptions
from filtrun.files.reading import read_rows
from filtrun.files.training_table import read_training

ROWS = log_rows()
TEXT = as_csv(ROWS, lineterminator="\n")
EXPECTED = log_frame(ROWS)


def grouped(rows, marks):
    """The rows with marks between thousands."""
    swap = str.maketrans(",.", marks)
    spelled = [
        [row[0], *(f"{float(c):,}".removesuffix(".0").translate(swap) for c in row[1:8]), *row[8:]]
        for row in rows[1:]
    ]
    return [rows[0], *spelled]


FORMS = {
    "plain": TEXT,
    "no last line end": TEXT.rstrip(),
    "CRLF and a BOM": "\ufeff" + as_csv(ROWS),
    "CR": TEXT.replace("\n", "\r"),
    "tabs": as_csv(ROWS, "\t"),
    "semicolons": as_csv(ROWS, ";"),
    "decimal commas": as_csv(with_commas(ROWS), ";"),
    "quoted decimal commas": as_csv(with_commas(ROWS)),
    "commas between thousands": as_csv(grouped(ROWS, ",.")),
    "points between thousands": as_csv(grouped(ROWS, ".,"), ";"),
    "all quoted": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "blank lines": "\n" + TEXT.replace("\n", "\n \n\n"),
    "empty rows at the end": TEXT + ",,,,,,,,,\n" * 3,
    "a title": 'sep=,\n"Q3" log; by line, by day\nstate,,,,,,,,,\n\n' + TEXT,
    "trailing separators": TEXT.replace("\n", ",\n"),
    "trailing separators in the rows": TEXT.replace("\n", ",\n").replace("state,", "state"),
    "a trailing separator in the header": TEXT.replace("state", "state,"),
    "padding": as_csv(ROWS, quoting=csv.QUOTE_ALL).replace(",", ", "),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fitted(saved(tmp_path_factory.mktemp("sources"), TEXT))


def assert_is_the_table(path, model, options=None, again=lambda: None):
    table = read_training(path, "state", options)
    assert table.features.rows() == EXPECTED[FEATURES].rows()
    assert table.labels.tolist() == EXPECTED["state"].to_list()
    again()
    rows = read_rows(model, path, options)
    assert rows.features.rows() == EXPECTED[FEATURES].rows()
    assert rows.others["id"].equals(EXPECTED["id"])


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_text_gives_the_same_table(tmp_path, model, form):
    path = saved(tmp_path, FORMS[form])
    assert_is_the_table(path, fitted(path))
    # A model that was fitted on decimal points has to be told what 5,250 and 5.250 mean in these.
    in_doubt = form in ("quoted decimal commas", "points between thousands")
    assert_is_the_table(path, model, ReadOptions(decimal="comma" if in_doubt else None))


@pytest.mark.parametrize("form", ["CRLF and a BOM", "blank lines", "empty rows at the end"])
def test_the_size_of_a_block_changes_nothing(tmp_path, model, monkeypatch, form):
    set_block_size(monkeypatch, 97)
    assert_is_the_table(saved(tmp_path, FORMS[form]), model)


def test_standard_input_is_read(model, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    assert_is_the_table("-", model, again=lambda: sys.stdin.seek(0))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(tmp_path, model, encoding):
    path = saved(tmp_path, ("Café\n" + TEXT).encode(encoding))
    with pytest.raises(ValueError, match=r"line 1.*--encoding"):
        read_rows(model, path)
    assert_is_the_table(path, model, ReadOptions(encoding=encoding))


@pytest.mark.parametrize("group_bytes", [parquet.GROUP_BYTES, 0])
def test_parquet_gives_the_same_table(tmp_path, model, monkeypatch, group_bytes):
    monkeypatch.setattr(parquet, "GROUP_BYTES", group_bytes)
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 70)
    monkeypatch.setattr(parquet, "_FEWEST_ROWS", 1)
    frame = EXPECTED.with_columns(pl.col("colour").cast(pl.Categorical), pl.col("wear").cast(str))
    frame.write_parquet(tmp_path / "a[1].PARQUET", row_group_size=25)
    assert_is_the_table(tmp_path / "a[1].PARQUET", model)


def workbook(path, rows, top=0):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("About").write(0, 0, "A log")
        sheet = book.add_worksheet("Log")
        if top:
            sheet.write(0, 0, "A title")
        for place, row in enumerate(rows):
            sheet.write_row(top + place, 0, row)
    return path


def test_a_workbook_gives_the_same_table_from_the_sheet_that_has_it(tmp_path, model):
    path = workbook(tmp_path / "log.xlsx", [EXPECTED.columns, *EXPECTED.rows()], top=2)
    assert_is_the_table(path, model)
    assert_is_the_table(path, model, ReadOptions(sheet="2"))
    with pytest.raises(ValueError, match="no column 'state'"):
        read_training(path, "state", ReadOptions(sheet="about"))
    with pytest.raises(ValueError, match="It has About, Log"):
        read_training(path, "state", ReadOptions(sheet="Data"))


def test_a_word_in_a_sheet_costs_its_neighbours_no_digit(tmp_path, model):
    rows = [list(row) for row in EXPECTED.head(3).rows()]
    rows[0][1], rows[1][1], rows[2][1] = "ERR", 1.23456789012e-11, 0.1234567890123
    heat = read_rows(model, workbook(tmp_path / "log.xlsx", [ROWS[0], *rows])).features["heat"]
    np.testing.assert_array_equal(heat, [np.nan, 1.23456789012e-11, 0.1234567890123])


def with_a_date(path, days):
    """A workbook of the table, whose first heat is styled as a date and stored as `days`."""
    with xlsxwriter.Workbook(stream := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for place, row in enumerate([EXPECTED.columns, *EXPECTED.rows()]):
            sheet.write_row(place, 0, row)
        sheet.write_number(1, 1, 7777777, book.add_format({"num_format": 14}))
    with ZipFile(stream) as old, ZipFile(path, "w") as new:
        for part in old.namelist():
            new.writestr(part, old.read(part).replace(b"7777777", days.encode()))
    return path


@pytest.mark.parametrize("days", ["-INF", "-Infinity", "-1.2E+011", "-12000e7", "INF", "NaN"])
def test_a_date_that_no_calendar_has_spoils_only_its_cell(tmp_path, model, days):
    features = read_rows(model, with_a_date(tmp_path / "log.xlsx", days)).features
    assert features[1:].rows() == EXPECTED[FEATURES][1:].rows()
    assert features.row(0)[1:] == EXPECTED[FEATURES].row(0)[1:]


def test_a_panic_of_the_workbook_library_is_an_error_with_a_way_out(tmp_path, model, monkeypatch):
    monkeypatch.setattr(workbooks, "_retyped", lambda data: data)  # as for .xls and .xlsb
    with pytest.raises(ValueError, match="Save the sheet as CSV"):
        read_rows(model, with_a_date(tmp_path / "log.xlsx", "-INF"))


def test_a_dead_first_column_of_a_sheet_without_a_header_shifts_no_other(tmp_path, model):
    path = workbook(tmp_path / "log.xlsx", [(None, *row[1:]) for row in EXPECTED.rows()])
    rows = read_rows(model, path, ReadOptions(no_header=True, sheet="Log"))
    assert rows.features.rows() == EXPECTED[FEATURES].rows()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.arff", TEXT, "does not read"),
        ("a.csv.gz", TEXT, "compressed"),
        ("a.parquet", TEXT, "not a Parquet file"),
        ("a.xlsx", TEXT, "not a workbook"),
        ("a.csv", "", "is empty"),
        ("a.csv", as_csv(ROWS[:1]), "no rows"),
        ("a.csv", as_csv(ROWS[1:]), "--no-header"),
    ],
)
def test_a_file_that_is_no_table_is_told_why(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        read_training(saved(tmp_path, content, name), "state")


@pytest.mark.parametrize("block", [97, 2**20])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2,3", "has 3 cells"),
        ("1," * 10, "has 11 cells"),
        ('"a"b' + ",1" * 9, "has a quote .* or text after a closing quote"),
        ('"a' + ",1" * 9, "has a quote that never closes"),
    ],
)
def test_a_malformed_row_is_an_error_with_its_line(
    tmp_path, model, monkeypatch, block, line, message
):
    set_block_size(monkeypatch, block)
    before = "Title\n\n" + as_csv([*ROWS[:9], ["two\nlines", *ROWS[9][1:]]]) + "\n"
    with pytest.raises(ValueError, match=f"line 15, {message}"):
        read_rows(model, saved(tmp_path, f"{before}{line}\n{as_csv(ROWS[10:])}"))


def test_an_open_quote_does_not_pull_the_rest_of_a_file_into_memory(tmp_path, model, monkeypatch):
    set_block_size(monkeypatch, 97)
    monkeypatch.setattr("filtrun.files.text.ROW_BYTES", 500)
    with pytest.raises(ValueError, match="line 2, has a row of over"):
        read_rows(model, saved(tmp_path, TEXT.replace("000,", '"000,', 1) + TEXT * 10))


def test_bytes_that_are_not_text_stop_a_fit_and_cost_a_prediction_one_cell(tmp_path, model):
    path = saved(tmp_path, TEXT.encode().replace(ROWS[3][4].encode(), b"4\xff0"))
    with pytest.raises(ValueError, match=r"line 4, is not utf-8.*--encoding"):
        read_training(path, "state")
    rows = read_rows(model, path)
    assert rows.features["price"].is_nan().arg_true().to_list() == [2]
    assert "line 4, is not utf-8" in rows.remarks[0]


def test_rows_that_r_has_named_are_read_by_the_model_that_was_fitted_on_such(tmp_path, model):
    named = [ROWS[0], *([str(i), *row] for i, row in enumerate(ROWS[1:]))]
    path = saved(tmp_path, named)
    assert_is_the_table(path, fitted(path))
    assert_is_the_table(saved(tmp_path, TEXT, "clean.csv"), fitted(path))
    with pytest.raises(ValueError, match=r"line 2.*starts with its name"):
        read_rows(model, path)


@pytest.mark.parametrize("form", ["NFC", "NFKC"])
def test_a_long_run_of_accents_is_normalized_without_pythons_quadratic_sort(monkeypatch, form):
    text = "ﬁe" + "\u0301" * 400 + "\u0316" * 400
    expected = unicodedata.normalize(form, text)
    monkeypatch.setattr(sources, "unicodedata", None)
    assert sources.normalized(text, form) == expected != text
    assert sources.folded(text) == sources.folded(expected)
