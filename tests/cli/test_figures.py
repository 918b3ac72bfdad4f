"""What `fit` and `sweep` report, on tables that would flatter a model."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import blobs, only_kinds

import filtrun
from filtrun.cli.app import run
from filtrun.selection.splits import LabelledRows

FIT = "fit log.csv --target state -o model"
QUICK = f"{FIT} --model clipped --no-trees"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def output_of(capsys):
    """Run a command, and give all that it printed, with single spaces."""

    def output(command):
        assert run(command.split()) == 0
        return re.sub(" +", " ", "".join(capsys.readouterr()))

    return output


def write(X, y, names=None, path="log.csv", **more):
    names = names or [f"c{j}" for j in range(X.shape[1])]
    frame = pl.DataFrame(X.round(4), names, orient="row")
    frame.hstack(pl.DataFrame(more | {"state": y})).write_csv(path)


def share_after(title, text):
    return float(re.search(rf"{title} [\d,]+ ([\d.]+)%", text)[1])


def headline(text):
    return text.split("\n\n")[1]


def test_noise_with_repeated_rows_is_no_better_than_a_constant(output_of):
    X, y = blobs(40, 60, shift=0)
    again = np.random.default_rng(0).permutation(np.arange(400) % 40)
    write(X[again], y[again])
    text = output_of(QUICK)
    assert "better than always answering" in headline(text)
    assert "Rows that repeat another: 360" in text
    assert filtrun.load("model").score(pl.read_csv("log.csv").drop("state"), y[again]) > 0.8


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_model_that_only_knows_its_machines_gets_no_credit(output_of, interleaved):
    machines, labels = blobs(20, 60, shift=0)
    machine = np.arange(200) % 20 if interleaved else np.arange(200) // 10
    X = machines[machine] + 0.05 * np.random.default_rng(1).normal(size=(200, 60))
    write(X, labels[machine], machine=[f"M{each}" for each in machine])
    text = output_of(f"{QUICK} --ignore machine")
    assert "--split-by machine" in text
    if interleaved:
        assert share_after("All classes", text) > 90
        text = output_of(f"{QUICK} --split-by Machine")
        assert "held out by machine" in text
        assert "Among the 20 that were held out" in text
        assert "machine" not in filtrun.load("model").feature_names_in_
    assert share_after("All classes", text) < 70


def test_every_episode_of_a_log_is_measured_whatever_the_seed(output_of):
    state = np.where(np.arange(1000) % 200 < 20, "attack", "normal")
    is_seen = (state == "attack") & (np.arange(1000) > 600)
    write(np.random.default_rng(0).normal(size=(1000, 6)) + 5 * is_seen[:, None], state)
    for seed in range(3):
        text = output_of(f"{QUICK} --seed {seed}")
        assert re.search(r"attack 100 [34]\d\.0% \(0\.0-100\.0\)", text)
        assert "From part to part, clean accuracy runs from" in text


def test_fit_says_why_it_took_a_lower_budget_than_the_columns_allow(output_of):
    X, y = blobs(300, 16, shift=0)
    X[:, :2] += 6 * y[:, None]
    write(X, y)
    text = output_of(f"{FIT} --model filtrun --no-trees")
    assert "Budget: 1 of 16 columns" in text
    assert re.search(r"largest budget, up to 2, that costs at most 5 points .* at 1, .* at 2", text)


def test_trees_are_compared_with_a_detector_at_its_rate_of_false_alarms(output_of):
    is_fault = np.arange(1500) % 10 < 7
    X = np.random.default_rng(0).normal(size=(1500, 6)) + 0.6 * is_fault[:, None]
    write(X, np.where(is_fault, "fault", "normal"))
    output_of(f"{FIT} --budget 1 --protect fault --false-alarms 5% --trees")
    figures = filtrun.load("model").provenance_.held_out
    assert figures["trees_false_alarms"] == pytest.approx(figures["false_alarms"])
    assert figures["trees_accuracy[fault]"] < 0.6


@pytest.mark.parametrize(
    ("labels", "alarm"), [((0, 1), 1), (("false", "TRUE"), "true"), (("attack", "normal"), None)]
)
def test_false_alarms_need_a_protected_class_unless_it_is_evident(capsys, labels, alarm):
    X, y = blobs(200, 3)
    y = np.array(labels)[y]
    write(X, y)
    code = run(f"{FIT} --false-alarms 20% --no-trees".split())
    model = filtrun.EvidenceClassifier(false_alarms=0.2)
    if alarm is None:
        assert code == 1
        assert "with --protect: the classes are attack and normal" in capsys.readouterr().err
        with pytest.raises(ValueError, match="Name it with protect"):
            model.fit(X, y)
    else:
        for fitted in (filtrun.load("model"), model.fit(X, y)):
            assert str(fitted.threat_.protect).lower() == str(alarm)


def test_a_column_that_only_rises_is_left_out_unless_it_is_asked_for(output_of):
    hours = np.random.default_rng(0).exponential(size=60).cumsum()
    write(*blobs(60), hours=hours, life=99 - hours, stage=np.arange(60) // 20)
    text = output_of(QUICK)
    assert "Ignored, only rises, like a clock: hours" in text
    assert "Ignored, only falls, like a countdown: life" in text
    output_of(f"{QUICK} --use hours")
    assert filtrun.load("model").feature_names_in_[-2:].tolist() == ["hours", "stage"]


def test_names_suggest_sensors_and_a_prefix_makes_them_groups(output_of):
    names = [f"{limb}_{kind}_{axis}" for limb in "AB" for kind in ("acc", "mag") for axis in "xyz"]
    write(*blobs(60, 13), [*names, "heat"])
    text = output_of(QUICK)
    assert "4 sensors of up to 3 columns" in text
    assert "covers no whole sensor. To count sensors, give --group-by-prefix 2" in text
    assert "A (6), B (6); and 1 column alone" in output_of(f"{QUICK} --group-by-prefix --seed 1")
    text = output_of(f"{QUICK} --group-by-prefix 2 --group top=heat,A_acc_x")
    assert "top (2), A_acc (2), A_mag (3)" in text
    assert "suggest" not in text


def test_a_class_far_behind_the_trees_is_named_with_what_would_help(output_of):
    X, _ = blobs(500, 5, shift=0)
    y = np.where(np.abs(X[:, 0]) > 1.3, "leak", "ok")
    write(X, y)
    text = output_of(f"{FIT} --model clipped")
    assert re.search(r"far below the trees' for leak .* --class-weight balanced", text)


def test_a_later_file_that_gets_one_answer_is_the_headline_and_is_said_to_differ(
    output_of, monkeypatch
):
    only_kinds(monkeypatch, "clipped", "filtrun")
    X, y = blobs(100, shift=2)
    write(X, y)
    write(X[np.flatnonzero(y == 0).repeat(2)], y, path="later.csv")
    text = output_of(f"{FIT} --test later.csv --no-trees")
    assert "no better than always answering 0" in headline(text)
    assert "the rows of --test seem to differ" in text
    assert "Recall is 0 for 1. What would help" in text


def test_auto_shows_its_scores_and_says_when_nothing_is_certified(output_of, monkeypatch):
    only_kinds(monkeypatch, "filtrun", "clipped")
    X, y = blobs(400, shift=0)
    X[:, 0] += 6 * y
    write(X, y)
    text = output_of(f"{FIT} --no-trees --budget 3")
    assert re.search("certifies (next to )?nothing at 3 of 9 columns", headline(text))
    assert "Candidate Clean Balanced Certified Score Outcome" in text
    assert "Put out: filtrun. A constant answer" in text
    assert "built to withstand nothing" in headline(output_of(f"{QUICK} --budget 0"))


def test_a_last_fit_that_is_weaker_than_the_measured_ones_is_the_headline(output_of, monkeypatch):
    training = LabelledRows.training

    def backwards_in_the_last_fit(self, rows=None):
        X, y, weight = training(self, rows)
        return X, (1 - y if rows is None else y), weight

    write(*blobs(60, shift=2))
    assert "weaker" not in output_of(QUICK)
    monkeypatch.setattr(LabelledRows, "training", backwards_in_the_last_fit)
    assert "The saved model is weaker" in headline(output_of(QUICK))


def test_a_lowered_budget_an_unlearned_class_and_unread_columns_are_each_told_once(output_of):
    X, y = blobs(1200, 12, shift=0)
    X[:, 0] += 6 * y
    y[np.flatnonzero(y == 0)[::4]] = 2
    write(X, y)
    write(X[:50], y[:50], path="later.csv")
    text = output_of(f"{FIT} --model evidence --budget 4 --test later.csv --no-trees")
    assert text.count("aim at a lower budget") == text.count("Warning") == 1
    assert "for the class 2. What may help" in text
    assert "--class-weight balanced" in text
    unread = np.count_nonzero(~filtrun.load("model").columns_read_)
    assert f"Left unread, {unread} columns" in text


def test_a_weight_reaches_the_fit_and_is_no_feature(output_of):
    X, y = blobs(80)
    weight = np.arange(80) % 3
    write(X, y, count=weight)
    text = output_of(f"{FIT} --model clipped --weight count")
    assert "Weighted by count" in text
    assert f"on all {np.count_nonzero(weight)} rows" in text
    frame = pl.read_csv("log.csv").drop("count", "state")
    wanted = filtrun.ClippedClassifier().fit(frame, y, weight).decision_function(frame)
    assert filtrun.load("model").decision_function(frame) == pytest.approx(wanted)


def test_a_detector_is_fitted_measured_and_attacked_under_its_threat(output_of):
    rng = np.random.default_rng(0)
    y = np.where(np.arange(900) % 3, "fine", "bad")
    X = (rng.random((900, 24)) < np.where(y == "bad", 0.55, 0.2)[:, None]).astype(int)
    X[:, :12] = 1 - X[:, :12]
    write(X[:600], y[:600])
    write(X[600:], y[600:], path="later.csv")
    later = pl.read_csv("later.csv").drop("state")
    threat = "2 of 24 columns, increases only"
    text = output_of(f"{FIT} --up * --protect BAD --false-alarms 5% --budget 2 --test later.csv")
    found = filtrun.load("model").certify(later)
    bad = y[600:] == "bad"
    alarm = found.label == "bad"
    assert f"survives any change to {threat}" in text
    assert "Candidate" not in text
    for title, hits in [
        ("Certified detection rate", (alarm & (found.radius >= 2))[bad]),
        ("False alarms", alarm[~bad]),
    ]:
        assert share_after(title, text) == pytest.approx(100 * hits.mean(), abs=0.06)
    assert threat in output_of("predict model later.csv")

    counts = json.loads(output_of("attack model later.csv -o hit.csv --json"))
    added = pl.read_csv("hit.csv")[:, :24].to_numpy() - later.to_numpy()
    assert (counts["threat"], counts["protect"], counts["rows"]) == (threat, "bad", alarm.sum())
    assert counts["moved"] > 0
    assert added.min() == 0
    assert not added[~alarm].any()


def test_predict_adds_the_models_probabilities(output_of):
    X, y = blobs(60, classes=3)
    write(X, y, Probability_1=["mine"] * 30 + ["yours"] * 30)
    output_of(f"{QUICK} --ignore probability_1")
    output_of("predict model log.csv --probabilities -o out.csv")
    answers = pl.read_csv("out.csv")
    wanted = filtrun.load("model").predict_proba(pl.read_csv("log.csv")[:, :9])
    assert answers.columns[0] == "input_Probability_1"
    assert answers.select("^probability_.$").to_numpy() == pytest.approx(wanted, abs=1e-6)
    Path("empty.csv").write_text(Path("log.csv").read_text().partition("\n")[0])
    assert "radius,probability_0," in output_of("predict model empty.csv --probabilities")


def test_predict_names_each_rows_suspects_and_ends_with_a_count_by_unit(output_of):
    X, y = blobs(300, shift=2)
    names = ["=c0", *(f"c{j}" for j in range(1, 9))]
    write(X, y, names)
    output_of(QUICK)
    X[:30, 4] += 40
    X[:10, 7] = np.nan
    X[30, 0] += 40
    write(X[:50], y[:50], names, path="today.csv")
    text = output_of("predict model today.csv --suspects -o out.csv")
    suspects = pl.read_csv("out.csv")["suspects"]
    assert suspects[:10].str.starts_with("c7; c4").all()
    assert suspects[10:30].str.starts_with("c4").all()
    assert suspects[30].startswith("'=c0")
    assert suspects[31:].null_count() >= 17
    assert f"Rows with a suspect: {suspects.count()} of 50" in text
    assert "c4 fits worst most often" in text
    assert "\n c4: 30 rows (60.0%)\n c7: 10 rows (20.0%)" in text
    for rows in (slice(40, 41), slice(0)):
        write(X[rows], y[rows], names, path="quiet.csv")
        assert f"suspect: 0 of {len(y[rows])}" in output_of("predict model quiet.csv --suspects")


@pytest.mark.parametrize("option", ["--probabilities", "--suspects"])
def test_a_model_of_format_1_is_told_to_be_fitted_again_before_any_answer(capsys, option):
    folder = Path(__file__).parent.parent / "models" / "format1"
    assert run(["predict", str(folder / "clipped.filtrun"), str(folder / "rows.csv"), option]) == 1
    out, err = capsys.readouterr()
    assert not out
    assert "Fit it" in err


def test_sweep_prints_the_table_of_the_python_function_and_draws_it(output_of):
    X, y = blobs(100)
    write(X, y)
    text = output_of("sweep log.csv --target state --model clipped -o curve.svg")
    table = filtrun.sweep(filtrun.ClippedClassifier(), X.round(4), y, [0, 1, 2, 4]).table
    for line in table.to_dicts():
        assert re.search(r"\n{budget} {clean:.1%} .* {certified:.1%}".format(**line), text)
    assert f"Their clean accuracy is {line['trees']:.1%}" in text
    assert "up to 4 of 9 columns" in text
    assert "<svg" in Path("curve.svg").read_text("utf-8")
