"""The erasure model on the command line, around a model of the user's and with the network."""

import io
import json
import pickle
import sys
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import blobs, mixed_frame, readings
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import filtrun
from filtrun.cli.app import run
from filtrun.cli.options import open_model
from filtrun.erasure import sets, training
from filtrun.erasure.estimators import Presented
from filtrun.jobs.prediction import predict_file

MODULE = """
import pickle
print("loading")
with open("model.pickle", "rb") as file:
    model = pickle.load(file)

def mean(rows):
    print("asked")
    return rows.mean(axis=1)

def vote(rows):
    return 1 / (1 + 2 ** -mean(rows - 150).clip(-50, 50))

def first(rows):
    return (rows["a"] > 150).astype(int)

def broken(rows):
    return rows["pressure"]
"""
VOTE = "fit data.csv --target high --ignore y --wrap mine:vote -o out.model"
MEAN = "fit data.csv --target y --ignore high --wrap mine:mean -o out.model"
WILD = "id,a,b,c,d,e\nsound,120,121,119,120,120\nwild,120,121,900,120,120\n"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    X, y = readings(100, 5, noise=2)
    rows = pd.DataFrame(X.round(2), columns=list("abcde"))
    rows.assign(y=y.round(2), high=(y > 150).astype(int)).to_csv("data.csv", index=False)
    Path("wild.csv").write_text(WILD)
    Path("mine.py").write_text(MODULE)
    Path("model.pickle").write_bytes(pickle.dumps(LogisticRegression()))
    yield
    sys.modules.pop("mine", None)


def printed(capsys, command):
    code = run(command.split())
    streams = capsys.readouterr()
    assert code == 0, streams.err
    assert "Warning" not in streams.err
    assert "asked" not in streams.out
    assert "loading" not in streams.out
    return streams


def refusal(capsys, command):
    assert run(command.split()) == 1
    return capsys.readouterr().err.splitlines()[-1]


def lightgbm(rows, y):
    return LGBMClassifier(n_estimators=5, verbose=-1, min_child_samples=3, n_jobs=1).fit(rows, y)


def xgboost(rows, y):
    pytest.importorskip("xgboost", "3.1", reason="older models do not keep their categories")
    return XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1).fit(rows, y)


def cat_boost(rows, y):
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return catboost.CatBoostClassifier(5, cat_features=["code", "size"], **options).fit(rows, y)


def pipeline(rows, y):
    columns = make_column_transformer((OneHotEncoder(), ["code", "size"]), remainder="passthrough")
    return make_pipeline(columns, DecisionTreeClassifier(random_state=0)).fit(rows, y)


@pytest.mark.parametrize(
    ("fit", "data"),
    [(lightgbm, "t.csv"), (xgboost, "t.csv"), (cat_boost, "t.parquet"), (pipeline, "t.csv")],
)
def test_a_model_that_is_never_overruled_gives_its_own_probabilities(capsys, fit, data):
    frame, state = mixed_frame(160)
    code = frame["colour"].map({"red": "01", "green": "02", "blue": "10"}).astype("category")
    frame = frame[["size", "heat", "count", "alarm"]].round(3).assign(code=code)
    worn = (state == "worn").astype(int)
    model = fit(frame[:80], worn[:80])
    Path("model.pickle").write_bytes(pickle.dumps(model))
    table = frame.assign(note="x", worn=worn).iloc[80:, ::-1]
    table.to_csv("t.csv", index=False)
    table.to_parquet("t.parquet", index=False)

    options = "--target worn --wrap mine:model --slack 2 --test t.parquet -o m"
    if data == "t.parquet":
        options = options.replace("t.parquet", "t.csv")
    report = printed(capsys, f"fit {data} {options}").out
    assert "Ignored, the model does not read it: note\n" in report
    assert report.count("Nothing can be certified with a slack of 2") == 1
    answers = printed(capsys, f"predict m {data} --wrap mine:model --probabilities --suspects").out
    found = pl.read_csv(io.StringIO(answers))["probability_1"]
    np.testing.assert_allclose(found, model.predict_proba(frame[80:])[:, 1], atol=1e-5)


