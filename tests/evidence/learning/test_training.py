"""Augmented rows, and the threshold for false alarms."""

import numpy as np
import pandas as pd
import pytest
from evidence_rules import problem_of
from helpers import blobs

from filtrun.data.targets import rows_by_class
from filtrun.evidence.kernels.scores import move_rows
from filtrun.evidence.learning.training import Augmenter, alarm_threshold


def test_augmented_rows_stay_in_their_class_and_keep_to_real_bins():
    X, y = blobs(200, 6, shift=0)
    X[:, 0] = y
    X[::7, 1] = np.nan
    frame = pd.DataFrame(X).assign(kind=pd.Categorical(np.arange(200) % 4)).rename(columns=str)
    problem = problem_of(frame, y, bins=8)
    augmenter = Augmenter(problem, rows_by_class(np.arange(200), y), True, np.random.default_rng(0))
    batches = augmenter.batches(np.arange(200)[None])
    real, made = problem.binned.codes[augmenter.rows], batches.all_codes[batches.rows[0]]
    move_rows(made, batches.all_codes, batches.ends[0], batches.lengths[0], batches.ordered_bins)
    assert 0.1 < (real != made)[:, 2:6].mean() < 0.7
    assert (made[:, :7] <= real[:, :7].max(axis=0)).all()
    np.testing.assert_array_equal(made[:, [0, 6]] % 2, real[:, [0, 6]] % 2)
    np.testing.assert_array_equal(made[:, 1] == 8, real[:, 1] == 8)
    np.testing.assert_array_equal(made[:, 6], real[:, 6])


@pytest.mark.parametrize("protected", [0, 1])
def test_a_threshold_lets_through_as_many_alarms_as_the_rate_allows(protected):
    margins = np.random.default_rng(0).permutation(999) - 300.0
    threshold = alarm_threshold(margins, np.ones(999), 0.0101, protected)
    assert ((margins > threshold) == protected).sum() == 9  # A new row would be the tenth.
