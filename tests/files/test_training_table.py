import numpy as np
import polars as pl
import pytest
from sheets import FEATURES, as_csv, log_rows, saved, with_commas

from filtrun.data import limits
from filtrun.files.columns import likely_code
from filtrun.files.read_options import ReadOptions
from filtrun.files.training_table import read_training

N = 60
RNG = np.random.default_rng(0)


def with_column(name, cells, rows=None):
    rows = rows or log_rows(N)
    return [[*row, cell] for row, cell in zip(rows, [name, *cells], strict=True)]


def with_labels(labels):
    rows = log_rows(N)
    return [rows[0], *([*row[:-1], labels[i % len(labels)]] for i, row in enumerate(rows[1:]))]


def test_a_numeric_column_with_stray_words_stays_numeric(tmp_path):
    rows = log_rows()
    rows[1][1], rows[2][1], rows[3][1], rows[4][8] = "ERR", "#DIV/0!", "NA", "?"
    table = read_training(saved(tmp_path, rows), " STATE")
    assert table.features.dtypes == [pl.Float64] * 7 + [pl.Categorical]
    assert table.features.null_count().row(0) == (3, 0, 0, 0, 0, 0, 0, 1)
    assert table.words == {"heat": 2}


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("n", range(N), "row IDs"),
        ("n", RNG.permutation(N) + 100, "row IDs"),
        ("Unnamed: 0", RNG.permutation(1000)[:N], "row IDs"),
        ("customerId", RNG.permutation(10**5)[:N], "row IDs"),
        ("ref", [f"A{i}" for i in range(N)], "IDs or free text"),
        ("when", [f"2024-01-{i % 5 + 1:02} 10:00" for i in range(N)], "timestamps"),
        ("when", [f"{i % 5 + 1}/2/2024" for i in range(N)], "timestamps"),
        ("log_time", 1.7e9 + RNG.random(N), "timestamps"),
        ("remark", [f"it made a noise {i} times" for i in range(N)], "free text"),
        ("spare", [""] * N, "empty"),
    ],
)
def test_what_cannot_be_a_feature_is_left_out_unless_asked_for(tmp_path, name, cells, reason):
    path = saved(tmp_path, with_column(name, cells))
    assert read_training(path, "state").left_out == {"id": "row IDs", name: reason}
    assert read_training(path, "state", use=[name]).features.columns == [*FEATURES, name]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("area", np.sort(RNG.permutation(10**5)[:N].reshape(2, -1)).ravel()),
        ("price index", RNG.permutation(10**5)[:N]),
        ("reaction_time", RNG.random(N)),
        ("site_id", RNG.integers(4, size=N)),
        ("country", [f"C{i % 25}" for i in range(N)]),
    ],
)
def test_a_feature_that_only_looks_like_an_id_is_kept(tmp_path, name, cells):
    assert name in read_training(saved(tmp_path, with_column(name, cells)), "state").features


def test_ignore_takes_names_lists_and_patterns_and_use_wins(tmp_path):
    path = saved(tmp_path, log_rows())
    table = read_training(path, "state", ignore=["HEAT,load", "*i*"], use=["spin"])
    assert table.features.columns == ["flow", "wear", "spin", "colour"]
    with pytest.raises(ValueError, match=r"--ignore 'heet' matches no column.*'heat'"):
        read_training(path, "state", ignore=["heet"])
    with pytest.raises(ValueError, match="No column"):
        read_training(path, "state", ignore=["*"])


@pytest.mark.parametrize(
    ("typed", "classes", "unlabelled"),
    [
        (["007", "None", "NA", "7"], {"007", "None", "NA", "7"}, 0),
        (["-1", "1", "1.0"], {-1, 1}, 0),
        (["0", "1", "NA"], {0, 1}, 20),
        (["yes", " no ", "", "?"], {"yes", "no"}, 30),
        (["caf\u00e9", "cafe\u0301", "tea"], {"café", "tea"}, 0),
    ],
)
def test_labels_stay_as_typed_and_rows_without_one_are_counted(
    tmp_path, typed, classes, unlabelled
):
    table = read_training(saved(tmp_path, with_labels(typed)), "state")
    assert set(table.labels.tolist()) == classes
    assert (table.unlabelled, table.features.height) == (unlabelled, N - unlabelled)


