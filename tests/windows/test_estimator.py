import pickle
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import WILD
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB

import filtrun
from filtrun import (
    AnomalyDetector,
    ClippedClassifier,
    ErasureClassifier,
    EvidenceClassifier,
    EvidenceRegressor,
    FilTrunRegressor,
    VoteClassifier,
    Windowed,
)
from filtrun.model_files import load_predictor
from filtrun.selection.splits import LabelledRows, Log
from filtrun.task import CLASSIFICATION
from filtrun.windows.features import training_windows

LENGTH = 4
CHANNELS = 7


def plant(rows=600, seed=0, period=50):
    """A log whose state changes both the channels' levels and their noise."""
    state = np.arange(rows) // period % 3
    levels = np.random.default_rng(1).normal(size=(3, CHANNELS))
    noise = np.random.default_rng(seed).normal(size=(rows, CHANNELS))
    return 1.5 * levels[state] + (0.5 + state[:, None] / 2) * noise, state


def frame_of(log, **more):
    return pd.DataFrame(log, columns=[f"s{j}" for j in range(log.shape[1])]).assign(**more)


CLASSIFIERS = {
    "evidence": EvidenceClassifier(budget=2),
    "clipped": ClippedClassifier(budget=2),
    "erasure": ErasureClassifier(),
    "vote": VoteClassifier(GaussianNB()),
}


@cache
def fitted(kind, smooth=1):
    log, state = plant()
    if kind == "anomaly":
        return Windowed(AnomalyDetector(), LENGTH, smooth).fit(plant(period=600)[0])
    if kind == "regressor":
        return Windowed(EvidenceRegressor(budget=1), LENGTH, smooth).fit(log, 10.0 * state)
    return Windowed(CLASSIFIERS[kind], LENGTH, smooth).fit(log, state)


def rewritten(log, sensors, rng):
    """Some logs in which these sensors read anything, at some times or at all."""
    donor = plant(len(log), seed=5, period=7)[0]
    for new in (0, 1e3 * log, donor, rng.choice([*WILD, 0.5], log.shape)):
        for share in (1, 0.3):
            where = np.zeros(log.shape, bool)
            where[:, sensors] = rng.random((len(log), len(sensors))) < share
            yield np.where(where, new, log)


@pytest.mark.parametrize(
    ("kind", "smooth"),
    [("evidence", 1), ("evidence", 4), ("clipped", 3), ("erasure", 3), ("vote", 1), ("anomaly", 3)],
)
def test_no_readings_of_as_many_sensors_as_the_radius_move_the_label(kind, smooth):
    model = fitted(kind, smooth)
    rng = np.random.default_rng(0)
    log, _ = plant(90, seed=2, period=30)
    runs = np.arange(90) % 2
    found = model.certify(log, runs)
    assert (found.radius > 0).mean() > 0.3
    assert (found.label == model.predict(log, runs)).all()
    moved = 0
    for size in (1, 2):
        for sensors in combinations(range(CHANNELS), size):
            logs = list(rewritten(log, list(sensors), rng))
            apart = (runs + 2 * np.arange(len(logs))[:, None]).ravel()
            differs = model.predict(np.vstack(logs), apart).reshape(len(logs), -1) != found.label
            assert not differs[:, found.radius >= size].any()
            moved += differs.sum()
    assert moved


@pytest.mark.parametrize("smooth", [1, 4])
def test_a_radius_holds_besides_the_sensors_that_have_a_gap_in_the_window(smooth):
    model = fitted("evidence", smooth)
    rng = np.random.default_rng(0)
    log, _ = plant(80, seed=3, period=40)
    log[10::3, 0] = np.nan
    found = model.certify(log)
    assert (found.lost[10:] == 1).all()
    assert not found.lost[:10].any()
    is_covered = (found.radius > 0) & (np.arange(80) >= 10 + smooth)
    assert is_covered.any()
    for sensor in range(1, CHANNELS):
        for broken in rewritten(log, [0, sensor], rng):
            assert (model.predict(broken) == found.label)[is_covered].all()


def test_a_dead_sensor_costs_one_and_a_single_gap_hardly_changes_a_label():
    model = fitted("evidence")
    log, _ = plant(150, seed=3)
    before = model.certify(log)
    dead = model.certify(np.where(np.arange(CHANNELS) == 2, np.nan, log))
    assert (dead.lost == 1).all()
    assert (dead.radius >= before.radius - 1)[before.radius > 0].all()
    log[30] = np.nan
    torn = model.certify(log)
    assert not torn.radius[30 : 30 + LENGTH].any()
    assert (torn.label[30:40] == before.label[30:40]).all()


