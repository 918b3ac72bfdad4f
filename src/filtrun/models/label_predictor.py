"""The methods with which every classifier answers."""

import copy
import math
from numbers import Real
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.models.predictor import Predictor
from filtrun.models.proposals import mildest_proposal
from filtrun.models.results import Band, Certificate, Explanation
from filtrun.models.rule import ClassifierRule, ScoreRule
from filtrun.suspects.detector import Detector, Suspects
from filtrun.threat.enforcement import Attack, Changes, carry_out


class LabelPredictor(Predictor):
    """A fitted classifier, which gives each row a label and a radius.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    detector_ : Detector or None
        What `suspects` uses. A model from `from_mixture` or from a file of format 1 has None.
    """

    classes_: Array
    detector_: Detector | None = None
    rule_: ClassifierRule

    def predict(self, X: Any) -> Array:
        """Each row's label. A tie goes to the class that comes first in `classes_`.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order.

        Returns
        -------
        ndarray, shape (rows,)
            Labels, in the type of the training labels.

        Examples
        --------
        >>> from filtrun import ClippedClassifier, theory
        >>> model = ClippedClassifier.from_mixture(theory.uniform(5), budget=1)
        >>> model.predict([[1, 1, 1, 1, -1000], [-1, -1, -1, -1, -1]]).tolist()
        [1, -1]
        """
        table = self._table(X)
        return self.classes_.take(self._array(table, self.rule_.labels))

    def certify(self, X: Any) -> Certificate:
        """Each row's label and radius: no change to that many of its units moves the label.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order.

        Returns
        -------
        Certificate
            The labels, the radii, and how many units each row has lost.

        Examples
        --------
        >>> import numpy as np
        >>> from filtrun import FilTrunClassifier, theory
        >>> model = FilTrunClassifier.from_mixture(theory.uniform(7), budget=2)
        >>> found = model.certify([[1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1, np.nan]])
        >>> found.radius.tolist(), found.lost.tolist()
        ([2, 1], [0, 1])
        """
        table = self._table(X)
        label, radius, lost = self._fields(table, self.rule_.verdicts)
        return Certificate(self.classes_.take(label), radius, lost, self.threat_)

    def attack(self, X: Any, budget: int | None = None) -> Attack:
        """Try to move each row's label by changing `budget` of its units.

        Cells get real categories, whole numbers in whole columns, and values from the training
        range, unless only others move the label.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order. They are not modified.
        budget : int, optional
            The number of units that may change. The default is `budget_`.

        Returns
        -------
        Attack
            The changed rows, and what `predict` says of them.

        Examples
        --------
        >>> from filtrun import FilTrunClassifier, theory
        >>> model = FilTrunClassifier.from_mixture(theory.uniform(5), budget=1)
        >>> [model.attack([[1.0] * 5], budget).success.item() for budget in (1, 2)]
        [False, True]
        """
        table = self._table(X)
        threat = self.threat_.with_budget(self._budget_or_own(budget))
        if not hasattr(self.rule_, "propose"):
            scores = getattr(self, "decision_function", None)
            return self._fallback_attack(self.predict, scores, table, threat)
        exposed = threat.exposes(self.classes_)

        def propose(tile: Array, _: slice) -> Changes:
            return mildest_proposal(self.rule_, tile, threat.budget, exposed)

        changes = self._changes(table, propose, stored=self.units_.plain)
        return carry_out(changes, self.predict, table, self.schema_, threat)

    def explain(self, X: Any) -> Explanation:
        """Each row's closest duel: the rival class, the margin, and what each unit adds to it.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order.

        Returns
        -------
        Explanation

        Examples
        --------
        >>> from filtrun import FilTrunClassifier, theory
        >>> model = FilTrunClassifier.from_mixture(theory.GaussianMixture([1] * 5), 1, keep="all")
        >>> model.explain([[1, 2, 3, 4, -1000]]).evidence.tolist()
        [[1.0, 2.0, 3.0, 0.0, 0.0]]
        """
        table = self._table_to_explain(X)
        # Each tile goes straight to its place, since these two are as large as the table.
        evidence = np.empty((len(table), len(self.units_)))
        cut = np.empty(evidence.shape, bool)

        def account(tile: Array, rows: slice) -> tuple[Array, ...]:
            duel = self.rule_.evidence(tile)
            evidence[rows] = duel.evidence
            cut[rows] = duel.cut
            return duel.label, duel.rival, duel.margin, duel.base

        parts = self._map(table, account, small=True)
        label, rival, margin, base = map(np.concatenate, zip(*parts, strict=True))
        return Explanation(
            label=self.classes_.take(label),
            rival=self.classes_.take(rival),
            margin=margin,
            base=base,
            evidence=evidence,
            cut=cut,
            units=self.units_.names,
        )

    def suspects(self, X: Any) -> Suspects:
        """The units of each row that disagree with the rest of it, such as a broken sensor.

        This is a diagnosis, and no proof covers it. About 1% of clean rows get a flag, and a lost
        unit always does.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order.

        Returns
        -------
        Suspects
            A score and a flag for each row and unit.

        Examples
        --------
        >>> import numpy as np
        >>> from sklearn.datasets import load_wine
        >>> from filtrun import ClippedClassifier
        >>> X, y = load_wine(return_X_y=True)
        >>> model = ClippedClassifier(budget=1).fit(X, y)
        >>> X[0, 4] *= 10
        >>> found = model.suspects(X[:1])
        >>> np.array(found.units)[found.flagged[0]].tolist()
        ['x4']
        """
        table = self._table(X)
        if self.detector_ is None:
            raise ValueError(
                "suspects needs what fit learns from the training rows, and this model was made "
                "by from_mixture or saved before filtrun had suspects. Fit it on rows to get them."
            )
        score, flagged = self._fields(table, self.detector_.examine, small=True)
        return Suspects(score, flagged, self.units_.names)


