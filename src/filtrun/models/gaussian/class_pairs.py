"""The Gaussian model of one pair of classes, with sample rows to tune its duel on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import Self

import numpy as np
from sklearn.covariance import ledoit_wolf_shrinkage

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.models.gaussian.moments import Moments, spread_out
from filtrun.theory.mixture import GaussianMixture
from filtrun.theory.tuning import TermSample
from filtrun.threat.units import Units

_TUNING_CELLS = 2**20
_TUNING_ROWS = 1024
_COVARIANCE_CELLS = 2**24
# Classes further apart than this many σ are no easier to tell apart, and might overflow.
_FARTHEST = 1e6


@dataclass
class Pair:
    """Two classes. In `mix`'s columns, (x − centre)·scale ~ N(±μ, Σ), and + is the higher class."""

    schema: Schema
    units: Units
    mix: GaussianMixture
    centre: Array
    scale: Array
    offset: float
    evidence: Array  # of each category
    strength: Array  # of each column: |ν|, or what matches it for a categorical one
    rows: Array  # encoded
    side: Array  # 1 for a row of the higher class
    weight: Array

    @classmethod
    def of_mixture(cls, mix: GaussianMixture, schema: Schema, units: Units, rows: int) -> Self:
        """The paper's two classes, with a fixed sample if their errors cannot be calculated."""
        rows = 0 if mix.correlation is None and units.plain else rows
        X, y = mix.sample(rows, random_state=20210405)
        centre, scale, side = np.zeros(mix.dim), np.ones(mix.dim), (y > 0).astype(np.intp)
        model = (mix, centre, scale, 0.0, np.zeros(0), np.abs(mix.u))
        return cls(schema, units, *model, X, side, np.ones(rows))

    @property
    def analytic(self) -> bool:
        """Whether the terms are known to be independent Gaussians, which need no sample."""
        return not len(self.rows)

    @cached_property
    def unit_strength(self) -> Array:
        return np.sqrt(self.units.total(self.strength**2))

    def columns(self, kept: Array) -> Array:
        """The columns that count when these units are kept."""
        return np.append(kept, True)[self.units.slots]

    def weights(self, kept: Array) -> Array:
        """w = Σ⁻¹μ over the kept and trusted columns, for x in its own scale."""
        numeric = self.schema.varies & ~self.schema.categorical
        return self.mix.solve(self.columns(kept) & numeric) * self.scale

    def kept_evidence(self, kept: Array) -> Array:
        """`evidence`, with 0 in the columns that are not kept."""
        counts = self.columns(kept)[self.schema.categorical]
        return self.evidence * np.repeat(counts, np.diff(self.schema.category_starts))

    def trial(self, kept: Array) -> TermSample:
        """The sample's terms when these units are kept."""
        terms, base = self._diagonal_terms if self.mix.correlation is None else self._terms(kept)
        return TermSample(terms if kept.all() else terms.compress(kept, axis=1), base)

    @cached_property
    def _diagonal_terms(self) -> tuple[Array, Array]:
        return self._terms(np.ones(len(self.units), bool))

    def _terms(self, kept: Array) -> tuple[Array, Array]:
        sign = 2.0 * self.side - 1
        with np.errstate(all="ignore"):
            cells = (self.rows - self.centre) * self.weights(kept)
            codes = self.rows[:, self.schema.categorical] + self.schema.category_starts[:-1]
            if codes.size:
                index = np.where(codes >= 0, codes, -1).astype(np.intp)
                cells[:, self.schema.categorical] = np.append(self.evidence, 0)[index]
            terms = np.multiply(cells, sign[:, None], dtype=np.float32)
        terms[~np.isfinite(terms)] = 0
        base = sign * self.offset + terms[:, self.units.trusted].sum(axis=1)
        return terms if self.units.plain else self.units.total(terms), base


def pairs_of(
    table: Table, schema: Schema, units: Units, y: Array, class_weight: Array, full: bool
) -> Iterator[Pair]:
    """Each pair of classes in training rows, in the order that the kernels use."""
    classes = len(class_weight)
    moments = Moments.measure(table, schema, y, classes)
    prior = class_weight * [len(rows) for rows in moments.members]
    frequency = _frequencies(moments.categories, schema)
    column_of = np.repeat(list(schema.categories), np.diff(schema.category_starts)).astype(np.intp)
    freedom = np.maximum(moments.count - 1, 0)
    # One more row at the variance within all classes keeps a pair's variance above 0.
    usual = moments.squares.sum(axis=0) / np.maximum(freedom.sum(axis=0), 1)
    usual[usual < 1e-12] = 1

    def sample(label: int, count: int) -> Array:
        rows = spread_out(moments.members[label], count)
        return moments.tamed(schema.sample(table, rows), np.array([label]))

    # Tuning passes over its sample some twenty times, so a large table lends it only a part.
    cells = np.clip(len(y) * schema.width // 8, _TUNING_CELLS // 8, _TUNING_CELLS)
    count = max(min(_TUNING_ROWS, cells // schema.width) // (2 if classes < 9 else 8), 24)
    samples = [sample(label, count) for label in range(classes)]
    for a, b in combinations(range(classes), 2):
        pair = [a, b]
        variance = (moments.squares[pair].sum(axis=0) + usual) / (freedom[pair].sum(axis=0) + 1)
        scale = moments.scale / np.sqrt(variance)
        half = moments.median[pair] / 2 + moments.mean[pair] / moments.scale / 2
        with np.errstate(over="ignore"):
            nu = np.clip((half[1] - half[0]) * scale, -_FARTHEST, _FARTHEST)
        nu[schema.categorical | (moments.count[pair] == 0).any(axis=0)] = 0
        evidence = np.log(frequency[b] / frequency[a]) / 2
        gain = np.bincount(column_of, (frequency[b] - frequency[a]) * evidence / 2, schema.width)
        correlation = None
        if full:
            rows = _COVARIANCE_CELLS // schema.width
            residuals = [
                (sample(c, rows) / 2 - h) * scale * 2 for c, h in zip(pair, half, strict=True)
            ]
            correlation = _correlation(np.nan_to_num(np.vstack(residuals)) * ~schema.categorical)
        sizes = np.array([len(samples[a]), len(samples[b])])
        side = np.repeat([0, 1], sizes)
        yield Pair(
            schema,
            units,
            GaussianMixture(nu, correlation),
            centre=half.sum(axis=0),
            scale=scale,
            offset=float(np.log(prior[b] / prior[a]) / 2),
            evidence=evidence,
            strength=np.sqrt(nu**2 + gain),
            rows=np.vstack([samples[a], samples[b]]),
            side=side,
            weight=(prior[pair] / sizes)[side],
        )


def _frequencies(counts: Array, schema: Schema) -> Array:
    """Each class's category frequencies, pulled towards those of all rows by half a row each."""
    out, starts = np.empty_like(counts), schema.category_starts
    for start, stop in pairwise(starts):
        part = counts[:, start:stop]
        part = part + (stop - start) / 2 * part.sum(axis=0) / part.sum()
        out[:, start:stop] = part / part.sum(axis=1, keepdims=True)
    return out


def _correlation(residuals: Array) -> Array:
    """The correlations of standardised residuals, with Ledoit–Wolf shrinkage."""
    residuals /= np.maximum(np.sqrt(np.mean(residuals**2, axis=0)), 1)
    shrinkage = max(float(ledoit_wolf_shrinkage(residuals, assume_centered=True)), 1e-6)
    correlation = (1 - shrinkage) * (residuals.T @ residuals) / len(residuals)
    np.fill_diagonal(correlation, 1)
    return correlation
