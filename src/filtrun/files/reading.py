"""Reading a table for a fitted model, whole or a batch at a time."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
import polars as pl

from filtrun.classifiers.base import CertifiedClassifier
from filtrun.files.blocks import Block, FrameBlock, Source
from filtrun.files.decoding import Decoder
from filtrun.files.headers import Wanted, distinct_names, listed, locate, numbered
from filtrun.files.labels import known_labels
from filtrun.files.options import ReadOptions
from filtrun.files.sources import open_table
from filtrun.kernels.compile import Array

Place = str | os.PathLike[str]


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
    batches = list(reader)
    features = pl.concat([batch.features for batch in batches], rechunk=True)
    others = pl.concat([batch.others for batch in batches], rechunk=True)
    if not features.height:
        raise ValueError(f"{reader.name} has no rows.")
    rows = replace(batches[-1], features=features, others=others, remarks=tuple(reader.remarks))
    if not labelled:
        return rows
    if (target := target or model.notes_.get("target")) is None:
        raise ValueError("The model does not know the name of its target. Give it: --target COL.")
    (at,) = locate([target], others.columns, reader.name)
    present, labels = known_labels(others.to_series(at), model.classes_, reader.name)
    skipped = [f"Rows without a label, skipped: {np.sum(~present):,}."] * (not present.all())
    features, others = features.filter(present), others.filter(present)
    remarks = (*rows.remarks, *skipped)
    return replace(rows, features=features, others=others, labels=labels, remarks=remarks)


class ModelReader:
    """A table's rows in batches of bounded size. There is always one batch, if only of no rows."""

    def __init__(
        self, model: CertifiedClassifier, place: Place, options: ReadOptions | None = None
    ) -> None:
        self.schema, self.notes = model.schema_, model.notes_
        self.place, self.options = place, options or ReadOptions()
        self.name = str(place)
        self.remarks: list[str] = []  # complete once the last batch has been read

    def __iter__(self) -> Iterator[Rows]:
        layouts = self._layouts()
        wanted = Wanted(self.schema.labels, list(layouts), self.notes.get("separator"))
        with open_table(self.place, wanted, self.options) as source:
            self.name = source.name
            columns = self._names(source, layouts)
            places = locate(self.schema.labels, columns, source.name)
            decoder = Decoder(self.schema, self.notes, source.separator, self.options.decimal)
            nothing = FrameBlock(pl.DataFrame(schema=dict.fromkeys(numbered(len(columns)), str)))
            blocks = chain([next(source.blocks, nothing)], source.blocks, [None])
            # Looking one block ahead lets a short file fail before any of it is answered.
            for block, following in pairwise(blocks):
                assert block is not None
                rows = self._rows(block, columns, places, decoder)
                if following is None and decoder.tally.rows and not decoder.tally.usable:
                    cause = " ".join(decoder.tally.lines()[:2])
                    raise ValueError(f"No feature of {source.name} can be read. {cause}")
                yield rows
            self.remarks = source.remarks + decoder.tally.lines()

    def _layouts(self) -> dict[int, list[str]]:
        """By width, the columns that a file without a header can have."""
        whole = self.notes.get("columns", self.schema.labels)
        unlabelled = [name for name in whole if name != self.notes.get("target")]
        return {len(each): list(each) for each in (self.schema.labels, unlabelled, whole)}

    def _names(self, source: Source, layouts: dict[int, list[str]]) -> list[str]:
        width = len(source.columns)
        if not self.options.no_header:
            return source.columns
        if width in layouts:
            return layouts[width]
        if width > max(layouts) and set(self.schema.labels) <= set(source.columns):
            return source.columns
        raise ValueError(
            f"{source.name} has {width:,} columns and no header, and the model reads "
            f"{' or '.join(map(str, sorted(layouts)))}: {listed(layouts[max(layouts)])}."
        )

    def _rows(self, block: Block, columns: list[str], places: list[int], decoder: Decoder) -> Rows:
        labels, categorical = self.schema.labels, list(self.schema.categories)
        extra = sorted(set(range(len(columns))).difference(places))
        text = [places[j] for j in categorical] + extra
        parsed = block.parse([places[j] for j in decoder.numeric], text, decoder.mark)
        found = dict(zip(decoder.numeric.tolist(), decoder.numbers(parsed).T, strict=True))
        found |= {j: decoder.categories(j, parsed.text[i]) for i, j in enumerate(categorical)}
        features = pl.DataFrame({name: found[j] for j, name in enumerate(labels)})
        carried = distinct_names((columns[j] for j in extra), labels)
        others = pl.DataFrame(dict(zip(carried, parsed.text[len(categorical) :], strict=True)))
        order = sorted(zip([*places, *extra], [*labels, *carried], strict=True))
        named = self.schema.names is not None
        return Rows(features, others, [name for _, name in order], named, block.share)
