"""From a table of any length to its answers, or to its attacked copy, in constant memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data.batching import one_ahead
from filtrun.data.tables import Table, as_table
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import Batch, ModelReader, Rows
from filtrun.files.sources import distinct_names, folded
from filtrun.files.writing import write_csv
from filtrun.models.label_predictor import ScorePredictor
from filtrun.models.results import Band, Certificate
from filtrun.models.value_predictor import ValuePredictor
from filtrun.progress import Progress, silent
from filtrun.suspects.detector import Suspects
from filtrun.threat.enforcement import Attack

T = TypeVar("T")

_ANSWERS = ("label_before", "label_after", "changed")


class _Answers(NamedTuple):
    """What a model says of a batch, and the columns that it adds to the output."""

    certificate: Certificate
    columns: dict[str, pl.Series]
    suspects: Suspects | None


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
    with_suspects : int
        The rows with a flagged unit, if suspects were asked for.
    flags : Counter
        For each unit that was flagged, the number of rows in which it was.
    tops : Counter
        For each unit, the number of rows in which it had the highest score, flagged or not.
    remarks : list of str
        What the user should be told of the reading.
    """

    rows: int = 0
    certified: int = 0
    with_lost_cells: int = 0
    without_guarantee: int = 0
    with_suspects: int = 0
    flags: Counter[str] = field(default_factory=Counter)
    tops: Counter[str] = field(default_factory=Counter)
    remarks: list[str] = field(default_factory=list)

    def count(self, certificate: Certificate, budget: int) -> None:
        """Add some rows' answers."""
        lost = certificate.lost > 0
        self.rows += len(certificate)
        self.certified += int(np.sum(certificate.radius >= budget))
        self.with_lost_cells += int(np.sum(lost))
        self.without_guarantee += int(np.sum(lost & (certificate.radius == 0)))

    def count_suspects(self, found: Suspects) -> None:
        """Add some rows' flags, and their highest scores."""
        self.with_suspects += int(np.count_nonzero(found.flagged.any(axis=1)))
        flags = np.count_nonzero(found.flagged, axis=0)
        tops = np.bincount(found.score.argmax(axis=1)) if found.units else flags
        for counter, by_unit in ((self.flags, flags), (self.tops, tops)):
            for unit in np.flatnonzero(by_unit).tolist():
                counter[found.units[unit]] += int(by_unit[unit])


def predict_file(
    model: ScorePredictor,
    data: Place,
    output: Place | None,
    options: ReadOptions | None = None,
    progress: Progress = silent,
    *,
    probabilities: bool = False,
    suspects: bool = False,
) -> Predicted:
    """Write a row for each row of `data`: the columns that are not features, label and radius.

    Parameters
    ----------
    model : ScorePredictor
        A fitted classifier.
    data, output : str or path
        The table to read and the file to write. "-" is standard input or output.
    options : ReadOptions, optional
        How to read `data`.
    progress : callable
        Is told the share of the file that is done.
    probabilities : bool
        Whether to add a column with each class's probability.
    suspects : bool
        Whether to add a column with each row's flagged units.

    Returns
    -------
    Predicted
    """
    reader = ModelReader(model, data, options)
    done = Predicted()

    def work(table: Table) -> _Answers:
        certificate = _certificate(model, table)
        columns = {
            "label": _label_text(model, certificate.label),
            "radius": pl.Series(certificate.radius),
        }
        if probabilities:
            columns |= _probability_columns(model, table)
        found = model.suspects(table) if suspects and len(table) else None
        if suspects:
            columns["suspects"] = _flagged_text(found)
        return _Answers(certificate, columns, found)

    def frames() -> Iterator[pl.DataFrame]:
        for batch, answers in _answered(work, reader):
            done.count(answers.certificate, model.budget_)
            if answers.suspects is not None:
                done.count_suspects(answers.suspects)
            yield pl.DataFrame(_carried(batch.others, answers.columns) | answers.columns)
            progress(batch.share, f"{done.rows:,} rows")

    write_csv(frames(), output)
    done.remarks = reader.remarks
    return done


