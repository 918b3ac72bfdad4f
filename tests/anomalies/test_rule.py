"""The distances against the formulas, and the bands against brute force."""

from itertools import combinations

import numpy as np
import pytest
from helpers import WILD, mixed_frame, neighbours

from filtrun import AnomalyDetector
from filtrun.anomalies import distances
from filtrun.anomalies.kernels.savings import FURTHEST
from filtrun.anomalies.rule import AnomalyRule
from filtrun.data.tables import as_table

pytestmark = pytest.mark.filterwarnings("error")


def plant(rows, columns=7, noise=0.3, seed=0):
    """Columns that follow two factors, in two modes."""
    fixed, rng = np.random.default_rng(100), np.random.default_rng(seed)
    factors = rng.normal(size=(rows, 2)) + 8 * rng.integers(2, size=(rows, 1))
    return factors @ fixed.normal(size=(2, columns)) + noise * rng.normal(size=(rows, columns))


def mixed(budget, **settings):
    frame = mixed_frame(300)[0].assign(spare=0.0, copy=lambda frame: frame["load"])
    model = AnomalyDetector(budget, 0.1, **settings).fit(frame)
    return model, model.schema_.encode(as_table(frame))


def numeric(budget, columns=7, noise=0.3, **settings):
    X = plant(300, columns, noise)
    return AnomalyDetector(budget, 0.1, **settings).fit(X), X


CASES = {
    "plain": lambda: numeric(1),
    "budget 0": lambda: numeric(0),
    "budget 2": lambda: numeric(2, 6),
    "nearly singular": lambda: numeric(1, noise=0.0),
    "groups and trust": lambda: numeric(1, 8, groups=[0, 1, 0, 1, 2, 3, 4, 5], trusted=[4]),
    "mixed": lambda: mixed(1, groups={"motor": ["flow", "colour", "spare"]}, trusted="size"),
    "mixed, budget 2": lambda: mixed(2),
}


@pytest.fixture(params=[*CASES, "small blocks", "a unit wider than a block"])
def case(request, monkeypatch):
    """A rule, and rows that are normal, strange, wild and incomplete."""
    if request.param == "small blocks":
        monkeypatch.setattr(distances, "_MOST_WORK", 30)
        model, X = numeric(2, 7)
        assert model.rule_.distances.profiles.layout.blocks == 3
    elif request.param == "a unit wider than a block":
        monkeypatch.setattr("filtrun.anomalies.structure.block_size_for", lambda *_: 2)
        model, X = numeric(1, groups=[0, 0, 0, 1, 2, 3, 4], trusted=[6])
    else:
        model, X = CASES[request.param]()
    rng = np.random.default_rng(1)
    X = X[:12].copy()
    numbers = np.flatnonzero(~model.schema_.categorical)
    X[4:9, numbers] += rng.normal(size=(5, len(numbers))) * [[1], [2], [3], [5], [40]]
    X[[2, 6, 9, 10, 10, 11], [1, 2, 0, 1, 2, 4]] = np.nan, np.nan, 1e308, -np.inf, 1e9, np.nan
    return model.rule_, X


def distance(rule, row, erased):
    """d(T), from the covariances of the cells that are left."""
    profiles, schema = rule.distances.profiles, rule.schema
    layout, arrays = profiles.layout, rule.arrays
    row = np.where(np.isin(rule.units.of_column, erased), np.nan, row)
    found = []
    for mode in range(rule.modes):
        with np.errstate(over="ignore"):
            z = (row[layout.columns] - arrays["mean"][mode]) / arrays["spread"][mode]
        total = profiles.category_deviances(row[None], mode).sum(dtype=float)
        total += 12 * np.sum(np.abs(row - schema.low)[~schema.varies] > 0)
        for block, part in enumerate(np.split(z, layout.block_starts[1:-1])):
            kept = np.flatnonzero(~np.isnan(part))
            covariance = np.linalg.inv(arrays["precision"][mode, block].astype(float))
            left = part[kept].clip(-FURTHEST, FURTHEST)
            total += left @ np.linalg.solve(covariance[np.ix_(kept, kept)], left)
        found.append(total)
    return min(found)


