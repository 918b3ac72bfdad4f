"""Opening a table, and reading it for a fitted model, whole or a batch at a time.

A cell's meaning depends on itself and on the model's schema alone.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.batching import one_ahead
from filtrun.data.cells import read_number
from filtrun.data.file_form import FileForm
from filtrun.data.schema import Schema
from filtrun.data.tables import ArrayTable, Distinct, Edit, as_table, factorize_text
from filtrun.files import json_lines
from filtrun.files.columns import Notation, without_codes, without_words
from filtrun.files.delimited import open_delimited
from filtrun.files.logs import LogReader
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.sources import (
    PAUSE,
    MalformedRow,
    Source,
    Wanted,
    as_text,
    distinct_names,
    empty_block,
    locate,
    normalized,
    stacked,
    torn_rows,
    without_padding,
)
from filtrun.files.targets import (
    alarm_labels,
    far_target,
    known_labels,
    locate_target,
    skipped_targets,
    target_numbers,
)
from filtrun.files.text import TextBuffer, buffered, is_pipe
from filtrun.files.writing import defused
from filtrun.models.predictor import Predictor
from filtrun.phrases import clipped, counted, listed
from filtrun.registry import is_detector
from filtrun.windows.features import Windows, require_settled
from filtrun.windows.predictor import WindowedPredictor

_DELIMITED = {".csv", ".tsv"}
_PARQUET = {".parquet", ".pq", ".parq"}
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_COMPRESSED = {".gz", ".bz2", ".xz", ".zst", ".zip"}
_FOREIGN = {".arff", ".json", ".npz", ".npy", ".pkl", ".feather", ".h5", ".safetensors"}

_COLUMNS_SHOWN = 4
_NAME_LENGTH = 28


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """A file's rows, split into what a model reads and what it does not."""

    features: pl.DataFrame  # the model's columns in its order: Float64, or String for categories
    others: pl.DataFrame  # every other column, the target too, as it was typed
    named: bool  # the model was fitted on named columns
    labels: Array | None = None  # in the type of the model's classes, or a regressor's targets
    remarks: tuple[str, ...] = ()  # what the user should be told of the reading
    file_rows: Array | None = None  # with labels, each row's number among all those of the file
    windows: Windows | None = None  # for a windowed model, those of all the file's rows

    @property
    def X(self) -> Any:
        """The features as the model takes them: an array, if it was fitted on one."""
        if self.windows is not None:
            return self.windows if self.file_rows is None else self.windows.take(self.file_rows)
        return self.features if self.named else self.features.to_numpy()


class DecodedTable(ArrayTable):
    """A model's columns in one array, in which a categorical cell is an index into `values`.

    A frame would cost some Python for each column of each block.
    """

    def __init__(self, data: Array, values: dict[int, list[Any]], schema: Schema) -> None:
        self.data = data
        self.values = values
        self.names = schema.names
        self.keys = schema.keys
        self.labels = schema.labels
        self.declared = schema.categorical
        self.numeric = ~schema.categorical

    def distinct(self, column: int) -> Distinct:
        if column not in self.values:
            return super().distinct(column)
        return self.data[:, column].astype(np.intp), self.values[column]

    def edited(self, edits: Iterable[Edit]) -> Any:
        return as_table(self.frame()).edited(edits)

    def frame(self) -> pl.DataFrame:
        """The columns as Float64, or as String for categories."""
        text = (
            pl.Series(self.labels[j], values, pl.String).gather(self.distinct(j)[0])
            for j, values in self.values.items()
        )
        return pl.DataFrame(dict(zip(self.labels, self.data.T, strict=True))).with_columns(text)


@dataclass(frozen=True, eq=False)
class Batch:
    """Some of a file's rows."""

    table: DecodedTable  # for the model's methods
    undecoded: pa.RecordBatch  # the same cells, as the file has them
    others: pl.DataFrame
    share: float | None  # of the file, up to these rows
    torn: Array  # the mask of the rows that stand for torn lines, in which every cell is empty


