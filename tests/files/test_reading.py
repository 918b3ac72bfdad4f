import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sheets import FEATURES, as_csv, fitted, log_rows, saved, set_block_size, with_commas

from filtrun import ClippedClassifier, load, save
from filtrun.data.tables import as_table
from filtrun.files.read_options import ReadOptions
from filtrun.files.reading import read_rows

NO_HEADER = ReadOptions(no_header=True)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fitted(saved(tmp_path_factory.mktemp("reading"), log_rows()))


@pytest.fixture
def clean(tmp_path, model):
    return read_rows(model, saved(tmp_path, log_rows())).features


def test_columns_match_in_any_order_case_and_padding(tmp_path, model, clean):
    rows = [[*row[::-1], "x", "y"] for row in log_rows()]
    rows[0] = [*(f" {name.upper()} " for name in rows[0][:-2]), "note", "note"]
    read = read_rows(model, saved(tmp_path, rows))
    assert read.features.equals(clean)
    assert read.others.columns == ["STATE", "ID", "note", "note_2"]


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("header", [",b,c,d", "a,b,c,", "a,,,d,e", " ,b,c,d", "a,a,a", "a,a ,c"])
def test_a_model_fitted_in_python_reads_the_file_that_its_frame_came_from(
    tmp_path, library, header
):
    X = np.random.default_rng(0).normal(size=(40, header.count(",") + 1)).round(3)
    path = tmp_path / "odd.csv"
    np.savetxt(path, X, "%.3f", ",", header=header, comments="")
    frame = library.read_csv(path)
    model = ClippedClassifier(budget=1).fit(frame, X.sum(axis=1) > 0)
    np.testing.assert_array_equal(read_rows(model, path).features, X)
    pq.write_table(pa.table(list(X.T), list(frame.columns)), tmp_path / "odd.parquet")
    np.testing.assert_array_equal(read_rows(model, tmp_path / "odd.parquet").features, X)


def test_words_and_a_dead_sensor_are_missing_cells_and_are_counted(tmp_path, model):
    rows = log_rows(5)
    for row in rows[1:]:
        row[1] = "#DIV/0!"
    rows[1][2], rows[2][3], rows[3][8] = "ERR", "n/a", "mauve"
    read = read_rows(model, saved(tmp_path, rows))
    assert read.features["heat"].is_nan().all()
    assert read.remarks == (
        "Missing: 1 cell, in flow (1).",
        "Not a number, such as '#DIV/0!', and so missing: 6 cells, in heat (5), load (1).",
        "Not a known category, such as 'mauve', and so missing: 1 cell, in colour (1).",
        "No reading at all in: heat.",
    )


def test_an_absent_or_doubled_column_is_an_error_that_names_it(tmp_path, model):
    with pytest.raises(ValueError, match="no column 'heat'"):
        read_rows(model, saved(tmp_path, [row[2:] for row in log_rows()]))
    with pytest.raises(ValueError, match="2 columns named 'heat'"):
        read_rows(model, saved(tmp_path, [[*row, row[1]] for row in log_rows()]))


def test_a_file_in_which_no_feature_can_be_read_is_an_error(tmp_path, model):
    rows = [log_rows()[0], ["1", *["ERR"] * 8, "ok"]]
    with pytest.raises(ValueError, match=r"No feature.*'ERR'"):
        read_rows(model, saved(tmp_path, rows))


@pytest.mark.parametrize("block", [80, 2**20])
def test_rows_without_readings_are_rows_and_blank_lines_are_not(
    tmp_path, model, monkeypatch, block
):
    set_block_size(monkeypatch, block)
    header, first, second = log_rows(2)
    empty = [[""] * 10] * 30
    rows = [header, first, [], *empty, ["NA", *[""] * 9], second, *empty]
    read = read_rows(model, saved(tmp_path, rows))
    assert read.others["id"].to_list() == ["000", *[None] * 30, "NA", "001"]
    assert read.remarks[0] == "Skipped 30 empty rows at the end."


def test_a_number_with_two_readings_goes_by_the_mark_and_never_by_its_size(tmp_path, model):
    rows = log_rows(1)
    rows[1][2] = rows[1][3] = "5,250"
    read = read_rows(model, saved(tmp_path, rows))
    assert read.features["load", "flow"].row(0) == (5250, 5250)
    assert "'5,250' (--decimal settles it): 2 cells" in read.remarks[0]
    stated = read_rows(model, saved(tmp_path, rows), ReadOptions(decimal="comma"))
    assert stated.features["load", "flow"].row(0) == (5.25, 5.25)
    assert not stated.remarks


def test_a_cell_means_the_same_in_python_and_in_a_file(tmp_path, model):
    spellings = ["−12", "1,5", "<5", "> 500", "+ 0.08", "1,234", "1.234,5", "(3)", "3,5 €", "TRUE"]
    spellings += ["1_000", "ERR", "n/a", "-inf", "1e999", " 7 ", "１２", "12 kg", "0x10", "nan"]
    rows = [[cell, *log_rows(1)[1][2:-1]] for cell in spellings]
    frame = pl.DataFrame(rows, FEATURES, orient="row")
    frame.write_parquet(tmp_path / "log.parquet")
    in_python = model.schema_.encode(as_table(frame))
    assert in_python[:6, 0].tolist() == [-12, 1.5, 5, 500, 0.08, 1234]
    for path in (saved(tmp_path, [FEATURES, *rows]), tmp_path / "log.parquet"):
        in_file = model.schema_.encode(as_table(read_rows(model, path).features))
        np.testing.assert_array_equal(in_file, in_python)


