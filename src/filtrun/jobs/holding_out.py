"""Labelled rows, and the ways to hold some of them out so that they stand for new rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from filtrun.arrays import Array
from filtrun.data.cells import is_gap
from filtrun.data.frames import as_table
from filtrun.data.tables import Table, factorize
from filtrun.jobs.evaluation import Truth
from filtrun.jobs.repeated_rows import originals
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.class_labels import encode_labels
from filtrun.models.quantities import checked_targets, strata
from filtrun.models.regression.certified_regressor import CertifiedRegressor
from filtrun.models.results import Band
from filtrun.models.sample_weights import checked_weights
from filtrun.models.splitting import kin_folds

# A class is cut into this many stretches. More and shorter ones would flatter the model, since
# more of the held-out rows would have close neighbours in training.
FOLDS = 5
# Each half of the held-out rows has this many stretches of each class, so that both span them.
_STRETCHES_A_HALF = 5
# A numeric target is cut into this many ranges, which stand in for classes.
_RANGES = 4

Model = TypeVar("Model", bound=CertifiedClassifier | CertifiedRegressor)


class Partition(NamedTuple):
    """The places of the rows to fit on, and of those to judge the fit by."""

    fitted: Array
    judged: Array


def judged_rows(partitions: Sequence[Partition]) -> Array:
    """The judged rows of one partition after another."""
    return np.concatenate([np.zeros(0, int), *(each.judged for each in partitions)])


@dataclass(frozen=True, eq=False, repr=False)
class LabelledRows:
    """Rows to fit and measure models on.

    Attributes
    ----------
    table : Table
        The features.
    truth : Truth
        The labels and weights, and which rows are copies.
    subject : ndarray of int, or None
        A number for each row's subject, machine or batch, if those are to be kept apart.
    numeric : bool
        Whether the labels are a quantity, and not classes.
    """

    table: Table
    truth: Truth
    subject: Array | None
    numeric: bool = False

    @classmethod
    def of(
        cls, X: Any, y: Any, sample_weight: Any = None, split_by: Any = None, numeric: bool = False
    ) -> Self:
        """Check the rows, and find their copies. A row of weight 0 is left out."""
        table = as_table(X)
        if numeric:
            labels = checked_targets(y, len(table))
        else:
            classes, index = encode_labels(y, len(table))
            labels = classes[index]
        weight = checked_weights(1 if sample_weight is None else sample_weight, len(table))
        kept = np.flatnonzero(weight)
        subject = None if split_by is None else _subjects(split_by, len(table))[kept]
        if len(kept) < len(table):
            table = table.take(kept)
        return cls(table, Truth(labels[kept], weight[kept], originals(table)), subject, numeric)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def copies(self) -> int:
        """How many rows are copies of an earlier one."""
        return int(np.count_nonzero(self.truth.original != np.arange(len(self))))

    def partitions(self, seed: int = 0) -> list[Partition]:
        """Up to `FOLDS` ways to hold rows out, with no row judged twice. The seed picks the first.

        Each holds out some subjects, or else a stretch of each class. No judged row has a copy
        among the fitted ones.
        """
        original = self.truth.original
        kin = original if self.subject is None else self.subject
        fold = kin_folds(self._class_indices(self.truth.y), kin, FOLDS)
        found = []
        for held in np.roll(np.arange(FOLDS), -(seed % FOLDS)):
            fitted = np.flatnonzero(fold != held)
            judged = np.flatnonzero(~np.isin(original, original[fitted]))
            if len(judged):
                found.append(Partition(fitted, judged))
        if not found and self.subject is not None:
            raise ValueError(
                "No value of the column to split by can be held out: each has all the rows of "
                "some class, or only copies of other rows. Split by a column with more values."
            )
        return found

    def halves(self, rows: Array) -> Array:
        """The mask of about half of some rows of each class, which share no copy with the rest."""
        truth = self.truth.take(rows)
        return kin_folds(self._class_indices(truth.y), truth.original, 2, _STRETCHES_A_HALF) == 1

    def sample_weight(self, rows: Array | slice) -> Array | None:
        """Some rows' weights for a fit, or None if each is 1."""
        weight = self.truth.weight[rows]
        return None if (weight == 1).all() else weight

    def fit(self, model: Model) -> Model:
        """Fit a model on all of the rows."""
        model.fit(self.table, self.truth.y, self.sample_weight(slice(None)))
        return model

    def held_out_results(
        self, model: CertifiedClassifier | CertifiedRegressor, partition: Partition
    ) -> Array:
        """Fit a model that will not be kept on a partition, and judge it.

        A classifier gives the judged rows' radii, with −1 for a wrong row, and a regressor their
        `row_errors`.
        """
        fitted, judged = partition
        if isinstance(model, CertifiedClassifier):
            model._learns_suspects = False
        with warnings.catch_warnings():
            # Nobody keeps this model, and its figures show what it would warn of.
            warnings.simplefilter("ignore", UserWarning)
            model.fit(self.table.take(fitted), self.truth.y[fitted], self.sample_weight(fitted))
        found = model.certify(self.table.take(judged))
        y = self.truth.y[judged]
        return row_errors(found, y) if isinstance(found, Band) else found.radius_if_right(y)

    def _class_indices(self, y: Array) -> Array:
        if self.numeric:
            return strata(y, _RANGES)
        return factorize(y.tolist())[0]  # Sorting a long column of text would take seconds.


def row_errors(band: Band, y: Array) -> Array:
    """Two columns: each row's clean error, and its worst."""
    return np.column_stack([np.abs(band.value - y), band.worst_error(y)])


def _subjects(split_by: Any, rows: int) -> Array:
    """A number for each row's value of `split_by`."""
    values = np.asarray(split_by)
    if values.shape != (rows,):
        raise ValueError(
            f"split_by needs one value for each of the {rows:,} rows, and has shape {values.shape}."
        )
    index, distinct = factorize(values.tolist())
    if any(map(is_gap, distinct)):
        raise ValueError("split_by has missing values. Fill them in, or drop those rows.")
    return index
