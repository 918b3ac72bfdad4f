"""From a table of any length to its attacked copy, in constant memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data.tables import as_table
from filtrun.files.headers import distinct_names
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import ModelReader, Rows
from filtrun.files.writing import write_csv
from filtrun.jobs.predicting import label_text
from filtrun.models.label_predictor import ScorePredictor
from filtrun.progress import Progress, silent
from filtrun.threat.enforcement import Attack

_ANSWERS = ("label_before", "label_after", "changed")


@dataclass(eq=False)
class Attacked:
    """What `attack_file` did. Each count is by class, of the label before the attack.

    Attributes
    ----------
    rows : ndarray
        The rows that were read.
    safe : ndarray
        Those whose radius is at least the budget.
    moved : ndarray
        Those whose label the attack moved.
    remarks : list of str
        What the user should be told of the reading.
    """

    rows: Array
    safe: Array
    moved: Array
    remarks: list[str] = field(default_factory=list)


def attack_file(
    model: ScorePredictor,
    data: Place,
    output: Place,
    budget: int,
    options: ReadOptions | None = None,
    progress: Progress = silent,
) -> Attacked:
    """Write `data` after the model's own attack, with the labels and the count of changed units.

    Parameters
    ----------
    model : ScorePredictor
        A fitted classifier.
    data, output : str or path
        The table to read and the file to write. "-" is standard input or output.
    budget : int
        The most units to change in a row.
    options : ReadOptions, optional
        How to read `data`.
    progress : callable
        Is told the share of the file that is done.

    Returns
    -------
    Attacked
    """
    if budget > len(model.units_):
        raise ValueError(
            f"The budget is {model.threat_.describe(budget)}. Give {len(model.units_)} or less."
        )
    reader = ModelReader(model, data, options)
    done = Attacked(*np.zeros((3, len(model.classes_)), int))

    def by_class(labels: Array) -> Array:
        return np.bincount(model.classes_.searchsorted(labels), minlength=len(model.classes_))

    def attacked() -> Iterator[pl.DataFrame]:
        for batch in reader:
            if not len(batch.table):
                raise ValueError(f"{reader.name} has no rows.")
            rows = Rows(batch.table.frame(), batch.others, model.schema_.names is not None)
            before = model.certify(rows.X)
            hit = model.attack(rows.X, budget)
            done.rows += by_class(before.label)
            done.safe += by_class(before.label[before.radius >= budget])
            done.moved += by_class(before.label[hit.success])
            changed = np.count_nonzero(model.units_.total(hit.changed), axis=1)
            answers = label_text(model, before.label), label_text(model, hit.label), changed
            cells = _attacked_features(model, rows, hit).to_dict() | rows.others.to_dict()
            added = dict(zip(distinct_names(_ANSWERS, reader.columns), answers, strict=True))
            yield pl.DataFrame({name: cells[name] for name in reader.columns} | added)
            progress(batch.share, f"{done.rows.sum():,} rows")

    numeric = set(compress(model.schema_.labels, ~model.schema_.categorical))
    write_csv(attacked(), output, spelled_numbers=numeric)
    done.remarks = reader.remarks
    return done


def _attacked_features(model: ScorePredictor, rows: Rows, hit: Attack) -> pl.DataFrame:
    """The features after the attack, as text that the model reads back to the same values."""
    features = hit.X
    if not rows.named:
        at_rows, at_columns = np.nonzero(hit.changed)
        values = model.schema_.encode(as_table(hit.X))[at_rows, at_columns]
        edits = model.schema_.edits(at_rows, at_columns, values)
        features = as_table(rows.features).edited(edits)
    numbers = pl.selectors.float().fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if model.file_form_ and model.file_form_.decimal == ",":
        # This model could take 1.234 for a thousand and more, and cannot misread 1.2340.
        numbers = numbers.str.replace(r"\.[0-9]{3}$", "${0}0")
    return features.with_columns(numbers)
