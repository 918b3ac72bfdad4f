"""The commands on a raw log, and on normal rows."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import filtrun
from filtrun.cli.app import run

CHANNELS = [f"s{j}" for j in range(6)]
QUICK = "--model clipped --budget 1 --no-trees"


def plant(rows=600, seed=0, states=("ok", "worn")):
    """Two pumps' rows in turns. Wear shows in how much every sensor shakes, and in its level."""
    rng = np.random.default_rng(seed)
    state = np.arange(rows) // 100 % len(states)
    readings = (rng.normal(size=(rows, 6)) * (1 + state[:, None]) + 4 * state[:, None]).round(3)
    times = np.datetime64("2026-03-01T00:00") + np.arange(rows) // 2
    return pl.DataFrame(readings, CHANNELS).select(
        time=pl.Series(times.astype(str)),
        machine=pl.Series(["p1", "p2"] * (rows // 2)),
        state=pl.Series(np.array(states)[state]),
        **{name: name for name in CHANNELS},
    )


@pytest.fixture(autouse=True)
def _logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plant().write_csv("log.csv")
    plant(400, seed=1).write_csv("new.csv")
    plant(states=["ok"]).write_csv("normal.csv")


@pytest.fixture
def command(capsys):
    def printed(line, code=0):
        assert run(line.split()) == code
        return "".join(capsys.readouterr())

    return printed


def fit(command, options="", data="log.csv"):
    return command(f"fit {data} --target state --window 4 --run machine -o model {QUICK} {options}")


def answers(command, data="new.csv", options=""):
    command(f"predict model {data} -o out.csv {options}")
    return pl.read_csv("out.csv")


def test_predict_gives_what_python_does_however_the_file_is_cut(command, monkeypatch):
    out = fit(command, "--smooth 3")
    assert "590 windows. Budget: 1 of 6 sensors" in out
    assert "No measured window shares a reading" in out
    model = filtrun.load("model")
    found = model.certify(pl.read_csv("new.csv").drop("time", "state"))
    assert found.certified_accuracy(plant(400)["state"], 1) > 0.8
    whole = answers(command, options="--probabilities --suspects")
    assert whole["label"].to_list() == found.label.tolist()
    assert whole["radius"].to_list() == found.radius.tolist()
    monkeypatch.setattr(type(model.rule_), "is_slow", True)
    monkeypatch.setattr("filtrun.jobs.prediction._SLOW_ROWS_IN_THREADS", 7)
    assert answers(command, options="--probabilities --suspects").equals(whole)


def test_runs_are_known_in_any_spelling_and_a_torn_line_may_be_of_any(command):
    fit(command)
    clean = answers(command)
    typed = pl.when(pl.int_range(pl.len()) % 3 == 0).then(
        " " + pl.col("machine").str.to_uppercase()
    )
    plant(400, seed=1).with_columns(machine=typed.otherwise("machine")).write_ndjson("new.jsonl")
    assert answers(command, "new.jsonl")["radius"].equals(clean["radius"])

    lines = Path("new.csv").read_text().splitlines(keepends=True)
    Path("torn.csv").write_text("".join([*lines[:51], "2026-03-01T00:25,p1,ok,0.3\n", *lines[51:]]))
    radius = answers(command, "torn.csv", "--keep-going")["radius"].to_list()
    assert radius.pop(50) == 0
    assert radius == clean["radius"].scatter(range(50, 56), 0).to_list()

    plant(400, seed=1).with_columns(machine=pl.Series(["1.1", "1.10"] * 200)).write_csv("ids.csv")
    assert answers(command, "ids.csv")["radius"].equals(clean["radius"])

    plant(400, seed=1).filter(machine="p1").drop("machine").write_csv("one.csv")
    assert "all rows are taken as one run" in command("predict model one.csv -o out.csv")
    assert pl.read_csv("out.csv")["radius"].equals(clean["radius"][::2])


def test_rows_without_a_label_are_behind_those_that_have_one(command):
    for name in ("log.csv", "new.csv"):
        is_labelled = pl.int_range(pl.len()) % 10 > 7
        pl.read_csv(name).with_columns(state=pl.when(is_labelled).then("state")).write_csv(name)
    out = fit(command, "--smooth 3 --test new.csv")
    assert "Rows without a label, kept for their readings: 480" in out
    written = answers(command).drop_nulls("state")[2:]
    is_certified = (written["label"] == written["state"]) & (written["radius"] >= 1)
    held_out = filtrun.load("model").provenance_.held_out
    assert held_out["rows"] == 78  # The first of each run has too few rows behind it.
    assert held_out["certified_accuracy"] == pytest.approx(is_certified.mean())
    report = json.loads(command("audit model new.csv --budget 1 --json").split("\nRows wi")[0])
    assert report["rows"] == 78


def test_sweep_explain_inspect_and_audit_count_sensors(command):
    out = command("sweep log.csv --target state --window 4 --split-by machine --model clipped")
    assert "up to 2 of 6 sensors" in out
    fit(command, "--smooth 3")
    row = answers(command).row(150, named=True)
    out = command("explain model new.csv --row 150")
    assert f"Label: {row['label']}" in out
    assert f"Radius: {row['radius']} of 6 sensors" in out
    assert "Smallest change found" in out
    assert "only row 2 of its own" in command("explain model new.csv --row 3", 1)
    facts = json.loads(command("inspect model --json"))
    assert [column["name"] for column in facts["columns"]] == CHANNELS
    assert facts["window"].items() >= {"length": 4, "smooth": 3, "run": "machine"}.items()
    out = command("audit model new.csv --baseline log.csv --budget 1 --max-rows 40 -o page.html")
    assert "With 1 of 6 sensors corrupted, Windowed ClippedClassifier is proved right" in out
    assert "BoostedTrees" in out
    assert "no one file can hold an attack" in command("attack model new.csv -o out.csv", 1)


def test_a_quantity_gets_a_band_from_its_first_full_window_on(command):
    plant().with_columns(state=pl.col("s0") + pl.col("s1")).write_csv("log.csv")
    command(
        "fit log.csv --target state --window 4 --run machine -o model --model filtrun --no-trees"
    )
    assert answers(command)["high"].is_infinite().arg_true().to_list() == list(range(6))
    assert "Band:" in command("explain model new.csv --row 9")
    gap = pl.when(pl.int_range(600) != 300).then("s5")
    pl.read_csv("log.csv").with_columns(s5=gap).write_csv("log.csv")
    options = "--window 4 --run machine --smooth 3 --trust s5 --model filtrun --no-trees"
    command(f"fit log.csv --target state -o model {options}")
    assert filtrun.load("model").provenance_.held_out["rows"] == 600 - 2 * 5 - 6


def test_components_and_bins_shrink_an_evidence_model(command):
    base = "fit log.csv --target state --ignore machine --budget 1 --test new.csv --no-trees"
    command(f"{base} --components 1 --bins 3 -o model")
    model = filtrun.load("model")
    assert model.components_.tolist() == [1, 1]
    assert model.rule_.arrays["sizes"].max() == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--window 4", "Give --run machine"),
        ("--window 301 --run machine", "longer than the longest run, which has 300"),
        ("--window 4 --run machine --smooth 300", "the 303 rows of its run behind it"),
        ("--window 10001", "past the limit of 10,000"),
        ("--run machine", "--run is for windows"),
        ("--smooth 3", "--smooth is for windows"),
        ("--window 4 --run state", "--run names the target"),
        ("--window 4 --up s0", "--window cannot go with --up"),
        ("--window 4 --wrap own:model", "Drop one of --window and --wrap"),
        ("--bins 4 --model clipped", "Only the evidence model takes --bins"),
        ("--normal", "every row must be normal, and column 'state' has 2 labels"),
        ("--normal --model clipped", "takes no --model"),
    ],
)
def test_options_that_cannot_work_are_refused(command, options, message):
    assert message in command(f"fit log.csv --target state -o model {options}", 1)
    assert not Path("model").exists()


