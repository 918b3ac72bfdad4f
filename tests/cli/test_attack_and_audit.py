import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import blobs, mixed_frame

import filtrun
from filtrun.cli.app import run

NAMES = {"heat": "<script>", "load": "[bold]$x^$", "flow": "=flow", "count": "changed"}
CLASSES = {"ok": "[red]ok", "worn": "\x1b[2Jworn"}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("own", None)


def fitted(capsys, *options, **format):
    """Write data.csv with awkward names, and fit a model to it."""
    frame, y = mixed_frame(150)
    frame["colour"] = frame["colour"].replace({"red": "=red", "blue": "-b,lue"})
    frame = (
        frame.round(3).rename(columns=NAMES).assign(dead=np.nan, state=list(map(CLASSES.get, y)))
    )
    frame.to_csv("data.csv", index_label="id", **format)
    fit = ["fit", "data.csv", "-o", "model", "--model", "clipped", "--budget", "1"]
    assert run([*fit, *(options or ["--target", "state", "--use", "dead"])]) == 0
    capsys.readouterr()


def text(path):
    return pl.read_csv(path, infer_schema=False)


def read_back():
    assert run(["predict", "model", "out.csv", "-o", "answers.csv"]) == 0
    answers = text("answers.csv")
    assert answers["label"].equals(answers["label_after"])
    return answers


@pytest.mark.parametrize("format", [{}, {"decimal": ","}, {"sep": ";", "decimal": ","}])
def test_predict_reads_an_attacked_file_back_to_the_labels_reported(capsys, format):
    fitted(capsys, **format)
    assert run(["attack", "model", "data.csv", "--budget", "2", "-o", "out.csv", "--json"]) == 0
    counts, answers = json.loads(capsys.readouterr().out), read_back()
    assert counts["moved"] == (answers["label_before"] != answers["label_after"]).sum() > 10
    assert counts["moved"] + counts["safe"] == counts["rows"] == 150
    assert answers["id"].to_list() == list(map(str, range(150)))
    assert answers["changed_2"].cast(int).max() == 2
    assert not text("out.csv")["changed"].str.contains(".", literal=True).any()


def test_an_attacked_file_differs_in_just_the_cells_that_it_counts(capsys):
    fitted(capsys)
    rows = text("data.csv").with_columns(pl.col("size").replace("big", "unheard of"))
    rows.write_csv("data.csv")
    assert run(["attack", "model", "data.csv", "--budget", "3", "-o", "out.csv"]) == 0
    before, after = (pl.read_csv(name) for name in ("data.csv", "out.csv"))
    after = after.with_columns(pl.col("colour").str.strip_prefix("'"))
    differs = {name: before[name].ne_missing(after[:, j]) for j, name in enumerate(before.columns)}
    del differs["state"]
    assert differs["colour"].any() or differs["size"].any()
    assert "unheard of" in after["size"]
    assert sum(each.cast(int) for each in differs.values()).equals(after["changed_2"])
    read_back()


def test_a_file_without_a_header_is_attacked_and_read_back(capsys):
    fitted(capsys, "--target", "10", "--no-header", header=False)
    assert run(["attack", "model", "data.csv", "-o", "out.csv", "--no-header"]) == 0
    assert "Changing up to 1 of 7 columns moved" in capsys.readouterr().out
    assert read_back().height == 150


