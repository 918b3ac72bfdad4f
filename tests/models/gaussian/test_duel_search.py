"""The searches over all settings at once, against those that try one setting at a time."""

import numpy as np
import pytest

from filtrun.models.gaussian import duel_search
from filtrun.theory.filtration import nested_sets
from filtrun.theory.tuning import TermSample, most_robust

sizes = pytest.mark.parametrize(
    ("rows", "units", "budget"), [(48, 5, 2), (101, 40, 1), (200, 150, 9), (70, 300, 40)]
)


def sample(rows, units, seed):
    """Terms of very unequal strengths, some of them 0, with the rows' sides and weights."""
    rng = np.random.default_rng(seed)
    strength = rng.lognormal(-1, 0.8, units) * (rng.random(units) < 0.9)
    evidence = (strength * (strength + rng.normal(size=(rows, units)))).astype(np.float32)
    side = (np.arange(rows) % 3 == 0).astype(np.intp)
    return TermSample(evidence, 0.3 * (2 * side - 1)), strength, side, 1.0 + side


@sizes
def test_the_level_is_that_of_the_plain_search(rows, units, budget):
    for seed in range(8):
        terms, _, side, weight = sample(rows, units, seed)
        for changes in (0, budget):
            found = duel_search.best_level(terms, changes, side, weight)
            assert found == pytest.approx(terms.best_level(changes, side, weight), rel=1e-5)


@sizes
def test_the_set_is_that_of_the_plain_search(rows, units, budget):
    for seed in range(8):
        terms, strength, side, weight = sample(rows, units, seed)

        def margins(kept, terms=terms):
            cut = min(budget, (kept.sum() - 1) // 2)
            return TermSample(terms.evidence[:, kept], terms.base).truncated(cut)

        expected = most_robust(nested_sets(strength, budget), margins, side, weight)
        found = duel_search.best_set(terms, strength, budget, side, weight)
        np.testing.assert_array_equal(found, expected)
