"""Scores as a guide: a row's *margin* is its own class's score less the best of the others.

A model with a moved threshold changes its label at some margin other than 0. So a row's own class
is taken from its label and not from its top score, and where the label changes is found by asking.
"""

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.oracle import Oracle
from filtrun.threat.changes import Changes


class Margins:
    """The margins of changed copies of an oracle's rows.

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
