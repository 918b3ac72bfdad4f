"""The guarantee, from the file to the answer."""

import csv
import tracemalloc

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sheets import FEATURES, HEADER, as_csv, fitted, log_rows, saved, with_commas

from filtrun.files import delimited
from filtrun.files.read_options import ReadOptions
from filtrun.jobs.predicting import predict_file

HOSTILE = [
    *["", "1,234", "1.234", "1,5", "1e308", "-inf", "ERR", "=1+1", '"', "\n", "\r", "\0", "\x1f"],
    *["\ufeff", "PAR1", "sep=;", "x^", "red", "a" * 200_000],
    *(f"\n{mark}" for mark in ",;\t|"),
    *(f'"{mark}' for mark in ",;\t|"),
    *(mark * count for mark in ",;\t|" for count in (7, 9, 40)),
    *(f"\n{mark.join(HEADER)}\n" for mark in ",;\t"),
]
TEXTS = st.sampled_from(HOSTILE) | st.text(max_size=8)
FORMS = {
    "commas": (",", list, False),
    "decimal commas": (";", with_commas, False),
    "tabs, no header": ("\t", list, True),
    "commas, no header": (",", list, True),
    "decimal commas, no header": (";", with_commas, True),
}


def answers(model, path, options=None):
    predict_file(model, path, path.with_name("out.csv"), options)
    with path.with_name("out.csv").open(newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fitted(saved(tmp_path_factory.mktemp("predicting"), log_rows()))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [1, 4])
def test_no_text_in_a_radius_of_cells_moves_a_label_or_another_row(tmp_path, form, count):
    separator, spell, no_header = FORMS[form]
    options, start = ReadOptions(no_header), int(no_header)

    def file(rows):
        return saved(tmp_path, as_csv(rows[start:], separator))

    model = fitted(file(spell(log_rows())), "10" if no_header else "state", options)
    clean = spell(log_rows(count, seed=1))
    before = answers(model, file(clean), options)
    assert min(int(row[-1]) for row in before[1:]) >= 2

    @settings(max_examples=25)
    @given(
        st.integers(1, count), st.permutations(range(1, 9)), st.lists(TEXTS, min_size=4, max_size=4)
    )
    def check(row, columns, texts):
        rows = [list(each) for each in clean]
        for column, text in zip(columns[: int(before[row][-1])], texts, strict=False):
            rows[row][column] = text
        after = answers(model, file(rows), options)
        assert after[row][:-1] == before[row][:-1]
        assert after[:row] + after[row + 1 :] == before[:row] + before[row + 1 :]

    check()


def test_the_answers_are_those_of_the_library_in_order(tmp_path, model, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 500)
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
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2**15)
    header, *rows = log_rows(100)
    peaks = []
    for copies in (30, 30, 300):
        path = saved(tmp_path, as_csv([header]) + as_csv(rows) * copies)
        tracemalloc.start()
        assert predict_file(model, path, tmp_path / "out.csv").rows == 100 * copies
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert np.divide(peaks[2], peaks[1]) < 1.3
