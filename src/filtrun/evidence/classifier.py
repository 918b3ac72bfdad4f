"""The default classifier for real tables."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.tables import Table
from filtrun.data.training_rows import TrainingRows
from filtrun.evidence.binning import MOST_BINS
from filtrun.evidence.learning.recipe import Recipe
from filtrun.evidence.learning.sampling import distinct_rows
from filtrun.evidence.learning.search import Request, learn
from filtrun.evidence.rule import EvidenceRule
from filtrun.models.estimators import ScoreClassifier
from filtrun.phrases import listed
from filtrun.threat.threat_model import Threat, column_directions, evident_alarm

_MOST_COMPONENTS = 2**12
# From `_warn`, through `_fit` and `fit`, to the caller.
_CALLER = 4


class EvidenceClassifier(ScoreClassifier):
    """argmax over components of bias + Σᵢ T[component, i, bin of xᵢ], with every T in 0…255.

    Each class has one or more components, trained so that no `budget` units can outweigh the rest.
    The model assumes nothing about the data, and its scores are whole numbers. Where columns come
    in groups, each group's sum may be clamped, so that a corrupt group has one vote like any other.
    Trials on held-out training rows decide that, the size, and which columns are read at all.

    Parameters
    ----------
    budget : int or "auto"
        The changed units to withstand. "auto" is half the square root of the number of units that
        the model reads, rounded down. In a wide table of nearly all zeros, it counts fewer.
    groups : a label for each column, or a dict of name → columns
        Columns that fail together, and so count as one unit.
    trusted : names, indices or a mask
        Columns that cannot be changed.
    directions : None, "up", "down" or a dict of column → "up" or "down"
        Numeric columns whose cells an attacker can only raise, or only lower.
    protect : label or None
        Of two classes, the one that the attacker wants to escape. Only its rows are trained and
        attacked under the budget.
    false_alarms : float or None
        The share of the other class's rows that may be given the protected class. It sets the
        threshold, on training rows that are held out for it. It needs `protect`, unless the labels
        are 0 and 1, or false and true: the second of those is then protected.
    class_weight : None, "balanced" or a dict
        The weight of a row of each class.
    random_state : int, RandomState or None
        A seed fixes the model, for any number of threads.
    components : int or "auto"
        The most components for a class. "auto" chooses on held-out training rows.
    bins : int or "auto"
        The most bins for a numeric column. "auto" is 16: as few as 6 for wide tables, and as many
        as 40 for those with groups and many rows in each class.
    n_jobs : int or None
        Threads. None takes every core.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    budget_ : int
        The budget as a number.
    trained_budget_ : int
        The budget that training aimed at. It is below `budget_` if that could be met only by
        giving up a class, or by hardly any row. Radii are true either way.
    components_ : ndarray of int
        How many components each class has.
    columns_read_ : ndarray of bool
        The columns that can have a say in an answer.

    Warns
    -----
    UserWarning
        If a stated budget had to be lowered, or the model is no better than a constant answer for
        some class.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from filtrun import EvidenceClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = EvidenceClassifier(budget=1).fit(X[::2], y[::2])
    >>> model.certify(X[1::2]).certified_accuracy(y[1::2], budget=1) > 0.7
    True
    """

    rule_: EvidenceRule
    _recipe = Recipe()

    def __init__(
        self,
        budget: int | str = "auto",
        *,
        groups: Any = None,
        trusted: Any = None,
        directions: Any = None,
        protect: Any = None,
        false_alarms: float | None = None,
        class_weight: Any = None,
        random_state: Any = 0,
        components: int | str = "auto",
        bins: int | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.budget = budget
        self.groups = groups
        self.trusted = trusted
        self.directions = directions
        self.protect = protect
        self.false_alarms = false_alarms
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
        largest_group = int(self.units_.sizes.max(initial=0))
        limits.require(largest_group, limits.GROUP_COLUMNS, "columns in one group", "Split it.")
        threat = self._stated_threat()
        request = Request(
            threat=threat,
            budget_is_automatic=self._budget_is_automatic,
            exposed=threat.exposes(self.classes_),
            false_alarms=self.false_alarms,
            class_weight=class_weight,
            components=_size(self.components, "components", 1, _MOST_COMPONENTS),
            bins=_size(self.bins, "bins", 2, MOST_BINS),
            seed=int(check_random_state(self.random_state).randint(2**31)),
            n_jobs=self.n_jobs,
            recipe=self._recipe,
            overlap=self._overlap,
        )
        rng = np.random.default_rng(request.seed)
        rows = distinct_rows(TrainingRows.of(table, self.schema_, y, sample_weight), rng)
        learned = learn(rows, request)
        self.threat_ = threat.with_budget(learned.budget)
        self.temperature_ = learned.temperature
        classes = len(self.classes_)
        rule = EvidenceRule(learned.arrays, self.schema_, self.threat_, classes, learned.threshold)
        self._warn(rule.trained_budget, learned.unlearned)
        return rule

    def _stated_threat(self) -> Threat:
        """The threat with its directions and its protected class."""
        directions = column_directions(self.directions, self.schema_, self.units_)
        threat = replace(self.threat_, directions=directions)
        rate = self.false_alarms
        if rate is not None and not (isinstance(rate, Real) and 0 < rate < 1):
            raise ValueError(f"false_alarms must be a share between 0 and 1, and is {rate!r}.")
        if self.protect is None and rate is None:
            return threat
        labels = self.classes_.tolist()
        if len(labels) != 2:
            raise ValueError(
                f"protect and false_alarms need two classes, and y has {len(labels)}. "
                "Join the others into one."
            )
        if self.protect is None:
            return replace(threat, protect=evident_alarm(labels))
        if self.protect not in labels:
            raise ValueError(f"protect is {self.protect!r}, and the classes are {labels}.")
        return replace(threat, protect=labels[labels.index(self.protect)])

    def _warn(self, trained_budget: int, unlearned: Array) -> None:
        if trained_budget < self.budget_ and not self._budget_is_automatic:
            warnings.warn(
                f"These rows cannot bear a budget of {self.threat_.describe()}, so the model was "
                f"trained for {trained_budget}. Its radii are still true. More columns that each "
                "tell the classes apart would raise them.",
                stacklevel=_CALLER,
            )
        if unlearned.any():
            remedies = ["more rows of it", "columns that tell it apart"]
            remedies += ['class_weight="balanced"'] if self.class_weight is None else []
            remedies += ["a lower budget"] if trained_budget else []
            warnings.warn(
                "The model is no better than a constant answer for the class "
                f"{listed(self.classes_[unlearned].tolist())}. What may help: "
                f"{', '.join(remedies)}.",
                stacklevel=_CALLER,
            )


def _size(value: object, name: str, least: int, most: int) -> int | None:
    """A setting that is a number in a range, or None for "auto"."""
    if isinstance(value, str) and value == "auto":
        return None
    size = limits.whole_number(value, name)
    if not least <= size <= most:
        raise ValueError(f'{name} must be "auto" or from {least} to {most}, and is {size}.')
    return size
