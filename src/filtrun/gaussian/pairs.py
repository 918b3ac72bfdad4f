"""The Gaussian model of each pair of classes, its estimate from rows, and its terms on a sample."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
from sklearn.covariance import ledoit_wolf_shrinkage

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.data.training_rows import TrainingRows
from filtrun.gaussian.moments import Moments
from filtrun.theory.mixture import GaussianMixture
from filtrun.theory.tuning import TermSample
from filtrun.threat.threat_model import Units

# Tuning passes over its sample some twenty times, so a table lends it only this share of its
# cells, within these bounds.
_TUNING_SHARE = 1 / 8
_TUNING_CELLS = (2**17, 2**20)
_TUNING_ROWS = 1024
_LEAST_TUNING_ROWS_OF_A_CLASS = 24
# From this many classes on there are so many duels that each gets a quarter of the rows.
_MANY_CLASSES = 9
# The cells of one class that a covariance is estimated from: 128 MB.
_COVARIANCE_CELLS = 2**24
# This much shrinkage keeps any correlation matrix positive definite in float64.
_LEAST_SHRINKAGE = 1e-6
# Classes further apart than this many σ are no easier to tell apart, and might overflow.
_FARTHEST = 1e6
# A variance of u below this is rounding, in a column that is constant within each class.
_NO_VARIANCE = 1e-12


@dataclass(frozen=True)
class Pair:
    """Two classes. In `mix`'s columns, (x − centre)·scale ~ N(±μ, Σ), and + is the higher class."""

    schema: Schema
    units: Units
    mean: Array  # μ
    mixture: GaussianMixture | None  # None stands for Σ = I, and is much quicker to make
    centre: Array
    scale: Array
    offset: float  # half the log of the ratio of the priors
    evidence: Array  # of each category
    strength: Array  # of each column: |ν|, or what matches it for a categorical one

    @classmethod
    def of_mixture(cls, mix: GaussianMixture, schema: Schema, units: Units) -> Self:
        """The paper's two classes."""
        return cls(
            schema,
            units,
            mix.mean,
            mix,
            centre=np.zeros(mix.dim),
            scale=np.ones(mix.dim),
            offset=0.0,
            evidence=np.zeros(0),
            strength=np.abs(mix.u),
        )

    @cached_property
    def mix(self) -> GaussianMixture:
        """The model of the two classes."""
        return GaussianMixture(self.mean) if self.mixture is None else self.mixture

    @property
    def is_diagonal(self) -> bool:
        """Whether the columns of a class are independent."""
        return self.mixture is None or self.mixture.is_diagonal

    @cached_property
    def unit_strength(self) -> Array:
        """The norm of each unit's strengths."""
        return np.sqrt(self.units.total(self.strength**2))

    def columns(self, kept: Array) -> Array:
        """The columns that count when these units are kept."""
        if self.units.plain:
            return kept
        return np.append(kept, True)[self.units.slots]

    def weights(self, kept: Array) -> Array:
        """w = Σ⁻¹μ over the kept and trusted columns, for x in its own scale."""
        numeric = self.schema.varies & ~self.schema.categorical
        columns = self.columns(kept) & numeric
        if self.mixture is None:
            return np.where(columns, self.mean, 0.0) * self.scale
        return self.mixture.solve(columns) * self.scale

    def kept_evidence(self, kept: Array) -> Array:
        """`evidence`, with 0 in the columns that are not kept."""
        if not self.schema.categories:
            return self.evidence
        counts = self.columns(kept)[self.schema.categorical]
        return self.evidence * np.repeat(counts, np.diff(self.schema.category_starts))


