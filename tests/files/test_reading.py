import numpy as np
import pytest
from sheets import FEATURES, as_csv, fitted, log_rows, saved, with_commas

from filtrun import ClippedClassifier
from filtrun.files import delimited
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
    assert read.columns[:3] == ["STATE", "colour", "tilt"]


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
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block)
    header, first, second = log_rows(2)
    empty = [[""] * 10] * 30
    rows = [header, first, [], *empty, ["NA", *[""] * 9], second, *empty]
    read = read_rows(model, saved(tmp_path, rows))
    assert read.others["id"].to_list() == ["000", *[None] * 30, "NA", "001"]
    assert read.remarks[0] == "Skipped 30 empty rows at the end."


def test_a_number_with_two_readings_takes_the_one_in_its_training_range(tmp_path, model):
    rows = log_rows(1)
    rows[1][2] = rows[1][3] = "5,250"
    path = saved(tmp_path, rows)
    assert read_rows(model, path).features["load", "flow"].row(0) == (5250, 5.25)
    stated = read_rows(model, path, ReadOptions(decimal="point"))
    assert stated.features["load", "flow"].row(0) == (5250, 5250)


def test_a_number_with_both_readings_in_range_is_reported(tmp_path):
    rows = log_rows()
    rows[1][4] = "0.5"
    model = fitted(saved(tmp_path, rows))
    rows[1][4] = "4,250"
    read = read_rows(model, saved(tmp_path, rows))
    assert read.features[0, "price"] == 4250
    assert "'4,250' (--decimal settles it): 1 cell" in read.remarks[0]


@pytest.mark.parametrize("columns", [slice(None), slice(-1), slice(1, -1)])
def test_without_a_header_the_width_tells_which_columns_are_there(tmp_path, model, clean, columns):
    path = saved(tmp_path, as_csv([row[columns] for row in log_rows()[1:]], "\t"))
    assert read_rows(model, path, NO_HEADER).features.equals(clean)


def test_without_a_header_another_width_is_an_error(tmp_path, model):
    with pytest.raises(ValueError, match="reads 8 or 9 or 10"):
        read_rows(model, saved(tmp_path, [[*row, 1] for row in log_rows()[1:]]), NO_HEADER)


def test_cells_do_not_choose_between_two_separators_that_fit(tmp_path, model, clean):
    path = saved(
        tmp_path, as_csv([[f"{r[0]},a", *r[1:]] for r in with_commas(log_rows()[1:])], ";")
    )
    with pytest.raises(ValueError, match="--separator"):
        read_rows(model, path, NO_HEADER)
    assert read_rows(model, path, ReadOptions(True, separator=";")).features.equals(clean)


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
