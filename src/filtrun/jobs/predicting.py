"""From a table of any length to its labels and radii, in constant memory."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise

import polars as pl

from filtrun.files.headers import distinct_names, folded
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import Batch, ModelReader
from filtrun.files.writing import write_csv
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.progress import Progress, silent

_ANSWERS = ("label", "radius")


@dataclass(frozen=True)
class Predicted:
    """What `predict_file` did."""

    rows: int
    certified: int  # rows whose radius is at least the model's budget
    remarks: list[str]


def predict_file(
    model: CertifiedClassifier,
    data: Place,
    output: Place | None,
    options: ReadOptions | None = None,
    progress: Progress = silent,
) -> Predicted:
    """Write a row for each row of `data`: the columns that are not features, label and radius."""
    reader, done, certified = ModelReader(model, data, options), 0, 0

    def answered() -> Iterator[pl.DataFrame]:
        nonlocal done, certified
        for batch, frame in _overlapped(model, reader.batches()):
            done += frame.height
            certified += int((frame["radius"] >= model.budget_).sum())
            yield frame
            progress(batch.share, f"{done:,} rows")

    write_csv(answered(), output)
    return Predicted(done, certified, reader.remarks)


def _overlapped(
    model: CertifiedClassifier, batches: Iterable[Batch]
) -> Iterator[tuple[Batch, pl.DataFrame]]:
    """Each batch's answers, which a thread works out while the next batch is read."""
    with ThreadPoolExecutor(1) as pool:
        jobs = ((batch, pool.submit(_answers, model, batch)) for batch in batches)
        for job, _ in pairwise(chain(jobs, [None])):
            assert job is not None
            yield job[0], job[1].result()


def _answers(model: CertifiedClassifier, batch: Batch) -> pl.DataFrame:
    names = pl.Series("label", [str(each) for each in model.classes_.tolist()])
    if len(batch.table):
        certificate = model.certify(batch.table)
        label = names.gather(model.classes_.searchsorted(certificate.label))
        answers = [label, pl.Series("radius", certificate.radius)]
    else:
        answers = [names.clear(), pl.Series("radius", dtype=pl.Int64)]
    carried = (f"input_{c}" if folded(c) in _ANSWERS else c for c in batch.others.columns)
    renamed = zip(batch.others, distinct_names(carried), strict=True)
    return pl.DataFrame([*(column.alias(name) for column, name in renamed), *answers])