def test_classes_that_look_alike_are_pointed_out(tmp_path):
    table = read_training(saved(tmp_path, with_labels(["ok", "OK", "worn"])), "state")
    assert "'ok' and 'OK'" in table.remarks[0]


@pytest.mark.parametrize("target", ["heat", "load", "id"])
def test_a_continuous_target_is_told_that_it_is_no_class_label(tmp_path, target):
    with pytest.raises(ValueError, match=f"'{target}'.*not a class label"):
        read_training(saved(tmp_path, log_rows()), target)


def test_one_class_is_refused(tmp_path):
    with pytest.raises(ValueError, match="only the label 'ok'"):
        read_training(saved(tmp_path, with_labels(["ok"])), "state")


@pytest.mark.parametrize("separator", ",;\t")
def test_numbers_that_could_be_thousands_are_refused_until_the_mark_is_given(tmp_path, separator):
    rows = [["a", "b", "y"], *([f"{i % 7 + 1},234", i % 5, i % 2] for i in range(20))]
    rows[5][1] = "0.5"  # One cell does not settle it.
    path = saved(tmp_path, as_csv(rows, separator))
    with pytest.raises(ValueError, match=r"1,234 in column 'a'.*--decimal"):
        read_training(path, "y")
    assert read_training(path, "y", ReadOptions(decimal="point")).features[0, "a"] == 1234
    assert read_training(path, "y", ReadOptions(decimal="comma")).features[0, "a"] == 1.234


def test_without_a_header_columns_are_numbered(tmp_path):
    path = saved(tmp_path, as_csv(log_rows()[1:], ";"))
    table = read_training(path, "10", ReadOptions(no_header=True))
    assert table.features.columns == list("23456789")
    assert len(table.labels) == N


def test_a_row_of_data_is_not_taken_for_a_header_because_it_holds_the_target(tmp_path):
    with pytest.raises(ValueError, match="--no-header"):
        read_training(saved(tmp_path, "5,1,a\n2.5,3,b\n7,3,a\n4,4,b\n"), "3")


def test_two_targets_are_refused(tmp_path):
    with pytest.raises(ValueError, match="2 columns named 'state'"):
        read_training(saved(tmp_path, with_column("state", range(N))), "state")


@pytest.mark.parametrize("files", [1, 2])
@pytest.mark.parametrize("labels", [["-"], ["", "Smp"]])
def test_rows_of_units_are_skipped_and_counted(tmp_path, labels, files):
    header, *rows = log_rows()
    units = [["", "degC", "kg", "l/s", "€", "", "rpm", "1", "name", label] for label in labels]
    table = read_training(saved(tmp_path, [header, *units, *rows] * files), "state")
    clean = read_training(saved(tmp_path, [header, *rows * files]), "state")
    assert table.features.rows() == clean.features.rows()
    assert table.labels.tolist() == clean.labels.tolist()
    assert f"Skipped {len(units) * files} row" in table.remarks[0]


def test_a_first_row_of_dead_sensors_is_no_row_of_units(tmp_path):
    rows = log_rows()
    rows[1][1:8] = ["ERR"] * 7
    assert len(read_training(saved(tmp_path, rows), "state").labels) == N


