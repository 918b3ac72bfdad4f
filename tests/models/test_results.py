import numpy as np
import pytest
from scipy.stats import binomtest

from filtrun import Certificate
from filtrun.data.schema import Schema
from filtrun.data.tables import as_table
from filtrun.estimates import Estimate
from filtrun.threat.enforcement import Changes, carry_out
from filtrun.threat.threat_model import Threat, Units

FOUND = Certificate(np.array(["a", "a", "a", "b", "a"]), np.array([3, 2, 0, 1, 9]))
Y = ["a", "a", "a", "b", "b"]


def test_a_row_is_certified_when_it_is_right_and_its_radius_reaches_the_budget():
    assert [FOUND.certified_accuracy(Y, k) for k in range(5)] == [0.8, 0.6, 0.4, 0.2, 0]
    assert FOUND.certified_accuracy(Y, 2, balanced=True) == pytest.approx(1 / 3)
    assert FOUND.median_radius(Y) == 1


def test_a_printed_certificate_names_its_threat_and_its_lost_cells():
    threat = Threat(Units.build(list("abcdefghij")), 2, np.ones(10, np.int8))
    found = Certificate(FOUND.label, FOUND.radius, np.array([0, 0, 4, 1, 0]), threat)
    assert repr(found) == (
        "Certificate(5 rows, radius 0 to 9 of 10 columns, increases only, median 2, "
        "2 with lost cells)"
    )


@pytest.mark.parametrize("y", [Y[:3], [0, 0, 0, 1, 1]])
def test_labels_that_cannot_match_are_refused(y):
    with pytest.raises(ValueError, match=r"^y "):
        FOUND.certified_accuracy(y, 1)


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_a_shares_interval_is_wilsons(hits):
    found, expected = (
        Estimate.of_share(hits, 20),
        binomtest(hits, 20).proportion_ci(method="wilson"),
    )
    assert (found.low, found.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("columns", [[0, 1], [2]])
def test_the_wrapper_stops_an_attack_that_breaks_the_rules(columns):
    table = as_table(np.zeros((1, 3)))
    schema = Schema.infer(table)
    changes = Changes(np.zeros(len(columns), int), np.array(columns), np.ones(len(columns)))
    with pytest.raises(RuntimeError, match=r"past its budget|changed a trusted column"):
        carry_out(
            changes, np.sum, table, schema, Threat.of(Units.build(schema.labels, trusted=[2]), 1)
        )
