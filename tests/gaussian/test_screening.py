"""Screened scores and bands, against playing every duel."""

import numpy as np
import pytest
from helpers import WILD, blobs

from filtrun import ClippedClassifier, FilTrunClassifier
from filtrun.arrays import frozen

CLASSES, COLUMNS = 9, 21


def rules(kind, units):
    """A fitted rule, and others whose duels read uneven sets of columns, tie, or lie far out."""
    X, y = blobs(270, COLUMNS, CLASSES)
    X[::3, 0] = np.nan
    rule = kind(2, keep="all", **units).fit(X, y).rule_
    rng = np.random.default_rng(0)
    weights, centres = rule.arrays["weights"], rule.arrays["centres"]
    some = rng.random(weights.shape) < rng.random((len(weights), 1))
    can_cut = 2 * rule.arrays["limits"] < (rule.units.total(some) > 0).sum(axis=1)
    alike = {name: array[[0] * len(array)] for name, array in rule.arrays.items()}
    for changed in (
        {},
        {"weights": np.where(some | ~can_cut[:, None], weights, 0)},
        alike | {"weights": alike["weights"] * rng.normal(1, 1e-8, weights.shape)},
        {"centres": centres * rng.choice([1, 1e7], centres.shape)},
        {"centres": centres * 1e200},
    ):
        yield type(rule)(rule.arrays | changed, rule.schema, rule.threat, CLASSES)


@pytest.mark.parametrize("units", [{}, {"groups": np.arange(COLUMNS) % 13, "trusted": [9]}])
@pytest.mark.parametrize("kind", [FilTrunClassifier, ClippedClassifier])
def test_screening_changes_no_bit_of_a_score_or_a_band(kind, units):
    rng = np.random.default_rng(1)
    X = blobs(100, COLUMNS, CLASSES)[0]
    X[32:][rng.random(68) < 0.3, 0] = np.nan
    X[np.arange(60, 100), rng.integers(COLUMNS, size=40)] = np.resize([*WILD, 1e5, 1e17, 1e30], 40)
    X = frozen(X)
    screened = []
    for rule in rules(kind, units):
        screened.append(rule._screens(X))
        for budget in (0, 1, 2, 5, len(rule.units) - 1, len(rule.units)):
            every_duel = rule._bands(X, budget)
            np.testing.assert_array_equal(rule.band(X, budget), every_duel)
        np.testing.assert_array_equal(rule.scores(X), every_duel[0])
    assert screened == [True] * 4 + [False]