def test_the_distance_is_the_least_without_any_set_of_the_budgets_size(case):
    rule, X = case
    sets = list(combinations(range(len(rule.units)), rule.threat.budget))
    expected = [min(distance(rule, row, erased) for erased in sets) for row in X]
    np.testing.assert_allclose((1 - rule.scores(X)) * rule.limit, expected, rtol=1e-6, atol=1e-5)
    for row, cut, least in zip(X, rule.evidence(X).cut, expected, strict=True):
        assert distance(rule, row, np.flatnonzero(cut)) == pytest.approx(least, 1e-6, 1e-5)


def test_no_change_within_the_budget_takes_a_score_out_of_its_band(case):
    rule, X = case
    schema = rule.schema
    values = [
        [np.nan, *range(len(schema.categories[j]))]
        if j in schema.categories
        else [*WILD, *X[:2, j], schema.high[j]]
        for j in range(schema.width)
    ]
    label, radius, _ = rule.verdicts(X)
    for budget in range(rule.threat.budget + 1):
        _, low, high = rule.band(X, budget)
        for i, row in enumerate(X):
            changed = neighbours(row, rule.units, budget, values)
            # A lost cell may hold anything too.
            lost = np.flatnonzero(np.isnan(row) & rule.watched)
            filled = changed.copy()
            filled[:, lost] = np.where(schema.categorical, 0, 1e308)[lost]
            changed = np.vstack([changed, filled])
            scores = rule.scores(changed)
            assert low[i] <= scores.min() <= scores.max() <= high[i]
            assert not 0 < budget <= radius[i] or (rule.labels(changed) == label[i]).all()


def test_a_radius_is_what_the_bands_prove(case):
    rule, X = case
    label, radius, _ = rule.verdicts(X)
    for budget in range(1, rule.threat.budget + 2):
        _, low, high = rule.band(X, budget)
        np.testing.assert_array_equal(radius >= budget, np.where(label == 1, low > 0, high <= 0))
    assert set(label) == {0, 1}
    assert radius.max() == rule.threat.budget


def test_a_row_has_the_same_score_in_any_company(case):
    rule, X = case
    alone = [rule.scores(row[None])[0] for row in X]
    np.testing.assert_array_equal(rule.scores(np.tile(X, (13, 1))), np.tile(alone, 13))
    np.testing.assert_array_equal(rule.labels(X), np.array(alone) > 0)


def test_rounding_stays_in_the_band_beside_a_huge_cell_of_a_nearly_singular_table():
    X = plant(400, 120, noise=0.0)
    rule = AnomalyDetector().fit(X).rule_
    _, low, high = rule.band(X[:40], 1)
    for value in (1e308, -np.inf):
        for column in range(0, 120, 7):
            scores = rule.scores(np.where(np.arange(120) == column, value, X[:40]))
            assert ((low <= scores) & (scores <= high)).all()
    assert (low > 0).mean() > 0.9


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("precision", lambda a: -a),
        ("precision", lambda a: np.triu(a)),
        ("block", lambda a: a[1:]),
        ("block", lambda a: np.array([0, 1, 0, 1, 0, 1, 0])),
        ("limit", lambda a: 0 * a),
        ("held_out", lambda a: 0 * a),
        ("mean", lambda a: a * np.nan),
    ],
)
def test_arrays_that_the_proof_cannot_rest_on_are_refused(name, spoil):
    rule = numeric(1)[0].rule_
    with pytest.raises(ValueError, match=r"The (model's|suspects')"):
        AnomalyRule(rule.arrays | {name: spoil(rule.arrays[name])}, rule.schema, rule.threat)
