"""`--missing` and `--categorical`, from the training file to every use of the model."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from c_programs import Exported, needs_compiler
from scipy import sparse

import filtrun
from filtrun.cli.app import run
from filtrun.data.file_form import FileForm

FIT = "fit data.csv --target y -o model --no-trees --budget 1"
QUICK_FIT = f"{FIT} --model filtrun"
KINDS = [
    filtrun.EvidenceClassifier,
    filtrun.ClippedClassifier,
    filtrun.FilTrunClassifier,
    filtrun.EvidenceRegressor,
    filtrun.FilTrunRegressor,
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def short_search(monkeypatch):
    monkeypatch.setattr("filtrun.jobs.file_audit.audit", partial(filtrun.audit, max_queries=10))


def said(capsys, command, fails=False):
    code = run(command.split())
    text = "".join(capsys.readouterr())
    assert bool(code) == fails, text
    return text


def readings(rows=120, gaps=0.1, seed=0):
    """Seven sensors of one level, and that level as `y`, with gaps in all."""
    rng = np.random.default_rng(seed)
    level = rng.normal(20, 3, rows)
    frame = pd.DataFrame(level[:, None] + rng.normal(size=(rows, 7))).add_prefix("s")
    frame = frame.assign(y=level).round(2)
    return frame.mask(rng.random(frame.shape) < gaps)


def with_classes(frame):
    return frame.assign(y=(frame.y > 20).astype(float).mask(frame.y.isna()))


def coded(model, *codes):
    model.file_form_ = FileForm("y", ["y"], missing=codes)
    return model


def fitted(kind, gaps=0.0, **settings):
    frame = readings(gaps=gaps).dropna(subset="y")
    y = frame.y if "Regressor" in kind.__name__ else frame.y > 20
    return kind(budget=1, **settings).fit(frame.to_numpy()[:, :-1], y.to_numpy())


def answers(model, X):
    found = model.certify(X)
    fields = ("label", "radius", "lost") if hasattr(found, "radius") else ("value", "low", "high")
    return np.column_stack([getattr(found, field) for field in fields])


@pytest.mark.parametrize("labelled", [with_classes, lambda frame: frame], ids=["classes", "values"])
@pytest.mark.usefixtures("short_search")
def test_a_file_with_codes_gives_what_one_with_blanks_gives(capsys, labelled):
    outputs = []
    for spellings in ([""], ["-999", "-999.00", " -9.99e2", "Off"]):
        for seed, name in enumerate(["data.csv", "test.csv"]):
            frame = labelled(readings(seed=seed))
            frame["mode"] = frame.s0.gt(20).map({True: "eco", False: "max"}).mask(frame.s1.isna())
            fill = np.resize(spellings, (frame.shape[1], len(frame))).T
            frame.astype(object).mask(frame.isna(), fill).to_csv(name, index=False)
        text = said(capsys, f"{QUICK_FIT} --test test.csv --missing -999 --missing off")
        text += said(capsys, "predict model test.csv -o out.csv")
        text += said(capsys, "audit model test.csv --max-rows 10")
        gap = frame.s0.isna().idxmax()
        explained = said(capsys, f"explain model test.csv --row {gap}").splitlines()[1:]
        lines = [line for line in text.splitlines() if "were skipped" not in line]
        outputs.append((lines, explained, pl.read_csv("out.csv").drop("y").rows()))
    assert outputs[0] == outputs[1]
    assert text.count("Targets that were skipped: '") == 3
    assert "read as missing: -999, off" in " ".join(said(capsys, "inspect model").split())
    facts = json.loads(said(capsys, "inspect model --json"))
    assert facts["training_file"]["missing"] == ["-999", "off"]


@pytest.mark.parametrize("name", ["data.parquet", "data.xlsx"])
def test_codes_and_categories_are_found_in_typed_columns(capsys, name):
    frame = with_classes(readings()).assign(site=np.resize([3.0, 10, 7, np.nan], 120))
    table = pl.DataFrame(frame.fillna(-99.9).to_dict("list")).cast({"s0": pl.Float32})
    table.write_parquet(name) if name.endswith("parquet") else table.write_excel(name)
    report = said(
        capsys, f"{QUICK_FIT.replace('data.csv', name)} --missing -99.9 --categorical si*"
    )
    assert "Categorical, 1: site" in report and "2 classes" in report
    model = filtrun.load("model")
    assert model.schema_.categories == {7: ("3", "7", "10")}
    assert model.schema_.low.min() == 0
    said(capsys, f"predict model {name} -o out.csv")
    radius = model.certify(frame.drop(columns="y")).radius
    assert pl.read_csv("out.csv")["radius"].to_list() == radius.tolist()


def test_codes_are_categories_only_when_asked(capsys):
    with_classes(readings()).assign(site=np.resize([3, 10, 7], 120)).to_csv("data.csv", index=False)
    assert "Categorical" not in said(capsys, QUICK_FIT)
    assert "Categorical, 1: site" in said(capsys, f"{QUICK_FIT} --categorical SITE")
    assert "matches no column" in said(capsys, f"{QUICK_FIT} --categorical plant", fails=True)
    assert "--task classify" in said(capsys, f"{QUICK_FIT} --categorical y", fails=True)


@pytest.mark.parametrize("labelled", [with_classes, lambda frame: frame], ids=["classes", "values"])
def test_an_undeclared_code_is_refused_in_a_target_and_named_in_features(capsys, labelled):
    labelled(readings()).fillna(-999).to_csv("data.csv", index=False)
    refusal = said(capsys, QUICK_FIT, fails=True)
    assert "--missing -999" in refusal and "--use y" in refusal
    assert not Path("model").exists()
    report = said(capsys, f"{QUICK_FIT} --use y")
    assert "Read 120 labelled rows" in report
    assert "s0, s1" in next(line for line in report.splitlines() if "--missing -999" in line)


def test_an_idle_machine_is_not_taken_for_a_code(capsys):
    frame = readings(300, gaps=0)
    frame.assign(y=(5 * frame.y).where(frame.y > 23, 0)).to_csv("data.csv", index=False)
    assert "--missing" not in said(capsys, QUICK_FIT)


def test_many_classes_that_are_numbers_get_a_headline(capsys):
    frame = readings(gaps=0)
    frame.assign(y=frame.y.rank() // 11).to_csv("data.csv", index=False)
    assert "--task regress" in said(capsys, QUICK_FIT).splitlines()[0]


@pytest.mark.usefixtures("short_search")
def test_a_test_file_and_an_audit_read_percentages_as_the_fit_does(capsys):
    outputs = []
    for sign in ("", "%"):
        for seed, name in enumerate(["data.csv", "test.csv"]):
            frame = readings(gaps=0, seed=seed)
            frame.assign(y=frame.y.astype(str) + sign).to_csv(name, index=False)
        report = said(capsys, f"{QUICK_FIT} --test test.csv")
        audit = said(capsys, "audit model test.csv --max-rows 10")
        outputs.append(report + audit)
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize(("kind", "code"), list(zip(KINDS, [0, -99.9, -999, -999, 0], strict=True)))
def test_a_loaded_model_reads_a_code_as_a_gap_in_any_container(kind, code):
    filtrun.save(coded(fitted(kind), str(code), "off"), "model")
    model = filtrun.load("model")
    X = readings(seed=1).to_numpy()[:, :-1].round()
    raw = np.nan_to_num(X, nan=code)
    text = np.where(np.isnan(X), "OFF", X.astype(str))
    forms = [raw, raw.astype(np.float32), raw.astype(str), pd.DataFrame(raw), sparse.csr_array(raw)]
    for form in [*forms, text, *([raw.astype(int)] if code % 1 == 0 else [])]:
        np.testing.assert_allclose(answers(model, form), answers(model, X), rtol=1e-5)
    assert not np.isnan(raw).any()
    expected = model.attack(X, 2)
    for form in (raw, sparse.csr_array(raw)):
        hit = model.attack(form, 2)
        np.testing.assert_array_equal(hit.changed, expected.changed)
        np.testing.assert_array_equal(hit.label, expected.label)


@pytest.mark.parametrize("kind", KINDS)
def test_an_attack_steps_round_the_values_that_are_codes(kind):
    model = fitted(kind, gaps=0.1)
    X = readings(gaps=0, seed=1).to_numpy()[:, :-1]
    plain = model.attack(X, 3)
    written = np.unique(plain.X[plain.changed])
    codes = written[np.isfinite(written) & ~np.isin(written, X)]
    hit = coded(model, *map(str, codes)).attack(X, 3)
    assert len(codes) and not np.isin(hit.X, codes).any()
    np.testing.assert_allclose(hit.label.astype(float), plain.label.astype(float), rtol=1e-4)


def test_an_audit_in_python_takes_no_code_for_a_reading():
    model = coded(fitted(filtrun.ClippedClassifier, gaps=0.1), "-999")
    frame = readings(40, seed=1).dropna(subset="y")
    X = frame.to_numpy()[:, :-1]
    audits = [
        filtrun.audit(model, rows, frame.y > 20, max_queries=20, random_state=0)
        for rows in (X, np.nan_to_num(X, nan=-999))
    ]
    assert str(audits[0]) == str(audits[1])


@pytest.mark.parametrize("code", ["9999", "-999", "inf"])
@pytest.mark.parametrize("way", ["up", "down"])
def test_no_rise_or_fall_can_reach_a_code(capsys, way, code):
    assert f"Drop --{way}" in said(capsys, f"{FIT} --{way} s0 --missing {code}", fails=True)
    model = filtrun.load(Path(__file__).parents[1] / "models" / "format2" / "evidence.filtrun")
    directions = np.full(model.n_features_in_, 1 if way == "up" else -1, np.int8)
    model.threat_ = replace(model.threat_, directions=directions)
    with pytest.raises(ValueError, match="rise or fall"):
        coded(model, code)
    assert coded(model, "off").schema_.missing.words == ["off"]


@needs_compiler
@pytest.mark.parametrize("kind", [filtrun.EvidenceClassifier, filtrun.EvidenceRegressor])
def test_the_c_reads_a_code_as_python_does(tmp_path, kind):
    frame = readings(gaps=0)
    y = frame.pop("y")
    frame["tick"] = np.where(y > 21, "x", None)
    groups = {"pair": ["s0", "s1"]}
    model = kind(budget=1, groups=groups).fit(frame, y if "Regressor" in kind.__name__ else y > 20)
    program = Exported(coded(model, "-999", "0", "Off"), tmp_path)
    rng = np.random.default_rng(0)
    numbers = frame.to_numpy()[:, :-1].astype(float)
    numbers = np.where(
        rng.random(numbers.shape) < 0.1, rng.choice([-999, 0, -0.0], (120, 7)), numbers
    )
    ticks = rng.choice(["x", "", "-999.0", "OFF", "0", "other"], 120)
    rows = pd.DataFrame(numbers, columns=frame.columns[:-1]).assign(tick=ticks)
    cells = np.column_stack([numbers, [program.category(7, tick) for tick in ticks]])
    np.testing.assert_array_equal(program.answers(cells), answers(model, rows))
    assert program.category(7, "-999.0") == program.category(7, "OFF") == program.category(7, "")
