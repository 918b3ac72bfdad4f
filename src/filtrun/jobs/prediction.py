"""From a table of any length to its answers, or to its attacked copy, in constant memory."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data.batching import one_ahead
from filtrun.data.cells import spelled
from filtrun.data.tables import Distinct, Edit, Table, as_table, factorize
from filtrun.erasure.rule import ErasureRule, overrulings
from filtrun.files.logs import LogReader
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import Batch, DecodedTable, ModelReader, Rows
from filtrun.files.sources import distinct_names, folded
from filtrun.files.writing import write_csv
from filtrun.models.label_predictor import ScorePredictor
from filtrun.models.predictor import Predictor
from filtrun.models.results import Band, Certificate
from filtrun.models.value_predictor import ValuePredictor
from filtrun.progress import Progress, silent
from filtrun.registry import is_detector
from filtrun.threat.enforcement import Attack
from filtrun.threat.threat_model import Threat
from filtrun.windows.predictor import WindowedPredictor, unwindowed

STATUSES = ("normal", "check sensor", "alarm")
_ANSWERS = ("label_before", "label_after", "changed")
# A slow model gets up to so many rows at a time, so that progress shows and Ctrl-C is heard. One
# that takes threads needs more, to fill them.
_SLOW_ROWS = 256
_SLOW_ROWS_IN_THREADS = 4096
_SLOW_ROWS_TO_ATTACK = 64


@dataclass
class Predicted:
    """What `predict_file` did. For a regressor, the counts of radii and suspects stay 0.

    Attributes
    ----------
    rows : int
        The rows that were answered.
    torn : int
        Those that stand for torn lines.
    certified : int
        Those whose radius is at least the model's budget.
    with_lost_cells : int
        Those with a missing or unreadable cell where training almost never saw one.
    without_guarantee : int
        The rows with lost cells whose radius is 0.
    overruled : int or None
        The rows in which the rule overruled a wrapped model, or None if there is no such model.
    with_suspects : int
        The rows with a flagged unit, if suspects were asked for.
    flags : Counter
        For each unit that was flagged, the number of rows in which it was.
    tops : Counter
        For each unit, the number of rows in which it had the highest score, flagged or not.
    statuses : Counter
        For a detector, the number of rows with each of `STATUSES`.
    remarks : list of str
        What the user should be told of the reading.
    """

    rows: int = 0
    torn: int = 0
    certified: int = 0
    with_lost_cells: int = 0
    without_guarantee: int = 0
    overruled: int | None = None
    with_suspects: int = 0
    flags: Counter[str] = field(default_factory=Counter)
    tops: Counter[str] = field(default_factory=Counter)
    statuses: Counter[str] = field(default_factory=Counter)
    remarks: list[str] = field(default_factory=list)


def predict_file(
    model: Any,
    data: Place,
    output: Place | None,
    options: ReadOptions | None = None,
    progress: Progress = silent,
    *,
    probabilities: bool = False,
    suspects: bool = False,
    keep_going: bool = False,
) -> Predicted:
    """Write a row for each row of `data`: the columns that are not features, and the answer.

    A pipe's rows are answered as they come. The rows above a malformed one are always written.

    Parameters
    ----------
    model : Predictor
        A classifier, which answers with label and radius, or a regressor: value, low and high.
        One that wraps a model adds model_said and to_blame, in the rows where it overrules that.
        A detector adds status and suspects.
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
    keep_going : bool
        Whether a torn line gets an answer without a guarantee, instead of raising an error.

    Returns
    -------
    Predicted
    """
    reader = ModelReader(model, data, options, live=True, keep_going=keep_going)
    log = LogReader(model, str(data)) if isinstance(model, WindowedPredictor) else None
    done = Predicted()

    def answered(batch: Batch) -> tuple[pl.DataFrame, float | None]:
        """The output for a batch. One thread calls this, for each batch in turn."""
        done.torn += int(batch.torn.sum())
        table: Table = batch.table
        torn = batch.torn
        is_judged = np.ones(len(table), bool)
        if log is not None and len(table):
            table = log.windows(table, batch.others)
            torn = log.in_doubt(table.runs, torn)
            is_judged = table.is_full
        if not hasattr(model, "classes_"):
            columns = _band_columns(model, table, torn)
        else:
            columns = _label_columns(model, table, torn, done)
            if probabilities:
                columns |= _probability_columns(model, table)
            if is_detector(model):
                named = _suspect_column(model, table, done)
                columns["status"] = _status_column(columns["label"], named, is_judged, done)
                columns["suspects"] = named
            elif suspects:
                columns["suspects"] = _suspect_column(model, table, done)
        if isinstance(model.rule_, ErasureRule) and model.rule_.wraps:
            columns |= _overruling_columns(model, table, done)
        return pl.DataFrame(_carried(batch.others, columns) | columns), batch.share

    def frames() -> Iterator[pl.DataFrame]:
        rows = _SLOW_ROWS_IN_THREADS if model.rule_.takes_threads else _SLOW_ROWS
        for frame, share in filter(None, one_ahead(answered, _batches(reader, model, rows))):
            done.rows += frame.height
            yield frame
            progress(share, f"{done.rows:,} rows")

    write_csv(frames(), output, keep_rows=True, live=reader.live)
    done.remarks = reader.remarks + (log.remarks if log else [])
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

    def facts(self, threat: Threat, classes: Array) -> dict[str, Any]:
        """The threat, and the counts in the classes that it attacks, in the types of JSON."""
        attacked = np.flatnonzero(threat.exposes(classes))
        counts = {"rows": self.rows, "safe": self.safe, "moved": self.moved}
        return {
            "budget": threat.budget,
            "units": len(threat.units),
            "unit": threat.units.noun,
            "threat": threat.describe(),
            "protect": None if threat.protect is None else str(threat.protect),
            **{name: int(count[attacked].sum()) for name, count in counts.items()},
            "classes": [
                {"class": str(classes[i])} | {name: int(count[i]) for name, count in counts.items()}
                for i in attacked
            ],
        }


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

    def attacked(batch: Batch) -> tuple[pl.DataFrame, float | None]:
        """The output for a batch. One thread calls this, for each batch in turn."""
        if not len(batch.table):
            raise ValueError(f"{reader.name} has no rows.")
        before = model.certify(batch.table)
        hit, features = _attacked_features(model, batch, budget)
        done.rows += by_class(before.label)
        done.safe += by_class(before.label[before.radius >= budget])
        done.moved += by_class(before.label[hit.success])
        changed = np.bincount(hit.changes.units_touched(model.units_)[0], minlength=len(hit.label))
        answers = _label_text(model, before.label), _label_text(model, hit.label), changed
        cells = _for_reading_back(model, features).to_dict() | batch.others.to_dict()
        added = dict(zip(distinct_names(_ANSWERS, reader.columns), answers, strict=True))
        return pl.DataFrame({name: cells[name] for name in reader.columns} | added), batch.share

    def frames() -> Iterator[pl.DataFrame]:
        rows = 0
        batches = _batches(reader, model, _SLOW_ROWS_TO_ATTACK)
        for frame, share in filter(None, one_ahead(attacked, batches)):
            rows += frame.height
            yield frame
            progress(share, f"{rows:,} rows")

    numeric = set(compress(model.schema_.labels, ~model.schema_.categorical))
    write_csv(frames(), output, spelled_numbers=numeric)
    done.remarks = reader.remarks
    return done


def _batches(reader: ModelReader, model: Predictor, rows: int) -> Iterator[Batch | None]:
    """The reader's batches and pauses. For a slow model they are cut into runs of so many rows."""
    before = 0.0
    for batch in reader.with_pauses():
        if batch is None or not model.rule_.is_slow or not len(batch.table):
            yield batch
            continue
        height = len(batch.table)
        for start in range(0, height, rows):
            end = min(start + rows, height)
            share = batch.share and before + (batch.share - before) * end / height
            table = batch.table.take(np.arange(start, end))
            part = slice(start, end)
            yield Batch(table, batch.undecoded[part], batch.others[part], share, batch.torn[part])
        before = batch.share or 0.0


