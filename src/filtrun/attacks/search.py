"""Random search for a few changes that move an answer, after Sparse-RS (Croce et al., 2022).

Each row keeps its best plan, varies a shrinking share of it, and keeps what is no worse. Unlike
Sparse-RS, rows with the same label borrow each other's changes, and labels alone are enough.
"""

from abc import ABC, abstractmethod

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.black_box import BlackBox, Function
from filtrun.attacks.copies import Copier
from filtrun.attacks.domain import SOFTER
from filtrun.attacks.plans import EMPTY, Planner, Plans
from filtrun.data.batching import equal_runs
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import Threat

# A call to a model costs about as much as some hundreds of rows, so few rows ask several at once.
_MOST_TRIES = 16
# Tries of one round cannot build on each other, so a search keeps at least this many rounds.
_FEWEST_ROUNDS = 16
_ROUNDS_FOR_EACH_UNIT = 8
# A row starts afresh after this many queries without progress, for each unit of the budget.
_PATIENCE = 50
# Groups get only real rows' values for this share of the queries.
_REAL_GROUPS_SHARE = 0.25
# One query stays in hand, to confirm a success.
_IN_HAND = 1
# A success with more slots than this is pruned by halves, quarters and eighths first.
_FEW_SLOTS = 32


class Oracle:
    """Questions about a table's rows.

    Attributes
    ----------
    left : ndarray of int
        How many questions each row may still ask.
    kind : ndarray of int
        Each row's label as a number from 0 up.
    """

    def __init__(self, model: BlackBox, copies: Copier, left: Array) -> None:
        self.model = model
        self.left = left.copy()
        self.kind = np.unique(model.label, return_inverse=True)[1]
        self._copies = copies

    def moved(self, rows: Array, changes: Changes) -> Array:
        """Whether changed copies of these rows get another label. `changes` index the copies."""
        return self._ask(self.model.predict, rows, changes) != self.model.label[rows]

    def scores(self, rows: Array, changes: Changes) -> Array:
        """The scores of changed copies of these rows, with a row for each."""
        assert self.model.scores is not None
        scores = self._ask(self.model.scores, rows, changes).astype(float)
        if scores.ndim not in (1, 2) or len(scores) != len(rows):
            raise ValueError(
                "scores must return a number for each row, or one for each row and class, and "
                f"gave the shape {scores.shape} for {len(rows)} rows."
            )
        return scores.reshape(len(rows), -1)

    def _ask(self, function: Function, rows: Array, changes: Changes) -> Array:
        self.left -= np.bincount(rows, minlength=len(self.left))
        copies = self._copies(rows, changes)
        try:
            with np.errstate(all="ignore"):
                return np.asarray(function(copies))
        except ValueError as error:
            raise ValueError(
                f"The model refused a row that the attack wrote: {error}\nPass reach=0 to write "
                "only values that are in domain, or list the column in trusted."
            ) from error