def test_readings_off_the_scale_and_spaced_signs_are_numbers(tmp_path):
    cells = ["<5", "> 500", "+ 0.66", "- 0.08", "12"] * (N // 5)
    column = read_training(saved(tmp_path, with_column("m", cells)), "state").features["m"]
    assert column[:5].to_list() == [5, 500, 0.66, -0.08, 12]


def test_ranges_on_both_sides_of_a_number_stay_apart(tmp_path):
    rows = with_column("age", ["<40", ">=40"] * (N // 2), with_labels(["<0.5", ">1.5"]))
    table = read_training(saved(tmp_path, rows), "state")
    assert set(table.features["age"]) == {"<40", ">=40"}
    assert set(table.labels) == {"<0.5", ">1.5"}


def test_too_many_columns_are_refused_at_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "COLUMNS", 9)
    with pytest.raises(ValueError, match="10 columns is past the limit"):
        read_training(saved(tmp_path, as_csv(log_rows()) + "malformed\n"), "state")


def test_a_bad_weight_is_placed_among_all_rows_from_0(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("x,w,y\n1,1,a\n5,1,\n2,1,b\n3,-1,a\n")
    with pytest.raises(ValueError, match="'-1' in row 3, counted from 0"):
        read_training(path, "y", weight="w")


@pytest.mark.parametrize(
    ("spelling", "odd", "value"),
    [
        ("{}", "<1.1", 1.1),
        ("{}%", "(5 %)", -5),
        ("<{}", "≥ 7,5%", 7.5),
        ("$ {}.00", " $ -   ", 0),
        ("{},50 €", "- €", 0),
    ],
)
def test_percentages_bounds_and_accounting_zeros_are_a_targets_numbers(
    tmp_path, spelling, odd, value
):
    labels = [odd] * 3 + [spelling.format(i) for i in range(3, N)]
    table = read_training(saved(tmp_path, with_labels(labels)), "state", task=None)
    assert table.numeric and not table.unlabelled
    assert table.labels[:3].tolist() == [value] * 3
    assert np.floor(table.labels[3:]).tolist() == list(range(3, N))


@pytest.mark.parametrize(
    ("classes", "task", "told"), [(11, None, True), (10, None, False), (11, "classify", False)]
)
def test_over_ten_classes_that_are_numbers_may_be_a_quantity(tmp_path, classes, task, told):
    path = saved(tmp_path, with_labels([f"{5 * i}%" for i in range(classes)]))
    assert read_training(path, "state", task=task).maybe_quantity == told


@pytest.mark.parametrize("labels", [["ok", "worn"], [str(i * i) for i in range(28)]])
def test_skipped_targets_are_quoted(tmp_path, labels):
    cells = [*(labels * 14)[:28], "n/a", ""]
    table = read_training(saved(tmp_path, with_labels(cells)), "state", task=None)
    assert table.unlabelled == 4
    assert table.remarks == ["Targets that were skipped: 'n/a' (2)."]


@pytest.mark.parametrize(
    ("rest", "repeated", "is_code"),
    [
        (RNG.normal(5, 1, 500), -999, True),
        (RNG.uniform(0, 2000, 500), -999, True),
        (RNG.uniform(950, 1050, 500), 9999, True),
        (RNG.poisson(3, 500), 99, True),
        (RNG.integers(2, size=500), -9, True),
        (RNG.uniform(50, 150, 50), 0, False),
        (RNG.uniform(-1010, -1000, 50), 0, False),
        (RNG.uniform(1000, 1010, 50), 5, False),
        (RNG.uniform(50, 150, 500), -0.5, False),
        (np.repeat([0, 50, 100], 100), 150, False),
        (np.zeros(500), 100, False),
        (RNG.lognormal(0, 2, 500).clip(max=99), 100, False),
        (RNG.integers(11, size=500), -1, False),
    ],
)
def test_a_far_repeated_value_is_a_likely_code_and_an_idle_one_is_not(rest, repeated, is_code):
    assert likely_code(np.append(rest, [repeated] * 400)) == (repeated if is_code else None)
    assert likely_code(np.append(rest, repeated)) is None


def test_a_code_in_a_file_with_decimal_commas_is_read_as_its_cells_are(tmp_path):
    rows = with_commas(with_labels(["-9.999", "9,999", *map(str, range(100, 158))]))
    rows[1][-1] = rows[3][1] = "-9.999"
    rows[4][1] = "-9,999"
    path = saved(tmp_path, as_csv(rows, ";"))
    table = read_training(path, "state", task=None, missing=["-9999", "9999"])
    assert table.labels[:2].tolist() == [9.999, 100]
    assert table.features["heat"][1:3].to_list() == [None, -9.999]


def test_a_code_that_takes_one_of_two_classes_is_named_as_the_cause(tmp_path):
    with pytest.raises(ValueError, match="--missing makes '0' no label"):
        read_training(saved(tmp_path, with_labels(["0", "1"])), "state", missing=["0"])