def test_a_wrapped_classifier_is_overruled_where_one_cell_misleads_it(capsys):
    report = printed(capsys, VOTE).out
    assert report.count("Slack: ") == 1
    assert "for your model alone" in report
    assert "rows that mine:vote has not seen" in report
    assert "trees" not in report.lower()

    answers, notes = printed(capsys, "predict out.model wild.csv --wrap mine:vote")
    assert answers.split() == ["id,label,radius,model_said,to_blame", "sound,0,1,,", "wild,0,0,1,c"]
    assert "overruled mine:vote in 1 of 2 rows" in notes

    why = printed(capsys, "explain out.model wild.csv --row 1 --wrap mine:vote").out
    assert "your model alone says 1" in why
    assert "To blame: c." in why
    assert "additive fit" in why
    assert "Smallest change found: 1 column" in why

    attack = "attack out.model wild.csv -o hit.csv --json --wrap mine:vote"
    counts = json.loads(printed(capsys, attack).out)
    assert (counts["safe"], counts["moved"]) == (1, 1)

    assert "with --wrap" in refusal(capsys, "predict out.model wild.csv")
    assert "with --wrap" in refusal(capsys, "audit out.model data.csv")
    assert "not the model" in refusal(capsys, "predict out.model wild.csv --wrap mine:first")
    assert "is an input" in refusal(
        capsys, "predict out.model wild.csv --wrap mine:vote -o mine.py"
    )
    assert "only the kind 'evidence'" in refusal(capsys, "export out.model -o out.c")


def test_a_wrapped_regressor_is_clipped_and_audited_past_its_budget(capsys):
    printed(capsys, f"{MEAN} --slack 3")
    answers = printed(capsys, "predict out.model wild.csv --wrap mine:mean").out
    sound, wild = pl.read_csv(io.StringIO(answers)).to_dicts()
    assert (sound["value"], sound["model_said"], sound["to_blame"]) == (120, None, None)
    assert wild["value"] < 130 < wild["model_said"]
    assert wild["to_blame"] == "c"
    why = printed(capsys, "explain out.model wild.csv --row 1 --wrap mine:mean").out
    assert "To blame: c." in why
    assert "Worst change found: 1 column" in why

    audit = "audit out.model data.csv --wrap mine:mean --budget 2 --max-rows 8 --json -o page.html"
    json.loads(printed(capsys, audit).out, parse_constant=pytest.fail)


def test_inspect_needs_no_model_and_tells_of_the_slack_and_the_pooling(capsys, monkeypatch):
    X, y = blobs(60, 8)
    pd.DataFrame(X + 150).add_prefix("s").assign(y=0, high=y).to_csv("data.csv", index=False)
    monkeypatch.setattr(sets, "MOST_ERASURES", 15)
    assert "erased in 6 blocks" in printed(capsys, f"{VOTE} --slack 0.25").out
    del sys.modules["mine"]

    text = printed(capsys, "inspect out.model").out
    facts = json.loads(printed(capsys, "inspect out.model --json").out)["erasure"]
    assert "mine" not in sys.modules
    assert all(part in text for part in ("--wrap module:name", "Slack: 0.25", "in 6 blocks"))
    assert (facts["wraps"], facts["slack"], facts["erasures"]) == (True, 0.25, 15)
    assert f"{facts['price']['under_rule']:.1%} under the rule" in text


def test_a_sweep_wraps_the_model_at_each_budget(capsys):
    command = "sweep data.csv --target high --ignore y --wrap mine:vote --splits 1 -o plot.svg"
    assert "The erasure model, for budgets up to 2 of 5" in printed(capsys, command).out
    presented = Presented(LogisticRegression(), print)
    assert clone(filtrun.ErasureClassifier(presented)).estimator is presented


def test_a_missing_code_reaches_the_model_as_a_gap(capsys):
    rows = pd.read_csv("data.csv")
    rows.loc[::7, "a"] = -999
    rows.loc[::11, "a"] = np.nan
    rows.to_csv("data.csv", index=False)
    printed(capsys, f"{MEAN} --missing -999 --slack 1000")
    Path("row.csv").write_text("a,b,c,d,e\n-999,120,120,120,120\n")
    answers = printed(capsys, "predict out.model row.csv --wrap mine:mean").out
    assert pl.read_csv(io.StringIO(answers))["value"].to_list() == [120]


