import json
import pickle
import sys
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
import pytest
import xgboost
from helpers import mixed_frame
from lightgbm import Dataset, LGBMClassifier, train
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import filtrun
from filtrun.cli.app import run

FRAME, STATE = mixed_frame(90)
FRAME = FRAME.round(3).rename(columns={"load": "motor load"}).astype({"colour": "category"})
WORN = (STATE == "worn").astype(int)
NUMBERS = ["flow", "motor load", "count"]
SMALL = {"verbose": -1, "min_data_in_leaf": 2, "n_jobs": 1}
MODULE = """
import pickle
print("loading")
with open("model.pickle", "rb") as file:
    model = pickle.load(file)

def make():
    return model

def rule(rows):
    print("asked")
    return (rows["flow"] > 0).astype(int)

def broken(rows):
    return rows["pressure"]

number = 3
"""


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    FRAME.assign(state=STATE, worn=WORN).to_csv("data.csv", index_label="id")
    Path("mine.py").write_text(MODULE)
    yield
    sys.modules.pop("mine", None)


def audited(capsys, model, *arguments):
    Path("model.pickle").write_bytes(pickle.dumps(model))
    assert run(["audit", *arguments, "--budget", "1", "--json"]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


def clean(report, model=0):
    return report["models"][model]["budgets"][0]["attacked"]["value"]


def fit_ours(capsys, *options):
    fit = ["fit", "data.csv", "--target", "state", "--ignore", "worn", "-o", "ours"]
    assert run([*fit, "--model", "clipped", "--budget", "1", *options]) == 0
    capsys.readouterr()


def pipeline():
    words = OneHotEncoder(), ["size", "colour"]
    columns = make_column_transformer(words, ("passthrough", NUMBERS))
    model = make_pipeline(columns, DecisionTreeClassifier(max_depth=2)).fit(FRAME, STATE)
    return model, "state", model.score(FRAME, STATE)


def lightgbm_booster():
    booster = train({"objective": "binary", **SMALL}, Dataset(FRAME.iloc[:, ::-1], WORN), 3)
    return booster, "worn", np.mean((booster.predict(FRAME.iloc[:, ::-1]) > 0.5) == WORN)


def xgboost_booster():
    numbers = FRAME.assign(colour=FRAME["colour"].cat.codes, size=FRAME["size"].cat.codes)
    numbers.assign(worn=WORN).to_csv("data.csv", index=False)
    rows = xgboost.DMatrix(numbers, WORN)
    booster = xgboost.train({"objective": "binary:logistic", "max_depth": 2}, rows, 2)
    return booster, "worn", np.mean((booster.predict(rows) > 0.5) == WORN)


def catboost_classifier():
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostClassifier(3, cat_features=["count", "colour", "size"], **options)
    return model.fit(FRAME, STATE), "state", model.score(FRAME, STATE)


@pytest.mark.parametrize("fit", [pipeline, lightgbm_booster, xgboost_booster, catboost_classifier])
def test_a_model_gets_the_columns_that_it_was_fitted_on(capsys, fit):
    model, target, accuracy = fit()
    report = audited(capsys, model, "mine:model", "data.csv", "--target", target)
    assert (report["models"][0]["name"], report["units"]) == ("mine:model", 7)
    assert clean(report) == pytest.approx(accuracy)
    assert report["models"][0]["budgets"][1]["attacked"]["value"] < accuracy


def test_a_model_of_an_array_gets_the_chosen_columns_and_the_report_names_them(capsys):
    rows = FRAME[["motor load", "flow"]].to_numpy()
    model = LGBMClassifier(n_estimators=3, **SMALL).fit(rows, STATE)
    columns = ["--ignore", "*", "--use", "motor load,flow"]
    report = audited(capsys, model, "mine.py:make", "data.csv", "--target", "state", *columns)
    assert clean(report) == model.score(rows, STATE)
    assert set(report["models"][0]["lasting"]["by_unit"]) == {"motor load", "flow"}


def test_a_function_faces_the_threat_that_the_options_state(capsys):
    threat = ["--up", "flow,count", "--protect", "1", "--group", "look=colour,size"]
    columns = ["--target", "worn", "--ignore", "state", "--trust", "heat"]
    report = audited(capsys, None, "mine:rule", "data.csv", *threat, *columns)
    assert report["threat"] == "1 of 5 groups, increases only in 2 of the columns"
    detected = np.mean(FRAME["flow"][WORN == 1] > 0)
    assert report["models"][0]["budgets"][1]["attacked"]["value"] == clean(report) == detected > 0


def test_a_model_file_is_audited_against_the_users_model(capsys):
    fit_ours(capsys)
    model, _, accuracy = pipeline()
    report = audited(capsys, model, "ours", "data.csv", "--against", "mine:model")
    assert [each["name"] for each in report["models"]] == ["ClippedClassifier", "mine:model"]
    assert report["models"][0]["why_unproved"] is None
    assert clean(report, 1) == accuracy


@pytest.mark.parametrize("container", [pd.DataFrame, np.asarray])
def test_an_imported_filtrun_pipeline_keeps_its_certificate(capsys, container):
    rows = container(FRAME[["motor load", "flow", "count"]])
    model = make_pipeline(StandardScaler(), filtrun.ClippedClassifier(1)).fit(rows, STATE)
    columns = ["--ignore", "*", "--use", ",".join(NUMBERS)] if container is np.asarray else []
    report = audited(capsys, model, "mine:model", "data.csv", "--target", "state", *columns)
    certified = report["models"][0]["budgets"][1]["certified"]["value"]
    assert certified == filtrun.certified_scorer(1)(model, rows, STATE)


ON_NUMBERS = DecisionTreeClassifier().fit(FRAME[NUMBERS], STATE)


@pytest.mark.parametrize(
    ("model", "command", "message"),
    [
        (None, "nowhere:model data.csv --target state", "No module named 'nowhere'"),
        (None, "mine:absent data.csv --target state", "has no attribute 'absent'"),
        (None, "mine:number data.csv --target state", "Name a fitted model"),
        (None, "mine:broken data.csv --target state", "failed on rows of the table. KeyError"),
        (None, "mine:rule data.csv", "--target COL"),
        (None, "mine:rule data.csv --target state", "Give y as the model was fitted"),
        (None, "mine:rule data.csv --target worn -o mine.py", "is an input"),
        (None, "mine:rule data.csv --target worn --up flow --down f*", "both name 'flow'"),
        (None, "mine:rule data.csv --target worn --protect broken", "classes are 0, 1"),
        (None, "mine:rule data.csv --target worn --baseline data.csv", "with --against"),
        (None, "ours data.csv --trust heat", "A model file has its own"),
        (None, "ours data.csv --against mine", "is not module:name"),
        (ON_NUMBERS, "ours data.csv --against mine:model", "reads flow, which the other"),
        (
            LinearRegression().fit(FRAME[NUMBERS], WORN),
            "mine:model data.csv --target worn --task classify",
            "is a regressor",
        ),
        (
            DecisionTreeClassifier().fit(FRAME[NUMBERS].to_numpy(), WORN),
            "mine:model data.csv --target worn",
            "reads 3 columns, and the table has 8",
        ),
    ],
)
def test_a_mistake_is_named(capsys, model, command, message):
    if command.startswith("ours"):
        fit_ours(capsys, "--ignore", "flow")
    Path("model.pickle").write_bytes(pickle.dumps(model))
    assert run(["audit", *command.split()]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert Path("mine.py").read_text() == MODULE
