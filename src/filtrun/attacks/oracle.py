"""Questions to a model about changed rows. Each is counted against its row's limit."""

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.black_box import BlackBox
from filtrun.attacks.boosters import Function
from filtrun.attacks.copies import Copier
from filtrun.threat.changes import Changes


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
