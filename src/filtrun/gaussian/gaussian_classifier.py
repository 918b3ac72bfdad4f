"""What the two Gaussian classifiers share: fitting one duel for each pair of classes."""

from abc import abstractmethod
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data import limits
from filtrun.data.schema import Schema
from filtrun.data.tables import ArrayTable, SparseTable, Table
from filtrun.data.training_rows import TrainingRows
from filtrun.gaussian.class_pairs import ClassPairs
from filtrun.gaussian.gaussian_rule import GaussianRule
from filtrun.gaussian.held_out_scores import held_out_temperature
from filtrun.gaussian.pair_model import Pair, PairSample
from filtrun.models.calibration import fit_temperature
from filtrun.models.estimators import ScoreClassifier
from filtrun.models.rule import ScoreRule
from filtrun.theory.bounds import keep_by_bound, keep_by_rule
from filtrun.theory.mixture import GaussianMixture
from filtrun.threat.threat_model import TRUSTED, Threat, Units, select_columns

_KEEP_RULES = ("search", "bound", "rule", "all")
# What a known mixture's rows nearly all stay within, in σ. Attacks try that range first.
_MIXTURE_RANGE = 4
# A fit makes some hundred rows dense. Past this width, as after hashing, that is worth avoiding for
# the columns that are constant.
_VERY_WIDE = 2**16
# The arrays of a schema that have an entry for each column.
_BY_COLUMN = ("low", "high", "integer", "gaps", "often_missing")
# A duel is tuned for each pair of classes, which takes too long for a trial past this many.
_DUELLING_CLASSES = 40


