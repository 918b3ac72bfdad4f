"""From a table of any length to its labels and radii, in constant memory."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.files.headers import distinct_names, folded
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import Batch, ModelReader
from filtrun.files.writing import write_csv
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.results import Certificate
from filtrun.progress import Progress, silent

_ANSWERS = ("label", "radius")


@dataclass
class Predicted:
    """What `predict_file` did.

    Attributes
    ----------
    rows : int
        The rows that were answered.
    certified : int
        Those whose radius is at least the model's budget.
    with_lost_cells : int
        Those with a missing or unreadable cell where training almost never saw one.
    without_guarantee : int
        The rows with lost cells whose radius is 0.
    remarks : list of str
        What the user should be told of the reading.
    """

    rows: int = 0
    certified: int = 0
    with_lost_cells: int = 0
    without_guarantee: int = 0
    remarks: list[str] = field(default_factory=list)

    def count(self, certificate: Certificate, budget: int) -> None:
        """Add some rows' answers."""
        lost = certificate.lost > 0
        self.rows += len(certificate)
        self.certified += int(np.sum(certificate.radius >= budget))
        self.with_lost_cells += int(np.sum(lost))
        self.without_guarantee += int(np.sum(lost & (certificate.radius == 0)))


def predict_file(
    model: CertifiedClassifier,
    data: Place,
    output: Place | None,
    options: ReadOptions | None = None,
    progress: Progress = silent,
) -> Predicted:
    """Write a row for each row of `data`: the columns that are not features, label and radius.

    Parameters
    ----------
    model : CertifiedClassifier
        A fitted classifier.
    data, output : str or path
        The table to read and the file to write. "-" is standard input or output.
    options : ReadOptions, optional
        How to read `data`.
    progress : callable
        Is told the share of the file that is done.

    Returns
    -------
    Predicted
    """
    reader = ModelReader(model, data, options)
    done = Predicted()

    def answered() -> Iterator[pl.DataFrame]:
        for batch, certificate in _certified(model, reader):
            done.count(certificate, model.budget_)
            label = label_text(model, certificate.label)
            answers = {"label": label, "radius": pl.Series(certificate.radius)}
            yield pl.DataFrame(_carried(batch.others) | answers)
            progress(batch.share, f"{done.rows:,} rows")

    write_csv(answered(), output)
    done.remarks = reader.remarks
    return done


def label_text(model: CertifiedClassifier, labels: Array) -> pl.Series:
    """Some of a model's labels, as text."""
    names = pl.Series([str(label) for label in model.classes_.tolist()])
    return names.gather(model.classes_.searchsorted(labels))


def _certified(
    model: CertifiedClassifier, batches: Iterable[Batch]
) -> Iterator[tuple[Batch, Certificate]]:
    """Each batch's certificate, which a thread works out while the next batch is read.

    Reading ahead also lets a short file fail before any of it has been answered.
    """

    def certify(batch: Batch) -> tuple[Batch, Certificate]:
        if len(batch.table):
            return batch, model.certify(batch.table)
        return batch, Certificate(model.classes_[:0], np.zeros(0, int), np.zeros(0, int))

    with ThreadPoolExecutor(1) as pool:
        jobs = (pool.submit(certify, batch) for batch in batches)
        running = next(jobs)
        for following in jobs:
            yield running.result()
            running = following
        yield running.result()


def _carried(others: pl.DataFrame) -> dict[str, pl.Series]:
    """The columns that are not features, under names that leave room for the answers."""
    names = (f"input_{name}" if folded(name) in _ANSWERS else name for name in others.columns)
    return dict(zip(distinct_names(names), others, strict=True))