class ScorePredictor(LabelPredictor):
    """A fitted classifier that has scores with bands, and so thresholds and probabilities too.

    Attributes
    ----------
    temperature_ : float or None
        What `predict_proba` divides the scores by. A detector, or a model of format 1, has None.
    """

    temperature_: float | None = None
    rule_: ScoreRule

    @property
    def threshold_(self) -> float:
        """With two classes, the `decision_function` above which the answer is `classes_[1]`."""
        return self.rule_.threshold

    def decision_function(self, X: Any) -> Array:
        """The scores behind the labels. They are not probabilities, and ignore `threshold_`.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order.

        Returns
        -------
        ndarray, shape (rows,) or (rows, classes)
            With two classes, the margin by which `classes_[1]` leads. Otherwise a score for each
            class, of which the highest wins.

        Examples
        --------
        >>> from filtrun import FilTrunClassifier, theory
        >>> model = FilTrunClassifier.from_mixture(theory.GaussianMixture([1] * 5), 1, keep="all")
        >>> model.decision_function([[1, 2, 3, 4, -1000]]).tolist()
        [6.0]
        """
        table = self._table(X)
        return self._array(table, self.rule_.scores)

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability: the softmax of `decision_function` / `temperature_`.

        The classes keep the order of their scores, and `threshold_` has no effect.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order.

        Returns
        -------
        ndarray, shape (rows, classes)
            Probabilities, in the order of `classes_`.

        Examples
        --------
        >>> from filtrun import FilTrunClassifier, theory
        >>> model = FilTrunClassifier.from_mixture(theory.uniform(5), budget=1)
        >>> model.predict_proba([[0, 0, 0, 0, -1000]]).tolist()
        [[0.5, 0.5]]
        """
        table = self._table(X)
        if self.temperature_ is None:
            raise ValueError(
                "This model has no probabilities: it detects anomalies, or was saved before "
                "filtrun had them. Fit it again if it is a classifier."
            )
        return self.rule_.probabilities(self._array(table, self.rule_.scores), self.temperature_)

    def margin_band(self, X: Any, budget: int | None = None) -> Band:
        """`decision_function`, with bounds that no change to `budget` units can take it past.

        A row's lost units may change too, beyond the budget. The bounds allow for rounding.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order.
        budget : int, optional
            The number of units that may change. The default is `budget_`.

        Returns
        -------
        Band
            Three arrays in the shape of `decision_function`.

        Examples
        --------
        >>> import numpy as np
        >>> from filtrun import FilTrunClassifier, theory
        >>> model = FilTrunClassifier.from_mixture(theory.GaussianMixture([1] * 5), 1, keep="all")
        >>> band = model.margin_band([[1, 2, 3, 4, 5]])
        >>> np.round([band.low[0], band.value[0], band.high[0]], 6).tolist()
        [6.0, 9.0, 12.0]
        """
        table = self._table(X)
        changes = self._budget_or_own(budget)
        return Band(*self._fields(table, lambda tile: self.rule_.band(tile, changes)))

    def with_threshold(self, threshold: float) -> Self:
        """A copy that answers `classes_[1]` exactly where `decision_function` > `threshold`.

        The copy certifies, attacks, explains and saves that decision. Its `decision_function`,
        `margin_band` and `predict_proba` are this model's. Fitting it again forgets the threshold.

        Parameters
        ----------
        threshold : float
            A finite number on the scale of `decision_function`. It replaces `threshold_`.

        Returns
        -------
        classifier
            A fitted model of the same kind, which must have two classes.

        Examples
        --------
        >>> from filtrun import FilTrunClassifier, theory
        >>> model = FilTrunClassifier.from_mixture(theory.GaussianMixture([1] * 5), 1, keep="all")
        >>> found = model.with_threshold(13).certify([[1, 2, 3, 4, 5]])
        >>> found.label.tolist(), found.radius.tolist()
        ([-1], [1])
        """
        self._require_fitted()
        if len(self.classes_) != 2:
            raise ValueError(
                f"A threshold needs two classes, and this model has {len(self.classes_)}. "
                "Fit one class against the rest, or favour a class with class_weight."
            )
        is_number = isinstance(threshold, Real) and not isinstance(threshold, bool)
        if not is_number or not math.isfinite(threshold):
            raise ValueError(
                "The threshold must be a finite number on the scale of decision_function, "
                f"and is {threshold!r}."
            )
        model = copy.copy(self)
        model.rule_ = self.rule_.with_threshold(float(threshold))
        return model
