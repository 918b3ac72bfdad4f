"""From a table of any length to its labels and radii, in constant memory."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from filtrun.classifiers.base import CertifiedClassifier
from filtrun.files.headers import distinct_names, folded
from filtrun.files.options import ReadOptions
from filtrun.files.reading import ModelReader, Rows
from filtrun.files.writing import write_csv
from filtrun.workflows.choosing import Progress, silent

_ANSWERS = ("label", "radius")


@dataclass(frozen=True)
class Predicted:
    """What `predict_file` did."""

    rows: int
    certified: int  # rows whose radius is at least the model's budget
    remarks: list[str]


def predict_file(
    model: CertifiedClassifier,
    data: str | os.PathLike[str],
    output: str | os.PathLike[str] | None,
    options: ReadOptions | None = None,
    progress: Progress = silent,
) -> Predicted:
    """Write a row for each row of `data`: the columns that are not features, label and radius."""
    reader, done, certified = ModelReader(model, data, options), 0, 0

    def answered() -> Iterator[pl.DataFrame]:
        nonlocal done, certified
        for rows in reader:
            frame = _answers(model, rows)
            done += frame.height
            certified += int((frame["radius"] >= model.budget_).sum())
            yield frame
            progress(rows.share, f"{done:,} rows")

    write_csv(answered(), output)
    return Predicted(done, certified, reader.remarks)


def _answers(model: CertifiedClassifier, rows: Rows) -> pl.DataFrame:
    names = pl.Series("label", [str(each) for each in model.classes_.tolist()])
    if rows.features.height:
        certificate = model.certify(rows.X)
        label = names.gather(model.classes_.searchsorted(certificate.label))
        answers = [label, pl.Series("radius", certificate.radius)]
    else:
        answers = [names.clear(), pl.Series("radius", dtype=pl.Int64)]
    carried = (f"input_{c}" if folded(c) in _ANSWERS else c for c in rows.others.columns)
    renamed = zip(rows.others, distinct_names(carried), strict=True)
    return pl.DataFrame([*(column.alias(name) for column, name in renamed), *answers])
