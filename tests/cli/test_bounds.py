import json

import numpy as np
import polars as pl
import pytest

from filtrun import theory
from filtrun.cli.app import run
from filtrun.theory.asymptotics import shared_factors

MIX = theory.GaussianMixture([0.8, -1.0, 20, 0.5, 0.6, 0.7, 0.9], [1, 4, 900, 1, 1, 1, 1])


def table(path, rows=6000, **more):
    X, y = MIX.sample(rows)
    pl.DataFrame(X + 5).with_columns(label=pl.Series(y), **more).write_csv(path / "rows.csv")
    return [str(path / "rows.csv"), "--target", "label"]


def test_an_example_prints_the_papers_bounds_and_the_bracket(capsys):
    assert run(["bounds", "--example", "spike", "--dim", "15", "--budget", "1"]) == 0
    mix, out = theory.spike(15), capsys.readouterr().out
    paper = theory.Bracket(theory.lower_bound(mix, 1), theory.upper_bound(mix, 1), 1)
    for figure in (*paper.rounded(), *theory.optimal_error(mix, 1).rounded(), 0.1586):
        assert f"{figure:.4f}" in out
    assert "1 of 15 columns" in out


@pytest.mark.parametrize("covariance", ["factors", "diagonal", "full"])
def test_a_table_gets_the_bracket_of_the_gaussian_that_made_it(tmp_path, capsys, covariance):
    options = ["--budget", "1", "--json", "--covariance", covariance]
    assert run(["bounds", *table(tmp_path), *options]) == 0
    found, truth = json.loads(capsys.readouterr().out), theory.optimal_error(MIX, 1)
    assert found["norm"] == pytest.approx(MIX.norm, rel=0.03)
    assert found["bracket"]["lower"] == pytest.approx(truth.lower, abs=0.02)
    assert found["bracket"]["upper"] == pytest.approx(truth.upper, abs=0.02)
    assert "chance alone" not in str(found["remarks"])
    assert "factor" not in found["covariance"]


def test_a_table_with_shared_factors_gets_their_narrow_bracket_by_default(tmp_path, capsys):
    mix = shared_factors(60, 2)
    X, y = mix.sample(8000)
    X[::500, 3] = np.nan
    X[7, 5] = 1e300
    frame = pl.DataFrame(X * np.arange(1, 61) + 9).with_columns(label=pl.Series(y))
    frame.write_parquet(tmp_path / "rows.parquet")
    options = ["--target", "label", "--budget", "1", "--json"]
    assert run(["bounds", str(tmp_path / "rows.parquet"), *options]) == 0
    found, truth = json.loads(capsys.readouterr().out), theory.optimal_error(mix, 1, rows=10_000)
    assert found["covariance"] == "2-factor"
    assert found["norm"] == pytest.approx(1, abs=0.04)
    assert found["bracket"]["lower"] == pytest.approx(truth.lower, abs=0.02)
    assert found["bracket"]["upper"] < found["bracket"]["lower"] + 0.05


def test_a_table_too_wide_for_factors_is_told_that_its_columns_count_as_independent(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("filtrun.jobs.bounds._FACTOR_COLUMNS", 6)
    assert run(["bounds", *table(tmp_path, 60), "--budget", "0"]) == 0
    assert "as independent, since factors are fitted only" in capsys.readouterr().out


def test_a_table_is_told_what_the_figures_do_not_describe(tmp_path, capsys):
    colour = pl.Series(["red", "red", "blue"] * 4)
    assert run(["bounds", *table(tmp_path, 12, colour=colour), "--budget", "1"]) == 0
    out = capsys.readouterr().out
    assert "describe that Gaussian" in out
    assert "leaves out the categorical columns: colour" in out
    assert "chance alone" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--budget 1", "Give either"),
        ("--budget 1 --example spike", "Give either"),
        ("--budget 1 --example spike --dim 9 DATA --target label", "Give either"),
        ("--budget 1 --example blocks --dim 100", "Use 63 or 127"),
        ("--budget 5 --example spike --dim 9", "Use --budget 4 or less"),
        ("--budget 4 DATA --target label", "numeric columns and this data has 7"),
        ("--budget 1 DATA --target colour", "'colour' has 3"),
        ("--budget 0 DATA --target label --ignore column_*", "2 numeric columns or more"),
    ],
)
def test_a_mistake_gets_its_way_out(tmp_path, capsys, arguments, message):
    data = table(tmp_path, 60, colour=pl.Series(["red", "green", "blue"] * 20))[0]
    assert run(["bounds", *(data if word == "DATA" else word for word in arguments.split())]) == 1
    assert message in capsys.readouterr().err


def test_a_full_covariance_that_shrinks_to_its_diagonal_is_explained(tmp_path, capsys):
    y = np.arange(200) % 2
    X = np.random.default_rng(0).normal(size=(200, 6)) + y[:, None]
    pl.DataFrame(X).with_columns(y=y).write_csv(tmp_path / "rows.csv")
    options = ["--target", "y", "--budget", "1", "--json", "--covariance", "full"]
    assert run(["bounds", str(tmp_path / "rows.csv"), *options]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["covariance"] == "diagonal"
    assert "no more correlated than chance" in str(found["remarks"])