class Margins:
    """The margins of changed copies of an oracle's rows: their own class's score less the next.

    A model with a moved threshold changes its label at some margin other than 0. So a row's own
    class is taken from its label and not from its top score, and where the label changes is found
    by asking.

    Attributes
    ----------
    is_guess : bool
        Nothing shows which of two classes the rows' one label is. `turn` tries the other.
    """

    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        scores = oracle.scores(np.arange(len(oracle.kind)), Changes.none())
        # Probabilities near 1 round to the same number, and their logarithms do not.
        self._take_logs = scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1)
        self._clean = self._by_class(scores)
        own = self._named_columns()
        if own is None:
            own = self._ordered_columns()
        self.is_guess = own is None and self._clean.shape[1] == 2 and not oracle.kind.any()
        if self.is_guess:
            own = np.full(len(scores), np.bincount(self._clean.argmax(axis=1)).argmax())
        self._aim(self._clean.argmax(axis=1) if own is None else own)

    def of(self, rows: Array, changes: Changes) -> Array:
        """The margins of changed copies of these rows, at one query each."""
        return self._margins(self._by_class(self._oracle.scores(rows, changes)), rows)

    def may_have_moved(self, rows: Array, margins: Array) -> Array:
        """Whether it is worth a query to ask if these rows keep their label at these margins."""
        return margins <= np.maximum(self._lowest_held[self._oracle.kind[rows]], 0)

    def note_held(self, rows: Array, margins: Array) -> None:
        """Remember that these rows kept their label at these margins."""
        np.minimum.at(self._lowest_held, self._oracle.kind[rows], margins)

    def turn(self) -> None:
        """Take the rows' label for the other of two classes."""
        self._aim(1 - self._own)

    def _aim(self, own: Array) -> None:
        rows = np.arange(len(own))
        self._own = own
        self._lowest_held = np.full(self._oracle.kind.max() + 1, np.inf)
        self.note_held(rows, self._margins(self._clean.copy(), rows))

    def _named_columns(self) -> Array | None:
        """Each row's own column of scores, if the model says which class each column is."""
        model = self._oracle.model
        if model.score_classes is None or len(model.score_classes) != self._clean.shape[1]:
            return None
        column_of = {label: column for column, label in enumerate(model.score_classes.tolist())}
        labels = model.label.tolist()
        if not set(labels) <= column_of.keys():
            return None
        return np.array([column_of[label] for label in labels])

    def _ordered_columns(self) -> Array | None:
        """Each row's own column of two, if both labels occur: the second's rows lead in it."""
        kind = self._oracle.kind
        if self._clean.shape[1] != 2 or kind.max() != 1:
            return None
        lead = self._clean[:, 1] - self._clean[:, 0]
        in_order = np.median(lead[kind == 0]) <= np.median(lead[kind == 1])
        return kind if in_order else 1 - kind

    def _by_class(self, scores: Array) -> Array:
        """Scores with a column for each class. A single score is that of the second of two."""
        if scores.shape[1] == 1:
            return np.hstack([np.zeros_like(scores), scores])
        if self._take_logs:
            return np.log(np.maximum(scores, np.finfo(float).tiny))
        return scores

    def _margins(self, scores: Array, rows: Array) -> Array:
        """The margins of scores by class, which are overwritten."""
        own = np.arange(len(rows)), self._own[rows]
        own_scores = scores[own]
        scores[own] = -np.inf
        with np.errstate(all="ignore"):
            return np.nan_to_num(own_scores - scores.max(axis=1), nan=np.inf)


def generous_slots(threat: Threat) -> int:
    """A number of units past the budget, with which random changes move many labels."""
    return min(len(threat.units), 8 + 4 * threat.budget)