def _label_text(model: ScorePredictor, labels: Array) -> pl.Series:
    """Some of a model's labels, as text."""
    names = pl.Series([str(label) for label in model.classes_.tolist()])
    return names.gather(model.classes_.searchsorted(labels))


def _band_columns(model: ValuePredictor, table: Table, torn: Array) -> dict[str, pl.Series]:
    """The values and their bands. Nothing bounds that of a torn line."""
    band = model.certify(table) if len(table) else Band(*np.zeros((3, 0)))
    return {
        "value": pl.Series(band.value),
        "low": pl.Series(np.where(torn, -np.inf, band.low)),
        "high": pl.Series(np.where(torn, np.inf, band.high)),
    }


def _label_columns(
    model: ScorePredictor, table: Table, torn: Array, done: Predicted
) -> dict[str, pl.Series]:
    """The labels and the radii, which are counted in `done`."""
    no_answers = Certificate(model.classes_[:0], *np.zeros((2, 0), int))
    found = model.certify(table) if len(table) else no_answers
    # A torn line has lost even the cells in whose columns a gap is an ordinary value.
    radius = np.where(torn, 0, found.radius)
    lost = (found.lost > 0) | torn
    done.certified += int(np.sum(radius >= model.budget_))
    done.with_lost_cells += int(np.sum(lost))
    done.without_guarantee += int(np.sum(lost & (radius == 0)))
    return {"label": _label_text(model, found.label), "radius": pl.Series(radius)}


def _status_column(
    label: pl.Series, suspects: pl.Series, is_judged: Array, done: Predicted
) -> pl.Series:
    """What an operator is to make of the rows that a detector has judged. `done` counts them."""
    is_alarm = (label == "-1").to_numpy()
    status = pl.Series(STATUSES).gather(np.where(is_alarm, 2, suspects.is_not_null().to_numpy()))
    status = status.set(pl.Series(~is_judged), None)
    done.statuses.update(dict(status.drop_nulls().value_counts().iter_rows()))
    return status


