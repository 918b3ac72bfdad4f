"""Reading a table for a fitted model, whole or a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from filtrun.arrays import Array
from filtrun.data.batching import one_ahead
from filtrun.data.file_form import FileForm
from filtrun.data.schema import Schema
from filtrun.files.decoding import DecodedTable, Decoder
from filtrun.files.headers import Wanted, distinct_names, locate
from filtrun.files.numbers import Notation, without_codes
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.row_blocks import Source, as_text, empty_block, without_padding
from filtrun.files.sources import open_table
from filtrun.files.target_column import known_labels, locate_target, skipped_targets
from filtrun.files.target_numbers import far_target, target_numbers
from filtrun.models.label_predictor import LabelPredictor
from filtrun.models.predictor import Predictor
from filtrun.phrases import counted, listed


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """A file's rows, split into what a model reads and what it does not."""

    features: pl.DataFrame  # the model's columns in its order: Float64, or String for categories
    others: pl.DataFrame  # every other column, the target too, as it was typed
    named: bool  # the model was fitted on named columns
    labels: Array | None = None  # in the type of the model's classes, or a regressor's targets
    remarks: tuple[str, ...] = ()  # what the user should be told of the reading
    file_rows: Array | None = None  # with labels, each row's number among all those of the file

    @property
    def X(self) -> Any:
        """The features as the model takes them: an array, if it was fitted on one."""
        return self.features if self.named else self.features.to_numpy()


@dataclass(frozen=True, eq=False)
class Batch:
    """Some of a file's rows."""

    table: DecodedTable  # for the model's methods
    undecoded: pa.RecordBatch  # the same cells, as the file has them
    others: pl.DataFrame
    share: float | None  # of the file, up to these rows


class ModelReader:
    """A table's rows in batches of bounded size. There is always one batch, if only of no rows.

    With `read_ahead`, which is faster, a batch comes only when the next one has been read too.

    Attributes
    ----------
    name : str
        What to call the table.
    columns : list of str
        The features and the other columns in the file's order, from the first batch on.
    remarks : list of str
        What the user should be told of the reading, after the last batch.
    notation : Notation
        How the table writes its numbers, from the first batch on.
    """

    def __init__(
        self,
        model: Predictor,
        place: Place,
        options: ReadOptions | None = None,
        *,
        read_ahead: bool = True,
    ) -> None:
        self._schema = model.schema_
        self._form = model.file_form_ or FileForm("", list(model.schema_.labels))
        self._place = place
        self._options = options or ReadOptions()
        self._read_ahead = read_ahead
        self.name = str(place)
        self.columns: list[str] = []
        self.remarks: list[str] = []
        self.notation = Notation()

    def __iter__(self) -> Iterator[Batch]:
        form = self._form
        wanted = Wanted(self._schema.labels, form.columns, form.separator or ",", form.row_names)
        sparse = _can_be_empty(self._schema)
        with open_table(self._place, wanted, self._options) as source:
            self.name = source.name
            source.padded &= not sparse
            self.notation = self._notation(source)
            decoder = Decoder(self._schema, self.notation)
            yield from self._batches(source, decoder)
        tally = decoder.tally
        if self._options.decimal or (form.grouped and decoder.notation == Notation(form.decimal)):
            tally.doubts.counts.clear()
        self.remarks = [*source.remarks, *filter(None, [source.bad_bytes]), *tally.lines()]
        if not sparse and tally.missing.total() == tally.rows * self._schema.width > 0:
            raise ValueError(f"No feature of {self.name} can be read. {' '.join(self.remarks)}")

    def _batches(self, source: Source, decoder: Decoder) -> Iterator[Batch]:
        labels = self._schema.labels
        names = self._names_by_width(source) if self._options.no_header else source.columns
        features = locate(labels, names, source.name)
        others = sorted(set(range(len(names))).difference(features))
        carried = dict(zip(others, distinct_names((names[j] for j in others), labels), strict=True))
        by_place = dict(zip(features, labels, strict=True)) | carried
        self.columns = [by_place[j] for j in range(len(names))]

        def decoded(block_and_share: tuple[pa.RecordBatch, float | None]) -> Batch:
            block, share = block_and_share
            text = pl.DataFrame({name: as_text(block.column(j)) for j, name in carried.items()})
            undecoded = block.select(features)
            return Batch(decoder.table(undecoded), undecoded, text, share)

        blocks = without_padding(source)
        first = next(blocks, empty_block(0, len(names)))
        with_shares = ((block, source.share()) for block in chain([first], blocks))
        if not self._read_ahead:
            return map(decoded, with_shares)
        # Reading the numbers takes about as long as splitting the next block into cells.
        return one_ahead(decoded, with_shares)

    def _notation(self, source: Source) -> Notation:
        """How the file writes numbers. Its separator and the model tell, and its cells do not."""
        form = self._form
        if source.separator in (None, form.separator) or self._options.decimal:
            return Notation.of(self._options.decimal or form.decimal, source.separator)
        usual = "," if source.separator == ";" else "."
        return Notation(usual, source.separator == "," or (form.grouped and usual == form.decimal))

    def _names_by_width(self, source: Source) -> list[str]:
        """The columns of a file without a header: the training file's, or some of them."""
        whole = list(self._form.columns)
        unlabelled = [name for name in whole if name != self._form.target]
        layouts = {len(each): each for each in (list(self._schema.labels), unlabelled, whole)}
        if not source.exact_width:
            layouts = {size: names for size, names in layouts.items() if names == whole[:size]}
        width = len(source.columns)
        if width in layouts:
            return layouts[width]
        if width > len(whole) and set(self._schema.labels) <= set(source.columns):
            return source.columns
        problem = f"{source.name} has {counted(width, 'column')} and no header"
        if source.separator:
            problem += f", when it is split at {source.separator!r} (see --separator)"
        widths = " or ".join(map(str, sorted(layouts)))
        raise ValueError(f"{problem}. The model reads {widths}: {listed(whole)}.")


