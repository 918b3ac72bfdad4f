"""The guarantee, from the file to the answer."""

import csv
import io
import tracemalloc
from zipfile import ZipFile

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet
from sheets import (
    FEATURES,
    HEADER,
    as_csv,
    fitted,
    log_rows,
    saved,
    set_block_size,
    unchecked_text,
    with_commas,
)

from filtrun.files.read_options import ReadOptions
from filtrun.jobs.predicting import predict_file

TRIALS = 15
HOSTILE_TEXT = [
    *["", " ", "1,234", "1.234", "1,5", "1e308", "-inf", "ERR", "=1+1", '"', ' "', "\n", "\r"],
    *["\0", "\ufeff", '\ufeff"', "\x1f", "PAR1", "sep=;", "x^", "red", "<5", "a" * 200_000],
    *(f"\n{mark}" for mark in ",;\t|"),
    *(f'"{mark}' for mark in ",;\t|"),
    *(mark.join("9" * count) for mark in ",;\t|" for count in (8, 10, 40)),
    *(f"\n{mark.join(HEADER)}\n" for mark in ",;\t"),
]
# Bytes that are not text, as Python holds them.
BAD_BYTES = ["\udcff", "\udcc3", '\udce2"', "\udcff\udcfe1", "\udced\udca0\udc80"]
# What only a workbook can hold: errors, and dates that no calendar has.
SHEET_CELLS = [("error", "#SPILL!"), ("error", "#DIV/0!"), ("date", -1e18), ("date", 1e300)]


def as_bytes(text):
    return text.encode(errors="surrogateescape")


def text_file(name, separator, header=True, spell=list, change=list):
    def write(folder, rows):
        rows = change(rows) if header else rows[1:]
        return saved(folder, as_bytes(as_csv(rows, separator)), name)

    return write, spell, ReadOptions(no_header=not header), BAD_BYTES


def parquet_file(folder, rows):
    columns = {
        name: unchecked_text([as_bytes(cell) for cell in cells])
        for name, *cells in zip(*rows, strict=True)
    }
    parquet.write_table(pa.table(columns), folder / "log.parquet")
    return folder / "log.parquet"


def parquet_folder(folder, rows):
    (folder / "log").mkdir(exist_ok=True)
    for number, part in enumerate([rows[1:2], rows[2:]]):
        parquet_file(folder, [rows[0], *part]).replace(folder / "log" / f"{number}.parquet")
    return folder / "log"


def workbook(folder, rows):
    with xlsxwriter.Workbook(stream := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for i, row in enumerate(rows):
            for j, cell in enumerate(row):
                match cell:
                    case ("error", name):
                        sheet.write_formula(i, j, "=1/0", None, name)
                    case ("date", days):
                        sheet.write_number(i, j, days, book.add_format({"num_format": 14}))
                    case _:
                        sheet.write_string(i, j, cell)
    # XlsxWriter takes an error that it does not know for text.
    with ZipFile(stream) as old, ZipFile(folder / "log.xlsx", "w") as new:
        for part in old.namelist():
            new.writestr(part, old.read(part).replace(b't="str"', b't="e"'))
    return folder / "log.xlsx"


def with_row_names(rows):
    return [rows[0], *([f"r{i}", *row] for i, row in enumerate(rows[1:]))]


FORMS = {
    "commas": text_file("log.csv", ","),
    "decimal commas": text_file("log.csv", ";", spell=with_commas),
    "tabs, no header": text_file("log.txt", "\t", header=False),
    "commas, no header": text_file("log.csv", ",", header=False),
    "decimal commas, no header": text_file("log.csv", ";", header=False, spell=with_commas),
    "row names": text_file("log.csv", ",", change=with_row_names),
    "parquet": (parquet_file, list, ReadOptions(), BAD_BYTES),
    "parquet folder": (parquet_folder, list, ReadOptions(), BAD_BYTES),
    "workbook": (workbook, list, ReadOptions(), SHEET_CELLS),
}


def answers(model, path, options=None):
    predict_file(model, path, path.with_name("out.csv"), options)
    with path.with_name("out.csv").open(newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fitted(saved(tmp_path_factory.mktemp("predicting"), log_rows()))


@pytest.mark.parametrize("form", FORMS)
def test_nothing_in_a_radius_of_cells_moves_a_label_or_another_row(tmp_path, form):
    write, spell, options, special = FORMS[form]
    target = "10" if options.no_header else "state"
    model = fitted(write(tmp_path, spell(log_rows())), target, options)
    rng = np.random.default_rng(0)

    def hostile():
        noise = "".join(map(chr, rng.integers(1, 128, size=6)))
        cells = [HOSTILE_TEXT, HOSTILE_TEXT, special, [noise]][rng.integers(4)]
        return cells[rng.integers(len(cells))]

    for count in (1, 5):
        # With only the features, a hostile cell can be the first of the file or the last.
        clean = [row[1:-1] for row in spell(log_rows(count, seed=1))]
        before = answers(model, write(tmp_path, clean), options)[1:]
        assert len(before) == count
        assert min(int(row[-1]) for row in before) >= 2
        for _ in range(TRIALS):
            rows = [list(row) for row in clean]
            attacked = rng.permutation(count)[:3]
            for row in attacked:
                for column in rng.permutation(len(FEATURES))[: int(before[row][-1])]:
                    rows[1 + row][column] = hostile()
            after = answers(model, write(tmp_path, rows), options)[1:]
            assert [row[:-1] for row in after] == [row[:-1] for row in before]
            assert all(after[row] == before[row] for row in range(count) if row not in attacked)


def test_the_answers_are_those_of_the_library_in_order(tmp_path, model, monkeypatch):
    set_block_size(monkeypatch, 500)
    rows = log_rows(100, seed=2)
    path = saved(tmp_path, rows)
    certificate = model.certify(pl.read_csv(path)[FEATURES])
    expected = zip(rows[1:], certificate.label, certificate.radius, strict=True)
    assert answers(model, path) == [
        ["id", "state", "label", "radius"],
        *([row[0], row[-1], label, str(radius)] for row, label, radius in expected),
    ]


def test_a_carried_column_gives_way_to_the_answers(tmp_path, model):
    rows = log_rows(2)
    rows[0][0], rows[0][-1] = "Radius", "label"
    header = answers(model, saved(tmp_path, rows))[0]
    assert header == ["input_Radius", "input_label", "label", "radius"]


def test_no_rows_give_only_a_header(tmp_path, model):
    assert answers(model, saved(tmp_path, [FEATURES])) == [["label", "radius"]]


def test_ten_times_the_rows_take_the_same_memory(tmp_path, model, monkeypatch):
    set_block_size(monkeypatch, 2**15)
    header, *rows = log_rows(100)
    peaks = []
    for copies in (30, 30, 300):
        path = saved(tmp_path, as_csv([header]) + as_csv(rows) * copies)
        tracemalloc.start()
        assert predict_file(model, path, tmp_path / "out.csv").rows == 100 * copies
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert np.divide(peaks[2], peaks[1]) < 1.3