@dataclass
class _Trouble:
    """The cells of one kind, by column. `{}` in the sentence stands for the first of them."""

    sentence: str
    counts: Counter[str] = field(default_factory=Counter)
    example: str = ""

    def add(self, counts: dict[str, int], example: str = "") -> None:
        self.counts.update(counts)
        self.example = self.example or example


class _Tally:
    """What has been read of a file so far."""

    def __init__(self) -> None:
        self.rows = 0
        self.gaps = _Trouble("Missing")
        self.words = _Trouble("Not a number, such as {}, and so missing")
        self.unseen = _Trouble("Not a known category, such as {}, and so missing")
        self.ambiguous = _Trouble("Decimals or thousands, such as {} (--decimal settles it)")

    @property
    def missing(self) -> Counter[str]:
        """By column, the cells that reached the model as missing."""
        return self.gaps.counts + self.words.counts + self.unseen.counts

    def lines(self) -> list[str]:
        """A sentence for each kind of trouble that there was."""
        lines = [
            f"{kind.sentence.format(repr(clipped(kind.example)))}: {by_column(kind.counts)}."
            for kind in (self.gaps, self.words, self.unseen, self.ambiguous)
            if kind.counts.total()
        ]
        if dead := [name for name, count in self.missing.items() if count == self.rows > 1]:
            lines.append(f"No reading at all in: {listed(dead)}.")
        return lines


