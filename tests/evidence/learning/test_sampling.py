"""The rows that are learned from."""

import numpy as np
from evidence_rules import problem_of
from helpers import blobs


def test_copies_become_one_row_with_their_weight():
    X, y = blobs(100, 3)
    X[0] = [0.0, np.nan, 1]
    problem = problem_of(np.vstack([X, [[-0.0, -np.nan, 1]], X[:2]]), np.r_[y, 0, 0, 0])
    assert problem.training.weight.tolist() == [3] + [1] * 100  # The last has another label.
    assert problem.y.tolist() == [*y, 0]
