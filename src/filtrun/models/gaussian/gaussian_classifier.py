"""What the two Gaussian classifiers share: fitting one duel for each pair of classes."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.classifier_rule import ClassifierRule
from filtrun.models.gaussian.class_pairs import Pair, pairs_of
from filtrun.models.gaussian.gaussian_rule import GaussianRule
from filtrun.theory.filtration import keep_by_bound, keep_by_rule
from filtrun.theory.mixture import GaussianMixture
from filtrun.threat.units import select_columns

_RULES = ("search", "bound", "rule", "all")
_MIXTURE_CELLS = 2**24


class GaussianClassifier(CertifiedClassifier):
    """Duels with the terms zᵢ = wᵢ(xᵢ − mᵢ), where m is the classes' midpoint and w = Σ⁻¹μ."""

    rule_type: ClassVar[type[GaussianRule]]

    def __init__(
        self,
        budget: int | str = "auto",
        *,
        keep: Any = "search",
        covariance: str = "diagonal",
        groups: Any = None,
        trusted: Any = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.budget = budget
        self.keep = keep
        self.covariance = covariance
        self.groups = groups
        self.trusted = trusted
        self.class_weight = class_weight
        self.n_jobs = n_jobs

    @classmethod
    def from_mixture(
        cls,
        mix: GaussianMixture,
        budget: int | str = "auto",
        keep: Any = "search",
        *,
        groups: Any = None,
        trusted: Any = None,
        n_jobs: int | None = None,
    ) -> Self:
        """The classifier for a known μ and Σ, with the labels −1 and 1 (Algorithm 3.1)."""
        covariance = "diagonal" if mix.correlation is None else "full"
        model = cls(
            budget, keep=keep, covariance=covariance, groups=groups, trusted=trusted, n_jobs=n_jobs
        )
        span = np.abs(mix.mean) + 4 * mix.sigma
        model.classes_ = np.array([-1, 1])
        model._set_columns(Schema.of_numbers(-span, span))
        rows = int(np.clip(_MIXTURE_CELLS // mix.dim, 32, 20_000))
        model.rule_ = model._assemble([Pair.of_mixture(mix, model.schema_, model.units_, rows)])
        return model

    @property
    def coef_(self) -> Array:
        """w, with a row for each pair of classes: (0, 1), (0, 2), … (1, 2), …"""
        return self.rule_.arrays["weights"]

    @property
    def keep_(self) -> Array:
        """F as a mask of the units, with a row for each pair of classes."""
        assert isinstance(self.rule_, GaussianRule)
        return self.rule_.duels.kept > 0

    @abstractmethod
    def _tune(self, pair: Pair, kept: Array | None) -> tuple[Array, float]:
        """A duel's F, which is searched for if it is None, and its t or c."""

    def _fit(
        self, table: Table, y: Array, class_weight: Array, sample_weight: Array | None
    ) -> ClassifierRule:
        if self.covariance not in ("diagonal", "full"):
            raise ValueError(f'covariance must be "diagonal" or "full", not {self.covariance!r}.')
        if full := self.covariance == "full":
            what, remedy = "columns under a full covariance", 'Use covariance="diagonal".'
            limits.require(table.width, limits.FULL_COVARIANCE_COLUMNS, what, remedy)
        return self._assemble(pairs_of(table, self.schema_, self.units_, y, class_weight, full))

    def _assemble(self, pairs: Iterable[Pair]) -> ClassifierRule:
        classes, width = len(self.classes_), self.schema_.width
        count, categories = classes * (classes - 1) // 2, int(self.schema_.category_starts[-1])
        limits.require_model_size(8 * count * (2 * width + categories))
        sizes = {"weights": [width], "centres": [width], "evidence": [categories]}
        arrays = {name: np.empty([count, *size]) for name, size in sizes.items()}
        arrays |= {"offsets": np.empty(count), "limits": np.empty(count)}
        for i, pair in enumerate(pairs):
            kept, arrays["limits"][i] = self._tune(pair, self._kept(pair))
            arrays["weights"][i], arrays["centres"][i] = pair.weights(kept), pair.centre
            arrays["evidence"][i], arrays["offsets"][i] = pair.kept_evidence(kept), pair.offset
        if self.rule_type.clipped:
            # Equal numbers of terms at +c and −c are a common tie. This gives it to the lower
            # class by more than the certificate's allowance for rounding.
            arrays["offsets"] -= 2.0**-36 * arrays["limits"]
        return self.rule_type(arrays, self.schema_, self.threat_, classes)

    def _kept(self, pair: Pair) -> Array | None:
        """The units that `keep` asks for, or None for a search."""
        if not isinstance(self.keep, str):
            kept = self.units_.total(select_columns(self.keep, self.schema_.labels, "keep")) > 0
            limits.check_budget(self.budget_, int(kept.sum()), f"{self.units_.noun} in keep")
            return kept
        if self.keep not in _RULES:
            raise ValueError(f"keep must be one of {_RULES} or a list of columns: {self.keep!r}.")
        if self.keep == "all" or not self.budget_:
            return np.ones(len(self.units_), bool)
        if self.keep == "rule":
            return keep_by_rule(pair.unit_strength, self.budget_)
        if self.keep == "bound":
            plain = self.units_.plain and not self.schema_.categories
            return keep_by_bound(pair.unit_strength, self.budget_, pair.mix if plain else None)
        return None