def _probability_columns(model: ScorePredictor, table: Table) -> dict[str, pl.Series]:
    shares = model.predict_proba(table) if len(table) else np.zeros((0, len(model.classes_)))
    # Single precision prints in half the digits, and is far finer than any calibration.
    return {
        f"probability_{label}": pl.Series(column, dtype=pl.Float32)
        for label, column in zip(model.classes_.tolist(), shares.T, strict=True)
    }


def _overruling_columns(model: Any, table: Table, done: Predicted) -> dict[str, pl.Series]:
    """Where the rule overruled the model, what that said and why. They are counted in `done`."""
    done.overruled = done.overruled or 0
    if not len(table):
        return dict.fromkeys(("model_said", "to_blame"), pl.Series(dtype=pl.String))
    found = overrulings(unwindowed(model), table)
    done.overruled += int(found.overruled.sum())
    said = (
        pl.Series(found.said) if not hasattr(model, "classes_") else _label_text(model, found.said)
    )
    blamed = ["; ".join(compress(found.units, row)) or None for row in found.blamed.tolist()]
    return {
        "model_said": said.set(pl.Series(~found.overruled), None),
        "to_blame": pl.Series(blamed, dtype=pl.String),
    }


def _suspect_column(model: ScorePredictor, table: Table, done: Predicted) -> pl.Series:
    """Each row's flagged units, with the likeliest culprit first. They are counted in `done`."""
    text = pl.Series(dtype=pl.String).extend_constant(None, len(table))
    if not len(table):
        return text
    found = model.suspects(table)
    done.with_suspects += int(np.count_nonzero(found.flagged.any(axis=1)))
    counts = np.count_nonzero(found.flagged, axis=0)
    tops = np.bincount(found.score.argmax(axis=1)) if found.units else counts
    for counter, by_unit in ((done.flags, counts), (done.tops, tops)):
        for unit in np.flatnonzero(by_unit).tolist():
            counter[found.units[unit]] += int(by_unit[unit])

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


class _OwnContainer(Table):
    """Decoded rows that an attack reads and edits as they are, which spares it five conversions."""

    def __init__(self, decoded: DecodedTable) -> None:
        self.decoded = decoded
        self.shape = decoded.data.shape
        self.names, self.keys = decoded.names, decoded.keys
        self.numeric, self.declared = decoded.numeric, decoded.declared

    @property
    def data(self) -> Self:
        return self

    def take(self, rows: Any) -> Self:
        return type(self)(self.decoded.take(rows))

    def numbers(self, columns: Array | None = None) -> Array:
        return self.decoded.numbers(columns)

    def distinct(self, column: int) -> Distinct:
        return self.decoded.distinct(column)

    def edited(self, edits: Iterable[Edit]) -> Self:
        new = copy.copy(self.decoded)
        new.data, new.values = new.data.copy(order="K"), dict(new.values)
        for column, rows, values in edits:
            if column in new.values:
                index, distinct = factorize(values.tolist())
                new.data[rows, column] = len(new.values[column]) + index
                new.values[column] = [*new.values[column], *map(spelled, distinct)]
            else:
                new.data[rows, column] = values
        return type(self)(new)


def _attacked_features(
    model: ScorePredictor, batch: Batch, budget: int
) -> tuple[Attack, pl.DataFrame]:
    """The attack on a batch, and the features after it."""
    if hasattr(model.rule_, "propose"):
        hit = model.attack(_OwnContainer(batch.table), budget)
        return hit, hit.X.decoded.frame()
    # The black-box search knows only the containers that users have.
    rows = Rows(batch.table.frame(), batch.others, model.schema_.names is not None)
    hit = model.attack(rows.X, budget)
    if rows.named:
        return hit, hit.X
    at_rows, at_columns, _ = hit.changes
    values = model.schema_.encode(as_table(hit.X))[at_rows, at_columns]
    return hit, as_table(rows.features).edited(model.schema_.edits(at_rows, at_columns, values))


def _for_reading_back(model: ScorePredictor, features: pl.DataFrame) -> pl.DataFrame:
    """Features whose CSV the model reads back to the same values, with no ".0" in a number."""
    has_comma = model.file_form_ is not None and model.file_form_.decimal == ","

    def has_whole(column: pl.Series) -> bool:
        values = column.to_numpy()
        return bool((values == np.floor(values)).any())

    # Spelling numbers here takes twice as long as leaving them to the writer.
    floats = (column for column in features if column.dtype.is_float())
    names = [column.name for column in floats if has_comma or has_whole(column)]
    numbers = pl.selectors.by_name(names).fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if has_comma:
        # This model could take 1.234 for a thousand and more, and cannot misread 1.2340.
        numbers = numbers.str.replace(r"\.[0-9]{3}$", "${0}0")
    return features.with_columns(numbers)
