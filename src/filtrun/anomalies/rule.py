"""The anomaly rule: a row's distance from the normal rows, without its worst units."""

from collections.abc import Mapping

import numpy as np

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.models.rule import Duel, ScoreRule
from filtrun.threat.threat_model import Threat

_FURTHEST = 100.0
_ROUNDING = 1e-9


class AnomalyRule(ScoreRule):
    """The score is 1 − distance / limit, so a row is normal where it is above 0.

    Attributes
    ----------
    modes : int
        How many operating modes the normal rows were found to have.
    held_out_rows : int
        How many rows the limit was set on.
    false_alarms : (float, float)
        The share of those that raise the alarm as they are, and at worst within the budget.
    """

    alarm = 0

    def __init__(
        self,
        arrays: Mapping[str, Array],
        schema: Schema,
        threat: Threat,
        classes: int = 2,
        threshold: float = 0.0,
    ) -> None:
        super().__init__(arrays, schema, threat, classes, threshold)
        self.modes = 1
        self._mean = self._checked("mean", np.float64, schema.width)
        self._spread = self._checked("spread", np.float64, schema.width)
        self.limit = float(self._checked("limit", np.float64, 1)[0])
        rows, clean, worst = self._checked("held_out", np.int64, 3).tolist()
        self.held_out_rows = rows
        self.false_alarms = (clean / rows, worst / rows)

    def _terms(self, X: Array) -> tuple[Array, Array]:
        with np.errstate(over="ignore"):
            z = np.nan_to_num((X - self._mean) / self._spread).clip(-_FURTHEST, _FURTHEST)
        return self.units.total(z**2), (z[:, self.units.trusted] ** 2).sum(axis=1)

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        terms, trusted = self._terms(X)
        lost, blind = self.lost_units(X)
        changes = budget + lost.sum(axis=1)
        ordered = -np.sort(-np.where(lost, 0, terms), axis=1)
        place = np.arange(len(self.units))
        k = self.threat.budget
        value = trusted + np.sort(terms, axis=1)[:, : len(place) - k].sum(axis=1)
        nearest = trusted + (ordered * (place >= k + budget)).sum(axis=1)
        furthest = trusted + (ordered * (place >= k - changes[:, None])).sum(axis=1)
        furthest[(changes > k) | (blind > 0)] = self.schema.width * _FURTHEST**2
        low = 1 - furthest * (1 + _ROUNDING) / self.limit
        return 1 - value / self.limit, low, 1 - nearest * (1 - _ROUNDING) / self.limit

    def evidence(self, X: Array) -> Duel:
        terms, _ = self._terms(X)
        scores = self.scores(X)
        label = self._labels_of(scores)
        cut = np.argsort(np.argsort(-terms, axis=1), axis=1) < self.threat.budget
        sign = 2 * label - 1
        evidence = np.where(cut, 0, -terms) * sign[:, None] / self.limit
        margin = sign * (scores - self.threshold)
        return Duel(label, 1 - label, margin, margin - evidence.sum(axis=1), evidence, cut)