def _can_be_empty(schema: Schema) -> bool:
    """Whether a real row can be empty: most columns are tick boxes, or were often empty."""
    blank_is_usual = schema.often_missing.copy()
    blank_is_usual[[j for j, each in schema.categories.items() if None in each]] = True
    return bool(2 * blank_is_usual.sum() >= schema.width)


def read_rows(
    model: Predictor,
    place: Place,
    options: ReadOptions | None = None,
    labelled: bool = False,
    target: str | None = None,
) -> Rows:
    """A whole table, by the model's schema.

    Parameters
    ----------
    model : Predictor
        A fitted classifier or regressor.
    place : str or path
        A file, a folder of Parquet files, or "-" for standard input.
    options : ReadOptions, optional
        What the user said of the file.
    labelled : bool
        Whether to read the labels too, and keep only the rows that have one.
    target : str, optional
        The column of labels, if it is not the model's own target.

    Returns
    -------
    Rows
    """
    reader = ModelReader(model, place, options)
    parts = [(batch.table.frame(), batch.others) for batch in reader]
    features, others = (pl.concat(frames, rechunk=True) for frames in zip(*parts, strict=True))
    if not features.height:
        raise ValueError(f"{reader.name} has no rows.")
    rows = Rows(features, others, model.schema_.names is not None, remarks=tuple(reader.remarks))
    if not labelled:
        return rows
    if target is None and model.file_form_:
        target = model.file_form_.target
    if target is None:
        raise ValueError("The model does not know the name of its target. Give it: --target COL.")
    return _labelled(rows, target, model, reader)


def _labelled(rows: Rows, target: str, model: Predictor, reader: ModelReader) -> Rows:
    """The rows that have a label."""
    text = rows.others.to_series(locate_target(target, rows.others.columns, reader.name))
    codes = model.schema_.missing
    unknown = []
    remarks = list(rows.remarks)
    if isinstance(model, LabelPredictor):
        uncoded = without_codes(text, codes, reader.notation)
        present, labels = known_labels(uncoded, model.classes_, reader.name)
        unknown = sorted(set(labels.tolist()).difference(model.classes_.tolist()))
    else:
        present, labels = target_numbers(text, target, codes, reader.notation)
        remarks += far_target(labels)
    if not present.all():
        remarks.append(f"Rows without a label, skipped: {np.sum(~present):,}.")
        remarks += skipped_targets(text, present)
    if unknown:
        remarks.append(f"Labels that the model does not know count as wrong: {listed(unknown)}.")
    kept = Rows(rows.features.filter(present), rows.others.filter(present), rows.named)
    return replace(kept, labels=labels, remarks=tuple(remarks), file_rows=np.flatnonzero(present))
