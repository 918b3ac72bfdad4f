"""Estimating the classes' profiles from some rows of a sample."""

import numpy as np

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.suspects.kernels.inverses import invert
from filtrun.suspects.profile_sample import FLOAT, ProfileSample

# Each class's covariance is blended with as many rows of all the classes' pooled covariance.
_POOLED_ROWS = 30
# Correlations shrink by at least this share, which keeps their inverse accurate in float32.
_LEAST_SHRINKAGE = 3e-4
# The usual intensity aims at the covariance. Its inverse needs the small directions of highly
# correlated columns, so a low intensity is lowered further, and one near 1 is left alone.
_SHRINKAGE_POWER = 1.5
# Each class is given as many rows of the categories' overall frequencies, so that none is 0.
_PRIOR_ROWS = 1.0


def estimate(sample: ProfileSample, chosen: Array, schema: Schema) -> dict[str, Array]:
    """The arrays of `Profiles`, from the rows of a mask that has some of each class."""
    return _normals(sample, chosen) | {"surprise": _surprise(sample, chosen, schema)}


def _normals(sample: ProfileSample, chosen: Array) -> dict[str, Array]:
    classes, width = sample.median.shape
    centre, covariance, rows = _moments(sample, chosen)

    variance = np.einsum("cpii->cpi", covariance).reshape(classes, -1).copy()
    variance[:, :width] += sample.least_variance
    variance[:, width:] = 1
    deviation = np.sqrt(variance)
    by_panel = deviation.reshape(covariance.shape[:-1])
    matrices = covariance  # One array is the covariances, the correlations and then their inverses.
    matrices /= by_panel[..., :, None]
    matrices /= by_panel[..., None, :]
    _shrink(matrices, rows)
    log_determinant = _invert(matrices)

    # Gaps stood at the median, which made their columns look narrower than they are.
    deviation = deviation[:, :width] / np.sqrt(sample.filled)
    mean = sample.median + centre.reshape(classes, -1)[:, :width] * sample.reach
    return {
        "mean": mean.clip(FLOAT.min, FLOAT.max),
        "spread": (deviation * sample.reach).clip(FLOAT.tiny, FLOAT.max),
        "precision": matrices,
        "log_volume": log_determinant + 2 * np.log(deviation).sum(axis=1),
    }


def _moments(sample: ProfileSample, chosen: Array) -> tuple[Array, Array, Array]:
    """Each class's mean offset and covariance by panel, and how many rows those rest on."""
    panels, size, _ = sample.offsets.shape
    counts = np.bincount(sample.y[chosen])
    centre = np.empty((len(counts), panels, size), np.float32)
    scatter = np.empty((len(counts), panels, size, size), np.float32)
    for c, rows in enumerate(np.split(np.flatnonzero(chosen), np.cumsum(counts)[:-1])):
        offsets = sample.offsets.take(rows, axis=2)
        centre[c] = np.einsum("pir->pi", offsets) / len(rows)
        offsets -= centre[c, :, :, None]
        np.matmul(offsets, offsets.transpose(0, 2, 1), out=scatter[c])
    freedom = counts - 1
    pooled_freedom = max(int(freedom.sum()), 1)
    scatter += scatter.sum(axis=0) * (_POOLED_ROWS / pooled_freedom)
    scatter /= (freedom + _POOLED_ROWS).astype(np.float32)[:, None, None, None]
    return centre, scatter, np.minimum(freedom + _POOLED_ROWS, pooled_freedom)


def _shrink(correlation: Array, rows: Array) -> None:
    """Move each matrix towards the identity, by as much as chance could explain of it.

    The intensity starts from the oracle approximation (tr S² + tr² S) / (n (tr S² − tr² S / p)).
    """
    size = correlation.shape[-1]
    diagonal = np.einsum("cpii->cpi", correlation)
    diagonal[...] = 0
    off_diagonal = np.einsum("cpij,cpij->cp", correlation, correlation)
    intensity = (off_diagonal + size + size**2) / (rows[:, None] * off_diagonal)
    intensity = (intensity**_SHRINKAGE_POWER).clip(_LEAST_SHRINKAGE, 1)
    correlation *= (1 - intensity).astype(np.float32)[..., None, None]
    diagonal[...] = 1


def _invert(matrices: Array) -> Array:
    """Invert each class's panels in place. Returns the log of the determinant of each class."""
    classes, panels, size, _ = matrices.shape
    logs = np.empty(classes * panels)
    invert(matrices.reshape(-1, size, size), logs, np.empty((size, size)), np.empty(size))
    return logs.reshape(classes, panels).sum(axis=1)


def _surprise(sample: ProfileSample, chosen: Array, schema: Schema) -> Array:
    """−2 log of each category's frequency among each class's filled cells of its column."""
    starts = schema.category_starts
    counts = np.zeros((len(sample.median), starts[-1]), np.float32)
    if not schema.categories:
        return counts
    places = sample.X[:, schema.categorical][chosen] + starts[:-1]
    rows, columns = np.nonzero(~np.isnan(places))
    np.add.at(counts, (sample.y[chosen][rows], places[rows, columns].astype(np.intp)), 1)

    def frequencies(counts: Array) -> Array:
        totals = np.add.reduceat(counts, starts[:-1], axis=-1)
        return counts / np.repeat(totals, np.diff(starts), axis=-1)

    overall = frequencies(counts.sum(axis=0) + 1)
    return -2 * np.log(frequencies(counts + _PRIOR_ROWS * overall))
