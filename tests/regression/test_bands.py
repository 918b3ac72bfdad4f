"""The promise of both regressors: nothing within the budget takes a prediction out of its band."""

from functools import cache

import numpy as np
import pytest
from helpers import WILD, mixed_readings, neighbours, readings

from filtrun import EvidenceRegressor, FilTrunRegressor
from filtrun.arrays import frozen

KINDS = [EvidenceRegressor, FilTrunRegressor]
THREATS = {
    "columns": {},
    "groups": {"groups": {"pair": [0, 3]}},
    "trusted": {"trusted": [1]},
}
VALUES = [*WILD, 0, 110, 150, 190]
X, Y = readings(columns=6)

each_kind = pytest.mark.parametrize("kind", KINDS)
each_threat = pytest.mark.parametrize("threat", THREATS)


@cache
def fitted(kind, threat):
    return kind(budget=1, **THREATS[threat]).fit(X, Y)


def is_inside(values, band, row):
    return bool(((band.low[row] <= values) & (values <= band.high[row])).all())


@each_kind
@each_threat
@pytest.mark.parametrize("budget", [1, 2])
def test_brute_force_never_leaves_the_band(kind, threat, budget):
    model = fitted(kind, threat)
    rows = X[:4].copy()
    rows[1, 2] = np.inf
    rows[2, 4] = -1e308
    band = model.certify(rows, budget)
    np.testing.assert_array_equal(band.value, model.predict(rows))
    for place, row in enumerate(rows):
        values = model.predict(neighbours(row, model.units_, budget, [VALUES] * 6))
        assert np.isfinite(values).all()
        assert np.ptp(values) > 0
        assert is_inside(values, band, place)


@each_kind
@each_threat
@pytest.mark.parametrize("column", [0, 1])
def test_a_lost_cell_can_be_anything_beyond_the_budget(kind, threat, column):
    model = fitted(kind, threat)
    row = X[5].copy()
    row[column] = np.nan
    assert model.certify([row], 0).high > model.certify([row], 0).low
    band = model.certify([row], 1)
    for value in VALUES:
        row[column] = value
        assert is_inside(model.predict(neighbours(row, model.units_, 1, [VALUES] * 6)), band, 0)


@each_kind
@each_threat
def test_bands_start_at_a_point_and_nest(kind, threat):
    model = fitted(kind, threat)
    bands = [model.certify(X, budget) for budget in [*range(8), 10**12]]
    np.testing.assert_array_equal(bands[0].low, bands[0].value)
    np.testing.assert_array_equal(bands[0].high, bands[0].value)
    assert (np.diff([band.low for band in bands], axis=0) <= 0).all()
    assert (np.diff([band.high for band in bands], axis=0) >= 0).all()


@each_kind
def test_an_empty_row_has_the_widest_band(kind):
    model = fitted(kind, "columns")
    empty = model.certify(np.full((1, 6), np.nan), 0)
    widest = model.certify(X[:1], 6)
    assert (empty.low, empty.high) == (widest.low, widest.high)


@each_kind
def test_a_usual_gap_is_a_value_and_a_new_category_is_lost(kind):
    frame, y = mixed_readings()
    model = kind(budget=1).fit(frame, y)
    band = model.certify(frame, 0)
    np.testing.assert_array_equal(band.low, band.high)
    band = model.certify(frame.assign(size="huge"), 0)
    assert is_inside(model.predict(frame), band, slice(None))


@each_kind
def test_a_rows_answer_does_not_depend_on_its_neighbours_or_its_type(kind):
    model = fitted(kind, "groups")
    narrow = X.astype(np.float32)
    alone = [model.predict(narrow[[row]].astype(float))[0] for row in range(20)]
    np.testing.assert_array_equal(model.predict(narrow)[:20], alone)


@each_kind
@pytest.mark.parametrize("budget", [0, 3, 12])
def test_the_attack_stays_in_the_band_and_comes_close_to_it(kind, budget):
    wide, y = readings(200, 40, noise=15)
    model = kind(budget=3).fit(wide, y)
    band = model.certify(wide, budget)
    hit = model.attack(wide, budget, y)
    assert hit.changed.sum(axis=1).max() <= budget
    assert is_inside(hit.label, band, slice(None))
    assert np.abs(hit.label - y).mean() >= 0.8 * band.worst_error(y).mean()