class _Decoder:
    """Turns blocks into a model's columns, and counts in `tally` what it could not use."""

    def __init__(self, schema: Schema, notation: Notation) -> None:
        self.schema = schema
        self.notation = notation
        self.tally = _Tally()
        self._spellings = {j: _spellings(each) for j, each in schema.categories.items()}

    def table(self, block: pa.RecordBatch) -> DecodedTable:
        """A block that has the model's columns, in the model's order."""
        data = np.empty(block.shape, order="F")
        values = {}
        spelled = {}
        for j, column in enumerate(block.columns):
            if j in self._spellings:
                data[:, j], values[j] = self._categories(j, as_text(column))
            elif pa.types.is_string(column.type):
                spelled[j] = column
            else:
                data[:, j] = pl.Series(column).cast(pl.Float64).to_numpy()
        gaps = -self._read_numbers(spelled, data)
        if codes := self.schema.missing.numbers:
            data[np.isin(data, codes) & ~self.schema.categorical] = np.nan
        gaps += np.count_nonzero(np.isnan(data), axis=0)
        self.tally.gaps.add(self._by_name(gaps))
        self.tally.rows += block.num_rows
        return DecodedTable(data, values, self.schema)

    def _read_numbers(self, columns: dict[int, pa.Array], data: Array) -> Array:
        """Read numeric columns of text into `data`, and return each column's count of words."""
        height, width = data.shape
        if not columns:
            return np.zeros(width, int)
        text = without_words(stacked(columns.values()), self.schema.missing)
        places = np.array(list(columns))
        numbers = self.notation.read(text)
        data.T[places] = numbers.values.reshape(len(places), height)
        for trouble, at in (
            (self.tally.words, numbers.words),
            (self.tally.ambiguous, numbers.ambiguous),
        ):
            if len(at):
                trouble.add(self._by_name(np.bincount(places[at // height])), text[int(at[0])])
        return np.bincount(places[numbers.words // max(1, height)], minlength=width)

    def _categories(self, column: int, text: pl.Series) -> Distinct:
        """A categorical column's distinct cells, as text, which the model will look up itself."""
        index, distinct = factorize_text(without_codes(text, self.schema.missing, self.notation))
        values = [*(self._category(column, cell) for cell in distinct), None]
        name = self.schema.labels[column]
        sizes = np.bincount(index, minlength=len(values))
        for i in np.flatnonzero(np.isnan(self.schema.codes(column, values)) & (sizes > 0)):
            trouble = self.tally.gaps if cells.meaning(values[i]) is None else self.tally.unseen
            trouble.add({name: int(sizes[i])}, values[i] or "")
        return index, values

    def _category(self, column: int, cell: str) -> str:
        """A cell as the model spells it, if it is another spelling of a category."""
        known = self._spellings[column]
        if found := known.get(cell) or known.get(normalized(cell)):
            return found
        # A tick box of 1 and blanks was read as numbers in training, perhaps from "1,0".
        ticked = self.schema.categories[column][0]
        if isinstance(ticked, float) and read_number(cell, self.notation.decimal) == ticked:
            return repr(ticked)
        return cell

    def _by_name(self, counts: Array) -> dict[str, int]:
        return {self.schema.labels[j]: int(counts[j]) for j in np.flatnonzero(counts)}


def _spellings(categories: Sequence[object]) -> dict[str, str]:
    """Each category by its other spellings: as `write_csv` writes it, and with joined accents."""
    text = [each for each in categories if isinstance(each, str)]
    written = dict(zip(defused(pl.Series(text, dtype=pl.String)), text, strict=True))
    composed = {normalized(each): each for each in text}
    return written | composed | {each: each for each in text}


class ModelReader:
    """A table's rows in batches of bounded size. There is always one batch, if only of no rows.

    With `read_ahead`, which is faster, a batch comes only when the next one has been read too,
    unless the input pauses. With `live`, a pipe gives its rows as they come, and its first batch
    may be empty. With `keep_going`, a torn line is a row of empty cells, and not an error.
    Unless it is `streamed`, all of JSON Lines is searched for keys first.

    Attributes
    ----------
    name : str
        What to call the table.
    live : bool
        Whether the table is a pipe that is read as it comes.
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
        streamed: bool = True,
        live: bool = False,
        keep_going: bool = False,
    ) -> None:
        self._schema = model.schema_
        self._form = model.file_form_ or FileForm("", list(model.schema_.labels))
        self._place = place
        self._options = options or ReadOptions()
        self._read_ahead = read_ahead
        self._streamed = streamed
        self._keep_going = keep_going
        self.live = live and is_pipe(place)
        self.name = str(place)
        self.columns: list[str] = []
        self.remarks: list[str] = []
        self.notation = Notation()

    def __iter__(self) -> Iterator[Batch]:
        return filter(None, self.with_pauses())

    def with_pauses(self) -> Iterator[Batch | None]:
        """The batches, with None before each wait for input and before a malformed row's error."""
        form = self._form
        wanted = Wanted(
            self._schema.labels,
            form.columns,
            form.separator or ",",
            form.row_names,
            widths=self._layouts().keys(),
            streamed=self._streamed,
            live=self.live,
            keep_going=self._keep_going,
        )
        sparse = _can_be_empty(self._schema)
        with open_table(self._place, wanted, self._options) as source:
            self.name = source.name
            source.padded &= not sparse
            self.notation = self._notation(source)
            decoder = _Decoder(self._schema, self.notation)
            yield from self._batches(source, decoder)
        tally = decoder.tally
        if self._options.decimal or (form.grouped and decoder.notation == Notation(form.decimal)):
            tally.ambiguous.counts.clear()
        self.remarks = [*source.remarks, *filter(None, [source.bad_bytes]), *tally.lines()]
        if not sparse and tally.missing.total() == tally.rows * self._schema.width > 0:
            raise ValueError(f"No feature of {self.name} can be read. {' '.join(self.remarks)}")

    def _batches(self, source: Source, decoder: _Decoder) -> Iterator[Batch | None]:
        labels = self._schema.labels
        by_width = self._options.no_header and not source.named
        names = self._names_by_width(source) if by_width else source.columns
        features = locate(labels, names, source.name)
        others = sorted(set(range(len(names))).difference(features))
        carried = dict(zip(others, distinct_names((names[j] for j in others), labels), strict=True))
        by_place = dict(zip(features, labels, strict=True)) | carried
        self.columns = [by_place[j] for j in range(len(names))]

        def decoded(block_and_share: tuple[pa.RecordBatch, float | None]) -> Batch:
            block, share = block_and_share
            text = pl.DataFrame({name: as_text(block.column(j)) for j, name in carried.items()})
            undecoded = block.select(features)
            torn = torn_rows(block, len(names))
            return Batch(decoder.table(undecoded), undecoded, text, share, torn)

        with_shares = _with_shares(source, len(names))
        if not self._read_ahead:
            return (each and decoded(each) for each in with_shares)
        # Reading the numbers takes about as long as splitting the next block into cells.
        return one_ahead(decoded, with_shares)

    def _notation(self, source: Source) -> Notation:
        """How the file writes numbers. Its separator and the model tell, and its cells do not."""
        form = self._form
        if source.separator in (None, form.separator) or self._options.decimal:
            return Notation.of(self._options.decimal or form.decimal, source.separator)
        usual = "," if source.separator == ";" else "."
        return Notation(usual, source.separator == "," or (form.grouped and usual == form.decimal))

    def _layouts(self) -> dict[int, list[str]]:
        """By their number, the columns that a file without a header may have."""
        whole = list(self._form.columns)
        unlabelled = [name for name in whole if name != self._form.target]
        return {len(each): each for each in (list(self._schema.labels), unlabelled, whole)}

    def _names_by_width(self, source: Source) -> list[str]:
        """The columns of a file without a header: the training file's, or some of them."""
        whole = list(self._form.columns)
        layouts = self._layouts()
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


def _with_shares(
    source: Source, width: int
) -> Iterator[tuple[pa.RecordBatch, float | None] | None]:
    """One block or more, each with the share of the file that is read, and None for a pause."""
    is_first = True
    try:
        for block in without_padding(source):
            if block is not PAUSE:
                yield block, source.share()
            else:
                if is_first:
                    yield empty_block(0, width), None
                yield None
            is_first = False
    except MalformedRow:
        yield None
        raise
    if is_first:
        yield empty_block(0, width), source.share()


@contextmanager
def open_table(place: Place, wanted: Wanted, options: ReadOptions) -> Iterator[Source]:
    """The table in a file, in a folder of Parquet files, or on standard input for "-"."""
    path = Path(place)
    name = str(place)
    suffix = path.suffix.lower()
    if name == "-":
        with buffered(sys.stdin.buffer, "standard input", options.encoding, wanted.live) as buffer:
            yield _open_text(buffer, suffix, wanted, options)
    # These two formats load libraries of some 20 MB, which a text file has no use for.
    elif is_parquet(path):
        from filtrun.files.parquet import open_parquet

        yield open_parquet(path, wanted, options)
    elif suffix in _WORKBOOKS:
        from filtrun.files.workbooks import open_workbook

        yield open_workbook(path.read_bytes(), name, wanted, options)
    elif suffix in _COMPRESSED:
        raise ValueError(f"{name} is compressed. Unpack it, or pipe it in and give - as DATA.")
    elif suffix in _FOREIGN:
        raise ValueError(
            f"{name} is a {suffix} file, which filtrun does not read. "
            "Save it as CSV, TSV, JSON Lines (.jsonl), Parquet or an Excel workbook."
        )
    else:
        with (
            path.open("rb") as stream,
            buffered(stream, name, options.encoding, wanted.live) as buffer,
        ):
            source = _open_text(buffer, suffix, wanted, options)
            if path.is_file() and (size := path.stat().st_size):
                source.share = lambda: stream.tell() / size
            yield source


def _open_text(buffer: TextBuffer, suffix: str, wanted: Wanted, options: ReadOptions) -> Source:
    """JSON Lines, if the name or the first line says so, and otherwise delimited text."""
    may_be_json = suffix not in _DELIMITED and not options.no_header and not options.separator
    if suffix in json_lines.SUFFIXES or (may_be_json and json_lines.starts_with_object(buffer)):
        return json_lines.open_json_lines(buffer, wanted)
    return open_delimited(buffer, wanted, options)


def is_parquet(path: Path) -> bool:
    """Whether a table is read as Parquet, as any folder is."""
    return path.is_dir() or path.suffix.lower() in _PARQUET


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
    reader = ModelReader(model, place, options, streamed=False)
    parts = [(batch.table.frame(), batch.others) for batch in reader]
    features, others = (pl.concat(frames, rechunk=True) for frames in zip(*parts, strict=True))
    if not features.height:
        raise ValueError(f"{reader.name} has no rows.")
    rows = Rows(features, others, model.schema_.names is not None, remarks=tuple(reader.remarks))
    if isinstance(model, WindowedPredictor):
        log = LogReader(model, reader.name)
        windows = log.windows(rows.X, others)
        rows = replace(rows, windows=windows, remarks=(*rows.remarks, *log.remarks))
    if not labelled:
        return rows
    if target is None and model.file_form_:
        target = model.file_form_.target
    if not target and not is_detector(model):
        raise ValueError("The model does not know the name of its target. Give it: --target COL.")
    return _labelled(rows, target, model, reader)


def _labelled(rows: Rows, target: str | None, model: Any, reader: ModelReader) -> Rows:
    """The rows that have a label, and enough rows behind them if the model reads windows."""
    remarks = list(rows.remarks)
    if target:
        text = rows.others.to_series(locate_target(target, rows.others.columns, reader.name))
        present, labels, notes = _labels_in(text, model, reader)
        remarks += notes
    else:
        present, labels = np.ones(len(rows.features), bool), np.ones(len(rows.features), int)
        remarks.append("Every row is taken to be normal. --target names a column of labels.")
    if rows.windows is not None:
        is_settled = rows.windows.settled(model.smooth_, bounded=not hasattr(model, "classes_"))
        labels = labels[is_settled[present]]
        present = present & is_settled
        require_settled(present, rows.windows, model.smooth_, f"labelled row of {reader.name}")
    return replace(
        rows,
        features=rows.features.filter(present),
        others=rows.others.filter(present) if rows.others.width else rows.others,
        labels=labels,
        remarks=tuple(remarks),
        file_rows=np.flatnonzero(present),
    )


def _labels_in(text: pl.Series, model: Any, reader: ModelReader) -> tuple[Array, Array, list[str]]:
    """The mask of the cells that have a label, those labels, and remarks on the rest."""
    codes = model.schema_.missing
    unknown = []
    remarks = []
    if is_detector(model):
        normal = model.file_form_ and model.file_form_.normal
        present, labels = alarm_labels(without_codes(text, codes, reader.notation), normal)
    elif hasattr(model, "classes_"):
        uncoded = without_codes(text, codes, reader.notation)
        present, labels = known_labels(uncoded, model.classes_, reader.name)
        unknown = sorted(set(labels.tolist()).difference(model.classes_.tolist()))
    else:
        present, labels = target_numbers(text, text.name, codes, reader.notation)
        remarks += far_target(labels)
    if not present.all():
        remarks.append(f"Rows without a label, skipped: {np.sum(~present):,}.")
        remarks += skipped_targets(text, present)
    if unknown:
        remarks.append(f"Labels that the model does not know count as wrong: {listed(unknown)}.")
    return present, labels, remarks


def by_column(counts: Counter[str]) -> str:
    """A count of cells, and where most of them are."""
    where = [f"{clipped(name, _NAME_LENGTH)} ({n:,})" for name, n in counts.most_common() if n]
    return f"{counted(counts.total(), 'cell')}, in {listed(where, _COLUMNS_SHOWN)}"


def _can_be_empty(schema: Schema) -> bool:
    """Whether a real row can be empty: most columns are tick boxes, or were often empty."""
    blank_is_usual = schema.often_missing.copy()
    blank_is_usual[[j for j, each in schema.categories.items() if None in each]] = True
    return bool(2 * blank_is_usual.sum() >= schema.width)