def predict_bands(
    model: ValuePredictor,
    data: Place,
    output: Place | None,
    options: ReadOptions | None = None,
    progress: Progress = silent,
) -> Predicted:
    """Write a row for each row of `data`: the columns that are not features, value, low and high.

    The arguments are those of `predict_file`. Only `rows` and `remarks` of the result are set.
    """
    reader = ModelReader(model, data, options)
    done = Predicted()

    def work(table: Table) -> dict[str, pl.Series]:
        band = model.certify(table) if len(table) else Band(*np.zeros((3, 0)))
        return {name: pl.Series(getattr(band, name)) for name in ("value", "low", "high")}

    def frames() -> Iterator[pl.DataFrame]:
        for batch, columns in _answered(work, reader):
            done.rows += len(batch.table)
            yield pl.DataFrame(_carried(batch.others, columns) | columns)
            progress(batch.share, f"{done.rows:,} rows")

    write_csv(frames(), output)
    done.remarks = reader.remarks
    return done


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
            answers = _label_text(model, before.label), _label_text(model, hit.label), changed
            cells = _attacked_features(model, rows, hit).to_dict() | rows.others.to_dict()
            added = dict(zip(distinct_names(_ANSWERS, reader.columns), answers, strict=True))
            yield pl.DataFrame({name: cells[name] for name in reader.columns} | added)
            progress(batch.share, f"{done.rows.sum():,} rows")

    numeric = set(compress(model.schema_.labels, ~model.schema_.categorical))
    write_csv(attacked(), output, spelled_numbers=numeric)
    done.remarks = reader.remarks
    return done


def _label_text(model: ScorePredictor, labels: Array) -> pl.Series:
    """Some of a model's labels, as text."""
    names = pl.Series([str(label) for label in model.classes_.tolist()])
    return names.gather(model.classes_.searchsorted(labels))


def _answered(work: Callable[[Table], T], batches: Iterable[Batch]) -> Iterator[tuple[Batch, T]]:
    """Each batch's answers, which a thread works out while the next batch is read.

    Reading ahead also lets a short file fail before any of it has been answered.
    """

    def answer(batch: Batch) -> tuple[Batch, T]:
        return batch, work(batch.table)

    return one_ahead(answer, batches)


def _certificate(model: ScorePredictor, table: Table) -> Certificate:
    if len(table):
        return model.certify(table)
    return Certificate(model.classes_[:0], np.zeros(0, int), np.zeros(0, int))


def _probability_columns(model: ScorePredictor, table: Table) -> dict[str, pl.Series]:
    shares = model.predict_proba(table) if len(table) else np.zeros((0, len(model.classes_)))
    # Single precision prints in half the digits, and is far finer than any calibration.
    return {
        f"probability_{label}": pl.Series(column, dtype=pl.Float32)
        for label, column in zip(model.classes_.tolist(), shares.T, strict=True)
    }


def _flagged_text(found: Suspects | None) -> pl.Series:
    """Each row's flagged units, with the likeliest culprit first. None stands for no rows."""
    text = pl.Series(dtype=pl.String)
    if found is None:
        return text
    text = text.extend_constant(None, len(found.flagged))
    rows, units = np.nonzero(found.flagged)
    names = pl.Series(found.units, dtype=pl.String).gather(units)
    flags = pl.DataFrame({"row": rows, "unit": names, "score": found.score[rows, units]})
    in_order = flags.sort("score", descending=True, maintain_order=True)
    by_row = in_order.group_by("row").agg(pl.col("unit").str.join("; "))
    return text.scatter(by_row["row"], by_row["unit"])


def _carried(others: pl.DataFrame, answers: Iterable[str]) -> dict[str, pl.Series]:
    """The columns that are not features, under names that leave room for the answers."""
    taken = set(map(folded, answers))
    names = (f"input_{name}" if folded(name) in taken else name for name in others.columns)
    return dict(zip(distinct_names(names), others, strict=True))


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