class _Draw(NamedTuple):
    """How much to draw from a known mixture."""

    cells: int
    least_rows: int
    most_rows: int
    seed: int

    def sample(self, mix: GaussianMixture) -> tuple[Array, Array]:
        """Rows, and their class indices."""
        rows = int(np.clip(self.cells // mix.dim, self.least_rows, self.most_rows))
        X, y = mix.sample(rows, random_state=self.seed)
        return X, (y > 0).astype(np.intp)


# The seeds are arbitrary, and unlikely to be those of a user's test rows.
_TUNING_DRAW = _Draw(cells=2**24, least_rows=32, most_rows=20_000, seed=20210405)
_CALIBRATION_DRAW = _Draw(cells=2**18, least_rows=32, most_rows=4096, seed=20210406)


class Tuning(NamedTuple):
    """The choices for one duel."""

    kept: Array  # F, as a mask of the units
    limit: float  # t or c


class DuelRow(NamedTuple):
    """One duel's row of each of a rule's arrays, which have these names."""

    weights: Array
    centres: Array
    evidence: Array
    offsets: float
    limits: float


class GaussianClassifier(ScoreClassifier):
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
        """The classifier for a known μ and Σ, with the labels −1 and 1 (Algorithm 3.1).

        Parameters
        ----------
        mix : filtrun.theory.GaussianMixture
            The two classes.
        budget, keep, groups, trusted, n_jobs
            As for the constructor.

        Returns
        -------
        self
            A fitted classifier.

        Examples
        --------
        >>> from filtrun import FilTrunClassifier, theory
        >>> model = FilTrunClassifier.from_mixture(theory.uniform(5), budget=1)
        >>> model.predict([[1, 1, 1, 1, -1000]]).tolist()
        [1]
        """
        covariance = "diagonal" if mix.is_diagonal else "full"
        model = cls(
            budget, keep=keep, covariance=covariance, groups=groups, trusted=trusted, n_jobs=n_jobs
        )
        span = np.abs(mix.mean) + _MIXTURE_RANGE * mix.sigma
        model.classes_ = np.array([-1, 1])
        model._set_columns(Schema.of_numbers(-span, span))
        pair = Pair.of_mixture(mix, model.schema_, model.units_)
        # The errors of independent Gaussian terms can be calculated. Others have to be measured.
        sample = None
        if not mix.is_diagonal or not model.units_.plain:
            X, side = _TUNING_DRAW.sample(mix)
            sample = PairSample(pair, X, side, np.ones(len(X)))
        tuning = model._tune(pair, sample, model._kept(pair))
        model.rule_ = model._rule([model._duel(pair, tuning)])
        X, side = _CALIBRATION_DRAW.sample(mix)
        model.temperature_ = fit_temperature(model.rule_.scores(frozen(X)), side)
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
    def _tune(self, pair: Pair, sample: PairSample | None, kept: Array | None) -> Tuning:
        """A duel's limit, and its F if `kept` is None.

        Without a sample, the terms are known to be independent Gaussians.
        """

    def _duel(self, pair: Pair, tuning: Tuning) -> DuelRow:
        """What the rule holds of one duel."""
        return DuelRow(
            weights=pair.weights(tuning.kept),
            centres=pair.centre,
            evidence=pair.kept_evidence(tuning.kept),
            offsets=pair.offset,
            limits=tuning.limit,
        )

    def _is_candidate(self, table: Table, classes: int) -> bool:
        return classes <= _DUELLING_CLASSES

    def _fit(
        self, table: Table, y: Array, class_weight: Array, sample_weight: Array | None
    ) -> ScoreRule:
        self._check_size()
        schema = self.schema_
        is_mostly_constant = 0 < 2 * np.count_nonzero(schema.varies) < schema.width
        is_plain = type(table) in (ArrayTable, SparseTable) and not schema.categories
        if is_plain and is_mostly_constant and schema.width > _VERY_WIDE:
            return self._fit_varying_columns(table, y, class_weight, sample_weight)
        training = TrainingRows.of(table, self.schema_, y, sample_weight)
        pairs = ClassPairs.measure(training, self.units_, class_weight, self.covariance == "full")
        tunings = []

        def tuned_duel(pair: Pair, sample: PairSample) -> DuelRow:
            tunings.append(self._tune(pair, sample, self._kept(pair)))
            return self._duel(pair, tunings[-1])

        def rule_with_same_tuning(other_pairs: Iterable[Pair]) -> ScoreRule:
            return self._rule(map(self._duel, other_pairs, tunings))

        rule = self._rule(tuned_duel(pair, sample) for pair, sample in pairs.with_samples())
        self.temperature_ = held_out_temperature(pairs, rule_with_same_tuning)
        return rule

    def _fit_varying_columns(
        self, table: Any, y: Array, class_weight: Array, sample_weight: Array | None
    ) -> ScoreRule:
        """`_fit` on a table of the columns that vary. The others get the weight 0."""
        schema = self.schema_
        columns = np.flatnonzero(schema.varies)
        narrow_table = type(table)(table.data[:, columns])
        narrow = copy(self)
        narrow.schema_ = replace(
            schema,
            names=None,
            keys=None,
            **{name: getattr(schema, name)[columns] for name in _BY_COLUMN},
        )
        of_column = self.units_.of_column[columns]
        units = Units.build(narrow.schema_.labels, of_column, of_column == TRUSTED)
        narrow.threat_ = Threat.of(units, self.budget_)
        if not isinstance(self.keep, str):
            kept = self.units_.total(select_columns(self.keep, schema.labels, "keep")) > 0
            narrow.keep = np.append(kept, False)[self.units_.slots[columns]]
        arrays = narrow._fit(narrow_table, y, class_weight, sample_weight).arrays
        self.temperature_ = narrow.temperature_
        for name in ("weights", "centres"):
            of_all = np.zeros((self._duel_count, schema.width))
            of_all[:, columns] = arrays[name]
            arrays[name] = of_all
        return self.rule_type(arrays, schema, self.threat_, len(self.classes_))

    def _check_size(self) -> None:
        """Refuse a covariance that is unknown, or a model that would be too large."""
        if self.covariance not in ("diagonal", "full"):
            raise ValueError(f'covariance must be "diagonal" or "full", not {self.covariance!r}.')
        if self.covariance == "full":
            limits.require(
                self.schema_.width,
                limits.FULL_COVARIANCE_COLUMNS,
                what="columns under a full covariance",
                remedy='Use covariance="diagonal".',
            )
        numbers = 2 * self.schema_.width + int(self.schema_.category_starts[-1])
        limits.require_model_size(self._duel_count * numbers * np.dtype(float).itemsize)

    @property
    def _duel_count(self) -> int:
        return len(self.classes_) * (len(self.classes_) - 1) // 2

    def _rule(self, duels: Iterable[DuelRow]) -> ScoreRule:
        """The rule of all the duels, which are taken one at a time to spare memory."""
        count = self._duel_count
        arrays = {
            "weights": np.empty((count, self.schema_.width)),
            "centres": np.empty((count, self.schema_.width)),
            "evidence": np.empty((count, self.schema_.category_starts[-1])),
            "offsets": np.empty(count),
            "limits": np.empty(count),
        }
        for i, duel in enumerate(duels):
            for name, array in arrays.items():
                array[i] = getattr(duel, name)
        return self.rule_type(arrays, self.schema_, self.threat_, len(self.classes_))

    def _kept(self, pair: Pair) -> Array | None:
        """The units that `keep` asks for, or None for a search."""
        if not isinstance(self.keep, str):
            kept = self.units_.total(select_columns(self.keep, self.schema_.labels, "keep")) > 0
            limits.check_budget(self.budget_, int(kept.sum()), f"{self.units_.noun} in keep")
            return kept
        if self.keep not in _KEEP_RULES:
            raise ValueError(
                f"keep must be one of {_KEEP_RULES} or a list of columns: {self.keep!r}."
            )
        if self.keep == "all" or not self.budget_:
            return np.ones(len(self.units_), bool)
        if self.keep == "rule":
            return keep_by_rule(pair.unit_strength, self.budget_)
        if self.keep == "bound":
            plain = self.units_.plain and not self.schema_.categories
            return keep_by_bound(pair.unit_strength, self.budget_, pair.mix if plain else None)
        return None
