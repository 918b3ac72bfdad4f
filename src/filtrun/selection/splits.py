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
from filtrun.task import REGRESSION, Losses, Task
from filtrun.windows.estimator import Windowed
from filtrun.windows.features import Windows, require_settled
from filtrun.windows.runs import History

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


class Log(NamedTuple):
    """The log that some labelled rows are windows of.

    Attributes
    ----------
    windows : Windows
        A window for each of its rows, with a label or without.
    places : ndarray of int
        Each labelled row's place among those.
    smooth : int
        How many of a run's last answers make each one.
    """

    windows: Windows
    places: Array
    smooth: int

    def behind(self, rows: Array) -> Array:
        """The places of all windows that have a say in the answers for some labelled rows."""
        in_runs, places = History(self.smooth).extend(
            np.arange(len(self.windows)), self.windows.runs
        )
        ends, depths = places[self.places[rows]].T
        begun = np.bincount(ends + 1 - depths, minlength=len(in_runs) + 1)
        ended = np.bincount(ends + 1, minlength=len(in_runs) + 1)
        return np.sort(in_runs[np.cumsum(begun - ended)[:-1] > 0])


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
    log : Log or None
        If the rows are windows, where they are from.
    """

    table: Table
    sample: Sample
    task: Task
    log: Log | None = None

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

    @classmethod
    def of_log(
        cls, log: Log, y: Any, task: Task, sample_weight: Any = None, split_by: Any = None
    ) -> Self:
        """`of` for the labelled rows of a log. Those that are not `settled` are left out."""
        weight = checked_weights(1 if sample_weight is None else sample_weight, len(log.places))
        weight = weight * log.windows.settled(log.smooth, task is REGRESSION)[log.places]
        require_settled(weight > 0, log.windows, log.smooth, "row with a label")
        rows = cls.of(log.windows.take(log.places), y, task, weight, split_by)
        return replace(rows, log=log._replace(places=log.places[weight > 0]))

    def __len__(self) -> int:
        return len(self.table)

    @property
    def copies(self) -> int:
        """How many rows are copies of an earlier one."""
        return int(np.count_nonzero(self.sample.original != np.arange(len(self))))

    def partitions(self, seed: int = 0) -> list[Partition]:
        """Up to `FOLDS` ways to hold rows out, with no row judged twice. The seed picks the first.

        Each holds out some subjects, or else a stretch of each class. No judged row has a copy
        among the fitted ones, or shares a reading with one.
        """
        original = self.sample.original
        subject = self.sample.subject
        kin = original if subject is None else subject
        fold = kin_folds(self.task.strata(self.sample.y), kin, FOLDS)
        found = []
        for held in np.roll(np.arange(FOLDS), -(seed % FOLDS)):
            fitted = np.flatnonzero(fold != held)
            judged = np.flatnonzero(~np.isin(original, original[fitted]))
            if self.log is not None:
                is_near = self.log.windows.share_readings_with(self.log.behind(judged))
                fitted = fitted[~is_near[self.log.places[fitted]]]
            if len(judged) and len(fitted):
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

    def suited(self, model: Any) -> Any:
        """An unfitted model as it can take these rows: within `Windowed`, if they are windows."""
        if self.log is None:
            return model
        return Windowed(model, self.log.windows.windowing.length, self.log.smooth)

    def fit(self, model: Any, rows: Array | None = None) -> Any:
        """A model, once it is fitted on some rows or on all."""
        table, y, weight = self.training(rows)
        return model.fit(table, y, sample_weight=weight)

    def losses(self, model: Any, rows: Array) -> Losses:
        """How a fitted model does on some rows, at its budget."""
        if self.log is None:
            certified = model.certify(self.table.take(rows))
        else:
            needed = self.log.behind(rows)
            found = model.certify(self.log.windows.take(needed))
            certified = found.take(needed.searchsorted(self.log.places[rows]))
        return self.task.losses(certified, self.sample.y[rows], model.budget_)

    def trial(self, model: Any, partition: Partition) -> Losses:
        """Fit a model that will not be kept on a partition, and judge it at its budget."""
        model._learns_suspects = False
        with warnings.catch_warnings():
            # Nobody keeps this model, and its figures show what it would warn of.
            warnings.simplefilter("ignore", UserWarning)
            self.fit(model, partition.fitted)
        return self.losses(model, partition.judged)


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
