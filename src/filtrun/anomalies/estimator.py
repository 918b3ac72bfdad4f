"""`AnomalyDetector`: an alarm that broken sensors can neither raise nor hide."""

import math
import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils import check_random_state

from filtrun.anomalies.rule import AnomalyRule
from filtrun.anomalies.training import FOLDS, learn
from filtrun.arrays import Array
from filtrun.data.tables import as_table
from filtrun.models.estimators import CertifiedModel
from filtrun.models.label_predictor import ScorePredictor
from filtrun.phrases import counted

ALARM = -1
NORMAL = 1


class AnomalyDetector(OutlierMixin, ScorePredictor, CertifiedModel):
    """An alarm that is learned from normal rows, and that `budget` broken units cannot raise.

    A row's *distance* is how far it lies from the nearest operating mode, once the `budget` units
    that explain most of that are left out. `predict` gives −1 where the distance is past a limit,
    and 1 for a normal row. What lies in the units that were left out shows in `suspects`.

    Parameters
    ----------
    budget : int
        The broken units to withstand.
    false_alarms : float
        The share of normal rows that may raise the alarm, with any `budget` of their units broken
        in the worst way. It is measured on held-out stretches of the training rows.
    groups : a label for each column, or a dict of name → columns
        Columns that fail together, and so count as one unit.
    trusted : names, indices or a mask
        Columns that cannot be changed. One of them can raise the alarm alone.
    random_state : int, RandomState or None
        The seed of the search for modes.
    n_jobs : int or None
        Threads. None takes every core.

    Attributes
    ----------
    classes_ : ndarray
        −1 for an alarm, and 1 for a normal row.
    modes_ : int
        How many operating modes the training rows were found to have.
    held_out_rows_ : int
        How many rows the limit was set on.
    false_alarms_ : (float, float)
        The share of those that raise the alarm as they are, and at worst within the budget.
    outliers_ : int
        How many more rows lay far beyond the others, and were taken for anomalies.
    offset_ : float
        −1, which is the limit on the scale of `score_samples`.

    Warns
    -----
    UserWarning
        If a larger share of the rows than `false_alarms` was taken for anomalies.

    Examples
    --------
    >>> import numpy as np
    >>> normal = np.random.default_rng(0).normal(size=(500, 8))
    >>> detector = AnomalyDetector(budget=1).fit(normal)
    >>> rows = [[0] * 8, [0] * 7 + [1000], [9] * 8]
    >>> detector.predict(rows).tolist()
    [1, 1, -1]
    >>> detector.suspects(rows).flagged[:2].sum(axis=1).tolist()
    [0, 1]
    """

    rule_: AnomalyRule

    def __init__(
        self,
        budget: int | str = 1,
        false_alarms: float = 0.01,
        groups: Any = None,
        trusted: Any = None,
        *,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.budget = budget
        self.false_alarms = false_alarms
        self.groups = groups
        self.trusted = trusted
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def modes_(self) -> int:
        """How many operating modes the training rows were found to have."""
        return self.rule_.modes

    @property
    def held_out_rows_(self) -> int:
        """How many rows the limit was set on."""
        return self.rule_.held_out_rows

    @property
    def false_alarms_(self) -> tuple[float, float]:
        """The share of held-out rows that raise the alarm as they are, and at worst."""
        return self.rule_.false_alarms

    @property
    def outliers_(self) -> int:
        """How many held-out rows were taken for anomalies, and had no say in the limit."""
        return self.rule_.outliers

    @property
    def offset_(self) -> float:
        """What `decision_function` subtracts from `score_samples`."""
        self._require_fitted()
        return -1.0

    @property
    def predict_proba(self) -> Any:
        """A detector has none: normal rows do not say how likely an anomaly is."""
        raise AttributeError("An AnomalyDetector has no probabilities. Use decision_function.")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from normal rows, which may hold numbers, categories and gaps.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Normal rows, in time order if they are a log. A few anomalies do little harm.
        y : None
            It is ignored.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If the rows are too few to measure the rate of `false_alarms`.

        Examples
        --------
        >>> import numpy as np
        >>> AnomalyDetector().fit(np.random.default_rng(0).normal(size=(500, 8))).held_out_rows_
        500
        """
        self.__dict__.pop("rule_", None)
        table = as_table(X)
        rate = self._rate_for(len(table))
        self.classes_ = np.array([ALARM, NORMAL])
        self._set_columns(self._training_schema(table), len(table))
        seed = int(check_random_state(self.random_state).randint(2**31))
        self.rule_, self.detector_ = learn(
            table, self.schema_, self.threat_, rate, self._overlap, seed
        )
        share = self.outliers_ / (self.outliers_ + self.held_out_rows_)
        if share > rate:
            warnings.warn(
                f"{share:.1%} of the rows lie far beyond the others, and were taken for anomalies. "
                "If they are normal, rows like them will raise more false alarms than you asked "
                "for. Give more rows of their kind.",
                stacklevel=2,
            )
        return self

    def score_samples(self, X: Any) -> Array:
        """Minus each row's distance, as a share of the limit. The lower, the more abnormal.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order.

        Returns
        -------
        ndarray, shape (rows,)

        Examples
        --------
        >>> import numpy as np
        >>> detector = AnomalyDetector().fit(np.random.default_rng(0).normal(size=(500, 8)))
        >>> (detector.score_samples([[0] * 8, [9] * 8]) > detector.offset_).tolist()
        [True, False]
        """
        return self.decision_function(X) + self.offset_

    def _rate_for(self, rows: int) -> float:
        """`false_alarms`, if it is a share that so many rows can measure."""
        rate = self.false_alarms
        if isinstance(rate, bool) or not isinstance(rate, Real) or not 0 < rate < 1:
            raise ValueError(
                f"false_alarms must be a share between 0 and 1, and is {rate!r}. For 1%, give 0.01."
            )
        for_folds = FOLDS * (1 + self._overlap)
        if rows < for_folds:
            raise ValueError(
                f"A detector needs at least {for_folds:,} normal rows to hold some out, and X has "
                f"{counted(rows, 'sample')}. Give it more."
            )
        if rate * rows < 1:
            raise ValueError(
                f"false_alarms={rate:g} takes at least {np.ceil(1 / rate):,.0f} normal rows to "
                f"measure, and X has {rows:,}. Give it more rows, or ask for "
                f"false_alarms={_rounded_up(1 / rows):g} or more."
            )
        return float(rate)

    def _budget_for(self, usable: int, noun: str) -> int:
        return self._budget_of_one_by_default(usable, noun)


def _rounded_up(share: float) -> float:
    """A share at two significant digits, and above what it was."""
    step = 10.0 ** (math.floor(math.log10(share)) - 1)
    return (math.floor(share / step + 0.5) + 1) * step
