import io
import json
import pickle
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import filtrun
from filtrun.cli.app import run

rng = np.random.default_rng(0)
CODE = np.arange(80) % 4
y = CODE % 2
NOISE = rng.normal(size=(80, 3)).round(2)
# The audited rows lack the first category, so the others' positions are not those of training.
AUDITED = CODE > 0
SPELLINGS = {
    "codes": ["01", "02", "03", "04"],
    "integers": [10, 20, 30, 40],
    "booleans": [False, True, False, True],
    "padded": [" a", " b", "?", "NA"],
    "accents": ["a", "b", "é", "ü"],
}
RECODES = hasattr(xgboost.Booster, "get_categories")


def table(spelling):
    column = pd.Series(SPELLINGS[spelling]).take(CODE).reset_index(drop=True)
    return pd.DataFrame(NOISE, columns=["p", "q", "r"]).assign(c=column)


def lightgbm(X):
    model = LGBMClassifier(
        n_estimators=3, learning_rate=1, min_child_samples=2, verbose=-1, n_jobs=1
    )
    return model.fit(X.astype({"c": "category"}), y)


def xgboost_trees(X):
    model = xgboost.XGBClassifier(n_estimators=3, enable_categorical=True, n_jobs=1)
    return model.fit(X if X["c"].dtype == bool else X.astype({"c": "category"}), y)


def catboost(X):
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return CatBoostClassifier(5, cat_features=["c"], one_hot_max_size=4, **options).fit(X, y)


def pipeline(X):
    encoder = OneHotEncoder(handle_unknown="ignore")
    if X["c"].dtype != bool:
        encoder = make_pipeline(SimpleImputer(strategy="most_frequent"), encoder)
    columns = make_column_transformer((encoder, ["c"]), remainder="passthrough")
    return make_pipeline(columns, DecisionTreeClassifier(random_state=0)).fit(X, y)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr("filtrun.jobs.file_audit.audit", partial(filtrun.audit, max_queries=10))
    Path("own.py").write_text("import pickle\nmodel = pickle.loads(open('pickle', 'rb').read())")
    yield
    sys.modules.pop("own", None)


def audited(capsys, model, *arguments):
    """The last model's clean accuracy, or the error."""
    Path("pickle").write_bytes(pickle.dumps(model))
    code = run(
        ["audit", *arguments, "--target", "y", "--budget", "1", "--max-rows", "12", "--json"]
    )
    out, err = capsys.readouterr()
    return err if code else json.loads(out)["models"][-1]["budgets"][0]["attacked"]["value"]


def saved(X, form):
    getattr(X.assign(y=y)[AUDITED], f"to_{form}")(f"rows.{form}", index=False)
    return f"rows.{form}"


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("fit", [lightgbm, xgboost_trees, catboost, pipeline])
def test_a_model_that_is_always_right_is_audited_so_or_not_at_all(capsys, fit, spelling, form):
    X = table(spelling)
    found = audited(capsys, fit(X), "own:model", saved(X, form))
    if fit is xgboost_trees and not RECODES and spelling != "booleans":
        assert "only by their positions" in found
    elif (fit, spelling, form) == (catboost, "codes", "csv"):
        assert "Give the rows as a Parquet file" in found
    elif (fit, spelling, form) == (catboost, "padded", "csv"):
        assert "failed on rows of the table" in found
    else:
        assert found == 1


@pytest.mark.parametrize("spelling", ["codes", "integers", "booleans"])
@pytest.mark.parametrize("fit", [lightgbm, catboost])
def test_a_rival_gets_its_own_categories_whatever_the_model_file_made_of_them(
    capsys, fit, spelling
):
    X = table(spelling)
    filtrun.save(filtrun.ClippedClassifier(1).fit(X, y), "ours")
    assert audited(capsys, fit(X), "ours", saved(X, "parquet"), "--against", "own:model") == 1


def test_a_rival_gets_the_code_that_the_model_file_takes_for_a_missing_cell(capsys):
    X = table("integers").assign(c=np.where(y, -999, NOISE[:, 0]))
    rows = saved(X, "csv")
    fit = ["fit", rows, "--target", "y", "--model", "clipped", "--missing", "-999", "-o", "ours"]
    assert run([*fit, "--budget", "1"]) == 0
    capsys.readouterr()
    rival = LogisticRegression().fit(X, y)
    assert audited(capsys, rival, "ours", rows, "--against", "own:model") == 1


def test_codes_in_a_pipe_are_numbers_to_a_model_that_was_fitted_on_numbers(capsys, monkeypatch):
    text = Path(saved(table("codes"), "csv")).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    assert audited(capsys, lightgbm(table("codes").astype({"c": int})), "own:model", "-") == 1


def test_a_column_of_other_categories_stops_the_audit(capsys):
    model = lightgbm(table("accents"))
    assert "was fitted on 'a'" in audited(capsys, model, "own:model", saved(table("codes"), "csv"))


@pytest.mark.parametrize("fit", [lightgbm, pipeline])
def test_in_python_numbers_in_place_of_codes_stop_the_audit(fit):
    X = table("codes")
    with pytest.raises(ValueError, match="was fitted on '01'"):
        filtrun.audit(fit(X), X.astype({"c": int}).astype({"c": "category"}), y)


def test_xgboost_without_a_list_of_categories_needs_those_of_the_training_rows():
    X = table("codes").astype({"c": "category"})
    codes = X.assign(c=X["c"].cat.codes).to_numpy()
    rows = xgboost.DMatrix(
        codes,
        y,
        feature_names=list(X),
        feature_types=[*["float"] * 3, "c"],
        enable_categorical=True,
    )
    booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, rows, 3)
    fewer = table("codes")[AUDITED].astype({"c": "category"})
    quick = {"budgets": 1, "max_queries": 10}
    for domain in None, X:
        with pytest.raises(ValueError, match="only by their positions"):
            filtrun.audit(booster, fewer, y[AUDITED], domain=domain, **quick)
    report = filtrun.audit(booster, fewer.astype(X.dtypes), y[AUDITED], domain=X, **quick)
    assert report.models[0].clean().value == 1
