import io
import re
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import blobs, mixed_frame, mixed_readings

import filtrun
from filtrun import ClippedClassifier, FilTrunClassifier, FilTrunRegressor, theory
from filtrun.cli.app import run

SAVED = Path(__file__).parent.parent / "models" / "format2"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def explained(capsys, row=0, model="model", data="data.csv"):
    assert run(["explain", str(model), str(data), "--row", str(row)]) == 0
    printed = capsys.readouterr()
    assert not printed.err
    return printed.out


def of_row(capsys, model, row):
    """What is printed for one row of a model that was fitted on an array."""
    filtrun.save(model, "model")
    pl.DataFrame([[*row, "a"]], [*model.schema_.labels, "id"], orient="row").write_csv("data.csv")
    return explained(capsys)


def printed_change(text):
    """The new text of each column, as the last table has it."""
    table = re.search(r"Changed to *\n(.*?)\n\n", text, re.S)
    lines = [re.split(r"  +", line.strip()) for line in table[1].splitlines()] if table else []
    return {line[-3]: None if line[-1] in ("(missing)", "(blank)") else line[-1] for line in lines}


def predicted(capsys, model, data, row, changes, separator=","):
    """What `filtrun predict` says of a row, with each of some changes typed in."""
    cells = pl.read_csv(data, infer_schema=False, separator=separator)
    rows = [cells.row(row, named=True) | change for change in changes]
    pl.DataFrame(rows, cells.schema).write_csv("typed.csv", separator=separator)
    assert run(["predict", str(model), "typed.csv"]) == 0
    return pl.read_csv(io.StringIO(capsys.readouterr().out), infer_schema=False)


@pytest.mark.parametrize("kind", ["evidence", "saturating", "clipped", "filtrun"])
def test_the_printed_change_moves_the_label_and_no_cell_of_it_is_needless(capsys, kind):
    model, data = SAVED / f"{kind}.filtrun", SAVED / "rows.csv"
    moved = 0
    for row in range(0, 24, 6):
        text = explained(capsys, row, model, data)
        change = printed_change(text)
        parts = [dict(part) for part in combinations(change.items(), max(len(change) - 1, 0))]
        answers = predicted(capsys, model, data, row, [{}, change, *parts])
        before, after, *fewer = answers["label"]
        radius = int(answers["radius"][0])
        assert f"Label: {before}\n" in text and f"Radius: {radius} of " in text
        if change:
            moved += 1
            assert after != before and f"the label is {after}." in text
            assert set(fewer) == {before}
            size = int(re.search(r"Smallest change found.*?: (\d+)", text)[1])
            assert size > radius and ("That is proved" in text) == (size == radius + 1)
    assert moved >= 2


@pytest.mark.parametrize("kind", ["evidence_regressor", "filtrun_regressor"])
def test_a_regressors_printed_change_gives_the_printed_value_inside_the_band(capsys, kind):
    model, data = SAVED / f"{kind}.filtrun", SAVED / "rows.csv"
    for row in (0, 9):
        text = explained(capsys, row, model, data)
        answers = predicted(capsys, model, data, row, [{}, printed_change(text)])
        before, after = answers["value"].cast(float)
        low, high = map(float, re.search(r"Band: (\S+) to (\S+)\. ", text).groups())
        assert low <= float(answers["low"][0]) <= after <= float(answers["high"][0]) <= high
        assert float(re.search(r"Value: (\S+)", text)[1]) == pytest.approx(before, rel=1e-3)
        assert float(re.search(r"value is (\S+),", text)[1]) == pytest.approx(after, rel=1e-3)
        assert after != before


def test_a_value_that_cannot_move_is_said_to_be_proved(capsys):
    text = explained(capsys, 1, SAVED / "evidence_regressor.filtrun", SAVED / "rows.csv")
    assert "Band: that value alone." in text
    assert "No change within the budget moves the value. That is proved." in text


def test_a_regressors_change_is_as_bad_as_its_attack_and_a_narrow_band_shows(capsys):
    frame, y = mixed_readings()
    model = FilTrunRegressor(1).fit(frame, 1e5 + y / 1000)
    filtrun.save(model, "model")
    frame.to_csv("data.csv", index=False)
    text = explained(capsys, 3)
    move = float(re.search(r"a move of (\S+)\.\n", text)[1])
    assert move == pytest.approx(model.attack(frame).label[3] - model.predict(frame)[3], rel=2e-3)
    low, high = re.search(r"Band: (\S+) to (\S+)\. ", text).groups()
    assert low != high


