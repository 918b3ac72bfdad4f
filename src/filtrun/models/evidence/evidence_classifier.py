"""The default classifier for real tables."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.tables import Table
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.evidence.binning import MOST_BINS, Bins
from filtrun.models.evidence.evidence_rule import EvidenceRule, check_group_sizes
from filtrun.models.evidence.sizing import capped_rows, train
from filtrun.models.evidence.training import Problem

# Training draws fewer rows than this in all, so more would only take memory.
_MOST_ROWS = 2**19
_MOST_CELLS = 2**28
_BINNING_CELLS = 2**22


class EvidenceClassifier(CertifiedClassifier):
    """argmax over components of bias + Σᵢ T[component, i, bin of xᵢ], with every T in 0…255.

    Each class has one or more components, trained so that no `budget` units can outweigh the rest.
    It assumes nothing about the data, and all its arithmetic is in integers. A radius is exact
    with one component a class, and otherwise a lower bound.

    Parameters
    ----------
    budget : int or "auto"
        The changed units to withstand. "auto" is √units / 2, rounded down.
    groups : a label for each column, or a dict of name → columns
        Columns that fail together, and so count as one unit.
    trusted : names, indices or a mask
        Columns that cannot be changed.
    class_weight : None, "balanced" or a dict
        The weight of a row of each class.
    random_state : int, RandomState or None
        A seed fixes the model, for any number of threads.
    components : int or "auto"
        The most components for a class. "auto" chooses on held-out training rows.
    bins : int or "auto"
        The most bins for a numeric column. "auto" is 16: as few as 6 for wide tables, and as many
        as 48 for long ones with groups.
    n_jobs : int or None
        Threads. None takes every core.
    """

    rule_type = EvidenceRule

    def __init__(
        self,
        budget: int | str = "auto",
        *,
        groups: Any = None,
        trusted: Any = None,
        class_weight: Any = None,
        random_state: Any = 0,
        components: int | str = "auto",
        bins: int | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.budget = budget
        self.groups = groups
        self.trusted = trusted
        self.class_weight = class_weight
        self.random_state = random_state
        self.components = components
        self.bins = bins
        self.n_jobs = n_jobs

    @property
    def components_(self) -> Array:
        """How many components each class has."""
        return np.bincount(self.rule_.arrays["owner"])

    def _fit(
        self, table: Table, y: Array, class_weight: Array, sample_weight: Array | None
    ) -> EvidenceRule:
        check_group_sizes(self.units_)
        components = _size(self.components, "components", 1, 2**12)
        steps = 300 if len(y) < 10_000 else 500
        trainer = train(self._problem(table, y, class_weight), components, steps)
        return EvidenceRule(trainer.arrays(), self.schema_, self.threat_, len(self.classes_))

    def _problem(self, table: Table, y: Array, class_weight: Array) -> Problem:
        schema, width = self.schema_, table.width
        count = _size(self.bins, "bins", 2, MOST_BINS) or self._usual_bins(len(y))
        seed = int(check_random_state(self.random_state).randint(2**31))
        rng = np.random.default_rng(seed)
        sample = capped_rows(y, int(np.clip(_BINNING_CELLS // width, 256, 2**15)), rng)
        bins = Bins.learn(schema.sample(table, sample), count, schema, self.units_)
        rows = capped_rows(y, min(_MOST_ROWS, _MOST_CELLS // width), rng)
        if len(rows) < len(y):
            class_weight = class_weight * np.bincount(y) / np.bincount(y[rows])
        codes = np.empty((len(rows), len(bins.layout.first)), np.uint8)
        for part, tile in schema.tiles(table):
            start, stop = np.searchsorted(rows, [part.start, part.stop])
            codes[start:stop] = bins.codes(tile)[rows[start:stop] - part.start]
        floors = np.zeros(len(class_weight))
        return Problem(bins, codes, y[rows], class_weight, self.budget_, floors, seed, self.n_jobs)

    def _usual_bins(self, rows: int) -> int:
        """With few units each one has to be decisive, so groups get finer bins if rows allow."""
        most = np.clip(rows // 100, 16, 48) if self.units_.noun == "groups" else 16
        return int(np.clip(256 * most // self.schema_.width, 6, most))


def _size(value: object, name: str, least: int, most: int) -> int | None:
    """A setting that is a number in a range, or None for "auto"."""
    if isinstance(value, str) and value == "auto":
        return None
    if not least <= (size := limits.whole_number(value, name)) <= most:
        raise ValueError(f'{name} must be "auto" or from {least} to {most}, and is {size}.')
    return size
