import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, mixed_frame, mixed_readings

import filtrun
from filtrun import ClippedClassifier, theory
from filtrun.cli.app import run
from filtrun.cli.model_report import model_report
from filtrun.cli.renderer import render
from filtrun.jobs.inspection import model_facts

ROOT = Path(__file__).parent.parent.parent
SAVED = sorted((ROOT / "tests" / "models").glob("format[12]/*.filtrun"))
MANUAL = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
QUICK = ["--budget", "1", "-o", "model", "--no-trees"]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def printed(capsys, *words):
    assert run(list(map(str, words))) == 0
    return capsys.readouterr().out


def facts_of(capsys, model="model"):
    """The JSON, which must be strict, and have only fields that the manual has."""
    facts = json.loads(printed(capsys, "inspect", model, "--json"), parse_constant=pytest.fail)
    figures = [
        re.sub(r"(_low|_high|_min|_max)?(\[.*\])?$", "", name) for name in facts["held_out"] or {}
    ]
    for name in [*facts, *facts["columns"][0], *(facts["training_file"] or {}), *figures]:
        assert f"`{name}`" in MANUAL
    return facts


def figures_in(text):
    return text[text.index("Measured on") :]


def test_inspect_prints_the_figures_that_fit_printed_and_how_the_file_was_read(capsys):
    frame, y = mixed_frame(120)
    table = frame.round(2).assign(state=y, pump=np.arange(120) // 10)
    table.to_csv("data.csv", index=False, sep=";", decimal=",")
    options = ["--model", "clipped", "--split-by", "pump", *QUICK]
    fit = printed(capsys, "fit", "data.csv", "--target", "state", *options)
    text = printed(capsys, "inspect", "model")
    assert "held out by pump" in text and fit.count(figures_in(text)) == 1
    assert f"Made by: filtrun {filtrun.__version__}\nTraining rows: 120\n" in text
    assert "with the target 'state'; split at ';'; decimal comma" in text
    held_out = facts_of(capsys)["held_out"]
    assert (held_out["method"], held_out["split_by"]) == ("split_by", "pump")
    assert held_out["rows"] == held_out["rows[ok]"] + held_out["rows[worn]"] == 120


def test_the_figures_of_a_test_file_are_the_models_own_and_name_no_folder(capsys, tmp_path):
    frame, y = mixed_frame(160)
    frame.assign(state=y)[:100].to_csv("data.csv", index=False)
    frame.assign(state=y)[100:].to_csv("later.csv", index=False)
    options = ["--model", "clipped", "--test", tmp_path / "later.csv", *QUICK]
    printed(capsys, "fit", "data.csv", "--target", "state", *options)
    held_out = facts_of(capsys)["held_out"]
    found = filtrun.load("model").certify(frame[100:])
    assert (held_out["method"], held_out["test_file"]) == ("test_file", "later.csv")
    assert held_out["certified_accuracy"] == pytest.approx(found.certified_accuracy(y[100:], 1))
    assert held_out["clean_accuracy_low"] < held_out["clean_accuracy"]

    filtrun.save(filtrun.load("model").with_threshold(3), "model")
    text = printed(capsys, "inspect", "model")
    assert "none for this threshold. It was 0 when" in text and "Measured on" not in text


def test_a_regressor_keeps_the_errors_that_fit_printed(capsys):
    frame, y = mixed_readings(80)
    frame.assign(level=y).to_csv("data.csv", index=False)
    fit = printed(capsys, "fit", "data.csv", "--target", "level", "--model", "filtrun", *QUICK)
    text = printed(capsys, "inspect", "model")
    assert "Mean absolute error" in text and figures_in(text) in fit
    facts = facts_of(capsys)
    errors = facts["held_out"]
    assert (facts["kind"], facts["task"], facts["classes"]) == ("filtrun", "regress", None)
    assert errors["clean_error"] < errors["worst_error"] < errors["constant_error"]


def test_each_column_has_its_kind_values_and_part_in_the_threat(capsys):
    frame, y = mixed_frame(120)
    frame = frame.assign(ticked=np.where(y == "ok", 1.0, np.nan), fixed=3.0)
    settings = {"groups": {"motor": ["heat", "flow"]}, "trusted": "size", "components": 1}
    model = filtrun.EvidenceClassifier(1, directions={"load": "up"}, protect="worn", **settings)
    filtrun.save(model.fit(frame, y).with_threshold(2.5), "model")
    facts = facts_of(capsys)
    columns = {column["name"]: column for column in facts["columns"]}
    assert columns["load"] == {
        "name": "load",
        "kind": "number",
        "low": frame["load"].min(),
        "high": frame["load"].max(),
        "categories": None,
        "read": True,
        "often_missing": False,
        "trusted": False,
        "unit": 1,
        "direction": "up",
    }
    assert (columns["ticked"]["kind"], columns["ticked"]["categories"]) == ("tick box", [1, None])
    assert (columns["size"]["trusted"], columns["size"]["unit"]) == (True, None)
    assert facts["units"][columns["flow"]["unit"]] == "motor"
    assert (facts["protect"], facts["threshold"], facts["held_out"]) == ("worn", 2.5, None)
    assert facts["bytes"] == Path("model").stat().st_size
    text = printed(capsys, "inspect", "model")
    assert "Threshold: a score above 2.5 gives worn" in text and "Protected class: worn" in text
    assert "motor (2); and 6 columns alone\nTrusted, 1: size\nCan only rise, 1: load\n" in text
    assert re.search(r"Left unread, \d: .*fixed", text)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_older_file_says_what_it_did_not_record(capsys, path):
    text = printed(capsys, "inspect", path)
    for title in ("Made by", "Training rows", "Held-out figures"):
        assert f"{title}: not recorded" in text
    facts = facts_of(capsys, path)
    assert facts["format"] == int(path.parent.name[-1]) and facts["version"] is None


def test_the_text_of_a_wide_model_is_short_and_its_json_is_whole(capsys):
    filtrun.save(ClippedClassifier.from_mixture(theory.uniform(5000), budget=5), "model")
    text = printed(capsys, "inspect", "model")
    assert len(text) < 1500 and "and 4,990 more" in text
    assert len(facts_of(capsys)["columns"]) == 5000


def test_users_text_stays_text_and_odd_values_stay_valid_json(capsys):
    frame, y = mixed_frame(60)
    frame = frame.rename(columns={"load": "[bold]\x1b[2J"})
    frame["colour"] = frame["colour"].replace({"red": "\x1b[31m"})
    frame["size"] = frame["size"].cat.rename_categories([np.inf, 1.0])
    model = ClippedClassifier(1).fit(frame, np.char.add("\x07", y))
    model.provenance_ = replace(model.provenance_, held_out={"rows": 5})
    filtrun.save(model, "model")
    text = printed(capsys, "inspect", "model")
    assert "[bold]\\x1b[2J" in text and text.replace("\n", "").isprintable()
    assert "Held-out figures: rows = 5" in text
    assert "inf" in facts_of(capsys)["columns"][-1]["categories"]


def test_fit_lists_a_tick_box_as_one_and_its_blanks_are_not_missing(capsys):
    X, y = blobs(40, 3)
    lines = [
        f"{a:.2f},{b:.2f},{c:.2f},{'1,x' if k else ','},{k}"
        for (a, b, c), k in zip(X, y, strict=True)
    ]
    Path("data.csv").write_text("\n".join(["a,b,c,ticked,crossed,y", *lines]))
    text = printed(capsys, "fit", "data.csv", "--target", "y", "--model", "clipped", *QUICK)
    assert "Numeric, 3: a, b, c\n  Tick boxes, 2: ticked, crossed\n  Missing: no cells" in text


def test_the_list_of_commands_cuts_no_summary_short(capsys):
    assert "..." not in printed(capsys, "--help").partition("Commands:")[2]


def test_the_budget_of_training_is_shown_only_if_it_was_lowered(capsys):
    model = filtrun.load(SAVED[0])
    facts = model_facts(model, file_bytes=1)
    for trained in (model.budget_, 0):
        render(model_report(facts | {"trained_budget": trained}, model.threat_))
        assert ("aim at a lower budget: 0" in capsys.readouterr().out) == (trained == 0)
