import os
import signal
import subprocess
import sys
import time
import types
from itertools import product

import pytest
import typer.core
from sheets import as_csv, fitted, log_rows, saved

import filtrun
from filtrun.cli.app import run
from filtrun.progress import progress_bar

FIT = ["fit", "table.csv", "--target", "state", "-o", "new.model", "--model", "clipped"]
FIT += ["--no-trees"]
EVIDENCE = [*FIT, "--model", "auto"]
SWEEP = ["sweep", "table.csv", "--target", "state"]
PREDICT = ["predict", "old.model", "table.csv"]
PROGRAM = [sys.executable, "-m", "filtrun"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    filtrun.save(fitted(saved(tmp_path, log_rows())), "old.model")
    return tmp_path


def test_fit_says_how_it_read_the_table_and_how_good_the_model_is(folder, capsys):
    rows = log_rows(101)
    rows[1][1], rows[2][2], rows[101][-1] = "ERR", "", ""
    saved(folder, rows)
    assert run([*FIT, "--trees"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    for part in [
        "Numeric, 7: heat,",
        "Categorical, 1: colour",
        "Ignored, row IDs: id",
        "Missing: 2 cells",
        "without a label, skipped: 1",
        "on all 100 rows. Budget: 1 of 8 columns",
        "100 rows held out as stretches of each class in file order",
        "The saved model has learned them too.",
        "Trees, clean All classes 100 100.0% (96.3-100.0)",
        "worn 50 100.0% (92.9-100.0)",
        "Commonest class: 50.0%",
    ]:
        assert part in text
    assert run(["predict", "new.model", "table.csv"]) == 0
    out, err = capsys.readouterr()
    assert out.splitlines()[0] == "id,state,label,radius"
    assert len(out.splitlines()) == 102
    assert "'ERR'" in err


def test_each_option_of_fit_reaches_the_model(folder, capsys):
    saved(folder, log_rows(31, seed=1), "later.csv")
    options = "--budget 1 --test later.csv --class-weight balanced --ignore colour --use id"
    units = "--trust id --group a=heat,LOAD --group b=?i* --group b=spin"
    assert run([*FIT, *options.split(), *units.split()]) == 0
    model = filtrun.load("new.model")
    assert model.groups == {"a": ["heat", "load"], "b": ["tilt", "spin"]}
    assert (model.trusted, model.class_weight) == (["id"], "balanced")
    assert "colour" not in model.feature_names_in_
    out = capsys.readouterr().out
    assert "on all 60 rows. Budget: 1 of 5 groups" in out
    assert "sizes: a (2), b (2); and 3 columns alone" in out
    assert "Trusted, 1: id" in out
    assert "31 rows of later.csv" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "table.csv"], "--output"),
        ([*FIT, "--target", "stat"], "The nearest is 'state'"),
        ([*FIT, "--target", "load"], "To regress, drop --model clipped"),
        ([*FIT, "--budget", "4"], "--budget 3 or less"),
        ([*FIT, "--budget", "-1"], "--budget takes"),
        ([*FIT, "--model", "forest"], "clipped"),
        ([*FIT, "--group", "heat"], "NAME=COL"),
        ([*FIT, "--trust", "id"], "row IDs"),
        ([*FIT, "--group-by-prefix"], "no two columns that begin alike"),
        ([*FIT, "--split-by", "state"], "names the target"),
        ([*FIT, "--split-by", "?ea*"], "takes one column"),
        ([*FIT, "--weight", "heat"], "needs a number, 0 or more"),
        ([*FIT, "--weight", "colour"], "'blue' in row 0, counted from 0"),
        ([*FIT, "--up", "heat"], "Only the evidence model takes --up"),
        ([*EVIDENCE, "--up", "h*", "--down", "heat"], "both name heat"),
        ([*EVIDENCE, "--up", "*"], "'colour' is categorical"),
        ([*EVIDENCE, "--protect", "rusty"], "the classes are ok, worn"),
        ([*EVIDENCE, "--false-alarms", "1"], "such as 0.01 or 1%"),
        (
            [*EVIDENCE, "--protect", "ok", "--false-alarms", "1%"],
            "--false-alarms 0.01 needs at least 250",
        ),
        ([*SWEEP, "--budgets", "1,x"], "whole numbers"),
        ([*SWEEP, "--budgets", "1,4"], "--budget 3 or less"),
        ([*SWEEP, "-o", "curve.csv"], ".png"),
        ([*FIT, "--test", "gone.csv"], "gone.csv: No such file"),
        ([*FIT, "--test", "./table.csv"], "not fitted on"),
        ([*FIT, "--encoding", "hex"], "--encoding"),
        ([*FIT, "-o", "table.csv"], "is an input"),
        ([*FIT, "-o", "gone/new.model"], "no folder"),
        ([*PREDICT, "-o", "old.model"], "is an input"),
        ([*PREDICT, "-o", "."], "is a folder"),
        ([*PREDICT, "-o", "out.xlsx"], "The output is CSV"),
        ([*PREDICT, "--decimal", "x"], "point or comma"),
        (["predict", "table.csv", "old.model"], "not a filtrun model"),
        (["predict", "old.model", "gone.csv"], "gone.csv: No such file"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(folder, capsys, arguments, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert run(arguments) in (1, 2)
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_full_disk_leaves_the_old_output(folder, capsys, monkeypatch):
    def fsync(descriptor):
        raise OSError(28, "No space left on device")

    out = saved(folder, "old", "out.csv")
    monkeypatch.setattr(os, "fsync", fsync)
    assert run([*PREDICT, "-o", "out.csv"]) == 1
    assert (out.read_text(), capsys.readouterr().err) == (
        "old",
        "Error: No space left on device.\n",
    )


def test_text_from_a_file_is_never_markup_or_a_control_sequence(folder, capsys):
    saved(folder, as_csv(log_rows()).replace("worn", "[/b]:cat:\x1b[2J"))
    assert run(FIT) == 0
    out = capsys.readouterr().out
    assert "\x1b" not in out
    assert out.count("[/b]:cat:\\x1b[2J") == 2


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress_bar("Reading") as update:
        update(0.5, "[half]")
    assert "Reading [half]" in capsys.readouterr().err


def test_a_closed_pipe_is_quiet():
    process = subprocess.Popen([*PROGRAM, *PREDICT], stdout=-1, stderr=-1)
    process.stdout.close()
    assert process.communicate()[1] == b""


@pytest.mark.skipif(os.name == "nt", reason="It needs a POSIX shell")
def test_closed_streams_stop_only_a_command_that_answers_there(folder):
    def closing(streams, *words):
        shell = ["sh", "-c", f'exec "$@" {streams}', "sh"]
        return subprocess.run([*shell, *PROGRAM, *PREDICT, *words], stderr=-1, text=True)

    assert closing("<&- >&- 2>&-", "-o", "out.csv").returncode == 0
    assert len((folder / "out.csv").read_text().splitlines()) == 61
    done = closing(">&-")
    assert done.returncode == 1
    assert done.stderr == "Error: Standard output is closed. Name a file with -o.\n"


def test_a_closed_pipe_for_remarks_changes_no_exit_code(monkeypatch):
    for words, code in (([*PREDICT, "-o", "out.csv"], 0), (["predict"], 2)):
        reader, writer = os.pipe()
        os.close(reader)
        with os.fdopen(writer, "w", buffering=1) as pipe, monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", pipe)
            assert run(words) == code


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals to send")
@pytest.mark.parametrize(
    ("name", "handler", "code"),
    [
        ("SIGINT", signal.SIG_DFL, 130),
        ("SIGHUP", signal.SIG_DFL, 129),
        ("SIGHUP", signal.SIG_IGN, 0),
    ],
)
def test_a_signal_leaves_the_old_output_and_no_draft_unless_it_is_ignored(
    folder, name, handler, code
):
    number = getattr(signal, name)
    out = saved(folder, "old", "out.csv")
    command = [*PROGRAM, "predict", "old.model", "-", "-o", out]
    with subprocess.Popen(
        command, stdin=-1, stderr=-1, text=True, preexec_fn=lambda: signal.signal(number, handler)
    ) as process:
        while process.poll() is None and not list(folder.glob(".*.part")):
            time.sleep(0.02)
        process.send_signal(number)
        said = process.communicate(as_csv(log_rows()))[1].strip()
    stopped = code != 0
    assert process.returncode == code
    assert (said == "", out.read_text() == "old") == (stopped, stopped)
    assert not list(folder.glob(".*"))


def test_help_imports_nothing_heavy():
    code = "import sys; from filtrun.cli.app import run; run(['--help']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "predict" in words
    assert {"numpy", "polars", "rich", "sklearn"}.isdisjoint(words)


@pytest.mark.parametrize("first", [[], [[2, 1, 4, 3, "no"]]])
def test_a_row_of_small_numbers_is_never_taken_for_the_header(folder, capsys, first):
    grid = [[*x, "yes" if x[0] > 2 else "no"] for x in product([3, 1, 2, 4, 5], repeat=4)]
    saved(folder, first + grid[:30] + [[1, 2, 3, 4, "no"], [1, 2, 3, 5, "no"]] + grid[30:])
    for mistake in ([*FIT, "--target", "5"], ["predict", "new.model", "table.csv"]):
        assert run([*FIT, "--target", "5", "--no-header"]) == 0
        assert run(mistake) == 1
        assert "--no-header" in capsys.readouterr().err


def test_a_model_without_names_reads_its_attacked_file_back(folder, capsys):
    saved(folder, log_rows()[1:])
    assert run([*FIT, "--target", "10", "--no-header"]) == 0
    assert run(["attack", "new.model", "table.csv", "--no-header", "-o", "hit.csv"]) == 0
    assert run(["predict", "new.model", "hit.csv", "-o", "answers.csv"]) == 0
    assert "Rows: 60." in capsys.readouterr().err


def test_a_test_file_is_told_of_absent_and_unknown_labels(folder, capsys):
    rows = log_rows(seed=1)
    saved(folder, [row[:-1] for row in rows], "bare.csv")
    for command in ([*FIT, "--test", "bare.csv"], ["audit", "old.model", "bare.csv"]):
        assert run(command) == 1
        assert "no column of labels named 'state'" in capsys.readouterr().err
    rows[1][-1] = "rusty"
    saved(folder, rows, "later.csv")
    assert run([*FIT, "--test", "later.csv"]) == 0
    out = capsys.readouterr().out
    assert "does not know count as wrong: rusty" in out
    assert "--class-weight" not in out


def test_predict_loads_no_library_that_a_text_file_does_not_need():
    code = f"import sys; from filtrun.cli.app import run; run({PREDICT}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert loaded[0] == "id,state,label,radius"
    assert {"fastexcel", "pandas", "pyarrow.parquet"}.isdisjoint(loaded)


def test_rows_above_a_later_header_are_not_dropped_as_titles(folder, capsys):
    rows = log_rows(5)
    renamed = [name.replace("heat", "warmth") for name in rows[0]]
    saved(folder, [renamed, *rows[1:], *rows])
    assert run(PREDICT) == 1
    assert "no column 'heat'" in capsys.readouterr().err


def test_a_repeated_header_is_no_class_but_a_class_can_have_the_targets_name(folder, capsys):
    rows = [[cell.replace("worn", "state") for cell in row] for row in log_rows()]
    saved(folder, [*rows[:31], rows[0], *rows[31:]])
    assert run(FIT) == 0
    out = capsys.readouterr().out
    assert "2 classes: ok (30), state (30)" in out
    assert "without a label, skipped: 1" in out


def test_predict_tells_how_many_rows_lost_cells_and_their_guarantee(folder, capsys):
    rows = log_rows(4)
    rows[1][1] = "ERR"
    rows[2][1:-1] = [""] * 8
    saved(folder, rows)
    assert run(PREDICT) == 0
    out, err = capsys.readouterr()
    assert [line.endswith(",0") for line in out.splitlines()[1:]] == [False, True, False, False]
    assert "2 rows had lost cells, which count against the radius. That left 1 without" in err


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_cell_cannot_steer_a_terminal_and_reaches_a_pipe_as_typed(
    folder, capsys, monkeypatch, is_terminal
):
    header, *rows = log_rows(1)
    saved(folder, [["i\x9bd", *header[1:]], ["a\x1b[2J", *rows[0][1:]]])
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    assert run(PREDICT) == 0
    out = capsys.readouterr().out
    spelled = ("a\\x1b[2J", "i\\x9bd") if is_terminal else ("a\x1b[2J", "i\x9bd")
    assert all(text in out for text in spelled)


def test_a_pattern_for_columns_is_not_matched_to_files_on_windows(monkeypatch):
    windows = types.SimpleNamespace(**vars(os) | {"name": "nt"})
    monkeypatch.setattr(typer.core, "os", windows)
    monkeypatch.setattr(sys, "argv", ["filtrun", *FIT, "--trust", "t*"])
    assert run() == 0
    assert filtrun.load("new.model").trusted == ["tilt"]