def test_a_log_that_is_not_in_time_order_is_refused(command):
    fit(command)
    plant().reverse().write_csv("newest_first.csv")
    plant().sample(fraction=1, shuffle=True, seed=0).write_csv("shuffled.csv")
    for name in ("newest_first.csv", "shuffled.csv"):
        assert "oldest first" in command(f"predict model {name}", 1)
        refusal = command(f"fit {name} --target state --window 4 --run machine -o other", 1)
        assert "oldest first" in refusal


def test_a_detector_tells_a_broken_sensor_from_a_sick_process(command):
    out = command("fit normal.csv --normal --ignore machine --false-alarms 2% -o model")
    assert "Ignored, one word in every row: state" in out
    new = plant(400, seed=1)
    broken = new.with_columns(s2=pl.when(pl.int_range(400) < 50).then(99).otherwise("s2"))
    broken.write_csv("new.csv")
    found = answers(command)
    assert (found["status"][:50] == "check sensor").mean() > 0.95
    assert found["suspects"][:50].str.starts_with("s2").all()
    assert (found["status"][50:100] == "normal").mean() > 0.9
    assert (found["status"][100:200] == "alarm").mean() > 0.95
    assert ((found["label"] == -1) == (found["status"] == "alarm")).all()
    assert "Label: -1 (alarm)" in command("explain model new.csv --row 150")
    assert "are proved safe" in command("attack model normal.csv -o out.csv")
    assert "no probabilities" in command("predict model new.csv --probabilities", 1)
    assert "anomaly detector, which cannot be exported" in command("export model -o model.c", 1)
    with pytest.raises(TypeError, match="anomaly detector cannot be exported"):
        filtrun.export_c(filtrun.load("model"), "model.c")
    assert "does not know which is normal" in command("audit model new.csv --target state", 1)
    assert "Every row is taken to be normal" in command("audit model normal.csv --max-rows 20")


def test_a_windowed_detector_is_measured_for_each_label_of_a_test_file(command):
    plant(1200, states=["ok"]).filter(machine="p1").write_csv("normal.csv")
    out = command("fit normal.csv --normal --target state --window 4 --test new.csv -o model")
    assert "within one value of machine" in out
    assert "normal windows" in out
    held_out = filtrun.load("model").provenance_.held_out
    assert held_out["rows"] == 394
    assert answers(command)["status"].is_null().arg_true().to_list() == list(range(6))
    assert held_out["alarm[ok]"] < 0.1 < 0.9 < held_out["certified_alarm[worn]"]
    assert "Certified alarm" in command("inspect model")
    assert json.loads(command("inspect model --json"))["alarm"]["false_alarms"]["worst"] <= 0.01
    assert "is proved right on" in command("audit model new.csv --budget 1 --max-rows 30")


def test_fit_needs_a_target_or_enough_normal_rows(command):
    assert "--target COL. If all rows are normal: --normal" in command("fit log.csv -o model", 1)
    plant(40, states=["ok"]).write_csv("few.csv")
    assert "--false-alarms 0.01 takes at least" in command("fit few.csv --normal -o model", 1)
