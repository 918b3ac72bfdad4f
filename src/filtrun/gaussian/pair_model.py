"""The Gaussian model of one pair of classes, and its terms on sample rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.gaussian.kernels.sample_terms import signed_terms
from filtrun.theory.mixture import GaussianMixture
from filtrun.theory.tuning import TermSample
from filtrun.threat.threat_model import Units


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
        terms = np.empty(self.rows.shape, np.float32)
        with np.errstate(over="ignore"):
            weights = pair.weights(kept)
        signed_terms(frozen(self.rows), pair.centre, weights, sign, terms)
        if schema.categories:
            codes = self.rows[:, schema.categorical] + schema.category_starts[:-1]
            # A gap takes the 0 that is appended here.
            index = np.where(codes >= 0, codes, -1).astype(np.intp)
            terms[:, schema.categorical] = np.append(pair.evidence, 0)[index] * sign[:, None]
        if pair.units.plain:
            return terms, sign * pair.offset
        trusted = terms[:, pair.units.trusted].sum(axis=1)
        return pair.units.total(terms), sign * pair.offset + trusted