def test_the_units_on_each_side_are_listed_with_their_readings(capsys):
    model = FilTrunClassifier.from_mixture(theory.GaussianMixture([1] * 5), 1, keep="all")
    text = re.sub(" +", " ", of_row(capsys, model, [-0.5, 2, 3, 4, -1000]))
    assert "Label: 1\nRunner-up: -1, behind by 4.5\nRadius: 0 of 5 columns." in text
    assert "For 1 Evidence Reading\nx2 +3 3 \nx1 +2 2 \n" in text
    assert "For -1 Evidence Reading\nx0 -0.5 -0.5 \n" in text
    assert "can decide: x3, x4." in text


def test_a_threshold_moves_the_label_that_is_explained(capsys):
    model = FilTrunClassifier.from_mixture(theory.GaussianMixture([1] * 5), 1, keep="all")
    text = of_row(capsys, model.with_threshold(13), [1, 2, 3, 4, 5])
    assert "Label: -1\nRunner-up: 1, behind by 4\n" in text
    assert "+13, is from the model's constant and its threshold of 13." in text
    assert len(printed_change(text)) == 2


def test_lost_cells_are_named_and_prove_nothing(capsys):
    model = ClippedClassifier(1).fit(*blobs(60, 3))
    text = of_row(capsys, model, [None, None, None])
    assert "Lost: 3 cells, missing or unreadable, in x0, x1, x2." in text
    assert "guarantees nothing" in text and "exists" not in text
    assert "may give another label" in text and "allows for any reading" not in text
    assert printed_change(text)


def test_trusted_columns_stay_and_can_make_a_label_immovable(capsys):
    X, y = blobs(200, 5)
    X[:, 0] += 3 * y
    model = ClippedClassifier(1, trusted=[0]).fit(X, y)
    text = of_row(capsys, model, [500.0, 0, 0, 0, 0])
    assert "Trusted, and so taken to be right: x0 = 500." in text
    assert "No change that moves the label exists, with the trusted columns as they are." in text
    change = printed_change(of_row(capsys, model, [X[:, 0].mean(), 0, 0, 0, 0]))
    assert change and "x0" not in change


def test_a_lost_trusted_cell_is_not_said_to_be_taken_as_right(capsys):
    model = ClippedClassifier(1, trusted=[0, 1]).fit(*blobs(200, 6))
    text = of_row(capsys, model, [None, 2.0, 0, 0, 0, 0])
    assert "Lost: 1 cell, missing or unreadable, in x0." in text
    assert "Trusted, and so taken to be right: x1 = 2.\n" in text


def test_a_one_way_change_keeps_its_direction_for_rows_of_either_class(capsys):
    X, y = blobs(120, 7)
    X = X.round(1)
    settings = {"directions": "up", "protect": 1, "components": 1}
    model = filtrun.EvidenceClassifier(1, **settings).fit(X, y)
    changed = set()
    for row in X[:8]:
        text = of_row(capsys, model, row.tolist())
        label = model.predict([row])[0]
        assert ("built to protect the label 1" in text) == (label == 0)
        assert "increases only" in text and "in the allowed directions" in text
        for column, new in printed_change(text).items():
            assert float(new) > row[int(column[1:])]
            changed.add(label)
    assert changed == {0, 1}


def test_a_search_that_fails_says_that_it_proves_nothing(capsys, monkeypatch):
    nothing = filtrun.threat.enforcement.Changes.none()
    monkeypatch.setattr("filtrun.jobs.explanation.mildest_proposal", lambda *_: nothing)
    text = of_row(capsys, ClippedClassifier.from_mixture(theory.uniform(5), 1), [1.0] * 5)
    assert "No change that moves the label was found. That is no proof" in text


def test_new_readings_have_the_files_decimal_mark_and_read_back(capsys):
    X, y = blobs(80, 5)
    frame = pl.DataFrame(X.round(3)).with_columns(y=y)
    frame.write_csv("data.csv", separator=";", decimal_comma=True)
    fit = ["fit", "data.csv", "--target", "y", "-o", "model", "--model", "clipped", "--no-trees"]
    assert run(fit) == 0
    capsys.readouterr()
    change = printed_change(explained(capsys))
    assert "," in "".join(change.values()) and "." not in "".join(change.values())
    before, after = predicted(capsys, "model", "data.csv", 0, [{}, change], ";")["label"]
    assert before != after


def test_the_rows_other_cells_are_shown_and_users_text_stays_text(capsys):
    frame, y = mixed_frame(120)
    frame = frame.rename(columns={"load": "[bold]\x1b[2Jload", "flow": ":smile:"})
    filtrun.save(ClippedClassifier(1).fit(frame, np.char.add("[red]\x1b]0;", y)), "model")
    frame.loc[7, "colour"] = "\x1b[5mmauve"
    frame.assign(id=[f"\x07p{i:03}" for i in range(120)]).to_csv("data.csv", index=False)
    text = explained(capsys, 7)
    assert text.startswith("Row 7 of data.csv, counted from 0\n  id: \\x07p007\n")
    assert "Label: [red]\\x1b]0;" in text and "[bold]\\x1b[2Jload" in text and ":smile:" in text
    assert text.replace("\n", "").isprintable()