@pytest.mark.parametrize("smooth", [1, 4])
def test_no_readings_of_one_sensor_take_a_value_out_of_its_band(smooth):
    model = fitted("regressor", smooth)
    rng = np.random.default_rng(0)
    log, _ = plant(60, seed=2, period=20)
    log[30::2, 0] = np.nan
    band = model.certify(log)
    assert (band.value == model.predict(log)).all()
    assert np.isinf(band.low[: LENGTH - 1]).all()
    assert np.isfinite(band.high[LENGTH + smooth :]).all()
    for sensor in range(CHANNELS):
        for broken in rewritten(log, [sensor], rng):
            broken[36:, 0] = 99
            value = model.predict(broken)
            assert ((band.low <= value) & (value <= band.high)).all()


def test_a_smoothed_score_stays_in_its_band_and_agrees_with_a_label_of_two_classes():
    log, state = plant()
    model = Windowed(ClippedClassifier(budget=1), LENGTH, smooth=4).fit(log, state == 1)
    model = model.with_threshold(0.3)
    band = model.margin_band(log)
    assert ((band.value > 0.3) == model.predict(log)).all()
    assert np.allclose(model.predict_proba(log).sum(axis=1), 1)
    for broken in rewritten(log, [3], np.random.default_rng(0)):
        score = model.decision_function(broken)
        assert ((band.low <= score) & (score <= band.high)).all()


def test_a_row_without_a_full_window_has_no_radius_in_any_run():
    log, _ = plant(40)
    runs = ["a"] * 20 + [None] + ["b"] * 19
    radius = fitted("evidence").certify(log, runs).radius
    assert np.flatnonzero(radius == 0).tolist() == [0, 1, 2, 20, 21, 22, 23]


def test_a_detector_raises_no_alarm_before_its_window_is_full():
    model = fitted("anomaly")
    found = model.certify(np.full((LENGTH, CHANNELS), 50.0))
    assert found.label.tolist() == [1, 1, 1, -1]
    assert not found.lost.any()


def test_smoothing_calms_a_flickering_label():
    log, _ = plant(600, seed=9)
    log += np.random.default_rng(0).normal(size=log.shape)
    plain, calm = (np.count_nonzero(np.diff(fitted("evidence", m).predict(log))) for m in (1, 4))
    assert calm < plain


@pytest.mark.parametrize(
    ("kind", "smooth"), [("evidence", 1), ("evidence", 4), ("regressor", 4), ("anomaly", 3)]
)
def test_a_stream_of_interleaved_runs_gives_the_answers_of_the_batch(kind, smooth):
    model = fitted(kind, smooth)
    rng = np.random.default_rng(0)
    log, _ = plant(120, seed=4)
    log[rng.random(log.shape) < 0.01] = np.nan
    log[50, 2] = 1e308
    runs = rng.choice(["a", "b", "c"], 120).tolist()
    whole = vars(model.certify(log, runs))
    stream = model.stream()
    pushed = [vars(stream.push(row, run)) for row, run in zip(log, runs, strict=True)]
    stream = model.stream()
    parts = [slice(0, 1), slice(1, 50), slice(50, 120)]
    advanced = [vars(model.certify(stream.advance(log[part], runs[part]))) for part in parts]
    for name in whole.keys() - {"threat"}:
        for answers in (pushed, advanced):
            assert (np.concatenate([each[name] for each in answers]) == whole[name]).all()


def test_a_stream_takes_dicts_with_their_runs_and_rows_of_a_frame():
    log, state = plant()
    frame = frame_of(log, line=np.arange(600) % 2)
    model = Windowed(ClippedClassifier(budget=1), LENGTH).fit(frame, state, runs="line")
    expected = model.certify(frame[:30]).radius
    assert expected[6:].any()
    for rows in (frame[:30].to_dict("records"), [row for _, row in frame[:30].iterrows()]):
        stream = model.stream()
        assert [stream.push(row).radius[0] for row in rows] == expected.tolist()
    stream = model.stream()
    assert [stream.push(frame[i : i + 1]).radius[0] for i in range(30)] == expected.tolist()
    stream.push(frame.iloc[30].to_dict())
    assert not any(stream.push(row).radius[0] for row in frame_of(log[:9]).to_dict("records"))
    assert (model.certify(frame[:30].to_dict("records")).radius == expected).all()
    assert (model.certify(pl.from_pandas(frame[:30])).radius == expected).all()


