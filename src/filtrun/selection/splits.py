"""Labelled rows, and the ways to hold some of them out so that they stand for new rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.cells import is_gap
from filtrun.data.schema import Schema
from filtrun.data.tables import Table, as_table, factorize
from filtrun.data.targets import checked_weights
from filtrun.data.training_rows import kin_folds
from filtrun.evidence.kernels.scores import hash_rows
from filtrun.selection.figures import Sample
from filtrun.task import Losses, Task

# A class is cut into this many stretches. More and shorter ones would flatter the model, since
# more of the held-out rows would have close neighbours in training.
FOLDS = 5
# Each half of the held-out rows has this many stretches of each class, so that both span them.
_STRETCHES_A_HALF = 5
# A row is no copy if independent columns would put it in a table this often.
_BY_CHANCE = 0.5
# The frequencies of values are counted in about this many cells, and at least this many rows.
_SAMPLE_CELLS = 2**22
_FEWEST_ROWS = 64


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
    sample : Sample
        The targets, weights and subjects, and which rows are copies.
    task : Task
        The kind of target.
    """

    table: Table
    sample: Sample
    task: Task

    @classmethod
    def of(
        cls, X: Any, y: Any, task: Task, sample_weight: Any = None, split_by: Any = None
    ) -> Self:
        """Check the rows, and find their copies. A row of weight 0 is left out."""
        table = as_table(X)
        targets = task.targets(y, len(table))
        weight = checked_weights(1 if sample_weight is None else sample_weight, len(table))
        kept = np.flatnonzero(weight)
        subject = None if split_by is None else _subjects(split_by, len(table))[kept]
        if len(kept) < len(table):
            table = table.take(kept)
        return cls(table, Sample(targets[kept], weight[kept], originals(table), subject), task)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def copies(self) -> int:
        """How many rows are copies of an earlier one."""
        return int(np.count_nonzero(self.sample.original != np.arange(len(self))))

    def partitions(self, seed: int = 0) -> list[Partition]:
        """Up to `FOLDS` ways to hold rows out, with no row judged twice. The seed picks the first.

        Each holds out some subjects, or else a stretch of each class. No judged row has a copy
        among the fitted ones.
        """
        original = self.sample.original
        subject = self.sample.subject
        kin = original if subject is None else subject
        fold = kin_folds(self.task.strata(self.sample.y), kin, FOLDS)
        found = []
        for held in np.roll(np.arange(FOLDS), -(seed % FOLDS)):
            fitted = np.flatnonzero(fold != held)
            judged = np.flatnonzero(~np.isin(original, original[fitted]))
            if len(judged):
                found.append(Partition(fitted, judged))
        if not found and subject is not None:
            raise ValueError(
                "No value of the column to split by can be held out: each has all the rows of "
                "some class, or only copies of other rows. Split by a column with more values."
            )
        return found

    def held_out(self, partitions: Sequence[Partition]) -> Sample:
        """The judged rows of one partition after another, each with the number of its own."""
        sizes = [len(each.judged) for each in partitions]
        part = np.repeat(np.arange(len(partitions)), sizes)
        return replace(self.sample.take(judged_rows(partitions)), part=part)

    def halves(self, partitions: Sequence[Partition]) -> Array:
        """The mask of about half of the judged rows of each class, with all of their copies."""
        # In the table's order, so that the halves do not depend on which part comes first.
        rows = judged_rows(partitions)
        order = np.argsort(rows)
        sample = self.sample.take(rows[order])
        half = kin_folds(self.task.strata(sample.y), sample.original, 2, _STRETCHES_A_HALF)
        return (half == 1)[np.argsort(order)]

    def training(self, rows: Array | None = None) -> tuple[Table, Array, Array | None]:
        """The arguments of `fit` for some rows, or for all. The weights are None if each is 1."""
        table = self.table if rows is None else self.table.take(rows)
        sample = self.sample if rows is None else self.sample.take(rows)
        return table, sample.y, None if (sample.weight == 1).all() else sample.weight

    def trial(self, model: Any, partition: Partition) -> Losses:
        """Fit a model that will not be kept on a partition, and judge it at its budget."""
        fitted, judged = partition
        model._learns_suspects = False
        with warnings.catch_warnings():
            # Nobody keeps this model, and its figures show what it would warn of.
            warnings.simplefilter("ignore", UserWarning)
            model.fit(*self.training(fitted))
        certified = model.certify(self.table.take(judged))
        return self.task.losses(certified, self.sample.y[judged], model.budget_)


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


def originals(table: Table) -> Array:
    """For each row, the place of the first row that it is a copy of, or else its own.

    Copies have the same features, whatever their labels. But a table of a few coarse columns
    repeats its rows by chance, and so will the rows to come. Those are not counted as copies.
    """
    schema = Schema.infer(table)
    hashes = np.ones(len(table), np.uint64)
    for part, tile in schema.tiles(table):
        hash_rows(tile, hashes[part])
    _, first, which, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    is_copied = counts > 1
    if is_copied.any():
        is_copied &= len(first) * _chances(table, schema, first, counts) < _BY_CHANCE
    return np.where(is_copied[which], first[which], np.arange(len(table)))


def _chances(table: Table, schema: Schema, distinct: Array, counts: Array) -> Array:
    """The chance of each distinct row, if the columns were independent.

    Only the most repeated rows are looked at, as many as fit in memory. The others get 0.
    """
    most = max(_SAMPLE_CELLS // table.width, _FEWEST_ROWS)
    commonest = np.argsort(-counts, kind="stable")[:most]
    share = counts[commonest] / counts[commonest].sum()
    chance = np.ones(len(commonest))
    for column in schema.sample(table, distinct[commonest]).T:
        _, value = np.unique(column, return_inverse=True)
        chance *= np.bincount(value, share)[value]
        if len(distinct) * chance.max() < _BY_CHANCE:
            break
    chances = np.zeros(len(distinct))
    chances[commonest] = chance
    return chances