class RandomSearch(ABC):
    """The loop that both searches share. They differ in how they propose and judge a plan.

    A plan changes up to `slots` units, and one call to the model has about `batch` rows.
    """

    def __init__(self, oracle: Oracle, planner: Planner, slots: int, batch: int) -> None:
        self.oracle = oracle
        self.planner = planner
        self.rng = planner.rng
        self.budget = planner.threat.budget
        self.batch = batch
        self.rows = np.arange(len(oracle.left))
        self.allowed = oracle.left.copy()
        self.best = planner.random(self.rows, slots)
        self.loss = np.full(len(self.rows), np.inf)
        self.solved = np.zeros(len(self.rows), bool)
        self.idle = np.zeros(len(self.rows), int)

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
        if self.planner.real_groups:
            self._search_real_groups_first()
        else:
            self._search(1.0)
        self._prune()
        self._soften()
        self.best.unit[self.best.size > self.budget] = EMPTY
        return self.planner.changes(self.rows, self.best)

    def moves_any_label(self, share: float) -> bool:
        """Whether some row is solved within this share of the queries. It stops at the first."""
        while not self.solved.any() and len(rows := self._open_rows(share)):
            self._round(rows)
        return bool(self.solved.any())

    def _search_real_groups_first(self) -> None:
        """A row ends with made-up values in a group only if those move its label."""
        self._search(_REAL_GROUPS_SHARE)
        real = self.best[self.rows]
        self.planner.real_groups = False
        self._search(1.0)
        self.best[~self.solved] = real[~self.solved]

    def _search(self, share: float) -> None:
        while len(rows := self._open_rows(share)):
            self._round(rows)

    def _open_rows(self, share: float) -> Array:
        """The rows that are not solved, and have spent less than this share of their queries."""
        reserve = np.maximum((1 - share) * self.allowed, _IN_HAND)
        return np.flatnonzero(~self.solved & (self.oracle.left > reserve))

    def _round(self, rows: Array) -> None:
        tries = self._tries(rows)
        spent = 1 - self.oracle.left[rows].max() / self.allowed.max()
        self._restart_stalled(rows)
        plans = self._propose(rows.repeat(tries), spent)
        losses = self._losses(rows.repeat(tries), plans)
        pick = losses.reshape(-1, tries).argmin(axis=1) + tries * np.arange(len(rows))
        better = rows[losses[pick] < self.loss[rows]]
        no_worse = losses[pick] <= self.loss[rows]
        self.best[rows[no_worse]] = plans[pick[no_worse]]
        self.loss[rows[no_worse]] = losses[pick[no_worse]]
        self.solved[better] = self._succeeds(better)
        self.idle[rows] += tries
        self.idle[better] = 0

    def _tries(self, rows: Array) -> int:
        """How many plans each of these rows tries in the next round."""
        rounds = _FEWEST_ROUNDS + _ROUNDS_FOR_EACH_UNIT * self.budget
        limits = (
            _MOST_TRIES,
            self.batch // len(rows),
            self.allowed.max() // rounds,
            self.oracle.left[rows].min() - _IN_HAND,
        )
        return max(1, int(min(limits)))

    def _restart_stalled(self, rows: Array) -> None:
        patience = _PATIENCE * self.budget
        rows = rows[(self.idle[rows] > patience) & (self.oracle.left[rows] > patience)]
        if len(rows):
            self.best[rows] = self.planner.random(rows, self.best.slots)
            self.loss[rows] = np.inf
            self.idle[rows] = 0

    def _moved(self, rows: Array, plans: Plans) -> Array:
        if not len(rows):
            return np.zeros(0, bool)
        return self.oracle.moved(rows, self.planner.changes(rows, plans))

    def _prune(self) -> None:
        """Undo each change that a success does not need: long runs of slots first, then each."""
        slots = self.best.slots
        if slots > _FEW_SLOTS:
            for parts in (2, 4, 8):
                for run in equal_runs(slots, parts):
                    self._try_without(run)
        for slot in range(slots):
            self._try_without(slice(slot, slot + 1))

    def _try_without(self, slots: slice) -> None:
        inside = np.count_nonzero(self.best.unit[:, slots] != EMPTY, axis=1)
        spare = (inside > 0) & (inside < self.best.size)
        rows = np.flatnonzero(self.solved & spare & (self.oracle.left > 0))
        plans = self.best[rows]
        plans.unit[:, slots] = EMPTY
        self.best.unit[rows[self._moved(rows, plans)], slots] = EMPTY

    def _soften(self) -> None:
        """Bring a success's extremes back to the ends of their range, where those will do."""
        plans = Plans(self.best.unit, SOFTER[self.best.option])
        extreme = (plans.option != self.best.option).any(axis=2) & (plans.unit != EMPTY)
        rows = np.flatnonzero(self.solved & extreme.any(axis=1) & (self.oracle.left > 0))
        rows = rows[self._moved(rows, plans[rows])]
        self.best[rows] = plans[rows]


