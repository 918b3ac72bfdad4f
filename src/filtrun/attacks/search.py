"""Random search for a few changes that move a label, after Sparse-RS (Croce et al., 2022).

Each row keeps its best plan, varies a shrinking share of it, and keeps what is no worse. Unlike
Sparse-RS, rows with the same label borrow each other's changes, and labels alone are enough.
"""

from abc import ABC, abstractmethod

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.domain import SOFTER
from filtrun.attacks.oracle import Oracle
from filtrun.attacks.plans import EMPTY, Planner, Plans
from filtrun.data.batching import BLOCK_CELLS
from filtrun.threat.enforcement import Changes

# A call to a model costs about as much as some hundreds of rows, so few rows ask several at once.
_BATCH_ROWS = 2048
_MOST_TRIES = 16
# A row starts afresh after this many queries without progress, for each unit of the budget.
_PATIENCE = 50
# The shares of proposals that take a second step, late in the search, and that are a peer's plan.
_SECOND_STEP, _COPY = 0.3, 0.1


class Search(ABC):
    """The loop that both searches share. They differ in how they propose and judge a plan."""

    def __init__(self, oracle: Oracle, planner: Planner, budget: int) -> None:
        self.oracle, self.planner, self.budget, self.rng = oracle, planner, budget, planner.rng
        self.best = planner.random(
            np.arange(len(oracle.left)), self.slots(budget, len(planner.units))
        )
        self.loss = np.full(len(oracle.left), np.inf)
        self.solved = np.zeros(len(oracle.left), bool)
        self.idle = np.zeros(len(oracle.left), int)

    @staticmethod
    @abstractmethod
    def slots(budget: int, units: int) -> int:
        """The most units that a plan changes."""

    @abstractmethod
    def _propose(self, rows: Array, spent: float) -> Plans:
        """A plan to try for each of `rows`, when this share of the queries is gone."""

    @abstractmethod
    def _losses(self, rows: Array, plans: Plans) -> Array:
        """How bad each plan is, at one query each."""

    @abstractmethod
    def _succeeds(self, rows: Array) -> Array:
        """Whether these rows' best plans, which have just improved, move the label in budget."""

    def run(self) -> Changes:
        """The best changes found for each row, within the budget."""
        left, allowed = self.oracle.left, int(self.oracle.left.max())
        batch = min(_BATCH_ROWS, BLOCK_CELLS // self.oracle.table.width)
        most = min(_MOST_TRIES, allowed // (16 + 8 * self.budget))
        # One query stays in hand, to confirm a success.
        while len(rows := np.flatnonzero(~self.solved & (left > 1))):
            tries = max(1, min(batch // len(rows), most, left[rows].min() - 1))
            self._restart_stalled(rows)
            self._round(rows, tries, 1 - left[rows].max() / allowed)
        self._prune()
        self._soften()
        self.best.unit[self.best.size > self.budget] = EMPTY
        return self.planner.changes(self.best)

    def _round(self, rows: Array, tries: int, spent: float) -> None:
        plans = self._propose(rows.repeat(tries), spent)
        losses = self._losses(rows.repeat(tries), plans)
        pick = losses.reshape(-1, tries).argmin(axis=1) + tries * np.arange(len(rows))
        better, kept = rows[losses[pick] < self.loss[rows]], losses[pick] <= self.loss[rows]
        self.best[rows[kept]], self.loss[rows[kept]] = plans[pick[kept]], losses[pick[kept]]
        self.solved[better] = self._succeeds(better)
        self.idle[rows] += tries
        self.idle[better] = 0

    def _restart_stalled(self, rows: Array) -> None:
        patience = _PATIENCE * self.budget
        rows = rows[(self.idle[rows] > patience) & (self.oracle.left[rows] > patience)]
        self.best[rows] = self.planner.random(rows, self.best.unit.shape[1])
        self.loss[rows], self.idle[rows] = np.inf, 0

    def _moved(self, rows: Array, plans: Plans) -> Array:
        if not len(rows):
            return np.zeros(0, bool)
        return self.oracle.moved(rows, self.planner.changes(plans))

    def _prune(self) -> None:
        """Undo each change that a success does not need."""
        for slot in range(self.best.unit.shape[1]):
            spare = (self.best.unit[:, slot] != EMPTY) & (self.best.size > 1)
            rows = np.flatnonzero(self.solved & spare & (self.oracle.left > 0))
            plans = self.best[rows]
            plans.unit[:, slot] = EMPTY
            self.best.unit[rows[self._moved(rows, plans)], slot] = EMPTY

    def _soften(self) -> None:
        """Bring a success's extremes back to the ends of their range, where those will do."""
        plans = Plans(self.best.unit, SOFTER[self.best.option])
        extreme = (plans.option != self.best.option).any(axis=2) & (plans.unit != EMPTY)
        rows = np.flatnonzero(self.solved & extreme.any(axis=1) & (self.oracle.left > 0))
        rows = rows[self._moved(rows, plans[rows])]
        self.best[rows] = plans[rows]


class ScoreSearch(Search):
    """Changes `budget` units, and lowers the margin of the row's label."""

    @staticmethod
    def slots(budget: int, units: int) -> int:
        return budget

    def _propose(self, rows: Array, spent: float) -> Plans:
        share = 0.3 / (1 + 30 * spent)
        steps = 1 + self.rng.binomial(
            self.budget - 1, max(share, _SECOND_STEP / self.budget), len(rows)
        )
        plans = self.planner.varied(self.best, rows, steps)
        whole = np.flatnonzero(self.rng.random(len(rows)) < _COPY)
        peers = self.planner.peers(rows[whole])
        plans[whole[peers != rows[whole]]] = self.best[peers[peers != rows[whole]]]
        return plans

    def _losses(self, rows: Array, plans: Plans) -> Array:
        return self.oracle.margins(rows, self.planner.changes(plans))

    def _succeeds(self, rows: Array) -> Array:
        crossed = self.loss[rows] <= 0
        crossed[crossed] = self._moved(rows[crossed], self.best[rows[crossed]])
        return crossed


class LabelSearch(Search):
    """Moves the label with more changes than the budget, then sheds them while it stays moved."""

    @staticmethod
    def slots(budget: int, units: int) -> int:
        return min(units, 8 + 4 * budget)

    def _propose(self, rows: Array, spent: float) -> Plans:
        lost, luck = np.isinf(self.loss[rows]), self.rng.random(len(rows))
        # A plan that moves nothing is shaken up. One that does swaps a change, sheds one, or both.
        steps = np.where(lost, min(6, self.best.unit.shape[1]), luck < 0.7)
        plans = self.planner.varied(self.best, rows, steps)
        shed = np.flatnonzero(~lost & (luck > 0.35))
        plans.unit[shed, self.planner.filled_slot(plans.unit[shed])] = EMPTY
        peers = self.planner.peers(rows)
        copy = (self.loss[peers] < self.loss[rows]) & (self.rng.random(len(rows)) < 0.2)
        plans[copy] = self.best[peers[copy]]
        return plans

    def _losses(self, rows: Array, plans: Plans) -> Array:
        return np.where(self._moved(rows, plans), plans.size, np.inf)

    def _succeeds(self, rows: Array) -> Array:
        return self.loss[rows] <= self.budget
