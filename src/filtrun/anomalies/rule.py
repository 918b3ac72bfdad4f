"""The anomaly rule: a row's distance from the normal rows, without its worst units.

Let d(T) be a row's distance from the nearest mode with the units T erased, and D(n) the least d(T)
over the sets of n units. For a budget k the row's distance is D(k), and its score 1 − D(k) / limit.

Suppose that the b units A change. Then d(T) is as it was for each T ⊇ A, and only falls as T grows.

- The new distance is at most d(T) for any k units T ⊇ A. So it is at most D(k − b), and at most
  the greatest d(A).
- It is at least the least d(T ∪ A), and so at least D(k + b).
"""

from collections.abc import Mapping

import numpy as np

from filtrun.anomalies.distances import Distances, Extremes, most_units_in_a_block
from filtrun.anomalies.kernels.savings import Found
from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.models.rule import Duel, ScoreRule, Verdicts
from filtrun.suspects.detector import Profiles
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import Threat, reachable


class AnomalyRule(ScoreRule):
    """The rule whose second class, the normal rows, has the distances below the limit.

    Its arrays are those of `Profiles` with a class for each mode, the `limit`, and the counts in
    `held_out`.

    Attributes
    ----------
    modes : int
        How many operating modes the normal rows were found to have.
    limit : float
        The distance at which the score is 0.
    held_out_rows : int
        How many rows the limit was set on.
    false_alarms : (float, float)
        The share of those that raise the alarm as they are, and at worst within the budget.
    outliers : int
        How many more rows were held out, and taken for anomalies.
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
        self.modes = len(arrays["mean"])
        self.limit = float(self._checked("limit", np.float64, 1)[0])
        rows, clean, worst, self.outliers = self._checked("held_out", np.int64, 4).tolist()
        is_plain = classes == 2 and not threat.one_way and 0 <= 2 * threat.budget <= len(self.units)
        if not is_plain or min(self.modes, self.limit, rows) <= 0:
            raise ValueError("The model's modes, limit, classes or budget are out of range.")
        self.held_out_rows = rows
        self.false_alarms = (clean / rows, worst / rows)

        profiles = Profiles.checked(self.arrays, schema, self.units, self.modes)
        layout = profiles.layout
        most = most_units_in_a_block(schema, self.units, threat.budget)
        if np.diff(layout.block_pieces).max(initial=0) > most + 1:
            raise ValueError("The model's blocks are too large for its budget.")
        self.distances = Distances(profiles)
        self.effort = self.modes * layout.block_size

    def _score(self, distance: Array) -> Array:
        return 1 - distance / self.limit

    def scores(self, X: Array) -> Array:
        return self._score(self.distances.extremes(X, self.threat.budget).least[-1])

    def labels(self, X: Array) -> Array:
        def is_normal(found: Found) -> Array:
            return self._score(found.least[-1]) > self.threshold

        return self.distances.in_some_mode(X, self.threat.budget, is_normal).astype(np.intp)

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        scores = self.scores(X)
        if budget > self.threat.budget:
            furthest = self.distances.rounded_up(np.full(len(X), self.distances.furthest))
            return scores, self._score(furthest), np.ones(len(X))
        known, _, spare = self._losses(X)
        lowest = self._lowest(self.distances.extremes(known, self.threat.budget), spare)
        return scores, lowest[budget], self._highest(known, budget)[budget]

    def verdicts(self, X: Array) -> Verdicts:
        budget = self.threat.budget
        known, lost, spare = self._losses(X)

        def is_safe(found: Found) -> Array:
            return self._lowest(found, spare[found.rows])[-1] > self.threshold

        # One mode proves the whole budget for most normal rows. Only the others need every mode.
        rest = np.flatnonzero(~self.distances.in_some_mode(known, budget, is_safe))
        label = np.ones(len(X), np.intp)
        radius = np.full(len(X), budget)
        label[rest] = self.labels(X[rest])
        normal, alarms = rest[label[rest] == 1], rest[label[rest] == 0]
        if budget and len(normal):
            lowest = self._lowest(self.distances.extremes(known[normal], budget), spare[normal])
            radius[normal] = np.cumprod(lowest[1:] > self.threshold, axis=0).sum(axis=0)
        if budget and len(alarms):
            highest = self._highest(known[alarms], budget)
            radius[alarms] = np.cumprod(highest[1:] <= self.threshold, axis=0).sum(axis=0)
        return Verdicts(label, radius, lost)

    def _losses(self, X: Array) -> tuple[Array, Array, Array]:
        """The rows without their lost units, their counts of losses, and the budget that is left.

        That is negative if the losses cannot all be erased, as a trusted column cannot.
        """
        units, trusted = self.lost_units(X)
        lost = units.sum(axis=1) + trusted
        known = self.distances.without(X, units) if lost.any() else X
        return known, lost, np.where(trusted > 0, -1, self.threat.budget - lost)

    def _lowest(self, found: Extremes | Found, spare: Array) -> Array:
        """The lowest scores, with a row for each number of changes up to the budget."""
        spare = spare - np.arange(self.threat.budget + 1)[:, None]
        distance = np.minimum(np.take_along_axis(found.least, spare.clip(0), axis=0), found.most)
        distance[spare < 0] = self.distances.furthest
        return self._score(self.distances.rounded_up(distance))

    def _highest(self, known: Array, changes: int) -> Array:
        """The highest scores, with a row for each number of changes up to this one."""
        budget = self.threat.budget
        least = self.distances.extremes(known, budget + changes).least
        return self._score(self.distances.rounded_down(least[budget:]))

    def evidence(self, X: Array) -> Duel:
        """The distance, shared among the units that are left by how much each would save."""
        scores = self.scores(X)
        label = self._labels_of(scores)
        budget = self.threat.budget
        cut = self.distances.culprits(X, budget, budget)
        nearest = self.distances.nearest(self.distances.without(X, cut), 0)
        of_units = 1 - scores
        if self.units.trusted.any():
            trusted = self.distances.without(X, np.ones_like(cut))
            of_units -= self.distances.extremes(trusted, 0).least[0] / self.limit
        total = nearest.savings.sum(axis=1, keepdims=True)
        shares = nearest.savings / np.where(total > 0, total, 1)
        side = 2 * label - 1
        evidence = -(side * of_units)[:, None] * shares
        margin = side * (scores - self.threshold)
        return Duel(label, 1 - label, margin, margin - evidence.sum(axis=1), evidence, cut)

    def propose(self, X: Array, budget: int, reach: float) -> Changes:
        """Hide an alarm's worst units. In a normal row, break those that look most ordinary."""
        is_normal = self.labels(X)[:, None] == 1
        own = self.threat.budget
        worst = self.distances.culprits(X, own + budget, max(2 * own, 1))
        nearest = self.distances.nearest(X, own)
        urge = np.where(is_normal, -nearest.savings, np.where(worst, nearest.savings, -1))
        # A unit with no range to move in can only be broken by values from outside it.
        urge[is_normal & (self.units.total(self.schema.varies) == 0)] = -np.inf
        chosen = np.argsort(-urge, axis=1, kind="stable")[:, :budget]
        rows, columns = self.units.cells(np.arange(len(X)).repeat(chosen.shape[1]), chosen.ravel())

        usual, odd = self._values(reach)
        modes = nearest.mode[rows]
        values = np.where(is_normal[rows, 0], odd[modes, columns], usual[modes, columns])
        return Changes(rows, columns, values)

    def _values(self, reach: float) -> tuple[Array, Array]:
        """For each mode and column, the value within reach that stands out least, and most."""
        schema = self.schema
        usual = np.tile(schema.low, (self.modes, 1))
        usual[:, self.distances.profiles.layout.columns] = self.arrays["mean"]
        usual = np.where(schema.integer, usual.round(), usual).clip(schema.low, schema.high)
        low, high = reachable(schema, reach)
        odd = np.where(usual / 2 - schema.low / 2 > schema.high / 2 - usual / 2, low, high)
        surprises = np.split(self.arrays["surprise"], schema.category_starts[1:], axis=1)
        for column, surprise in zip(schema.categories, surprises, strict=False):
            usual[:, column], odd[:, column] = surprise.argmin(axis=1), surprise.argmax(axis=1)
        # A gap is erased, which no value can better.
        return (np.full_like(usual, np.nan) if reach else usual), odd
