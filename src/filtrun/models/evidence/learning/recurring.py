"""Rows that will come again, whose copies are kept apart.

Copies of a row usually become one row, so that none is held out from its twin. But where rows
repeat by chance, a new row is mostly an old one. To hold out all the copies of such a row would
judge a model as if it were new, and would leave behind only its copies with other labels.
"""

import math

import numpy as np

from filtrun.arrays import Array
from filtrun.data.batching import Nonzero
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.models.evidence.learning.thin_tables import row_hashes

# A table is *crowded* if its rows repeat by chance. They then have this many copies on average.
_CROWDED_COPIES = 1.25
# Its columns' values combine in at most this many ways for each distinct row, whatever the weights.
_CROWDED_COMBINATIONS = 32
# Or this share of its rows also come with another label, which no resampling brings about.
_DISPUTED_SHARE = 0.25
# Or it has a few columns of codes, which may follow from each other as a town does from a postcode,
# and its rows have this many copies on average.
_CODE_COLUMNS = 8
_CODE_COPIES = 4
# It is kept as about this many rows at most, since weights can ask for any number.
_CROWDED_ROWS = 2**16
_SAMPLE_CELLS = 2**22
# In any table, a row is *dominant* if it is this share of the whole, and this many typical rows.
_DOMINANT_SHARE = 0.05
_DOMINANT_COPIES = 20
# It is kept as this many rows, which gives every fold its share and drowns no other row.
_DOMINANT_ROWS = 256


def with_recurring_copies(
    rows: Array, weight: Array, crowded: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Distinct rows and their weights, with the copies of recurring rows at random places."""
    dominant = weight > max(_DOMINANT_SHARE * weight.sum(), _DOMINANT_COPIES * np.median(weight))
    most = np.where(dominant, _DOMINANT_ROWS, 1)
    if crowded:
        most = np.maximum(most, math.ceil(_CROWDED_ROWS / len(rows)))
    copies = np.minimum(np.ceil(weight), most).astype(np.intp)
    if copies.max() == 1:
        return rows, weight
    original = np.repeat(np.arange(len(rows)), copies)
    place = np.where(copies[original] > 1, len(rows) * rng.random(len(original)), original)
    original = original[np.argsort(place, kind="stable")]
    return rows[original], (weight / copies)[original]


def is_crowded(
    table: Table, schema: Schema, cells: Nonzero | None, rows: Array, weight: Array
) -> bool:
    """Whether these distinct rows, which have these numbers of copies, repeat by chance.

    `cells` has the nonzero cells of a thin table.
    """
    if weight.mean() < _CROWDED_COPIES:
        return False
    is_code = (schema.categorical | schema.integer)[schema.varies]
    few_codes = is_code.all() and len(is_code) <= _CODE_COLUMNS and schema.categorical.any()
    return bool(
        (few_codes and weight.mean() >= _CODE_COPIES)
        or _has_few_combinations(table, schema, rows, weight)
        or _disputed_share(table, schema, cells, rows, weight) >= _DISPUTED_SHARE
    )


def _has_few_combinations(table: Table, schema: Schema, rows: Array, weight: Array) -> bool:
    """Whether a typical row would have a copy even if the columns were independent."""
    most = min(weight.sum(), _CROWDED_COMBINATIONS * len(rows))
    step = 1 + len(rows) * schema.width // _SAMPLE_CELLS
    sample = schema.sample(table, rows[::step])
    share = weight[::step] / weight[::step].sum()
    combinations = 1.0
    for column in np.flatnonzero(schema.varies & (sample != sample[0]).any(axis=0)):
        value = np.unique(sample[:, column], return_inverse=True)[1]
        chance_of_a_match = np.square(np.bincount(value, share)).sum()
        combinations /= chance_of_a_match
        if combinations > most:
            return False
    return True


def _disputed_share(
    table: Table, schema: Schema, cells: Nonzero | None, rows: Array, weight: Array
) -> float:
    """The share of the weight on rows whose cells also come with another label."""
    hashes = row_hashes(table, schema, cells, labels=np.zeros(len(table)))[rows]
    _, alike, labels = np.unique(hashes, return_inverse=True, return_counts=True)
    return float(weight[labels[alike] > 1].sum() / weight.sum())