@pytest.mark.parametrize("codes", [("1.1", "1.10"), ("007", "7"), (str(2**53), str(2**53 + 1))])
@pytest.mark.parametrize("third", ["other", "2"])
def test_codes_that_are_equal_as_numbers_stay_two_categories(tmp_path, codes, third):
    rows = log_rows()
    for i, row in enumerate(rows[1:]):
        row[8] = [*codes, third][i % 3]
    model = fitted(saved(tmp_path, rows))
    features = read_rows(model, tmp_path / "table.csv").features
    assert features["colour"].to_list() == [row[8] for row in rows[1:]]
    assert len(set(model.schema_.encode(as_table(features))[:, -1])) == 3


@pytest.mark.parametrize("tick", ["x", "1", "1,0"])
def test_tick_boxes_are_features_and_a_row_without_a_tick_is_a_row(tmp_path, tick):
    header = [*"abcdefg", "state"]
    rows = [[*[tick if i % 2 else ""] * 7, i % 2] for i in range(40)]
    model = fitted(saved(tmp_path, [header, *rows]))
    ticks = read_rows(model, saved(tmp_path, [header[:-1], [tick] * 7, [""] * 7]))
    assert model.predict(ticks.X).tolist() == [1, 0]
    assert model.certify(ticks.X).radius.min() >= 2


def test_repeated_names_are_numbered_alike_when_fitting_and_predicting(tmp_path, clean):
    rows = log_rows()
    rows[0][3] = "heat"
    path = saved(tmp_path, rows)
    assert read_rows(fitted(path), path).features.equals(clean.rename({"flow": "heat_2"}))


@pytest.mark.parametrize("columns", [slice(None), slice(-1), slice(1, -1)])
def test_without_a_header_the_width_tells_which_columns_are_there(tmp_path, model, clean, columns):
    path = saved(tmp_path, as_csv([row[columns] for row in log_rows()[1:]], "\t"), "a.tsv")
    assert read_rows(model, path, NO_HEADER).features.equals(clean)


def test_without_a_header_another_width_is_an_error(tmp_path, model):
    with pytest.raises(ValueError, match="reads 8 or 9 or 10"):
        read_rows(model, saved(tmp_path, [[*row, 1] for row in log_rows()[1:]]), NO_HEADER)


def test_without_a_header_the_cells_never_choose_the_separator(tmp_path, model, clean):
    path = saved(tmp_path, as_csv(log_rows()[1:], ";"))
    with pytest.raises(ValueError, match="--separator"):
        read_rows(model, path, NO_HEADER)
    assert read_rows(model, path, ReadOptions(True, separator=";")).features.equals(clean)

    row = log_rows(1)[1]
    row[1] = ",".join("9" * 10)
    read = read_rows(model, saved(tmp_path, as_csv([row], "\t"), "a.tsv"), NO_HEADER)
    assert read.features.drop("heat").equals(clean.drop("heat").head(1))


def test_without_a_header_a_title_is_an_error_with_its_line(tmp_path, model):
    with pytest.raises(ValueError, match="line 1, has 1 cell"):
        read_rows(model, saved(tmp_path, [["|from rig 2"], *log_rows()[1:]]), NO_HEADER)


def test_a_model_that_was_fitted_on_an_array_reads_by_position(tmp_path, clean):
    X = clean[FEATURES[:-1]].to_numpy()
    model = ClippedClassifier().fit(X, np.arange(len(X)) % 2)
    np.testing.assert_array_equal(read_rows(model, saved(tmp_path, X.tolist()), NO_HEADER).X, X)


def test_labels_are_matched_to_the_classes_and_a_new_one_is_kept(tmp_path, model):
    rows = log_rows(4)
    rows[1][-1], rows[2][-1], rows[3][-1] = " OK", "", "broken"
    read = read_rows(model, saved(tmp_path, rows), labelled=True)
    assert read.labels.tolist() == ["ok", "broken", "worn"]
    assert read.others["id"].to_list() == ["000", "002", "003"]


def test_labels_of_another_task_are_an_error(tmp_path, model):
    with pytest.raises(ValueError, match="classes are ok, worn"):
        read_rows(model, saved(tmp_path, log_rows()), labelled=True, target="id")


def test_text_in_python_has_the_decimal_mark_of_the_training_file(tmp_path, model):
    header, *rows = with_commas(log_rows())
    text = "\n".join(";".join(row) for row in [header, *rows])
    save(fitted(saved(tmp_path, text)), tmp_path / "model")
    comma_model = load(tmp_path / "model")

    def read(model, cell):
        frame = pl.DataFrame({name: [cell] for name in FEATURES})
        return model.schema_.encode(as_table(frame))[0, 0]

    assert read(comma_model, "1,234") == read(comma_model, "1.234") == 1.234
    assert read(model, "1,234") == 1234


def test_a_long_run_of_accents_never_reaches_pythons_quadratic_sort(tmp_path, monkeypatch):
    normalize = unicodedata.normalize

    def only_short(form, text):
        assert len(text) < 1000
        return normalize(form, text)

    monkeypatch.setattr(unicodedata, "normalize", only_short)
    accents = "a" + "\u0301" * 1000 + "\u0316" * 1000
    rows = log_rows()
    for row in rows[1::2]:
        row[-2:] = [accents, accents]
    path = saved(tmp_path, rows)
    model = fitted(path)
    read = read_rows(model, path, labelled=True)
    assert not read.remarks
    assert set(read.labels) == set(model.classes_)
