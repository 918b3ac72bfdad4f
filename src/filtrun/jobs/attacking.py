"""From a table of any length to its attacked copy, in constant memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data.frames import as_table
from filtrun.files.headers import distinct_names
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import ModelReader, Rows
from filtrun.files.writing import write_csv
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.progress import Progress, silent
from filtrun.threat.enforcement import Attack

_ANSWERS = ("label_before", "label_after", "changed")


@dataclass(frozen=True, eq=False)
class Attacked:
    """What `attack_file` did. Each count is by class, of the label before the attack."""

    rows: Array
    safe: Array  # rows whose radius is at least the budget
    moved: Array
    remarks: list[str]


def attack_file(
    model: CertifiedClassifier,
    data: Place,
    output: Place,
    budget: int,
    options: ReadOptions | None = None,
    progress: Progress = silent,
) -> Attacked:
    """Write `data` after the model's own attack, with the labels and the count of changed units."""
    if budget > len(model.units_):
        raise ValueError(
            f"The budget is {model.units_.describe(budget)}. Give {len(model.units_)} or less."
        )
    reader, counts = ModelReader(model, data, options), np.zeros((3, len(model.classes_)), int)

    def attacked() -> Iterator[pl.DataFrame]:
        for rows in reader:
            if not rows.features.height:
                continue
            proof, hit = model.certify(rows.X), model.attack(rows.X, budget)
            before = model.classes_.searchsorted(proof.label)
            for i, labels in enumerate(
                [before, before[proof.radius >= budget], before[hit.success]]
            ):
                counts[i] += np.bincount(labels, minlength=len(model.classes_))
            yield _frame(model, rows, before, hit)
            progress(rows.share, f"{counts[0].sum():,} rows")
        if not counts.any():
            raise ValueError(f"{reader.name} has no rows.")

    write_csv(attacked(), output)
    return Attacked(counts[0], counts[1], counts[2], reader.remarks)


def _frame(model: CertifiedClassifier, rows: Rows, before: Array, hit: Attack) -> pl.DataFrame:
    """The file's columns in their order, and then the answers."""
    features = hit.X
    if not rows.named:
        at = np.nonzero(hit.changed)
        values = model.schema_.encode(as_table(hit.X))[at]
        features = as_table(rows.features).edited(model.schema_.edits(at[0], at[1], values))
    numbers = pl.selectors.float().fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if model.file_form_ and model.file_form_.decimal == ",":
        # This model could take 1.234 for a thousand and more, and cannot misread 1.2340.
        numbers = numbers.str.replace(r"\.[0-9]{3}$", "${0}0")
    columns = features.with_columns(numbers).to_dict() | rows.others.to_dict()
    names = pl.Series([str(each) for each in model.classes_.tolist()])
    labels = names.gather(before), names.gather(model.classes_.searchsorted(hit.label))
    answers = *labels, pl.Series(np.count_nonzero(model.units_.total(hit.changed), axis=1))
    added = dict(zip(distinct_names(_ANSWERS, rows.columns), answers, strict=True))
    return pl.DataFrame({name: columns[name] for name in rows.columns} | added)
