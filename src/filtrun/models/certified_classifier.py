"""The public methods of every classifier."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

from sklearn.base import ClassifierMixin

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.models.certified_model import CertifiedModel, joined, joined_fields
from filtrun.models.class_labels import encode_labels, weigh_classes
from filtrun.models.classifier_rule import ClassifierRule
from filtrun.models.proposals import mildest_proposal
from filtrun.models.results import Certificate, Explanation
from filtrun.threat.enforcement import Attack, Changes, carry_out


class CertifiedClassifier(ClassifierMixin, CertifiedModel):
    """A classifier that gives each row a label and a radius.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    """

    rule_type: ClassVar[type[ClassifierRule]]

    class_weight: Any

    classes_: Array
    temperature_: float | None = None
    rule_: ClassifierRule

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to raw columns: numbers, categories and gaps, in an array, sparse matrix or frame."""
        table = self._training_table(X, y)
        self.classes_, index = encode_labels(y, len(table))
        self._set_columns(Schema.infer(table))
        class_weight = weigh_classes(self.class_weight, self.classes_, index)
        self.rule_ = self._fit(table, index, class_weight, None)
        return self

    def predict(self, X: Any) -> Array:
        """Each row's label. A tie goes to the class that comes first in `classes_`."""
        table = self._table(X)
        return self.classes_.take(joined(self._map(table, self.rule_.labels)))

    def decision_function(self, X: Any) -> Array:
        """The margin of `classes_[1]` for two classes, and otherwise each class's score."""
        table = self._table(X)
        return joined(self._map(table, self.rule_.scores))

    def certify(self, X: Any) -> Certificate:
        """Each row's label and radius: no change to that many of its units moves the label."""
        table = self._table(X)
        label, radius, lost = joined_fields(self._map(table, self.rule_.verdicts))
        return Certificate(self.classes_.take(label), radius, lost)

    def attack(self, X: Any, budget: int | None = None) -> Attack:
        """Try to move each row's label by changing `budget` units (by default, `budget_`).

        Cells get real categories, whole numbers in whole columns, and values from the training
        range, unless only others move the label.
        """
        table = self._table(X)
        threat = self.threat_.with_budget(self._budget_or_own(budget))
        exposed = threat.exposes(self.classes_)

        def propose(tile: Array) -> tuple[int, Changes]:
            return len(tile), mildest_proposal(self.rule_, tile, threat.budget, exposed)

        parts = []
        first_row = 0
        for rows, changes in self._map(table, propose, small=True):
            parts.append(changes._replace(rows=changes.rows + first_row))
            first_row += rows
        return carry_out(Changes.join(parts), self.predict, table, self.schema_, threat)

    def explain(self, X: Any) -> Explanation:
        """Each row's closest duel: the rival class, the margin, and what each unit adds to it."""
        table = self._table(X)
        duels = self._map(table, self.rule_.evidence, small=True)
        label, rival, margin, base, evidence, cut = joined_fields(duels)
        return Explanation(
            label=self.classes_.take(label),
            rival=self.classes_.take(rival),
            margin=margin,
            base=base,
            evidence=evidence,
            cut=cut,
            units=self.units_.names,
        )

    @abstractmethod
    def _fit(
        self, table: Table, y: Array, class_weight: Array, sample_weight: Array | None
    ) -> ClassifierRule:
        """The predictor for rows with class indices y. It also sets `temperature_`.

        `_set_columns` has been called. `sample_weight` is None, or positive for every row.
        """
