"""The kernels, against the formulas."""

import numpy as np
import pytest

from filtrun.data.schema import Schema
from filtrun.suspects.detector import BlockLayout, Profiles
from filtrun.suspects.kernels.deviances import invert
from filtrun.threat.threat_model import Units


def covariances(count, size, rng):
    factors = rng.normal(size=(count, size, 2 * size + 1))
    return factors @ factors.mT / (2 * size + 1)


def distance(z, covariance, kept):
    """The squared Mahalanobis distance of some columns."""
    return z[kept] @ np.linalg.solve(covariance[np.ix_(kept, kept)], z[kept])


@pytest.mark.parametrize("size", [1, 2, 7, 70])
def test_inverses_and_determinants_are_numpys(size):
    matrices = covariances(3, size, np.random.default_rng(size)).astype(np.float32)
    inverses = matrices.copy()
    logs = np.empty(3)
    invert(inverses, logs, np.empty((size, size)), np.empty(size))
    np.testing.assert_allclose(inverses, np.linalg.inv(matrices), atol=1e-4)
    np.testing.assert_allclose(logs, np.linalg.slogdet(matrices).logabsdet, atol=1e-4)


@pytest.mark.parametrize(("width", "block", "group"), [(5, 5, 1), (23, 10, 4), (70, 70, 9)])
def test_a_deviance_is_what_the_distance_loses_without_the_unit(width, block, group):
    rng = np.random.default_rng(width)
    schema = Schema.of_numbers(-np.ones(width), np.ones(width))
    units = Units.build(schema.labels, np.arange(width) // group)
    layout = BlockLayout.of(schema, units, block)
    covariance = np.eye(layout.blocks * block)
    precision = np.empty((1, layout.blocks, block, block), np.float32)
    for i in range(layout.blocks):
        real = slice(i * block, min((i + 1) * block, width))
        covariance[real, real] = covariances(1, real.stop - real.start, rng)[0]
        whole = slice(i * block, (i + 1) * block)
        precision[0, i] = np.linalg.inv(covariance[whole, whole])
    arrays = {
        "mean": np.full((1, width), 5.0),
        "spread": np.full((1, width), 2.0),
        "precision": precision,
        "log_volume": np.zeros(1),
    }
    Z = 2 * rng.normal(size=(6, width))
    Z[1, 0] = np.nan
    Z[2, -2:] = np.nan
    Z[3, ::3] = np.nan

    limits = np.zeros(len(units), np.float32)
    deviances = Profiles(arrays, layout, schema, units).deviances(5 + 2 * Z, limits, rounds=0)
    for z, found in zip(Z, deviances, strict=True):
        filled = np.flatnonzero(~np.isnan(z))
        for unit in range(len(units)):
            others = filled[units.of_column[filled] != unit]
            expected = distance(z, covariance, filled) - distance(z, covariance, others)
            assert found[unit] <= expected + 1e-3
            # A gap in another unit makes this one harder to predict, which only lowers its score.
            if (units.of_column[np.isnan(z)] == unit).all():
                assert found[unit] == pytest.approx(expected, abs=1e-3)
