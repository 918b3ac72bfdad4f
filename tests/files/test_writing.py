import csv

import polars as pl
import pytest
from sheets import fitted, log_rows, saved

from filtrun.files.reading import read_rows
from filtrun.files.writing import check_output, write_csv


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-1+cmd|x"]
    harmless = ["-1", "+1.5e-3", "-1,5", "007", "a=b", "-", 'say "x",\ny']
    write_csv(pl.DataFrame({"=name": formulas + harmless, "n": -1}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as stream:
        header, *rows = csv.reader(stream)
    assert header == ["'=name", "n"]
    assert rows == [[cell, "-1"] for cell in [*(f"'{each}" for each in formulas), *harmless]]


def test_a_category_or_name_that_was_defused_is_read_back(tmp_path):
    rows = [
        [cell.replace("red", "-red").replace("heat", "@heat") for cell in r] for r in log_rows()
    ]
    model = fitted(saved(tmp_path, rows))
    features = read_rows(model, tmp_path / "table.csv").features
    write_csv(features, tmp_path / "out.tsv")
    assert read_rows(model, tmp_path / "out.tsv").features.equals(features)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failure_midway_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    def frames():
        yield pl.DataFrame({"a": [1]})
        raise failure

    out = saved(tmp_path, "old")
    with pytest.raises(type(failure)):
        write_csv(frames(), out)
    assert (out.read_text(), list(tmp_path.iterdir())) == ("old", [out])


def test_an_input_is_not_written_over_under_any_name(tmp_path):
    data = saved(tmp_path, "a\n1\n")
    (tmp_path / "soft.csv").symlink_to(data)
    (tmp_path / "hard.csv").hardlink_to(data)
    for name in ("table.csv", "soft.csv", "hard.csv"):
        with pytest.raises(ValueError, match="is an input"):
            check_output(tmp_path / name, None, data)