@dataclass(frozen=True)
class PairSample:
    """Rows of a pair's two classes, on which its duel is tuned."""

    pair: Pair
    rows: Array  # encoded
    side: Array  # 1 for a row of the higher class, and 0 for the lower
    weight: Array

    def terms(self, kept: Array) -> TermSample:
        """The rows' terms when these units are kept."""
        if self.pair.is_diagonal:
            terms, base = self._independent_terms
        else:
            terms, base = self._all_terms(kept)
        return TermSample(terms if kept.all() else terms.compress(kept, axis=1), base)

    @cached_property
    def _independent_terms(self) -> tuple[Array, Array]:
        """Without correlations, a unit's term does not depend on which others are kept."""
        return self._all_terms(np.ones(len(self.pair.units), bool))

    def _all_terms(self, kept: Array) -> tuple[Array, Array]:
        """Every unit's term, and the offset with the trusted terms, in the row's own favour."""
        pair = self.pair
        schema = pair.schema
        sign = 2.0 * self.side - 1
        with np.errstate(all="ignore"):
            terms = ((self.rows - pair.centre) * pair.weights(kept)).astype(np.float32, order="C")
        terms *= sign[:, None].astype(np.float32)
        terms[~np.isfinite(terms)] = 0
        if schema.categories:
            codes = self.rows[:, schema.categorical] + schema.category_starts[:-1]
            # A gap takes the 0 that is appended here.
            index = np.where(codes >= 0, codes, -1).astype(np.intp)
            terms[:, schema.categorical] = np.append(pair.evidence, 0)[index] * sign[:, None]
        if pair.units.plain:
            return terms, sign * pair.offset
        trusted = terms[:, pair.units.trusted].sum(axis=1)
        return pair.units.total(terms), sign * pair.offset + trusted


