import numpy as np
import pytest
from helpers import blobs, mixed_frame
from sklearn.linear_model import LogisticRegression

from filtrun.attacks.black_box import BlackBox
from filtrun.attacks.domain import DEFAULT_REACH, Domain, accepted_domain
from filtrun.attacks.faults import FAULTS, Faults, Strikes
from filtrun.data.tables import as_table
from filtrun.report import base_audit
from filtrun.threat.threat_model import Threat, Units, column_directions


def anything(rows):
    return np.zeros(len(rows))


def faulted(fault, X, budget=2, predict=anything, directions=None, **options):
    table = as_table(X)
    rng = np.random.default_rng(0)
    domain = Domain.of(table, table, DEFAULT_REACH, rng)
    units = Units.build(domain.schema.labels, **options)
    threat = Threat(units, budget, column_directions(directions, domain.schema, units))
    faults = Faults(table, accepted_domain(domain, predict, table, threat), threat)
    strikes = Strikes.at_random(np.arange(len(table)), threat, rng)
    return faults.inject(fault, strikes, BlackBox.of(predict, None, table))


def test_each_fault_writes_what_its_name_says():
    X, y = blobs(80, 6)
    span = np.ptp(X, axis=0)
    hit = {name: faulted(name, X) for name in FAULTS}
    at = hit["spike"].changed
    assert (at.sum(axis=1) == 2).all()
    assert at.sum(axis=0).min() > 10
    assert (abs(hit["spike"].X - X) >= 10 * span)[at].all()
    assert (np.isnan(hit["dropout"].X) == at).all()
    assert np.allclose(hit["slip"].X[at], 1000 * X[at])
    assert np.allclose(abs(hit["drift"].X - X), at * X.std(axis=0))
    for j in range(6):
        stuck, swapped = (set(hit[name].X[at[:, j], j]) for name in ("stuck", "swap"))
        assert len(stuck) == 1 < len(swapped)
        assert stuck | swapped <= set(X[:, j])
    refuses_gaps = LogisticRegression().fit(X, y).predict
    assert (faulted("dropout", X, predict=refuses_gaps).X[at] == 0).all()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_moves_a_one_way_column_only_that_way(fault):
    X, _ = blobs(80, 3)
    hit = faulted(fault, X, 3, directions={"x0": "up", "x1": "down"})
    assert (hit.X[:, 0] >= X[:, 0]).all()
    assert (hit.X[:, 1] <= X[:, 1]).all()
    assert hit.changed[:, 2].mean() > 0.9
    if fault in ("spike", "drift"):
        assert hit.changed.all()


def test_a_larger_budget_strikes_the_same_units_and_more():
    threat = Threat.of(Units.build(list("abcdef")), 4)
    strikes = Strikes.at_random(np.arange(50), threat, np.random.default_rng(0))
    two, three = ({*zip(s.rows, s.units, strict=True)} for s in map(strikes.first, (2, 3)))
    assert two < three
    assert (np.bincount([row for row, _ in three]) == 3).all()


def test_the_report_describes_every_fault():
    assert list(base_audit.FAULTS) == list(FAULTS)


def test_a_fault_takes_whole_groups_and_spares_trusted_columns():
    X, _ = blobs(40, 6)
    hit = faulted("spike", X, 1, groups=[0, 0, 1, 1, 1, 2], trusted=[5])
    assert {tuple(np.flatnonzero(row)) for row in hit.changed} == {(0, 1), (2, 3, 4)}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_keeps_a_frames_types(fault):
    X, _ = mixed_frame(60)
    hit = faulted(fault, X, 4)
    assert hit.changed.any()
    assert list(hit.X.dtypes) == list(X.dtypes)
    assert set(hit.X["colour"].dropna()) <= set(X["colour"])


def test_extremes_go_only_to_the_columns_in_which_the_model_takes_them():
    X = abs(blobs(80, 6)[0])

    def needs_positive(rows):
        if not (rows[:, 2] > 0).all():
            raise ValueError("Column 2 must be positive.")
        return anything(rows)

    low = faulted("spike", X, 6, needs_positive).X.min(axis=0)
    assert ((low > 0) == (np.arange(6) == 2)).all()
