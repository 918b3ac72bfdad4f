"""Bands, thresholds and lost cells, against every way to rewrite a small row."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest

from filtrun import ClippedClassifier, EvidenceClassifier, FilTrunClassifier

MODELS = {
    "filtrun": partial(FilTrunClassifier, keep="all"),
    "clipped": ClippedClassifier,
    "evidence": partial(EvidenceClassifier, components=2),
}
UNITS = {
    "columns": {},
    "group": {"groups": {"pair": ["a", "f"]}},
    "trusted": {"trusted": ["e"]},
    "group-and-trusted": {"groups": {"pair": ["b", "c"]}, "trusted": ["a", "f"], "budget": 1},
}
DIRECTIONS = {
    "any-way": {},
    "one-way": {"directions": {"a": "up", "b": "down", "d": "up"}},
}
THREATS = [
    pytest.param(name, units | directions, id=f"{name}-{unit_name}-{direction_name}")
    for name in MODELS
    for unit_name, units in UNITS.items()
    for direction_name, directions in DIRECTIONS.items()
    if name.startswith("evidence") or not directions
]
COLUMNS = list("abcdef")
OFTEN_MISSING = "d"
CATEGORIES = ["x", "y", "z"]
# Which cells of each tested row are emptied.
GAPS = ["", "", "d", "a", "e", "f", "bc", "ade", "abcdef"]


def as_frame(X, categorical):
    """Columns e and f of a categorical table hold indices into CATEGORIES."""
    frame = pd.DataFrame(X, columns=COLUMNS)
    for name in "ef" if categorical else "":
        codes = frame[name].fillna(-1).astype(int)
        frame[name] = pd.Categorical.from_codes(codes, CATEGORIES)
    return frame


def training_rows(classes, categorical):
    rng = np.random.default_rng(classes)
    y = np.arange(240) % classes
    X = (2.5 * y / (classes - 1) - 1.25)[:, None] + rng.normal(size=(240, 6))
    if categorical:
        X[:, 4:] = np.digitize(X[:, 4:], [-0.5, 0.5])
    X[10::9, COLUMNS.index(OFTEN_MISSING)] = np.nan
    return X, y


@dataclass
class Rewrites:
    """Every version of a row that the threat allows, and the units that each one costs."""

    frame: pd.DataFrame
    cost: np.ndarray
    lost: int
    units_left: int


def rewrites(row, settings, categorical, rng):
    options = [[cell, np.nan, -np.inf, np.inf, rng.normal()] for cell in row]
    if categorical:
        options[4:] = [[np.nan, 0, 1, 2]] * 2
    grid = np.stack(np.meshgrid(*options), axis=-1).reshape(-1, len(row))
    changed = (grid != row) & ~(np.isnan(grid) & np.isnan(row))
    lost = np.isnan(row) & (np.array(COLUMNS) != OFTEN_MISSING)
    trusted = np.isin(COLUMNS, settings.get("trusted", []))
    allowed = ~changed[:, trusted & ~lost].any(axis=1)
    for name, way in settings.get("directions", {}).items():
        j = COLUMNS.index(name)
        if not np.isnan(row[j]):
            allowed &= grid[:, j] >= row[j] if way == "up" else grid[:, j] <= row[j]
    pair = np.isin(COLUMNS, settings.get("groups", {}).get("pair", []))
    units = [[j] for j in np.flatnonzero(~pair & ~trusted)]
    if pair.any():
        units.append(np.flatnonzero(pair))
    left = [unit for unit in units if not lost[unit].any()]
    cost = sum((changed[:, unit].any(axis=1) for unit in left), np.zeros(len(grid), int))
    lost_count = len(units) - len(left) + (lost & trusted).sum()
    return Rewrites(as_frame(grid[allowed], categorical), cost[allowed], lost_count, len(left))


@pytest.mark.parametrize(("name", "settings"), THREATS)
@pytest.mark.parametrize(("classes", "categorical"), [(2, False), (2, True), (3, True)])
def test_no_allowed_change_leaves_a_band_or_moves_a_label(name, settings, classes, categorical):
    X, y = training_rows(classes, categorical)
    model = MODELS[name](**{"budget": 2} | settings).fit(as_frame(X, categorical), y)
    exact = classes == 2 and (name == "clipped" or (name == "filtrun" and not categorical))
    rows = X[: len(GAPS)].copy()
    rows[[[column in gaps for column in COLUMNS] for gaps in GAPS]] = np.nan
    frame = as_frame(rows, categorical)
    values = model.decision_function(frame)
    bands = [model.margin_band(frame, budget) for budget in range(7)]
    deciders = [model]
    if classes == 2:
        spread = np.abs(values).max()
        thresholds = [values[0], values[3], -0.61 * spread, 0.37 * spread, 1e300]
        deciders += [model.with_threshold(threshold) for threshold in thresholds]
    certificates = [decider.certify(frame) for decider in deciders]
    assert max(found.radius.max() for found in certificates) >= 1

    rng = np.random.default_rng(0)
    for i, row in enumerate(rows):
        near = rewrites(row, settings, categorical, rng)
        scores = model.decision_function(near.frame)
        for budget, band in enumerate(bands):
            reached = scores[near.cost <= budget]
            assert np.array_equal(band.value[i], values[i])
            assert (band.low[i] <= reached).all()
            assert (band.high[i] >= reached).all()
            if exact:
                ends = np.clip([reached.min(), reached.max()], -1e100, 1e100)
                assert np.allclose(np.clip([band.low[i], band.high[i]], -1e100, 1e100), ends)
        for decider, found in zip(deciders, certificates, strict=True):
            labels = scores > decider.threshold_ if classes == 2 else scores.argmax(axis=1)
            cheapest_move = near.cost[labels != found.label[i]].min(initial=near.units_left + 1)
            true_radius = max(cheapest_move - 1, 0)
            assert found.lost[i] == near.lost
            assert found.radius[i] <= true_radius
            # Rounding may cost a radius that rests on a tie, and FilTrun's never passes its budget.
            if exact and decider.threshold_ not in [*values, 1e300]:
                assert found.radius[i] == true_radius
