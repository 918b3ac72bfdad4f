"""A search through the erasures of some rows, which asks a model no more than it has to.

`erasure.rule` defines the scores s(T), and the limits A and B that they put on an answer.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.erasure.kernels.bounds import widen_bounds, write_scores
from filtrun.erasure.sets import Erasures

# One call to a model has up to about this many cells and outputs.
_CELLS_A_CALL = 2**22
# Each round of a search asks about this many times as many erasures as the one before.
_GROWTH = 4
# A call to a model can cost as much as this many answers, so a round asks for no fewer.
_LEAST_PAIRS = 512


class Answerer(Protocol):
    """A model that can answer with blocks erased.

    An erased answer must not depend on the erased cells at all, nor on other rows by more than
    `rounding`. Outputs are finite: each class's probability, or one value.
    """

    outputs: int
    rounding: float
    erasures_at_once: int  # about how many a tile of rows should have in all

    def read(self, X: Array) -> Any:
        """The work that all erasures of some encoded rows share."""

    def whole(self, state: Any) -> Array:
        """The outputs for each whole row."""

    def erased(self, state: Any, rows: Array, sets: Array) -> Array:
        """The outputs for pairs of a row and an erasure, which are sorted by row."""


def output_scores(outputs: Array) -> Array:
    """One score for a quantity or for two classes, and otherwise one for each class."""
    count = outputs.shape[1]
    scores = np.empty((len(outputs), count if count > 2 else 1))
    write_scores(frozen(outputs), scores)
    return scores


class ScoreBounds:
    """What the erasures that were asked about so far say of some rows.

    More questions only widen a change's range, so a change that cannot clip the model's own score
    now never will. Most rows are settled by a few erasures.

    Attributes
    ----------
    own : ndarray, shape (rows, scores)
        The model's scores on the whole rows.
    low, high : ndarray, shape (rows, changes, scores)
        The range of the scores over the erasures that hold each change.
    """

    def __init__(self, answerer: Answerer, erasures: Erasures, X: Array) -> None:
        self._answerer = answerer
        self._erasures = erasures
        self._state = answerer.read(X)
        self._pairs_a_call = 1 + _CELLS_A_CALL // (X.shape[1] + answerer.outputs)
        self._asked = np.zeros((len(X), len(erasures.sets)), bool)
        self.own = output_scores(answerer.whole(self._state))
        shape = len(X), len(erasures.changes), self.own.shape[1]
        self.low = np.full(shape, np.inf)
        self.high = np.full(shape, -np.inf)
        if not erasures.budget:  # The only erasure is the whole row.
            self.low[:, 0] = self.high[:, 0] = self.own
            self._asked[:] = True

    def ask(self, rows: Array | slice = slice(None), sets: Array | slice = slice(None)) -> None:
        """Ask about some erasures of some rows, which are a mask. By default, about all of them."""
        wanted = np.zeros_like(self._asked)
        wanted[:, sets] = True
        if not isinstance(rows, slice):
            wanted[~rows] = False
        self._ask(wanted)

    def _ask(self, wanted: Array) -> None:
        rows, sets = np.divmod(np.flatnonzero(wanted > self._asked), wanted.shape[1])
        self._asked |= wanted
        scores = np.empty(self.own.shape[1])
        subsets = self._erasures.subsets
        for start in range(0, len(rows), self._pairs_a_call):
            call = slice(start, start + self._pairs_a_call)
            outputs = frozen(self._answerer.erased(self._state, rows[call], sets[call]))
            widen_bounds(outputs, rows[call], sets[call], subsets, self.low, self.high, scores)

    def ask_while(self, is_hopeful: Callable[[], Array]) -> None:
        """Ask about ever more erasures, of the rows that stay in a mask, until all are known."""
        order = np.random.default_rng(0).permutation(len(self._erasures.sets))
        count = len(self._erasures.cover)
        self.ask(sets=self._erasures.cover)
        while count < len(order) and (rows := is_hopeful()).any():
            count = max(_GROWTH * count, _LEAST_PAIRS // int(rows.sum()))
            self.ask(rows, order[:count])

    def settle(self, is_open: Callable[[], Array]) -> Array:
        """Ask until no change is open, or all is known of it. Gives the mask of those still open.

        `is_open` gives a mask of rows by changes. A wider range must never open a change again.
        """
        self.ask(sets=self._erasures.cover)
        supersets = self._erasures.supersets
        count = 0
        while (still_open := is_open()).any() and count < supersets.shape[1]:
            rows, changes = still_open.nonzero()
            count = max(_GROWTH * count, _LEAST_PAIRS // len(rows), 1)
            wanted = np.zeros_like(self._asked)
            wanted[rows[:, None], supersets[changes, :count]] = True
            self._ask(wanted)
        return still_open

    def clipping(self, slack: float) -> Array:
        """The mask of the changes that would clip some score of their row."""
        own = self.own[:, None]
        return np.any((self.low - slack > own) | (self.high + slack < own), axis=2)

    def settle_scores(self, slack: float) -> Array:
        """Ask as little as shows each score. Gives the mask of the changes that clip some score."""
        return self.settle(lambda: self.clipping(slack))

    def limits(self) -> tuple[Array, Array]:
        """A and B, as far as they are known."""
        return self.low.max(axis=1), self.high.min(axis=1)

    def extremes(self) -> tuple[Array, Array]:
        """The least and the greatest of each row's scores, over the erasures asked about."""
        return self.low.min(axis=1), self.high.max(axis=1)

    def clipped(self, slack: float) -> Array:
        """The rule's scores. They are exact after `settle_scores`."""
        return clipped(self.own, *self.limits(), slack)

    def effects(self) -> Array:
        """What each block adds to each score, in the additive model that best fits all erasures.

        Let d(T) be the whole row's score less s(T). If d(T) = Σ eᵤ over T, then the mean of d over
        the erasures with u is eᵤ + (2k − 1)(Σe − eᵤ) / (n − 1), which is solved for eᵤ.
        """
        erased = self._erasures.erased_blocks
        blocks = self._erasures.blocks
        size = 2 * self._erasures.budget
        effects = np.zeros((len(self.own), blocks, self.own.shape[1]))
        for row, own in enumerate(self.own if 0 < size < blocks else []):
            calls = np.array_split(np.arange(len(erased)), 1 + len(erased) // self._pairs_a_call)
            outputs = [self._answerer.erased(self._state, np.full_like(s, row), s) for s in calls]
            drops = own - output_scores(np.concatenate(outputs))
            total = blocks * drops.mean(axis=0) / size
            others = (size - 1) / (blocks - 1)
            effects[row] = (erased.T @ drops / erased[:, 0].sum() - others * total) / (1 - others)
        return effects


def clipped(own: Array, floor: Array, ceiling: Array, slack: float) -> Array:
    """A model's own scores, clipped to [A − slack, B + slack]."""
    return np.minimum(np.maximum(own, floor - slack), ceiling + slack)


def labels_of(scores: Array, threshold: float = 0.0) -> Array:
    """Each row's class index, from what `output_scores` gives."""
    return (scores[:, 0] > threshold).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(1)


def settle_labels(bounds: ScoreBounds, slack: float, threshold: float = 0.0) -> None:
    """Ask as little as shows each row's label, at this slack and at any larger one.

    A change *refutes* the model's label if that is behind by the slack in every erasure that holds
    the change. Without such a change the label stands, so only other rows need their scores.
    """
    said = labels_of(bounds.own, threshold)
    is_tied = toward(said, bounds.own, bounds.own, threshold)[0] <= 0

    def refuting() -> Array:
        return toward(said, bounds.low, bounds.high, threshold, slack)[1] <= 0

    is_doubted = bounds.settle(refuting).any(axis=1) | is_tied
    # Of two classes, the changes that refute one settle the other.
    if bounds.own.shape[1] > 1 and is_doubted.any():
        bounds.settle(lambda: bounds.clipping(slack) & is_doubted[:, None])


def toward(
    label: Array, low: Array, high: Array, threshold: float, slack: float = 0.0
) -> tuple[Array, Array]:
    """The range of each row's lead for its label, from that of its scores on the last axis.

    The slack widens it. That comes first, as in `clipped`, so that the two round alike.
    """
    if low.shape[-1] > 1:
        rows = np.arange(len(label))
        return low[rows, ..., label] - slack, high[rows, ..., label] + slack
    is_second = (label == 1).reshape(-1, *[1] * (low.ndim - 2))
    low = (low[..., 0] - slack) - threshold
    high = (high[..., 0] + slack) - threshold
    return np.where(is_second, low, -high), np.where(is_second, high, -low)


def rows_at_once(answerer: Answerer, erasures: Erasures) -> int:
    """How many rows one `ScoreBounds` should hold."""
    size = max(len(erasures.sets), len(erasures.changes) * answerer.outputs)
    return 1 + answerer.erasures_at_once // size
