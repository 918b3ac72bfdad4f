import numpy as np
import pytest

from filtrun.estimates import Estimate
from filtrun.selection.figures import Sample, measure
from filtrun.task import CLASSIFICATION, REGRESSION, Losses


def losses_of(radius, budget=3):
    return Losses(1.0 * (radius < 0), 1.0 * (radius < budget), radius)


def test_copies_do_not_narrow_an_interval():
    hits = np.arange(200) % 20 < 15
    assert Estimate.of_hits(hits, np.ones(200), np.arange(200) % 20) == Estimate.of_share(15, 20)
    assert Estimate.of_hits(hits) == Estimate.of_share(150, 200)


def test_a_weight_counts_in_the_figures_as_that_many_rows():
    y = np.array([0, 0, 0, 1, 1])
    radius = np.array([-1, 0, 0, 2, 3])
    weight = np.array([1, 1, 1, 2, 6])
    weighted = Sample(y, weight, np.arange(5)), losses_of(radius)
    repeated = Sample.plain(y.repeat(weight)), losses_of(radius.repeat(weight))
    for rows in (weighted, repeated):
        figures = measure(CLASSIFICATION, *rows, protect=1)
        assert figures.get("clean_accuracy") == pytest.approx(10 / 11)
        assert figures.get("certified_accuracy", 1) == pytest.approx(6 / 8)
        assert figures.get("commonest_class_share") == pytest.approx(8 / 11)
        assert figures.get("median_radius") == 3
        assert figures.get("false_alarms") == pytest.approx(1 / 3)


def test_an_interval_covers_parts_that_differ_by_more_than_chance():
    row = np.arange(1000)
    sample = Sample(np.zeros(1000), np.ones(1000), row, part=row // 200)
    loss = 1.0 * ((row < 100) | (row % 10 == 0))
    accuracy = measure(CLASSIFICATION, sample, losses_of(-loss.astype(int)))
    error = measure(REGRESSION, sample, Losses(loss, loss))
    for name, figures, ends in (("accuracy", accuracy, (0.45, 0.9)), ("error", error, (0.1, 0.55))):
        for found in (figures.estimate(f"clean_{name}"), figures.spread(f"clean_{name}")):
            assert (found.low, found.high) == pytest.approx(ends)
