"""Reading a table for a fitted model, whole or a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.files.decoding import DecodedTable, Decoder
from filtrun.files.headers import Wanted, distinct_names, locate, locate_target, numbered
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.records import TextBlock
from filtrun.files.row_blocks import Source
from filtrun.files.sources import open_table
from filtrun.files.target_column import known_labels
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.phrases import counted, listed


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """Rows of a file, split into what a model reads and what it does not."""

    features: pl.DataFrame  # the model's columns in its order: Float64, or String for categories
    others: pl.DataFrame  # every other column, the target too, as it was typed
    columns: list[str]  # the names in both frames, in the file's order
    named: bool  # the model was fitted on named columns
    share: float | None = 1.0  # of the file, up to these rows
    labels: Array | None = None  # in the type of the model's classes
    remarks: tuple[str, ...] = ()  # what the user should be told of the reading

    @property
    def X(self) -> Any:
        """The features as the model takes them: an array, if it was fitted on one."""
        return self.features if self.named else self.features.to_numpy()

    def __repr__(self) -> str:
        return f"Rows({self.features.height} rows, {self.features.width} features)"


@dataclass(frozen=True, eq=False)
class Batch:
    """`Rows` without a frame of the features, which `certify` does not need."""

    table: DecodedTable  # for the model's methods
    others: pl.DataFrame
    share: float | None  # of the file, up to these rows


def read_rows(
    model: CertifiedClassifier,
    place: Place,
    options: ReadOptions | None = None,
    labelled: bool = False,
    target: str | None = None,
) -> Rows:
    """A whole table, by the model's schema.

    `labelled` keeps only the rows that have a label, in `target` or else in the model's own target.
    """
    reader = ModelReader(model, place, options)
    parts = [(rows.features, rows.others) for rows in reader]
    features, others = (pl.concat(each, rechunk=True) for each in zip(*parts, strict=True))
    if not features.height:
        raise ValueError(f"{reader.name} has no rows.")
    named = model.schema_.names is not None
    rows = Rows(features, others, reader.columns, named, remarks=tuple(reader.remarks))
    if not labelled:
        return rows
    if (target := target or (model.file_form_.target if model.file_form_ else None)) is None:
        raise ValueError("The model does not know the name of its target. Give it: --target COL.")
    return _labelled(rows, target, model.classes_, reader.name)


def _labelled(rows: Rows, target: str, classes: Array, source: str) -> Rows:
    """The rows that have a label."""
    at = locate_target(target, rows.others.columns, source)
    present, labels = known_labels(rows.others.to_series(at), classes, source)
    remarks = list(rows.remarks)
    if not present.all():
        remarks.append(f"Rows without a label, skipped: {np.sum(~present):,}.")
    if unknown := sorted(set(labels.tolist()).difference(classes.tolist())):
        remarks.append(f"Labels that the model does not know count as wrong: {listed(unknown)}.")
    features, others = rows.features.filter(present), rows.others.filter(present)
    return replace(rows, features=features, others=others, labels=labels, remarks=tuple(remarks))


class ModelReader:
    """A table's rows in batches of bounded size. There is always one batch, if only of no rows."""

    def __init__(
        self, model: CertifiedClassifier, place: Place, options: ReadOptions | None = None
    ) -> None:
        self.schema, self.notes = (
            model.schema_,
            model.file_form_.to_json() if model.file_form_ else {},
        )
        self.place, self.options = place, options or ReadOptions()
        self.name = str(place)
        self.columns: list[str] = []  # in the file's order, known from the first batch
        self.remarks: list[str] = []  # complete once the last batch has been read

    def __iter__(self) -> Iterator[Rows]:
        named = self.schema.names is not None
        for batch in self.batches():
            yield Rows(batch.table.frame(), batch.others, self.columns, named, batch.share)

    def batches(self) -> Iterator[Batch]:
        layouts = self._layouts()
        by_place = self.notes.get("columns") == numbered(max(layouts))
        wanted = Wanted(self.schema.labels, list(layouts), self.notes.get("separator"), by_place)
        with open_table(self.place, wanted, self.options) as source:
            self.name = source.name
            decoder = Decoder(self.schema, self.notes, source.separator, self.options.decimal)
            yield from self._decoded(source, self._names(source, layouts), decoder)
            self.remarks = source.remarks + decoder.tally.lines()

    def _decoded(self, source: Source, names: list[str], decoder: Decoder) -> Iterator[Batch]:
        labels, tally = self.schema.labels, decoder.tally
        places = locate(labels, names, source.name)
        extra = sorted(set(range(len(names))).difference(places))
        carried = distinct_names((names[j] for j in extra), labels)
        self.columns = [n for _, n in sorted(zip(places + extra, [*labels, *carried], strict=True))]
        numeric = [places[j] for j in decoder.numeric]
        text = [places[j] for j in self.schema.categories]
        first = next(source.blocks, None) or TextBlock.empty(0, len(names))
        # Looking one block ahead lets a short file fail before any of it is answered.
        for block, following in pairwise(chain([first], source.blocks, [None])):
            assert block is not None
            parsed = block.parse(numeric, text + extra, decoder.mark)
            table = decoder.table(parsed)
            if following is None and tally.rows and not tally.usable:
                cause = " ".join(tally.lines()[:2])
                raise ValueError(f"No feature of {source.name} can be read. {cause}")
            others = pl.DataFrame(dict(zip(carried, parsed.text[len(text) :], strict=True)))
            yield Batch(table, others, block.share)

    def _layouts(self) -> dict[int, list[str]]:
        """By width, the columns that a file without a header can have."""
        whole = self.notes.get("columns", self.schema.labels)
        unlabelled = [name for name in whole if name != self.notes.get("target")]
        return {len(each): list(each) for each in (self.schema.labels, unlabelled, whole)}

    def _names(self, source: Source, layouts: dict[int, list[str]]) -> list[str]:
        width = len(source.columns)
        if not self.options.no_header:
            return source.columns
        if not source.exact_width:
            whole = layouts[max(layouts)]
            layouts = {size: names for size, names in layouts.items() if names == whole[:size]}
        if width in layouts:
            return layouts[width]
        if width > max(layouts) and set(self.schema.labels) <= set(source.columns):
            return source.columns
        raise ValueError(
            f"{source.name} has {counted(width, 'column')} and no header. The model reads "
            f"{' or '.join(map(str, sorted(layouts)))}: {listed(layouts[max(layouts)])}."
        )