class Descent(RandomSearch):
    """Changes a unit in every slot, and lowers a loss that the model's numbers give."""

    # A proposal rewrites this share of a plan at first, and the share then falls at this rate.
    _FIRST_SHARE = 0.3
    _COOLING = 30
    # The shares of proposals that take a second step late in the search, and that copy a peer.
    _SECOND_STEP = 0.3
    _COPY = 0.1

    def _propose(self, rows: Array, spent: float) -> Plans:
        slots = self.best.slots
        share = max(self._FIRST_SHARE / (1 + self._COOLING * spent), self._SECOND_STEP / slots)
        steps = 1 + self.rng.binomial(slots - 1, share, len(rows))
        plans = self.planner.varied(self.best, rows, steps)
        copying = np.flatnonzero(self.rng.random(len(rows)) < self._COPY)
        peers = self.planner.peers(rows[copying])
        other = peers != rows[copying]
        plans[copying[other]] = self.best[peers[other]]
        return plans


class ScoreSearch(Descent):
    """Lowers the margin of the row's label."""

    def __init__(
        self, oracle: Oracle, planner: Planner, slots: int, batch: int, margins: Margins
    ) -> None:
        super().__init__(oracle, planner, slots, batch)
        self.margins = margins

    def _losses(self, rows: Array, plans: Plans) -> Array:
        return self.margins.of(rows, self.planner.changes(rows, plans))

    def _succeeds(self, rows: Array) -> Array:
        moved = self.margins.may_have_moved(rows, self.loss[rows])
        asked = rows[moved]
        answers = self._moved(asked, self.best[asked])
        self.margins.note_held(asked[~answers], self.loss[asked[~answers]])
        moved[moved] = answers
        return moved


class LabelSearch(RandomSearch):
    """Moves the label with more changes than the budget, then sheds them while it stays moved."""

    # A plan that moves nothing is shaken up by this many steps.
    _SHAKE = 6
    # One that does swaps a change if its draw is under the first, and sheds one if over the second.
    _SWAP_BELOW = 0.7
    _SHED_ABOVE = 0.35
    # The share of proposals that copy a peer's plan, where that is the smaller.
    _COPY = 0.2

    def _propose(self, rows: Array, spent: float) -> Plans:
        unmoved = np.isinf(self.loss[rows])
        draw = self.rng.random(len(rows))
        steps = np.where(unmoved, min(self._SHAKE, self.best.slots), draw < self._SWAP_BELOW)
        plans = self.planner.varied(self.best, rows, steps)
        shed = np.flatnonzero(~unmoved & (draw > self._SHED_ABOVE))
        plans.unit[shed, self.planner.filled_slot(plans.unit[shed])] = EMPTY
        peers = self.planner.peers(rows)
        copying = (self.loss[peers] < self.loss[rows]) & (self.rng.random(len(rows)) < self._COPY)
        plans[copying] = self.best[peers[copying]]
        return plans

    def _losses(self, rows: Array, plans: Plans) -> Array:
        return np.where(self._moved(rows, plans), plans.size, np.inf)

    def _succeeds(self, rows: Array) -> Array:
        return self.loss[rows] <= self.budget


class PushSearch(Descent):
    """Lowers −way · prediction until the queries are spent. No plan ever counts as done."""

    def __init__(self, oracle: Oracle, planner: Planner, batch: int, way: int) -> None:
        super().__init__(oracle, planner, planner.threat.budget, batch)
        self.way = way

    def run(self) -> Changes:
        if self.planner.real_groups:
            self._search(_REAL_GROUPS_SHARE)
            self.planner.real_groups = False
        self._search(1.0)
        return self.planner.changes(self.rows, self.best)

    def _losses(self, rows: Array, plans: Plans) -> Array:
        return -self.way * self.oracle.scores(rows, self.planner.changes(rows, plans))[:, 0]

    def _succeeds(self, rows: Array) -> Array:
        return np.zeros(len(rows), bool)

    def _restart_stalled(self, rows: Array) -> None:
        """A fresh start would give up a plan that counts, however far it has come."""