def test_a_stream_smooths_each_answer_once_and_refuses_one_that_it_has_not_followed():
    model = fitted("regressor", 4)
    log, _ = plant(30, period=10)
    stream = model.stream()
    lows = {0: [], 2: []}
    for row in log:
        windows = stream.advance(row[None])
        model.certify(windows, budget=0)
        for budget, found in lows.items():
            found.append(model.certify(windows, budget=budget).low[0])
    for budget, found in lows.items():
        assert found == model.certify(log, budget=budget).low.tolist()
    with pytest.raises(ValueError, match="not called, with this budget"):
        model.certify(windows, budget=1)
    with pytest.raises(ValueError, match="another model's"):
        Windowed(ClippedClassifier(), 3).fit(*plant()).predict(windows)


def test_a_stream_forgets_the_run_that_is_silent_longest_and_stays_small():
    log, _ = plant(20)
    stream = fitted("evidence", 4).stream(max_runs=2)
    for run in "ab":
        assert [stream.push(row, run).radius[0] for row in log][-1]
    stream.push(log[0], "a")
    stream.push(log[0], "c")
    assert stream.push(log[0], "a").radius[0]
    assert not stream.push(log[0], "b").radius[0]
    stream.forget("a")
    assert not stream.push(log[0], "a").radius[0]

    size = len(pickle.dumps(stream))
    for run in range(200):
        stream.push(log[0], run // 2)
    assert len(pickle.dumps(stream)) < size + 1000


def test_recordings_are_answered_once_each_and_as_their_log_is():
    log, state = plant(1200, period=8)
    recordings = log.reshape(-1, 8, CHANNELS).transpose(0, 2, 1)
    model = Windowed(EvidenceClassifier(budget=1, groups=[0, 0, 1, 2, 3, 4, 5]))
    found = model.fit(recordings, state[::8]).certify(recordings)
    assert found.certified_accuracy(state[::8], 1) > 0.8
    assert len(model.units_) == 6
    assert (model.certify(log).radius[7::8] == found.radius).all()
    assert (model.predict(list(recordings)) == found.label).all()
    assert cross_val_score(Windowed(ClippedClassifier(1)), recordings, state[::8], cv=2).min() > 0.8
    with pytest.raises(ValueError, match="7 steps in time, and a window has 8"):
        model.predict(recordings[..., 1:])
    with pytest.raises(ValueError, match="6 channels, and the model reads 7"):
        model.predict(recordings[:, 1:])


def test_rows_without_a_label_lend_their_readings_and_categories_are_read():
    log, state = plant()
    labels = [f"state {each}" if row % 5 == 4 else None for row, each in enumerate(state)]
    frame = frame_of(log, mode=np.array(["low", "mid", "high"])[state])
    model = Windowed(EvidenceClassifier(budget=1, trusted=["mode"]), LENGTH).fit(frame, labels)
    assert model.provenance_.rows == 120
    assert "mode" not in model.units_.names
    assert model.score(frame, [f"state {each}" for each in state]) > 0.95
    frame.loc[20, "mode"] = "unheard of"
    assert not model.certify(frame).radius[20 : 20 + LENGTH].any()


def test_gaps_that_many_training_windows_have_are_no_losses():
    log, state = plant()
    log[np.arange(600) % 3 > 0, 1] = np.nan
    model = Windowed(ClippedClassifier(budget=1), LENGTH).fit(log, state)
    assert not model.certify(log).lost.any()
    assert np.isfinite(model.features(log)).all()


def test_a_frozen_sensor_is_a_suspect_unless_it_rested_there_in_training():
    log, state = plant()
    log[:, 1] = log[:, 1].clip(None, np.median(log[:, 1]))
    log = np.column_stack([log, np.full(600, 7.0)])
    model = Windowed(ClippedClassifier(budget=1), LENGTH).fit(log, state)
    assert model.suspects(log).flagged.any(axis=1).mean() < 0.05
    broken = log[:40].copy()
    broken[10:, 0] = broken[10, 0]
    broken[20:, 1] = log[:, 1].max() - 0.01
    broken[30:, -1] += np.arange(1, 11)
    flagged = model.suspects(broken).flagged
    assert flagged[13:, 0].all()
    assert flagged[23:, 1].all()
    assert flagged[30:, -1].all()
    assert not flagged[:10].any()


def test_a_shutdown_in_training_excuses_only_another_shutdown():
    log, state = plant()
    log[100:160, :4] = log[100, :4]
    model = Windowed(ClippedClassifier(budget=1), LENGTH).fit(log, state)
    assert not np.isinf(model.suspects(log).score).any()
    log[300:, 0] = log[300, 0]
    assert np.isinf(model.suspects(log).score[303:, 0]).all()


def test_a_vote_has_blocks_of_channels_and_no_channel_decides_the_kind_of_another():
    log, state = plant()
    log[:, 6] = np.where(np.arange(600) % 20 == 0, np.nan, 1)
    log[::20, :3] = np.nan
    vote = VoteClassifier(HistGradientBoostingClassifier(max_iter=2), blocks=[[0, 1], [2, 3]])
    clean = Windowed(vote, LENGTH).fit(log, state)
    log[::20, 3] = np.nan
    poisoned = Windowed(vote, LENGTH).fit(log, state)
    assert clean.blocks_.tolist() == [0, 0, 1, 1, 2, 3, 4]
    assert clean.schema_.categories == poisoned.schema_.categories


def test_searches_scorers_and_curves_take_a_log_with_unlabelled_rows():
    log, state = plant(period=25)
    frame = frame_of(log, line=np.arange(600) % 2)
    labels = pd.Series(state == 1, dtype="Int64").mask(np.arange(600) % 7 == 0)
    model = Windowed(ClippedClassifier(), LENGTH)
    scorer = filtrun.certified_scorer(1)
    search = GridSearchCV(model, {"estimator__budget": [1]}, scoring=scorer, cv=KFold(2))
    best = search.fit(frame, labels, runs="line").best_estimator_
    assert best.classes_.tolist() == [0, 1]
    assert best.classes_.dtype.kind == "i"
    assert 0.5 < search.best_score_ < best.score(frame, labels)
    roc = filtrun.certified_roc(best, frame, labels)
    assert roc.certified[roc.index_at(0.2)] > 0.5
    assert (
        filtrun.audit(search, frame, labels, budgets=1, max_rows=9).threat.describe()
        == "1 of 7 sensors"
    )
    assert -5 < scorer(fitted("regressor", 4), plant()[0], 10.0 * plant()[1]) < 0
    with pytest.warns(UserWarning, match="scored as if all rows were of one"):
        model.fit(log, state, runs=frame["line"]).score(log, state)


@pytest.mark.parametrize("kind", ["evidence", "erasure", "regressor", "anomaly"])
def test_a_saved_or_pickled_model_gives_the_same_answers(kind, tmp_path):
    model = fitted(kind, 3 if kind in ("erasure", "anomaly") else 4)
    log, _ = plant(60, seed=8)
    filtrun.save(model, tmp_path / "model")
    loaded = filtrun.load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    expected = vars(model.certify(log))
    for copy in (loaded, load_predictor(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        found = vars(copy.certify(log))
        assert all((found[name] == expected[name]).all() for name in expected.keys() - {"threat"})
    filtrun.save(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()


def test_it_is_the_kind_of_estimator_that_it_wraps():
    assert is_classifier(fitted("clipped", 3))
    assert is_regressor(fitted("regressor"))
    assert not hasattr(fitted("regressor"), "predict_proba")
    assert not hasattr(clone(fitted("evidence")), "classes_")
    assert fitted("evidence").explain(plant(9)[0]).evidence.shape == (9, CHANNELS)


def test_an_attack_rewrites_whole_sensors_and_respects_the_radii():
    model = fitted("evidence", 4)
    log, _ = plant(14, seed=2)
    hit = model.attack(log, budget=5)
    assert hit.X.shape == hit.changed.shape == (14, CHANNELS, LENGTH + 3)
    sensors = hit.changed.any(axis=2).sum(axis=1)
    assert hit.success.any()
    assert (sensors > model.certify(log).radius)[hit.success].all()
    assert not sensors[:6].any()
    assert [model.predict(span.T)[-1] for span in hit.X[6:]] == hit.label[6:].tolist()


def test_no_held_out_window_shares_a_reading_with_a_training_one():
    log, state = plant(300, period=20)
    runs = np.arange(300) % 2
    windows = training_windows(log, runs, LENGTH)
    rows = LabelledRows.of_log(Log(windows, np.arange(300), smooth=3), state, CLASSIFICATION)

    def readings(places, count):
        return {row - 2 * back for row in rows.log.places[places] for back in range(count)}

    partitions = rows.partitions()
    assert sum(len(each.judged) for each in partitions) == 300 - 2 * (LENGTH + 1)
    for fitted_rows, judged in partitions:
        assert len(fitted_rows) > 150
        assert readings(fitted_rows, LENGTH).isdisjoint(readings(judged, LENGTH + 2))


def test_a_sweep_of_overlapping_windows_finds_nothing_in_noise():
    rng = np.random.default_rng(0)
    log = rng.normal(size=(1500, 5)).cumsum(axis=0) % 20
    labels = rng.integers(2, size=50).repeat(30)
    model = Windowed(EvidenceClassifier(components=4), 30, smooth=3)
    assert filtrun.sweep(model, log, labels, [0], trees=False).table["clean"][0] < 0.7
    frame = frame_of(plant()[0], line=np.arange(600) // 300)
    model = Windowed(FilTrunRegressor(), LENGTH)
    curve = filtrun.sweep(model, frame, plant()[1] * 1.5, [1], runs="line", splits=1, trees=True)
    assert curve.table["clean"][0] < curve.constant
    assert curve.threat.describe(1) == "1 of 7 sensors"


def test_an_audit_breaks_raw_sensors_in_both_models():
    log, state = plant()
    frame = frame_of(log)
    model = Windowed(ClippedClassifier(budget=1), LENGTH, smooth=3).fit(frame, state)
    plain = LogisticRegression().fit(frame, state)
    report = filtrun.audit(model, frame, state, plain, budgets=[1], max_rows=60, max_queries=40)
    ours, theirs = report.models
    assert report.threat.units.names == tuple(frame.columns)
    assert report.total_rows == 600 - LENGTH - 1
    assert (ours.radius >= 1).mean() > 0.6
    assert (ours.broken_at > 1).mean() > (theirs.broken_at > 1).mean()
    with pytest.raises(ValueError, match="its own groups"):
        filtrun.audit(model, frame, state, trusted=["s0"])


@pytest.mark.parametrize(
    ("model", "runs", "message"),
    [
        (
            Windowed(ClippedClassifier(), 601),
            None,
            "longer than the log, which has 600",
        ),
        (Windowed(ClippedClassifier(), 61), np.arange(600) // 60, "the longest run, which has 60"),
        (Windowed(ClippedClassifier(), 10**9), None, "past the limit of 10,000"),
        (Windowed(ClippedClassifier(), 0), None, "length must be 1 or more"),
        (Windowed(ClippedClassifier()), None, "give length="),
        (Windowed(ClippedClassifier(), 3, smooth=1.5), None, "smooth must be a whole number"),
        (Windowed(ClippedClassifier(), 3), [1, 2], "runs needs one value for each of the 600"),
        (Windowed(ClippedClassifier(), 3), "line", "no column of that name"),
        (Windowed(EvidenceClassifier(directions="up"), 3), None, "cannot have directions"),
        (Windowed(GaussianNB(), 3), None, "give ErasureClassifier"),
    ],
)
def test_a_bad_setting_gets_a_clear_error(model, runs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(*plant(), runs=runs)


def faint_fault(rows, seed):
    """So many rows of noise, and then as many with a small shift."""
    y = np.repeat([0, 1], rows)
    return np.random.default_rng(seed).normal(size=(2 * rows, 6)) + 0.15 * y[:, None], y


def test_a_rate_of_false_alarms_holds_on_windows_that_overlap():
    model = Windowed(EvidenceClassifier(1, false_alarms=0.05, components=1), length=30)
    normal = np.random.default_rng(99).normal(size=(20_000, 6))
    rates = [model.fit(*faint_fault(1600, seed)).predict(normal)[30:].mean() for seed in range(8)]
    assert 0 < np.mean(rates) <= 0.05


@pytest.mark.parametrize(("rate", "needed"), [(0.05, "5,000"), (0.5, "3,960")])
def test_a_log_with_few_windows_apart_cannot_measure_a_rate(rate, needed):
    model = Windowed(EvidenceClassifier(1, false_alarms=rate), length=100)
    with pytest.raises(ValueError, match=f"needs at least {needed} .* a shorter window"):
        model.fit(*faint_fault(3000, 0))
