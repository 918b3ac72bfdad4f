"""The rows that a regressor learns from, with their targets on a standard scale."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.data.targets import quantiles, regimes, strata
from filtrun.data.training_rows import TrainingRows
from filtrun.evidence.binning import Terms
from filtrun.evidence.learning.problem import Binned, with_columns
from filtrun.evidence.learning.sampling import (
    base_columns,
    distinct_rows,
    draw_sample,
    rare_columns,
)
from filtrun.evidence.learning.term_selection import informative_blocks
from filtrun.threat.threat_model import Threat

# Rows with the same cells are copies if their targets share one of this many ranges.
_FINE_STRATA = 256
# Categories are pooled, and columns screened, by how rows fall into this many ranges of the target.
_COARSE_STRATA = 4
# Whether a column tells of the target shows in this many bins.
_SCREENING_BINS = 8
# What a point of clean error counts for, beside a point of worst-case error.
CLEAN_WEIGHT = 0.25
# A tail is followed only if that saves this share of the loss that it would otherwise cause.
_CLEAR_GAIN = 0.02


def row_losses(value: Array, low: Array, high: Array, y: Array) -> Array:
    """What training lowers: each row's worst-case error, and a share of its clean error."""
    return np.maximum(high - y, y - low) + CLEAN_WEIGHT * np.abs(value - y)


@dataclass(frozen=True, eq=False)
class Examples:
    """Distinct rows. A target is `centre` + `scale` · y."""

    rows: TrainingRows  # its classes are ranges of the target
    y: Array
    regime: Array  # as `regimes` numbers them
    excess: Array  # how far each target was moved by `within`, in its own unit
    centre: float  # the median, which is the best constant
    scale: float  # that constant's mean error, so 0 for a constant target

    @classmethod
    def of(
        cls,
        table: Table,
        schema: Schema,
        targets: Array,
        sample_weight: Array | None,
        rng: np.random.Generator,
    ) -> Self:
        """The examples in a table, up to as many as training can use."""
        fine = strata(targets, _FINE_STRATA, sample_weight)
        rows = distinct_rows(TrainingRows.of(table, schema, fine, sample_weight), rng)
        own = targets[rows.rows]
        centre = float(quantiles(own, 0.5, rows.weight))
        scale = float(np.average(np.abs(own - centre), weights=rows.weight))
        regime = regimes(own, rows.weight)
        # Each tail is a range of its own, or a column that tells only of it would pass for noise.
        ranges = strata(own, _COARSE_STRATA, rows.weight) + np.sign(regime)
        coarse = np.unique(ranges, return_inverse=True)[1]
        y = (own - centre) / (scale or 1)
        return cls(replace(rows, y=coarse), y, regime, np.zeros(len(y)), centre, scale)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def weight(self) -> Array:
        """What each row counts for."""
        return self.rows.weight

    @property
    def depth(self) -> int:
        """How many regimes the longer tail has."""
        return int(np.abs(self.regime).max())

    def within(self, depth: int) -> Self:
        """The examples with each target brought within the regimes up to this far from the bulk."""
        followed = self.y[np.abs(self.regime) <= depth]
        y = self.y.clip(followed.min(), followed.max())
        share = float(np.average(np.abs(y), weights=self.weight))
        excess = self.scale * np.abs(self.y - y)
        return replace(self, y=y / (share or 1), excess=excess, scale=self.scale * share)

    def comparable(self, loss: float, places: Array) -> float:
        """The mean loss of some rows as it compares between depths, from that on y.

        Following a tail costs the bulk some precision, so it has to bring a clear gain.
        """
        excess = float(np.average(self.excess[places], weights=self.weight[places]))
        return self.scale * loss + (1 - _CLEAR_GAIN) * (1 + CLEAN_WEIGHT) * excess

    def binned(
        self, bins: int, threat: Threat, rng: np.random.Generator, fitted: Array, ranges: Array
    ) -> Binned:
        """The rows as codes, with up to so many bins for each column.

        The rows at the places `fitted` choose which rare columns of a thin table are read.
        `ranges` numbers each row's range of the target, and a rare range gets its share of bins.
        """
        sample = draw_sample(replace(self.rows, y=ranges), rng)
        base = Terms.of_columns(base_columns(self.rows))
        terms = with_columns(base, rare_columns(self.rows, fitted))
        return Binned.of(terms, self.rows, sample, bins, threat, int(rng.integers(2**31)))

    def telling_units(self, threat: Threat, rng: np.random.Generator) -> int:
        """How many units clearly depend on the target."""
        everyone = np.arange(len(self))
        binned = self.binned(_SCREENING_BINS, threat, rng, everyone, self.rows.y)
        telling = np.zeros(self.rows.schema.width, bool)
        telling[binned.terms.first] = informative_blocks(binned, everyone, self.rows.y, self.weight)
        count = int(np.count_nonzero(threat.units.total(telling)))
        if self.rows.is_thin:  # Only its filled cells can place a row.
            return min(count, math.ceil(self.rows.filled(binned.terms.first)))
        return count
