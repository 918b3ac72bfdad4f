"""The guarantee, from the file to the answer."""

import csv
import io
import json
import tracemalloc
from zipfile import ZipFile

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from odd_cells import FAR_TEXT, negated
from pyarrow import parquet
from sheets import (
    FEATURES,
    HEADER,
    as_csv,
    fitted,
    log_frame,
    log_rows,
    saved,
    set_block_size,
    unchecked_text,
    with_commas,
)

from filtrun import EvidenceClassifier
from filtrun.files.read_options import ReadOptions
from filtrun.files.reading import read_rows
from filtrun.files.training_table import read_training
from filtrun.jobs.prediction import predict_file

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


def json_lines(folder, rows):
    objects = (json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:])
    return saved(folder, "\n".join(objects), "log.jsonl")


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
                    case float():
                        sheet.write_number(i, j, cell)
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
    "JSON Lines": (json_lines, list, ReadOptions(), [*BAD_BYTES, [1, {}], 10**400, None]),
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


@pytest.mark.parametrize("form", FORMS)
def test_no_number_in_the_allowed_direction_moves_a_label(tmp_path, form):
    write, spell, options, _ = FORMS[form]
    rng = np.random.default_rng(0)
    # A gap speaks for "ok", so a number that is read as one moves a "worn" label.
    training = log_rows(120)
    for row in training[1::2]:
        row[1:8] = [cell if rng.random() < 0.6 else "" for cell in row[1:8]]
    target = "10" if options.no_header else "state"
    table = read_training(write(tmp_path, spell(training)), target, options)
    ways = ["up", "down"] * 3 + ["up"]
    model = EvidenceClassifier(budget=2, components=1, directions=dict(enumerate(ways)))
    model.fit(table.features, table.labels).file_form_ = table.form

    far_cells = FAR_TEXT + ([3.5e38, 1e308] if write is workbook else [])
    header, _, worn = (row[1:-1] for row in spell(log_rows(2, seed=1)))
    *_, label, radius = answers(model, write(tmp_path, [header, worn, worn]), options)[1]
    assert int(radius) >= 2
    rows = [header]
    for far in far_cells * 3:
        rows.append(list(worn))
        for j in rng.permutation(len(ways))[: int(radius)]:
            rows[-1][j] = far if ways[j] == "up" else negated(far)
    path = write(tmp_path, rows)
    assert [row[-2] for row in answers(model, path, options)[1:]] == [label] * (len(rows) - 1)
    assert not np.isnan(read_rows(model, path, options).features[:, :7].to_numpy()).any()


@pytest.mark.parametrize(
    ("kind", "far"),
    [(pa.uint64(), 2**64 - 1), (pa.decimal128(38), 10**37), (pa.decimal256(76), -(10**75))],
    ids=str,
)
def test_the_longest_numbers_of_parquet_keep_their_size(tmp_path, model, kind, far):
    table = log_frame(log_rows(1)).drop("heat").to_arrow()
    parquet.write_table(table.append_column("heat", pa.array([far], kind)), tmp_path / "a.parquet")
    assert read_rows(model, tmp_path / "a.parquet").features["heat"].to_list() == [float(far)]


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
    for copies in (100, 100, 1000):
        path = saved(tmp_path, as_csv([header]) + as_csv(rows) * copies)
        tracemalloc.start()
        assert predict_file(model, path, tmp_path / "out.csv").rows == 100 * copies
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # The threads hold two batches or three, by chance. Keeping the answers would take far more.
    assert np.divide(peaks[2], peaks[1]) < 2
