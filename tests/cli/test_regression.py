import json
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import mixed_readings, only_kinds
from sklearn.linear_model import LinearRegression

import filtrun
from filtrun.cli.app import run
from filtrun.files.training_table import read_training
from filtrun.selection.choice import choose_model
from filtrun.selection.splits import LabelledRows
from filtrun.task import REGRESSION

FRAME, PRICE = mixed_readings(100)
FIT = "fit data.csv --target price -o model"
QUICK_FIT = f"{FIT} --model filtrun --no-trees"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.assign(price=PRICE).to_csv("data.csv", index=False)


def said(capsys, command, code=0):
    assert run(command.split()) == code
    return "".join(capsys.readouterr())


def test_fit_regresses_and_predict_writes_the_band(capsys):
    report = said(capsys, FIT)
    for words in ("Regressing", "chosen", "Worst case at 1", "A constant", "Boosted trees"):
        assert words in report
    said(capsys, "predict model data.csv -o out.csv")
    written = pl.read_csv("out.csv")
    assert written.columns == ["price", "value", "low", "high"]
    band = filtrun.load("model").certify(FRAME)
    np.testing.assert_array_equal(written[:, 1:].to_numpy().T, [band.value, band.low, band.high])


def test_a_test_file_gives_the_models_own_errors(capsys):
    new, price = mixed_readings(40, seed=1)
    new.assign(price=price).to_csv("test.csv", index=False, sep=";", decimal=",")
    report = said(capsys, f"{QUICK_FIT} --test test.csv")
    assert f"{filtrun.load('model').certify(new).worst_error(price).mean():.4g} (" in report


@pytest.mark.parametrize(
    ("target", "numeric"),
    [
        (PRICE, True),
        ((1000 * PRICE).astype(int), True),
        (np.arange(100) % 26, False),
        (np.arange(100) % 3 / 2, False),
        ([f"{3 * (row % 30):03}" for row in range(100)], False),
    ],
    ids=["fractions", "whole prices", "numbered classes", "halves", "codes"],
)
def test_the_target_tells_the_task(target, numeric):
    FRAME.assign(price=target).to_csv("data.csv", index=False)
    assert read_training("data.csv", "price", task=None).numeric == numeric


def test_task_overrides_what_the_target_tells(capsys):
    FRAME.assign(price=(PRICE // 25).astype(int)).to_csv("data.csv", index=False)
    assert "Regressing" in said(capsys, f"{QUICK_FIT} --task regress")
    FRAME.assign(price=(PRICE // 4).astype(int)).to_csv("data.csv", index=False)
    assert " classes: " in said(capsys, f"{FIT} --task classify --budget 9", code=1)


def test_a_target_is_read_as_the_file_writes_numbers():
    typed = [f"{1000 + price:,.2f}".translate(str.maketrans(",.", ".,")) for price in PRICE]
    typed[:3] = ["", "ERR", "inf"]
    FRAME[["count"]].assign(price=typed).to_csv("data.csv", index=False, sep="\t")
    table = read_training("data.csv", "price", task=None)
    np.testing.assert_allclose(table.labels, 1000 + PRICE[3:])
    assert table.unlabelled == 3


def test_auto_takes_the_kind_that_suits_the_table(monkeypatch):
    only_kinds(monkeypatch, "evidence", "filtrun")
    rng = np.random.default_rng(0)
    y = rng.uniform(-1, 1, 200)
    offset = 20 * rng.normal(size=(200, 1))
    spectra = offset + y[:, None] * np.linspace(0, 1, 12) + 0.01 * rng.normal(size=(200, 12))
    folded = rng.choice([-1, 1], (200, 12)) * (y[:, None] + 1 + 0.1 * rng.normal(size=(200, 12)))
    for X, kind in ((spectra, "filtrun"), (folded, "evidence")):
        assert choose_model(LabelledRows.of(X, y, REGRESSION), budget=1).kind == kind


@pytest.mark.parametrize(
    ("budget", "news"), [("2", "This model .* a constant"), ("auto", "built to withstand nothing")]
)
def test_a_useless_regressor_is_the_headline(capsys, budget, news):
    X = np.random.default_rng(0).normal(size=(300, 9))
    pl.DataFrame(X).with_columns(price=30 + 10 * X[:, 0]).write_csv("data.csv")
    report = said(capsys, f"{FIT} --budget {budget} --no-trees")
    assert re.search(news, report.split("\n\n")[1])


def test_sweep_shows_both_errors_at_each_budget(capsys):
    command = "sweep data.csv --target price --budgets 0,2 --no-trees -o plot.svg"
    assert "Worst case" in said(capsys, command)
    assert Path("plot.svg").exists()
    table = filtrun.sweep(filtrun.FilTrunRegressor(), FRAME, PRICE, [0, 2], trees=False).table
    assert table["worst"][0] == table["clean"][0]
    assert table["clean"][1] < table["worst"][1] < 15


def test_audit_takes_a_model_file_and_the_users_own_regressor(capsys, monkeypatch):
    said(capsys, QUICK_FIT)
    report = said(capsys, "audit model data.csv --baseline data.csv --budget 1 --max-rows 10")
    assert "is proved to be at most" in report
    assert "BoostedRegressionTrees" in report

    model = LinearRegression().fit(FRAME[["load", "flow"]], PRICE)
    Path("linear.py").write_text(f"import pickle\nmodel = pickle.loads({pickle.dumps(model)!r})")
    monkeypatch.setattr(sys, "path", list(sys.path))
    command = "audit linear:model data.csv --target price --budget 1 --max-rows 10 --json"
    assert run(command.split()) == 0
    del sys.modules["linear"]
    clean, attacked = json.loads(capsys.readouterr().out)["models"][0]["budgets"]
    assert attacked["attacked"]["value"] > 100 * clean["attacked"]["value"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict model data.csv --probabilities", "is for classifiers"),
        ("predict model data.csv --suspects", "is for classifiers"),
        ("attack model data.csv -o out.csv", "is a regressor"),
        ("audit model data.csv --protect 1", "regressor has none"),
        ("audit model data.csv --task classify", "fitted to regress"),
        (f"{FIT} --up load", "are for classifiers"),
        (f"{FIT} --task regress --class-weight balanced", "is for classifiers"),
        ("fit data.csv --target size --task regress -o model", "must be numbers"),
    ],
)
def test_what_a_regressor_cannot_do_is_refused(capsys, command, message):
    filtrun.save(filtrun.FilTrunRegressor().fit(FRAME, PRICE), "model")
    target = " --target price" if command.startswith("audit") else ""
    assert message in said(capsys, command + target, code=1)


def test_a_sweep_names_the_budgets_that_leave_hardly_more_than_a_constant(capsys):
    rng = np.random.default_rng(0)
    pl.DataFrame(rng.normal(size=(len(PRICE), 4))).with_columns(
        twice=2 * PRICE, price=PRICE
    ).write_csv("one_column.csv")
    text = said(
        capsys, "sweep one_column.csv --target price --model filtrun --budgets 0,1 --no-trees"
    )
    assert "hardly better than that for the budgets: 1." in text