def test_a_model_that_was_fitted_on_an_array_is_attacked_and_audited(capsys):
    X, y = blobs(60, 5)
    model = filtrun.ClippedClassifier(1).fit(X, y)
    filtrun.save(model, "model")
    pl.DataFrame(X, model.schema_.labels).with_columns(y=y).write_csv("data.csv")
    assert run(["attack", "model", "data.csv", "-o", "out.csv"]) == 0
    assert (pl.read_csv("out.csv")[:, :5].to_numpy() == model.attack(X).X).all()
    capsys.readouterr()
    assert run(["audit", "model", "data.csv", "--target", "y", "--json", "--max-rows", "40"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["rows"], report["total_rows"], report["unit"]) == (40, 60, "columns")


def test_an_audit_prints_both_models_with_names_as_text_and_writes_the_page(capsys):
    fitted(capsys)
    options = ["--baseline", "data.csv", "--budget", "1", "--max-rows", "30", "-o", "page.html"]
    assert run(["audit", "model", "data.csv", *options]) == 0
    out = capsys.readouterr().out
    assert out.startswith("With 1 of 8 columns corrupted, ClippedClassifier is proved right on")
    assert all(part in out for part in ["BoostedTrees", "[red]ok", r"\x1b[2Jworn", "sample of 30"])
    assert "\x1b" not in out
    assert out.partition("\n")[0] in Path("page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("attack model data.csv -o data.csv", "is an input"),
        ("attack model data.csv -o model", "is an input"),
        ("attack model data.csv -o old.csv --budget 9", "9 of 8 columns"),
        ("attack model empty.csv -o old.csv", "has no rows"),
        ("attack model data.csv -o - --json", "standard output"),
        ("audit model data.csv --baseline old.csv -o old.csv", "is an input"),
        ("audit model data.csv --budget 9 -o old.csv", "from 1 to 8"),
        ("demo -o nowhere/page.html", "no folder"),
    ],
)
def test_a_mistake_is_named_and_harms_no_file(capsys, command, message):
    fitted(capsys)
    Path("old.csv").write_text("old")
    Path("empty.csv").write_text(Path("data.csv").read_text().partition("\n")[0])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run(command.split()) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_the_demo_breaks_a_model_and_guards_it_on_one_screen_and_spares_an_old_page(capsys):
    Path("filtrun-demo.html").write_text("mine")
    assert run(["demo"]) == 0
    out = capsys.readouterr().out
    assert len(out.splitlines()) < 20
    shares = [float(word[:-1]) for word in out.split() if word.endswith("%")]
    clean, clean_guarded, slipped, slipped_guarded, attacked, attacked_guarded, proved = shares
    assert attacked < slipped < 50 < 80 < proved <= attacked_guarded <= slipped_guarded
    assert clean_guarded > clean - 3
    assert f"{proved}%" in Path("filtrun-demo-2.html").read_text("utf-8")
    assert Path("filtrun-demo.html").read_text() == "mine"


@pytest.mark.parametrize("model", ["model", "own.py:model"])
def test_an_audit_counts_the_rows_without_a_label_as_explain_does(capsys, model):
    X, y = blobs(60, 5)
    filtrun.save(filtrun.ClippedClassifier(1).fit(X, y), "model")
    Path("own.py").write_text("import filtrun\nmodel = filtrun.load('model')\n")
    labels = [None if row % 3 == 0 else str(label) for row, label in enumerate(y)]
    frame = pl.DataFrame(X, [f"x{j}" for j in range(5)]).with_columns(y=pl.Series(labels))
    frame.write_csv("data.csv")
    assert run(["audit", model, "data.csv", "--target", "y", "--budget", "2", "--json"]) == 0
    examples = json.loads(capsys.readouterr().out)["models"][0]["examples"]
    assert examples
    for example in examples:
        column, before, _ = example["cells"][0]
        assert frame[example["row"], column] == pytest.approx(float(before), rel=1e-3)


@pytest.mark.parametrize("model", ["model", "own.py:model"])
def test_rows_of_one_class_can_be_audited(capsys, model):
    X, y = blobs(60, 5)
    filtrun.save(filtrun.ClippedClassifier(1).fit(X, y), "model")
    Path("own.py").write_text("import filtrun\nmodel = filtrun.load('model')\n")
    pl.DataFrame(X[y == 1], [f"x{j}" for j in range(5)]).with_columns(y=1).write_csv("data.csv")
    assert (
        run(["audit", model, "data.csv", "--target", "y", "--protect", "1", "--budget", "1"]) == 0
    )
    assert "of the rows of class 1" in " ".join(capsys.readouterr().out.split())
