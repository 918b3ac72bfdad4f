"""The ordinal model's kernels, against NumPy."""

import numpy as np
import pytest

from filtrun.arrays import frozen
from filtrun.evidence.kernels.drops import OPEN
from filtrun.regression.kernels.ordinal import CUTPOINTS, Cutpoints, backpropagate
from filtrun.regression.ordinal_rule import cutpoint_margins

TERMS = 14
BINS = 5
RNG = np.random.default_rng(0)
CODES = RNG.integers(BINS, size=(6, TERMS)).astype(np.uint8)
TABLES = RNG.uniform(-1, 1, (TERMS * BINS, CUTPOINTS)).astype(np.float32)
WEIGHTS = RNG.uniform(0.5, 1, (TERMS, CUTPOINTS)).astype(np.float32)
STATES = frozen(np.full((1, TERMS), OPEN, np.int16))
FIRST = frozen(BINS * np.arange(TERMS))
ORDINAL_MODEL = Cutpoints(
    FIRST,
    frozen(np.arange(TERMS)),
    frozen(np.arange(TERMS + 1)),
    1,
    TABLES,
    WEIGHTS,
    -WEIGHTS,
    WEIGHTS,
    np.zeros(CUTPOINTS, np.float32),
)


def oracle(tables, weights, budget):
    votes = tables[FIRST + CODES] * weights
    margin = votes.sum(axis=1)
    fall = np.sort(votes + weights, axis=1)[:, TERMS - budget :].sum(axis=1)
    rise = np.sort(weights - votes, axis=1)[:, TERMS - budget :].sum(axis=1)
    return np.stack([margin, margin - fall, margin + rise], axis=1)


@pytest.mark.parametrize("budget", [0, 1, 3, 11])
def test_margins_move_by_the_largest_falls_and_rises(budget):
    found = cutpoint_margins(CODES, STATES, ORDINAL_MODEL, budget)
    np.testing.assert_allclose(found[:, :3], oracle(TABLES, WEIGHTS, budget), atol=1e-4)


def test_backpropagation_gives_the_gradient_of_the_margins():
    on_margins = RNG.normal(size=(len(CODES), 3, CUTPOINTS)).astype(np.float32)
    on_tables = np.zeros_like(TABLES)
    on_weights = np.zeros_like(WEIGHTS)
    found = cutpoint_margins(CODES, STATES, ORDINAL_MODEL, 3)
    backpropagate(CODES, ORDINAL_MODEL, TERMS, found, on_margins, on_tables, on_weights)

    table_step = 1e-8 * RNG.normal(size=TABLES.shape)
    weight_step = 1e-8 * RNG.normal(size=WEIGHTS.shape)
    after = oracle(TABLES + table_step, WEIGHTS + weight_step, 3)
    before = oracle(TABLES.astype(float), WEIGHTS.astype(float), 3)
    expected = (on_tables * WEIGHTS.repeat(BINS, 0) * table_step).sum()
    expected += (on_weights * weight_step).sum()
    assert (on_margins * (after - before)).sum() == pytest.approx(expected, rel=1e-3)