def test_a_long_input_is_read_only_as_far_as_the_row(capsys, monkeypatch):
    monkeypatch.setattr("filtrun.files.text.BLOCK_BYTES", 4096)
    filtrun.save(ClippedClassifier.from_mixture(theory.uniform(3), 1), "model")
    lines = ["id,x0,x1,x2", *(f"r{i},1,2,3" for i in range(20_000)), "cut,short"]
    stream = io.BytesIO("\n".join(lines).encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    assert "  id: r1234\n" in explained(capsys, 1234, data="-")
    assert stream.tell() < 30_000


def test_a_ragged_row_in_the_next_block_does_not_stop_the_answer(capsys, monkeypatch):
    monkeypatch.setattr("filtrun.files.text.BLOCK_BYTES", 8192)
    filtrun.save(ClippedClassifier.from_mixture(theory.uniform(3), 1), "model")
    Path("data.csv").write_text("x0,x1,x2\n" + "1,2,3\n" * 3500 + "1,2\n")
    assert "Label: 1\n" in explained(capsys, 1500)
    assert run(["explain", "model", "data.csv", "--row", "3500"]) == 1
    assert "line 3502, has 2 cells" in capsys.readouterr().err


def test_an_unreadable_cell_is_shown_with_its_text_and_a_missing_one_is_not(capsys):
    frame, y = mixed_frame(120)
    filtrun.save(ClippedClassifier(1, keep="all").fit(frame, y), "model")
    frame = frame.astype(object)
    frame.loc[7, ["load", "flow", "colour"]] = [" ERR\x1b ", "n/a", "mauve"]
    frame.to_csv("data.csv", index=False)
    unreadable = re.search(r"Unreadable: (.*?)\.\n", explained(capsys, 7), re.S)[1]
    assert set(" ".join(unreadable.split()).split("; ")) == {
        "load = ERR\\x1b (not a number)",
        "colour = mauve (not a known category)",
    }
    assert "Unreadable" not in explained(capsys, 6)


@pytest.mark.parametrize(
    ("rows", "row", "code", "message"),
    [
        (3, "3", 1, "has 3 rows, which are counted from 0. The last is --row 2."),
        (0, "0", 1, "has no rows"),
        (3, "-1", 2, ". See --help."),
    ],
)
def test_a_row_that_is_not_there_gets_a_clear_error(capsys, rows, row, code, message):
    filtrun.save(ClippedClassifier.from_mixture(theory.uniform(3), 1), "model")
    Path("data.csv").write_text("x0,x1,x2\n" + "1,2,3\n" * rows)
    assert run(["explain", "model", "data.csv", "--row", row]) == code
    assert message in capsys.readouterr().err


def test_a_model_whose_columns_are_all_trusted_has_nothing_to_change(capsys):
    model = ClippedClassifier(0, trusted=[0, 1]).fit(*blobs(40, 2))
    assert "No change that moves the label exists" in of_row(capsys, model, [1.0, np.inf])


def test_explain_inspect_and_export_start_without_the_libraries_of_fitting():
    commands = []
    for kind in ("evidence", "clipped", "evidence_regressor", "filtrun_regressor"):
        model = str(SAVED / f"{kind}.filtrun")
        commands += [["explain", model, str(SAVED / "rows.csv"), "--row", "9"], ["inspect", model]]
        if kind.startswith("evidence"):
            commands.append(["export", model, "-o", "model.c"])
    for command in commands:  # Compiling a kernel does need SciPy, so the cache is filled first.
        assert run(command) == 0
    script = (
        "import sys; from filtrun.cli.app import run\n"
        f"assert not any(map(run, {commands!r}))\n"
        "heavy = {'sklearn', 'scipy.linalg', 'scipy.sparse', 'scipy.stats', 'matplotlib'}\n"
        "assert not heavy & set(sys.modules), heavy & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("ragged", ["1,2", "1,2,3,4", '1,2,"3'])
def test_a_malformed_line_stops_only_the_rows_from_it_on(capsys, ragged):
    filtrun.save(ClippedClassifier.from_mixture(theory.uniform(3), 1), "model")
    Path("data.csv").write_text("x0,x1,x2\n" + "1,2,3\n" * 3 + f"\n{ragged}\n1,2,3\n")
    assert "Label: " in explained(capsys, 2)
    for command in (["explain", "--row", "3"], ["explain", "--row", "4"], ["predict"]):
        assert run([*command, "model", "data.csv"]) == 1
        printed = capsys.readouterr()
        assert "data.csv, line 6, has" in printed.err
        assert len(printed.out.splitlines()) == (4 if command == ["predict"] else 0)
