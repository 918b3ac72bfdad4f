"""The Gaussian model of one pair of classes, and its terms on sample rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.theory.mixture import GaussianMixture
from filtrun.theory.tuning import TermSample
from filtrun.threat.units import Units


@dataclass(frozen=True)
class Pair:
    """Two classes. In `mix`'s columns, (x − centre)·scale ~ N(±μ, Σ), and + is the higher class."""

    schema: Schema
    units: Units
    mix: GaussianMixture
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
            mix,
            centre=np.zeros(mix.dim),
            scale=np.ones(mix.dim),
            offset=0.0,
            evidence=np.zeros(0),
            strength=np.abs(mix.u),
        )

    @cached_property
    def unit_strength(self) -> Array:
        """The norm of each unit's strengths."""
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
        if self.pair.mix.is_diagonal:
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
            cells = (self.rows - pair.centre) * pair.weights(kept)
            if schema.categories:
                codes = self.rows[:, schema.categorical] + schema.category_starts[:-1]
                # A gap takes the 0 that is appended here.
                index = np.where(codes >= 0, codes, -1).astype(np.intp)
                cells[:, schema.categorical] = np.append(pair.evidence, 0)[index]
            terms = np.multiply(cells, sign[:, None], dtype=np.float32)
        terms[~np.isfinite(terms)] = 0
        base = sign * pair.offset + terms[:, pair.units.trusted].sum(axis=1)
        return terms if pair.units.plain else pair.units.total(terms), base
