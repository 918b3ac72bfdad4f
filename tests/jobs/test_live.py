"""Pipes that are answered as they come, torn lines, and the rows above a malformed one."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sheets import FEATURES, HEADER, as_csv, fitted, log_frame, log_rows, saved, set_block_size

import filtrun
from filtrun.cli.app import run
from filtrun.files import text
from filtrun.files.read_options import ReadOptions
from filtrun.jobs.prediction import predict_file

ROWS = log_rows(4, seed=1)
BROKEN_ID = [ROWS[0], ['a\r\n"b",é', *ROWS[1][1:]], *ROWS[2:]]
NO_HEADER = ReadOptions(no_header=True)


def lines_of(rows, separator=",", end="\n", **dialect):
    return [as_csv([row], separator, lineterminator=end, **dialect) for row in rows]


HEAD, *LINES = lines_of(ROWS)
OBJECTS = [json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in ROWS[1:]]
# What stands above the rows, and then each row.
FORMS = {
    "plain": [HEAD, *LINES],
    "CR": lines_of(ROWS, "\t", "\r"),
    "a BOM, titles and CRLF": [
        '\ufeffRig 2, "west"\r\n\r\n' + as_csv(ROWS[:1], ";"),
        *lines_of(BROKEN_ID[1:], ";", "\r\n"),
    ],
    "all quoted": lines_of(BROKEN_ID, "|", quoting=csv.QUOTE_ALL),
    "a separator at each end": lines_of(ROWS, end=",\n"),
    "a break in the last name": lines_of([*row[1:-1], f"{row[0]}\nx"] for row in ROWS),
    "JSON Lines": ["\ufeff\n", *OBJECTS],
}
TORN = {
    "its head": LINES[0][:21],
    "its tail": LINES[0][9:-1],
    "two in one": LINES[0][:21] + LINES[1][:-1],
    "a separator too many, and no label": LINES[0].replace(",", ",,", 1).replace("ok\n", ""),
    "an open quote": LINES[0].replace(",", ',"', 1)[:-1],
    "text after a quote": '"0"' + LINES[0][:-1],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fitted(saved(tmp_path_factory.mktemp("live"), log_rows()))


def table_of(output):
    return list(csv.reader(io.StringIO(output, newline="")))


@pytest.fixture
def piped(model, monkeypatch, capsys):
    """Sends pieces down a pipe, and gives the output that stood before each was read, and after."""

    def send(pieces, options=None, model=model, **asked):
        coming = (each if isinstance(each, bytes) else each.encode() for each in pieces)
        seen = [""]

        class Scripted(text.Inflow):
            def __init__(self, descriptor):
                pass

            def is_ready(self):
                return False

            def close(self):
                pass

            def read(self):
                seen.append(seen[-1] + capsys.readouterr().out)
                return next(coming, b"")

        with monkeypatch.context() as patch, Path(os.devnull).open() as device:
            patch.setattr(text, "Inflow", Scripted)
            patch.setattr(sys, "stdin", device)
            predict_file(model, "-", None, options, **asked)
        return list(map(table_of, [*seen[1:-1], seen[-1] + capsys.readouterr().out]))

    return send


@pytest.fixture
def filed(model, tmp_path, capsys):
    def send(content, options=None, model=model, **asked):
        predict_file(model, saved(tmp_path, content, "log"), None, options, **asked)
        return table_of(capsys.readouterr().out)

    return send


@pytest.mark.parametrize("keep_going", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_each_line_is_answered_before_the_next_is_read(piped, filed, form, keep_going):
    whole = filed("".join(FORMS[form]))
    assert len(whole) == len(ROWS)
    _, after_header, *after_rows = piped([*FORMS[form], "\n"], keep_going=keep_going)[:-1]
    assert after_rows == [whole[: 2 + row] for row in range(len(LINES))]
    if form not in ("JSON Lines", "a separator at each end"):  # There a row settles the columns.
        assert after_header == whole[:1]


def test_without_a_header_the_first_line_is_answered_at_once(piped, filed):
    assert piped(LINES, NO_HEADER)[1] == filed("".join(LINES), NO_HEADER)[:2]


@pytest.mark.parametrize("keep_going", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_the_cuts_between_reads_change_no_answer(piped, filed, form, keep_going):
    above, *lines = FORMS[form]
    torn = [lines[0][:size] + "\n" for size in (2, 21) if keep_going]
    content = "".join([above, *torn, *lines[:2], *torn, lines[2]]).encode()
    bytewise = [content[at : at + 1] for at in range(len(content))]
    whole = filed(content, keep_going=keep_going)
    assert piped(bytewise, keep_going=keep_going)[-1] == whole
    assert piped([content], keep_going=keep_going)[-1] == whole


@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize("tear", TORN)
def test_a_torn_line_is_answered_in_its_place_and_spoils_no_other(piped, filed, tear, place):
    header, *clean = filed(HEAD + "".join(LINES))
    lines = [HEAD, *LINES[:place], TORN[tear] + "\n", *LINES[place:]]
    for found in (filed("".join(lines), keep_going=True), piped(lines, keep_going=True)[-1]):
        torn = found.pop(1 + place)
        assert (torn[:2], torn[-1]) == (["", ""], "0")
        assert found == [header, *clean]


def test_a_pipe_that_is_joined_within_a_line_certifies_no_shifted_cell(piped, filed):
    tail = LINES[0].partition(",")[2]  # as wide as a row without its label
    _, torn, *rest = piped([tail, *LINES], NO_HEADER, keep_going=True)[-1]
    assert (torn[-1], rest) == ("0", filed("".join(LINES), NO_HEADER)[1:])


def test_a_torn_line_waits_for_no_other_unless_its_quote_is_open(piped):
    lines = [HEAD, "1,2\n", LINES[0], '1,"2\n', LINES[1], "," * 9 + "\n"]
    assert list(map(len, piped(lines, keep_going=True))) == [0, 1, 2, 3, 3, 5, 6]


def test_a_torn_line_has_no_guarantee_where_an_empty_row_has_one(tmp_path, filed):
    rows = [[*["x" if i % 2 else ""] * 7, i % 2] for i in range(40)]
    boxes = fitted(saved(tmp_path, [[*"abcdefg", "state"], *rows]))
    _, empty, torn = filed("a,b,c,d,e,f,g\n,,,,,,\nx,x\n", model=boxes, keep_going=True)
    assert int(empty[-1]) > int(torn[-1]) == 0


def test_nothing_bounds_the_value_of_a_torn_line(filed):
    frame = log_frame(log_rows())
    regressor = filtrun.FilTrunRegressor(budget=1).fit(frame[FEATURES[1:-1]], frame["heat"])
    _, sound, torn = filed(f"{HEAD}{LINES[0]}1,2\n", model=regressor, keep_going=True)
    assert np.isfinite(np.array(sound[-3:], float)).all()
    assert torn[-2:] == ["-inf", "inf"]


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
@pytest.mark.parametrize("line", ["1,2", '"a"b,2'])
def test_a_malformed_line_stops_a_pipe_at_once_and_is_named(piped, line, end):
    content = "".join([HEAD, *LINES[:2], f"{line}\n"]).replace("\n", end)
    with pytest.raises(ValueError, match="line 4, has"):
        piped([*content, None])  # The None would raise if it were read.


def test_a_pipe_without_the_header_is_refused_after_a_few_rows(piped):
    with pytest.raises(ValueError, match="no column 'heat'"):
        piped([HEAD.replace("heat", "warmth"), *LINES * 3, None])


@pytest.fixture
def command(tmp_path, model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    filtrun.save(model, "model")
    return ["predict", "model"]


@pytest.mark.parametrize("block", [97, 2**20])
@pytest.mark.parametrize("tear", TORN)
def test_the_rows_above_a_malformed_one_are_written_and_replace_no_file(
    tmp_path, command, filed, capsys, monkeypatch, tear, block
):
    set_block_size(monkeypatch, block)
    expected = filed(HEAD + LINES[0])
    saved(tmp_path, "".join([HEAD, LINES[0], TORN[tear], "\n"]))
    assert run([*command, "table.csv"]) == 1
    assert table_of(capsys.readouterr().out) == expected
    for name in ("out.csv", "out.partial.csv", "out.partial2.csv"):
        assert run([*command, "table.csv", "-o", "out.csv"]) == 1
        assert f"Wrote the 1 row before that to {name}" in capsys.readouterr().err
        assert table_of((tmp_path / name).read_text()) == expected
        (tmp_path / name).write_text("old")
    assert (tmp_path / "out.csv").read_text() == "old"
    assert not list(tmp_path.glob(".*"))


def test_the_summary_counts_torn_lines(tmp_path, command, capsys):
    saved(tmp_path, "".join([OBJECTS[0][30:], *OBJECTS, "[1]\n", OBJECTS[0][:30]]), "log")
    assert run([*command, "log", "--keep-going"]) == 0
    out, err = capsys.readouterr()
    assert [row[-1] == "0" for row in table_of(out)[1:]] == [True, *[False] * 4, True, True]
    assert "Torn lines, answered as rows of lost cells: 3." in err


@pytest.mark.skipif(os.name == "nt", reason="It needs a FIFO")
def test_a_fifo_that_ends_well_replaces_the_old_output_and_leaves_no_other(tmp_path, command):
    os.mkfifo("log")
    out = saved(tmp_path, "old", "out.csv")
    saved(tmp_path, HEAD + "".join(LINES) * 2000)
    with subprocess.Popen(["cp", "table.csv", "log"]):
        assert run([*command, "log", "-o", "out.csv"]) == 0
    assert len(out.read_text().splitlines()) == 8001
    assert list(tmp_path.glob("*part*")) == []


def test_ctrl_c_on_a_pipe_keeps_its_rows_and_the_old_output(tmp_path, command, capsys, monkeypatch):
    def interrupting(share, text):
        if text != "0 rows":
            raise KeyboardInterrupt

    out = saved(tmp_path, "old", "out.csv")
    reader, writer = os.pipe()
    os.write(writer, (HEAD + LINES[0]).encode())
    monkeypatch.setattr("filtrun.progress.silent", interrupting)
    with os.fdopen(reader) as pipe, os.fdopen(writer):
        monkeypatch.setattr(sys, "stdin", pipe)
        assert run([*command, "-", "-o", "out.csv"]) == 130
    assert "Stopped. Wrote the 1 row before that to out.partial.csv" in capsys.readouterr().err
    assert out.read_text() == "old"
    assert len((tmp_path / "out.partial.csv").read_text().splitlines()) == 2


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals to send")
def test_a_real_pipe_is_answered_line_by_line_until_ctrl_c(command):
    with subprocess.Popen(
        [sys.executable, "-m", "filtrun", *command, "-"],
        **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        for line in [HEAD, *LINES]:
            print(line, end="", file=process.stdin, flush=True)
            assert process.stdout.readline().split(",")[0] == line.split(",")[0]
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert not process.stderr.read().strip()