def test_columns_that_tie_do_not_crowd_a_stronger_one_out_of_the_ordinal_models_attack():
    rng = np.random.default_rng(9)
    rows = 1.0 * (rng.random((20, 12)) < 0.3)
    rows[:, 1:6] = rows[:, :1]
    model = EvidenceRegressor(budget=1).fit(rows, rows @ rng.normal(size=12))
    band = model.certify(rows, 3)
    moves = np.abs(model.attack(rows, 3).label - band.value)
    assert (moves >= 0.8 * band.worst_error(band.value)).all()


@each_kind
def test_an_attack_keeps_a_frames_types_groups_and_trusted_columns(kind):
    frame, y = mixed_readings()
    model = kind(budget=1, groups={"motor": ["load", "size"]}, trusted=["flow"]).fit(frame, y)
    hit = model.attack(frame, 2)
    assert hit.X.dtypes.equals(frame.dtypes)
    assert hit.X["flow"].equals(frame["flow"])
    assert set(hit.X["size"]) <= set(frame["size"])
    assert hit.success.mean() > 0.9
    assert is_inside(hit.label, model.certify(frame, 2), slice(None))


@each_kind
def test_a_column_that_is_not_read_cannot_upset_the_attack(kind):
    rows = np.column_stack([X, np.full(len(X), np.inf)])
    model = kind(budget=1).fit(rows, Y)
    assert model.attack(rows).success.mean() > 0.9
    assert np.isfinite(model.explain(rows).evidence).all()


@each_kind
@pytest.mark.parametrize("threat", ["columns", "groups"])
def test_evidence_adds_up_from_a_base_that_all_rows_share(kind, threat):
    model = fitted(kind, threat)
    why = model.explain(X)
    assert why.evidence.shape == why.cut.shape == (len(X), len(model.units_))
    np.testing.assert_allclose(why.base + why.evidence.sum(axis=1), model.predict(X))
    assert why.base.std() < 0.02 * Y.std()
    assert why.base.mean() == pytest.approx(Y.mean(), abs=10)


@each_threat
def test_the_ordinal_models_evidence_is_each_cutpoints_climb_shared_out_as_its_lead(threat):
    model = fitted(EvidenceRegressor, threat)
    rule, arrays = model.rule_, model.rule_.arrays
    entries = rule.bins.offsets + rule.coder.codes(frozen(X))[:, : len(rule.terms)]
    sums = rule.blocks.total(arrays["tables"].astype(int)[entries].transpose(0, 2, 1))
    leads = np.clip(sums, -127, 127) * arrays["weights"].T - arrays["mean_votes"].T
    usual = arrays["bias"] + arrays["mean_votes"].sum(axis=0, dtype=float)
    lead = leads.sum(axis=2)
    climbed = np.clip(usual + lead, 0, arrays["width"]) - np.clip(usual, 0, arrays["width"])
    passed_on = climbed / np.where(lead == 0, 1, lead) * arrays["steps"]
    by_block = arrays["target_scale"][1] * np.einsum("nrb,nr->nb", leads, passed_on)
    clamped = ((abs(sums) > 127) & (passed_on[:, :, None] > 0)).any(axis=1)
    why = model.explain(X)
    np.testing.assert_allclose(why.evidence, rule.blocks.by_unit(by_block), atol=1e-4 * Y.std())
    np.testing.assert_array_equal(why.cut, rule.blocks.by_unit(clamped) > 0)


@each_kind
@each_threat
def test_one_change_goes_about_as_far_as_any_that_brute_force_finds(kind, threat):
    model = fitted(kind, threat)
    rows = X[:12]
    values = [[*np.quantile(X, np.linspace(0, 1, 9)), -1e9, 1e9, np.nan]] * 6
    farthest = [
        np.abs(model.predict(neighbours(row, model.units_, 1, values)) - own).max()
        for row, own in zip(rows, model.predict(rows), strict=True)
    ]
    moves = np.abs(model.attack(rows, 1).label - model.predict(rows))
    assert moves.mean() >= 0.9 * np.mean(farthest) > 0
