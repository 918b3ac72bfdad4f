"""The paper's classifier and the clipped one: tuning each duel, and calibrating the scores."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data import limits
from filtrun.data.batching import kernel_type
from filtrun.data.schema import Schema
from filtrun.data.tables import ArrayTable, SparseTable, Table
from filtrun.data.training_rows import TrainingRows
from filtrun.gaussian.moments import FOLDS
from filtrun.gaussian.pairs import ClassPairs, Pair, PairSample
from filtrun.gaussian.rules import ClippedRule, GaussianRule, TruncatedRule, weighted_units
from filtrun.models.calibration import fit_temperature
from filtrun.models.estimators import ScoreClassifier
from filtrun.models.rule import ScoreRule
from filtrun.theory.bounds import keep_by_bound, keep_by_rule, nested_sets
from filtrun.theory.clipping import best_level
from filtrun.theory.mixture import GaussianMixture
from filtrun.theory.tuning import LARGEST_BUDGET_AT_ONCE, Margins, keep_by_error, most_robust
from filtrun.threat.threat_model import TRUSTED, Threat, Units, select_columns

_KEEP_RULES = ("search", "bound", "rule", "all")
# What a known mixture's rows nearly all stay within, in σ. Attacks try that range first.
_MIXTURE_RANGE = 4
# The cells, most rows and seed of a draw from one. No user's test rows are likely to have the seed.
_TUNING_DRAW = (2**24, 20_000, 20210405)
_CALIBRATION_DRAW = (2**18, 4096, 20210406)
_LEAST_DRAWN_ROWS = 32
# A fit makes some hundred rows dense. Past this width, as after hashing, that costs too much for
# the columns that are constant.
_VERY_WIDE = 2**16
# The arrays of a schema that have an entry for each column.
_BY_COLUMN = ("low", "high", "integer", "gaps", "often_missing")
# A duel is tuned for each pair of classes, which takes too long for a trial past this many.
_DUELLING_CLASSES = 40

# Equal numbers of terms at +c and −c are a common tie. This share of c gives it to the lower class
# by more than the certificate's allowance for rounding.
_TIE_BREAK = 2.0**-36

# A temperature from n rows adds about 1 / 2n to the log loss, so more than these gain little.
_HELD_OUT_ROWS = 1000
# A very wide table lends fewer, which fit in 8 MB, but no fewer than the least.
_HELD_OUT_CELLS = 2**20
_LEAST_HELD_OUT_ROWS = 100
# So does a table with very many classes, since a row has a term for each column in each duel.
_HELD_OUT_TERMS = 2**28
# A rare class lends at least this part of an equal share of the rows, at a lower weight each.
_RARE_SHARE = 1 / 4
# If the Gaussian model is true and nothing is cut, a margin is half the log-odds.
_LOG_ODDS_TEMPERATURE = 0.5


class _Tuning(NamedTuple):
    """The choices for one duel."""

    kept: Array  # F, as a mask of the units
    limit: float  # t or c


class _DuelRow(NamedTuple):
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
            X, side = _drawn(mix, *_TUNING_DRAW)
            sample = PairSample(pair, X, side, np.ones(len(X)))
        tuning = model._tune(pair, sample, model._kept(pair))
        model.rule_ = model._rule([model._duel(pair, tuning)])
        X, side = _drawn(mix, *_CALIBRATION_DRAW)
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
    def _tune(self, pair: Pair, sample: PairSample | None, kept: Array | None) -> _Tuning:
        """A duel's limit, and its F if `kept` is None.

        Without a sample, the terms are known to be independent Gaussians.
        """

    def _duel(self, pair: Pair, tuning: _Tuning) -> _DuelRow:
        """What the rule holds of one duel."""
        return _DuelRow(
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

        def tuned_duel(pair: Pair, sample: PairSample) -> _DuelRow:
            tunings.append(self._tune(pair, sample, self._kept(pair)))
            return self._duel(pair, tunings[-1])

        def rule_with_same_tuning(other_pairs: Iterable[Pair]) -> ScoreRule:
            return self._rule(map(self._duel, other_pairs, tunings))

        rule = self._rule(tuned_duel(pair, sample) for pair, sample in pairs.with_samples())
        self.temperature_ = _held_out_temperature(pairs, rule_with_same_tuning)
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

    def _rule(self, duels: Iterable[_DuelRow]) -> ScoreRule:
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


class ClippedClassifier(GaussianClassifier):
    """sgn Σ clip(wᵢ(xᵢ − mᵢ), −c, c), with c tuned to the budget.

    The margin also has the trusted terms and half the log of the prior ratio. A radius may pass
    the budget. It is exact for two classes, and otherwise a lower bound.

    Parameters
    ----------
    budget : int or "auto", default "auto"
        The number of changed units to withstand. "auto" is √units / 2, rounded down.
    keep : "search", "bound", "rule", "all" or columns, default "search"
        How to choose the units F that count, as for `FilTrunClassifier`. Under a diagonal
        covariance "search" keeps every unit, since clipping already limits the strong ones that
        filtration would drop.
    covariance : "diagonal" or "full", default "diagonal"
        The pooled covariance of each pair of classes. "full" has Ledoit–Wolf shrinkage.
    groups : a label for each column, or a dict of name → columns, optional
        Columns that fail together, and so count as one unit.
    trusted : names, indices or a mask, optional
        Columns that cannot be changed.
    class_weight : "balanced" or dict, optional
        Multiplies the prior of each class.
    n_jobs : int, optional
        The number of threads. None takes every core.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    budget_ : int
        The budget as a number.
    coef_ : ndarray, shape (pairs of classes, columns)
        The weights w of each duel.
    keep_ : ndarray of bool, shape (pairs of classes, units)
        The units F that count in each duel.
    clip_ : ndarray, shape (pairs of classes,)
        The level c of each duel.
    threshold_ : float
        With two classes, the margin above which the answer is `classes_[1]`.
    temperature_ : float
        What `predict_proba` divides the scores by.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = ClippedClassifier(budget=2).fit(X, y)
    >>> model.certify(X).certified_accuracy(y, budget=2) > 0.8
    True
    """

    rule_type = ClippedRule

    @property
    def clip_(self) -> Array:
        """c, for each pair of classes."""
        return self.rule_.arrays["limits"]

    def _tune(self, pair: Pair, sample: PairSample | None, kept: Array | None) -> _Tuning:
        chosen = pair.unit_strength > 0 if kept is None else kept
        if sample is None:
            return _Tuning(chosen, best_level(pair.unit_strength[chosen], self.budget_))
        level = sample.terms(chosen).best_level(self.budget_, sample.side, sample.weight)

        def margins(units: Array) -> Margins:
            return sample.terms(units).clipped(self.budget_, level)

        if kept is None and not pair.is_diagonal:
            sets = nested_sets(pair.unit_strength, self.budget_)
            chosen = most_robust(sets, margins, sample.side, sample.weight, patience=1)
        return _Tuning(chosen, level)

    def _duel(self, pair: Pair, tuning: _Tuning) -> _DuelRow:
        duel = super()._duel(pair, tuning)
        return duel._replace(offsets=duel.offsets - _TIE_BREAK * tuning.limit)


class FilTrunClassifier(GaussianClassifier):
    """sgn ⟨w(F), x_F − m_F⟩_k: filtration, then truncation (Algorithm 3.1).

    The margin is the sum of the kept units' terms without the `budget` largest and smallest, plus
    the trusted terms and half the log of the prior ratio. A radius is at most the budget. It is
    exact for two classes and numeric columns, and otherwise a lower bound.

    Parameters
    ----------
    budget : int or "auto", default "auto"
        The number of changed units to withstand. "auto" is √units / 2, rounded down.
    keep : "search", "bound", "rule", "all" or columns, default "search"
        How to choose the units F that count. "search" takes the set with the lowest measured
        robust error, "bound" the one with the lowest upper bound (Remark 3.4), and "rule" that of
        Remark 3.15. "all" takes every unit, and a list of columns takes their units.
    covariance : "diagonal" or "full", default "diagonal"
        The pooled covariance of each pair of classes. "full" has Ledoit–Wolf shrinkage.
    groups : a label for each column, or a dict of name → columns, optional
        Columns that fail together, and so count as one unit.
    trusted : names, indices or a mask, optional
        Columns that cannot be changed.
    class_weight : "balanced" or dict, optional
        Multiplies the prior of each class.
    n_jobs : int, optional
        The number of threads. None takes every core.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    budget_ : int
        The budget as a number.
    coef_ : ndarray, shape (pairs of classes, columns)
        The weights w of each duel.
    keep_ : ndarray of bool, shape (pairs of classes, units)
        The units F that count in each duel.
    threshold_ : float
        With two classes, the margin above which the answer is `classes_[1]`.
    temperature_ : float
        What `predict_proba` divides the scores by.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = FilTrunClassifier(budget=2).fit(X, y)
    >>> int(model.certify(X).radius.max())
    2
    """

    rule_type = TruncatedRule

    def _tune(self, pair: Pair, sample: PairSample | None, kept: Array | None) -> _Tuning:
        if kept is not None:
            return _Tuning(kept, self.budget_)
        if sample is None:
            return _Tuning(keep_by_error(pair.unit_strength, self.budget_), self.budget_)
        if pair.is_diagonal and self.budget_ <= LARGEST_BUDGET_AT_ONCE:
            terms = sample.terms(np.ones(len(pair.units), bool))
            kept = terms.best_set(pair.unit_strength, self.budget_, sample.side, sample.weight)
            return _Tuning(kept, self.budget_)

        def margins(units: Array) -> Margins:
            return sample.terms(units).truncated(self._cut(units))

        sets = nested_sets(pair.unit_strength, self.budget_)
        return _Tuning(most_robust(sets, margins, sample.side, sample.weight), self.budget_)

    def _duel(self, pair: Pair, tuning: _Tuning) -> _DuelRow:
        duel = super()._duel(pair, tuning)
        units = weighted_units(duel.weights, duel.evidence, pair.schema, pair.units)
        return duel._replace(limits=self._cut(units))

    def _cut(self, units: Array) -> int:
        """t: the budget, unless two classes differ in too few units for that."""
        most = (int(units.sum()) - 1) // 2
        return max(0, min(self.budget_, most))


def _drawn(mix: GaussianMixture, cells: int, most_rows: int, seed: int) -> tuple[Array, Array]:
    """Rows of a known mixture, and their class indices."""
    rows = int(np.clip(cells // mix.dim, _LEAST_DRAWN_ROWS, most_rows))
    X, y = mix.sample(rows, random_state=seed)
    return X, (y > 0).astype(np.intp)


def _held_out_temperature(
    pairs: ClassPairs, rule_of: Callable[[Iterable[Pair]], ScoreRule]
) -> float:
    """Score each fold with the rule that `rule_of` makes from the other folds, and calibrate.

    It stops once every class has lent half of its quota of rows, so a large table pays for one
    fold.
    """
    training = pairs.training
    cells = min(_HELD_OUT_CELLS, _HELD_OUT_TERMS // math.comb(len(pairs.prior), 2))
    rows_wanted = min(_HELD_OUT_ROWS, max(cells // training.schema.width, _LEAST_HELD_OUT_ROWS))
    shares = np.maximum(pairs.prior / pairs.prior.sum(), _RARE_SHARE / len(pairs.prior))
    quota = np.ceil(rows_wanted * shares).astype(int)
    unfilled = quota.copy()
    scores = []
    labels = []
    for fold in range(FOLDS):
        if (2 * unfilled <= quota).all():
            break
        samples = {}
        for label, members in enumerate(training.members):
            inside = members[pairs.moments.fold[members] == fold]
            # A class that is all in one fold has to stay, or nothing would be known of it.
            if unfilled[label] and 0 < len(inside) < len(members):
                samples[label] = training.spread_out(inside, unfilled[label])
                unfilled[label] -= len(samples[label])
        if samples:
            rule = rule_of(pairs.without(fold, np.array(list(samples))))
            rows = np.concatenate(list(samples.values()))
            X = training.schema.encode(training.table.take(rows))
            scores.append(rule.scores(frozen(X, kernel_type(X.dtype))))
            labels.append(training.y[rows])
    if not scores:
        return _LOG_ODDS_TEMPERATURE
    y = np.concatenate(labels)
    weight = pairs.prior[y] / np.bincount(y)[y]
    return fit_temperature(np.concatenate(scores), y, weight / weight.mean())