def test_explain_finds_a_category_that_the_row_does_not_have(capsys):
    frame, _ = mixed_frame(120)
    frame = frame[["load", "flow", "colour"]]
    is_red = frame["colour"] == "red"
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression()).fit(frame, is_red)
    Path("model.pickle").write_bytes(pickle.dumps(model))
    frame.assign(flow=frame["flow"].where(frame.index > 2), red=is_red).to_csv("t.csv", index=False)
    report = printed(capsys, "fit t.csv --target red --wrap mine:model --trust load,flow -o m").out
    assert "Your model fails on a gap in flow," in report

    Path("row.csv").write_text("load,flow,colour\n0,0,green\n")
    why = printed(capsys, "explain m row.csv --row 0 --wrap mine:model").out
    assert ["colour", "green", "red"] in map(str.split, why.splitlines())


def test_a_label_that_the_model_lacks_is_refused(capsys):
    rows = pd.read_csv("data.csv")
    model = LogisticRegression().fit(rows[list("abcde")] - 150, rows["high"])
    Path("model.pickle").write_bytes(pickle.dumps(model))
    rows.assign(high=rows.index % 3).to_csv("data.csv", index=False)
    error = refusal(capsys, "fit data.csv --target high --wrap mine:model -o m")
    assert "has the labels 2, and the classes of mine:model are 0, 1" in error


def test_progress_moves_within_a_short_file_and_every_row_keeps_its_place(capsys):
    printed(capsys, VOTE)
    pd.concat([pd.read_csv("data.csv")] * 10).to_csv("long.csv", index=False)
    shares = []
    model = open_model("out.model", "mine:vote")
    predict_file(model, "long.csv", "out.csv", progress=lambda share, _: shares.append(share))
    assert len(set(shares)) > 3
    assert shares == sorted(shares)
    written = pl.read_csv("out.csv")
    assert written.equals(pl.concat([written.head(100)] * 10))


def test_the_network_keeps_the_usual_columns_and_explain_tells_the_rest(capsys):
    X, y = readings(100, 5, noise=2)
    model = filtrun.ErasureClassifier(slack=0).fit(pl.DataFrame(X, list("abcde")), y > 150)
    filtrun.save(model, "m")
    assert printed(capsys, "predict m wild.csv").out.startswith("id,label,radius\n")
    assert "The network says so itself" in printed(capsys, "explain m wild.csv --row 0").out
    assert "Leave out --wrap" in refusal(capsys, "predict m wild.csv --wrap mine:vote")


def test_the_headline_says_once_that_no_slack_is_cheap_enough(capsys, monkeypatch):
    rows = pd.DataFrame(blobs(200, 5, shift=0)[0] + 150, columns=list("abcde"))
    rows.assign(y=0, high=(rows["a"] > 150).astype(int)).to_csv("data.csv", index=False)
    monkeypatch.setattr(training, "_SLACKS", (0.0, 2.0))
    report = printed(capsys, VOTE.replace("vote", "first")).out
    assert report.count("Nothing can be certified without costing") == 1
    assert "certifies nothing" not in report


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{VOTE} --model clipped", "Only the erasure model takes --wrap. Drop --model clipped."),
        (f"{VOTE} --up a", "Only the evidence model takes --up, and only the erasure"),
        ("sweep data.csv --target high --slack 0 --model evidence", "erasure model takes --slack"),
        (f"{VOTE} --slack nan", "--slack takes a number"),
        (f"{VOTE} -o mine.py", "is an input"),
        (VOTE.replace("vote", "model"), "ErasureClassifier(model).fit"),
        (VOTE.replace("vote", "broken"), "mine:broken failed on rows of the table. KeyError"),
        ("audit mine:vote data.csv --wrap mine:vote", "--wrap is for a model file"),
    ],
)
def test_a_mistake_is_named(capsys, command, message):
    assert message in refusal(capsys, command)