@dataclass(frozen=True)
class ClassPairs:
    """The pairs of classes in training rows. They come in the order that the kernels use."""

    training: TrainingRows
    units: Units
    moments: Moments
    prior: Array  # of each class, on any scale
    full: bool  # whether to estimate correlations
    # By pair. Leaving out a fold hardly moves it, so `without` shares these.
    shrinkages: dict[tuple[int, int], float] = field(default_factory=dict)

    @classmethod
    def measure(cls, training: TrainingRows, units: Units, class_weight: Array, full: bool) -> Self:
        """The pairs of all the training rows."""
        prior = class_weight * training.class_sizes()
        return cls(training, units, Moments.measure(training), prior, full)

    def without(self, fold: int, classes: Array) -> Self:
        """The pairs as they are estimated without these classes' rows in one fold."""
        return replace(self, moments=self.moments.without(fold, classes))

    def __iter__(self) -> Iterator[Pair]:
        return (self._pair(a, b) for a, b in combinations(range(len(self.prior)), 2))

    def with_samples(self) -> Iterator[tuple[Pair, PairSample]]:
        """Each pair, with rows to tune its duel on."""
        classes = range(len(self.prior))
        count = self._tuning_rows_of_a_class()
        samples = [self._sample(label, count) for label in classes]
        for pair, (a, b) in zip(self, combinations(classes, 2), strict=True):
            sizes = np.array([len(samples[a]), len(samples[b])])
            side = np.repeat([0, 1], sizes)
            weight = (self.prior[[a, b]] / sizes)[side]
            yield pair, PairSample(pair, np.vstack([samples[a], samples[b]]), side, weight)

    def _tuning_rows_of_a_class(self) -> int:
        width = self.training.schema.width
        cells = np.clip(_TUNING_SHARE * self.training.class_sizes().sum() * width, *_TUNING_CELLS)
        rows = min(_TUNING_ROWS, int(cells) // width)
        if len(self.prior) >= _MANY_CLASSES:
            rows //= 4
        return max(rows // 2, _LEAST_TUNING_ROWS_OF_A_CLASS)

    def _sample(self, label: int, count: int) -> Array:
        rows = self.moments.counted_rows(label, self.training.members[label])
        return self.moments.tamed(self.training.sample(rows, count), label)

    def _pair(self, a: int, b: int) -> Pair:
        schema = self.training.schema
        moments = self.moments
        # One more row at the variance within all classes keeps a pair's variance above 0.
        squares = moments.squares[a] + moments.squares[b] + self._usual_variance
        variance = squares / (self._freedom[a] + self._freedom[b] + 1)
        scale = moments.scale / np.sqrt(variance)
        half = self._half_means
        with np.errstate(over="ignore"):
            nu = (half[b] - half[a]) * scale
        nu = np.maximum(np.minimum(nu, _FARTHEST), -_FARTHEST)
        nu[self._without_mean[a] | self._without_mean[b]] = 0
        evidence, squared_strength = self._category_evidence(a, b)
        return Pair(
            schema,
            self.units,
            mean=nu,
            mixture=GaussianMixture(nu, self._correlation(a, b, scale)) if self.full else None,
            centre=half[a] + half[b],
            scale=scale,
            offset=float(np.log(self.prior[b] / self.prior[a]) / 2),
            evidence=evidence,
            strength=np.sqrt(nu**2 + squared_strength),
        )

    @cached_property
    def _half_means(self) -> Array:
        """Half of each class's means, since halves of huge numbers add without overflow."""
        return self.moments.median / 2 + self.moments.mean / self.moments.scale / 2

    @cached_property
    def _without_mean(self) -> Array:
        """For each class, the columns that are categorical or in which it has no cell."""
        return self.training.schema.categorical | (self.moments.count == 0)

    @cached_property
    def _freedom(self) -> Array:
        return np.maximum(self.moments.count - 1, 0)

    @cached_property
    def _usual_variance(self) -> Array:
        """Each column's variance within all classes."""
        variance = self.moments.squares.sum(axis=0) / np.maximum(self._freedom.sum(axis=0), 1)
        return np.where(variance < _NO_VARIANCE, 1, variance)

    @cached_property
    def _column_of_category(self) -> Array:
        schema = self.training.schema
        return np.repeat(np.flatnonzero(schema.categorical), np.diff(schema.category_starts))

    @cached_property
    def _frequencies(self) -> Array:
        """Each class's category frequencies, shrunk towards the overall ones by half a row each."""
        column = self._column_of_category
        overall = self.moments.category_sums.sum(axis=(0, 1))
        overall = overall / np.bincount(column, overall)[column]
        counts = self.moments.categories + np.bincount(column)[column] / 2 * overall
        return np.array([row / np.bincount(column, row)[column] for row in counts])

    def _category_evidence(self, a: int, b: int) -> tuple[Array, Array | float]:
        """Each category's half log ratio of frequencies, and what matches ν² for each column."""
        schema = self.training.schema
        if not schema.categories:
            return np.zeros(0), 0.0
        lower, higher = self._frequencies[[a, b]]
        evidence = np.log(higher / lower) / 2
        separation = (higher - lower) * evidence / 2
        return evidence, np.bincount(self._column_of_category, separation, schema.width)

    def _correlation(self, a: int, b: int, scale: Array) -> Array:
        """The correlations of a pair's residuals, with Ledoit–Wolf shrinkage."""
        schema = self.training.schema
        count = _COVARIANCE_CELLS // schema.width
        halves = [self._sample(label, count) / 2 - self._half_means[label] for label in (a, b)]
        residuals = np.nan_to_num(np.vstack(halves) * scale * 2)
        # A column without residuals would pass for a variance of 0, and distort the shrinkage.
        varied = np.flatnonzero(residuals.any(axis=0) & ~schema.categorical)
        correlation = np.zeros((schema.width, schema.width))
        if len(varied) > 1:
            residuals = residuals.take(varied, axis=1)
            residuals /= np.maximum(np.sqrt(np.mean(residuals**2, axis=0)), 1)
            if (a, b) not in self.shrinkages:
                estimate = float(ledoit_wolf_shrinkage(residuals, assume_centered=True))
                self.shrinkages[a, b] = max(estimate, _LEAST_SHRINKAGE)
            moments = residuals.T @ residuals / len(residuals)
            correlation[np.ix_(varied, varied)] = (1 - self.shrinkages[a, b]) * moments
        np.fill_diagonal(correlation, 1)
        return correlation


def pairs_of(
    table: Table, schema: Schema, units: Units, y: Array, class_weight: Array, full: bool
) -> Iterator[Pair]:
    """The model of each pair of classes in unweighted rows with class indices y."""
    return iter(
        ClassPairs.measure(TrainingRows.of(table, schema, y, None), units, class_weight, full)
    )
