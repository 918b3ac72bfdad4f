"""Learning what normal rows look like, and the limits that held-out stretches of them keep to."""

import math

import numpy as np

from filtrun.anomalies.rule import AnomalyRule
from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.data.training_rows import TrainingRows
from filtrun.suspects.detector import Detector
from filtrun.suspects.training import fit_detector
from filtrun.threat.threat_model import Threat

FOLDS = 5


def learn(
    table: Table, schema: Schema, threat: Threat, rate: float, overlap: int, seed: int
) -> tuple[AnomalyRule, Detector]:
    """The rule and the suspects for some normal rows."""
    X = schema.sample(table, slice(None))

    def rule(rows: Array, limit: float = 1, alarms: tuple[int, int] = (0, 0)) -> AnomalyRule:
        cells = np.ma.masked_invalid(rows)
        spread = cells.std(axis=0).filled(0)
        arrays = {
            "mean": cells.mean(axis=0).filled(0),
            "spread": np.where(spread > 0, spread, 1),
            "limit": np.array([limit], float),
            "held_out": np.array([len(X), *alarms]),
        }
        return AnomalyRule(arrays, schema, threat)

    bands = []
    for held in np.array_split(np.arange(len(X)), FOLDS):
        rest = np.delete(X, slice(max(held[0] - overlap, 0), held[-1] + 1 + overlap), axis=0)
        bands.append(rule(rest).band(X[held], threat.budget))
    clean, worst, _ = 1 - np.concatenate(bands, axis=1)
    limit = np.sort(worst)[-math.floor(rate * (len(X) + 1))] * 1.000001 + 1e-9
    training = TrainingRows.of(table, schema, np.zeros(len(X), np.intp), None)
    alarms = int((clean >= limit).sum()), int((worst >= limit).sum())
    return rule(X, limit, alarms), fit_detector(training, threat.units)
