import warnings
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filtrun.arrays import frozen
from filtrun.windows.features import training_windows
from filtrun.windows.kernels.statistics import STATISTICS, vote
from filtrun.windows.runs import History, Runs


def oracle(window, length):
    """The statistics of one channel's window, which may be short or have gaps."""
    window = np.concatenate([np.full(length - len(window), np.nan), window])
    read = window[~np.isnan(window)]
    if not len(read):
        return dict.fromkeys(STATISTICS, np.nan)
    steps = np.abs(np.diff(read))
    early = max(np.count_nonzero(~np.isnan(window[: length // 2])) - 1, 0)
    late_readings = np.count_nonzero(~np.isnan(window[length // 2 :]))
    step = steps.sum() / max(len(steps), 1)
    found = {
        "last": read[-1],
        "mean": read.mean(),
        "deviation": read.std(),
        "minimum": read.min(),
        "maximum": read.max(),
        "range": np.ptp(read),
        "step": step,
        "early step": steps[:early].sum() / max(early, 1),
        "late step": steps[early:].sum() / max(late_readings, 1),
        "roughness": step / read.std() if np.ptp(read) else 0,
    }
    for k in range(4):
        with warnings.catch_warnings(action="ignore"):
            mean = np.nanmean(window[k * length // 4 : (k + 1) * length // 4])
        found[f"quarter {k + 1}"] = np.nan_to_num(mean - read.mean())
    return found


def all_statistics(log, length, runs=None):
    windows = training_windows(log, runs, length)
    found = windows.windowing.derive(windows.trails, STATISTICS)
    return found.reshape(len(log), len(STATISTICS), -1)


@pytest.mark.parametrize(
    ("length", "channels"), [(1, 1), (2, 3), (3, 8), (7, 9), (12, 17), (45, 2)]
)
def test_each_statistic_is_what_its_name_says(length, channels):
    rng = np.random.default_rng(length)
    log = rng.normal(size=(length + 15, channels))
    log[rng.random(log.shape) < 0.2] = np.nan
    found = all_statistics(log, length)
    for row, channel in np.ndindex(log.shape):
        expected = oracle(log[max(row - length + 1, 0) : row + 1, channel], length)
        np.testing.assert_allclose(found[row, :, channel], list(expected.values()), atol=1e-12)


@pytest.mark.parametrize("wild", [1e308, -np.inf, np.nan, 1e17])
def test_a_wild_reading_touches_its_own_channel_only_and_leaves_no_trace(wild):
    log = np.random.default_rng(0).normal(size=(40, 10))
    broken = log.copy()
    broken[12, 4] = wild
    differs = all_statistics(log, 6) != all_statistics(broken, 6)
    rows, _, channels = differs.nonzero()
    assert set(rows) == set(range(12, 18))
    assert set(channels) == {4}


@pytest.mark.parametrize("length", [9, 70])
def test_a_window_alone_has_the_bits_that_it_has_in_a_long_log(length):
    log = np.random.default_rng(0).normal(size=(1200, 11))
    log[::13, 3] = np.nan
    windows = training_windows(log, np.arange(1200) // 700, length)
    alone = [windows.take([row]).numbers()[0] for row in range(1200)]
    np.testing.assert_array_equal(alone, windows.numbers())


def test_a_high_level_costs_no_precision_and_a_frozen_channel_has_no_deviation():
    noise = np.random.default_rng(0).integers(-8, 8, 50) / 8
    found = all_statistics(np.column_stack([noise, noise + 2.0**40, np.full(50, 0.1)]), 10)
    deviation = found[:, STATISTICS.index("deviation")]
    assert (deviation[:, 0] == deviation[:, 1]).all()
    assert not deviation[:, 2].any()


def test_interleaved_runs_have_the_windows_that_each_has_alone():
    rng = np.random.default_rng(0)
    log = rng.normal(size=(90, 3))
    runs = rng.choice(["a", "b", "c"], 90)
    together = all_statistics(log, 5, runs)
    for run in "abc":
        assert (together[runs == run] == all_statistics(log[runs == run], 5)).all()


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["a", "b", 3, None]), min_size=1, max_size=25), st.data())
def test_a_history_gives_the_same_trails_however_the_rows_are_cut(runs, data):
    cuts = sorted(data.draw(st.sets(st.integers(1, len(runs)))) | {0, len(runs)})
    history = History(4, most_runs=3)
    found = []
    for start, stop in pairwise(cuts):
        trails = history.extend(np.arange(start, stop), Runs.of(runs[start:stop], stop - start))
        found += [trails.values[end + 1 - depth : end + 1].tolist() for end, depth in trails.places]
    for row, run in enumerate(runs):
        own = [row] if run is None else [i for i in range(row + 1) if runs[i] == run]
        assert found[row] == own[-4:]


@pytest.mark.parametrize("smooth", [2, 3, 6])
def test_a_vote_gives_the_commonest_label_and_the_radius_that_a_majority_has(smooth):
    rng = np.random.default_rng(smooth)
    verdicts = np.column_stack([rng.choice(3, 200, p=[0.2, 0.7, 0.1]), rng.integers(5, size=200)])
    recent, places = History(smooth).extend(verdicts, Runs())
    out = np.empty_like(verdicts)
    vote(frozen(recent), frozen(places), smooth, np.zeros(3, np.intp), out)
    for row, (label, radius) in enumerate(out):
        last = verdicts[max(row - smooth + 1, 0) : row + 1]
        counts = Counter(last[:, 0])
        assert label == min(counts, key=lambda each: (-counts[each], each))
        radii = last[last[:, 0] == label, 1]
        assert radius == max(r for r in range(5) if not r or 2 * (radii >= r).sum() > smooth)


def test_a_median_of_two_middle_values_is_the_lower():
    trails = History(4).extend(np.array([5.0, 1.0, 9.0, np.inf, -np.inf]), Runs())
    assert trails.medians(4).tolist() == [5, 1, 5, 5, 1]
