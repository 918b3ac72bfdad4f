"""A model as a black box: it answers for changed rows, and each answer is counted."""

from collections.abc import Callable
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.copies import Copier
from filtrun.data.tables import Table
from filtrun.threat.enforcement import Changes

Function = Callable[[Any], Any]


class Oracle:
    """Questions about a table's rows. `left` is how many each row may still ask."""

    def __init__(
        self, predict: Function, scores: Function | None, table: Table, copies: Copier, left: Array
    ) -> None:
        self.predict, self.scores, self.table, self._copies = predict, scores, table, copies
        self.left = left - 1
        self.label = np.asarray(predict(table.data))
        if self.label.shape != (len(table),):
            raise ValueError(
                f"predict must return one label a row, and gave the shape {self.label.shape} for "
                f"{len(table)} rows. Pass a function that gives scores as scores=."
            )
        self.kind = np.unique(self.label, return_inverse=True)[1]
        if scores is not None:
            self.left -= 1
            self._calibrate(np.asarray(scores(table.data), float))

    def moved(self, rows: Array, changes: Changes) -> Array:
        """Whether changed copies of these rows get another label. `changes` index the copies."""
        return self._ask(self.predict, rows, changes) != self.label[rows]

    def margins(self, rows: Array, changes: Changes) -> Array:
        """How far the scores of changed copies of these rows are from another label."""
        assert self.scores is not None
        scores = self._comparable(self._ask(self.scores, rows, changes).astype(float))
        own = np.arange(len(rows)), self._own[rows]
        kept = scores[own]
        scores[own] = -np.inf
        with np.errstate(all="ignore"):
            return np.nan_to_num(kept - scores.max(axis=1), nan=np.inf)

    def _calibrate(self, scores: Array) -> None:
        """Find each row's own column of scores."""
        if scores.ndim not in (1, 2) or len(scores) != len(self.table):
            raise ValueError(
                "scores must return a number for each row, or one for each row and class, and "
                f"gave the shape {scores.shape} for {len(self.table)} rows."
            )
        # Probabilities near 1 round to the same number, and their logarithms do not.
        self._log = scores.ndim == 2 and scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1)
        self._threshold = 0.0
        columns = self._comparable(scores)
        if columns.shape[1] == 2 and self.kind.max() == 1:
            # The labels may be split elsewhere than at 0: by a tuned threshold, say.
            lead = columns[:, 1] - columns[:, 0]
            lower, upper = sorted((lead[self.kind == k] for k in (0, 1)), key=np.median)
            if lower.max() < upper.min() and not lower.max() <= 0 <= upper.min():
                self._threshold = (lower.max() + upper.min()) / 2
        self._own = self._comparable(scores).argmax(axis=1)

    def _comparable(self, scores: Array) -> Array:
        """Scores with a column for each class, of which the highest gives the label."""
        scores = scores.reshape(len(scores), -1)
        if scores.shape[1] == 1:
            scores = np.hstack([np.zeros_like(scores), scores])
        elif self._log:
            scores = np.log(np.maximum(scores, np.finfo(float).tiny))
        return scores - self._threshold * (np.arange(scores.shape[1]) == 1)

    def _ask(self, function: Function, rows: Array, changes: Changes) -> Array:
        self.left -= np.bincount(rows, minlength=len(self.left))
        data = self._copies(rows, changes)
        try:
            with np.errstate(all="ignore"):
                return np.asarray(function(data))
        except ValueError as error:
            raise ValueError(
                f"The model refused a row that the attack wrote: {error}\nPass reach=0 to write "
                "only values that are in domain, or list the column in trusted."
            ) from error
