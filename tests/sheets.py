"""A small plant log as rows of text, and ways to save it."""

import csv
import io

import numpy as np
import polars as pl
import pyarrow as pa

from filtrun import ClippedClassifier
from filtrun.files import text
from filtrun.files.training_table import read_training

HEADER = ["id", "heat", "load", "flow", "price", "wear", "spin", "tilt", "colour", "state"]
FEATURES = HEADER[1:-1]


def log_rows(count=60, seed=0):
    """The header, then rows whose two classes differ in every feature."""
    rng = np.random.default_rng(seed)
    rows = [list(HEADER)]
    for i in range(count):
        x = rng.normal(size=8) + 3 * (i % 2)
        numbers = [f"{x[0]:.2f}", f"{5000 + 700 * x[1]:.0f}", f"{x[2] + 5:.3f}"]
        numbers += [f"{4000 + 500 * x[3]:.2f}", *(f"{each:.4f}" for each in x[4:7])]
        rows.append([f"{i:03}", *numbers, "red" if x[7] > 1.5 else "blue", ["ok", "worn"][i % 2]])
    return rows


def log_frame(rows):
    """The rows with their numbers as numbers."""
    types = {"id": pl.String, "load": pl.Float64}
    return pl.read_csv(as_csv(rows).encode(), schema_overrides=types)


def unchecked_text(cells):
    """An Arrow column of strings, which holds these bytes even if they are not text."""
    return pa.array(cells, pa.binary()).view(pa.string())


def as_csv(rows, separator=",", **dialect):
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator, **dialect).writerows(rows)
    return stream.getvalue()


def saved(folder, content, name="table.csv"):
    """The path of a new file, of rows, text or bytes."""
    content = as_csv(content) if isinstance(content, list) else content
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def with_commas(rows):
    return [[cell.replace(".", ",") for cell in row] for row in rows]


def fitted(path, target="state", options=None):
    """A model with the record of its file that `filtrun fit` gives it."""
    table = read_training(path, target, options)
    model = ClippedClassifier(budget=2).fit(table.features, table.labels)
    model.file_form_ = table.form
    return model


def set_block_size(monkeypatch, size):
    """Have text read that many bytes at a time, however wide it is."""
    monkeypatch.setattr(text, "BLOCK_BYTES", size)
    monkeypatch.setattr(text, "_BYTES_A_COLUMN", 0)
