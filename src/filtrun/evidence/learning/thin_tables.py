"""*Thin* tables, which are wide and nearly all zeros, and the screening of their rare columns.

Such a table is told by its values alone and learned from its nonzero cells, so an array and a
sparse matrix of the same values give the same model.

A column's nonzero cells fall among the classes either as all rows do, or by shares of its own,
which are drawn from a Dirichlet distribution around those. How many columns lean, and how far, is
estimated from all the columns together. A column's *score* is then its G statistic, times the
square of the share of its observed lean that new rows are expected to repeat. So one that is filled
in a few rows counts for much where many such columns lean, and for nothing where they are noise.
"""

import numpy as np
from scipy import sparse
from scipy.special import gammaln, softmax

from filtrun.arrays import Array
from filtrun.data.batching import Nonzero, column_counts, nonzero_hashes
from filtrun.data.schema import Schema
from filtrun.data.tables import SparseTable, Table
from filtrun.evidence.kernels.scores import hash_rows

# Up to this many columns cost little enough to read them all, however empty they are.
NARROW_COLUMNS = 1024
# A table is thin, and a column of it is *rare*, if less than this share of its cells are not 0.
_THIN_SHARE = 0.05

# The kinds of leaning column, from strong to faint, as the Dirichlet prior's rows for each class.
_PRIOR_ROWS = np.array([0.25, 2.0, 16.0])
# The kinds' shares are estimated in this many rounds, on about this many columns. They start with
# this share for the columns that do not lean.
_ROUNDS = 30
_ESTIMATING_COLUMNS = 2**14
_START_OF_NOISE = 0.97
# The best columns are read, until this share of the total score is left. A row with fewer nonzero
# cells than the second number has few to spare, and the share is then less in proportion.
_SPARED_SCORE = 0.1
_AMPLE_CELLS = 32
# A column that scores less is as good as noise, and adds nothing to the whole.
_LEAST_SCORE = 0.02
# So few columns cost nothing to try, and leave room for a large budget.
_FEWEST_COLUMNS = 1024


def cells_if_thin(table: Table, schema: Schema) -> Nonzero | None:
    """The encoded cells of the rows that gave this schema, or None if they are not thin."""
    if table.width <= NARROW_COLUMNS:
        return None
    too_many = _THIN_SHARE * len(table) * table.width
    if isinstance(table, SparseTable):
        cells = sparse.csr_array(schema.nonzero(table))
        return cells if cells.nnz < too_many else None
    count = 0
    for _, tile in schema.tiles(table):
        count += int(np.count_nonzero(tile))
        if count >= too_many:
            return None
    parts = [sparse.csr_array(tile, dtype=np.float64) for _, tile in schema.tiles(table)]
    return sparse.vstack(parts, format="csr")


def common_columns(cells: Nonzero) -> Array:
    """The columns of a thin table that are not rare."""
    return np.flatnonzero(column_counts(cells) >= _THIN_SHARE * cells.shape[0])


def row_hashes(table: Table, schema: Schema, cells: Nonzero | None, labels: Array) -> Array:
    """A hash of each row's cells and label. `cells` is what `cells_if_thin` gave."""
    # The low bits of a cell's float are mostly 0, so the label goes there.
    hashes = labels.astype(np.uint64) + np.uint64(1)
    if cells is not None:
        return hashes + nonzero_hashes(cells)
    for part, tile in schema.tiles(table):
        hash_rows(tile, hashes[part])
    return hashes


def screened_columns(cells: Nonzero, y: Array, weight: Array, common: Array, most: int) -> Array:
    """Up to `most` columns that are not `common`, for rows that are `weight` observations each."""
    score = column_scores(cells, y, weight)
    score[common] = 0
    telling = np.flatnonzero(score > 0)
    best_first = telling[np.argsort(-score[telling], kind="stable")]
    spared = _SPARED_SCORE * min(cells.nnz / len(y) / _AMPLE_CELLS, 1)
    wanted = (1 - spared) * score[score > _LEAST_SCORE].sum()
    enough = int(np.searchsorted(np.cumsum(score[best_first]), wanted)) + 1
    return best_first[: min(max(enough, _FEWEST_COLUMNS), most)]


def column_scores(cells: Nonzero, y: Array, weight: Array) -> Array:
    """Each column's score. It can tell by being filled, or by whether its values are high."""
    score = _scores(cells.indices, cells.indptr, cells.shape[1], y, weight)
    is_high = _is_high(cells)
    if is_high.all():
        return score
    halves = 2 * cells.indices.astype(np.intp) + is_high
    by_half = _scores(halves, cells.indptr, 2 * cells.shape[1], y, weight)
    return np.maximum(score, by_half.reshape(-1, 2).sum(axis=1))


def _is_high(cells: Nonzero) -> Array:
    """The mask of the nonzero cells that reach their column's mean. A NaN does not."""
    finite = np.isfinite(cells.data)
    sizes = np.arcsinh(cells.data).astype(np.float32)  # No wild cell can then carry a mean away.
    totals = np.bincount(cells.indices, np.where(finite, sizes, 0), cells.shape[1])
    counts = np.bincount(cells.indices, finite, cells.shape[1])
    return sizes >= (totals / np.maximum(counts, 1))[cells.indices]


def _scores(columns: Array, row_starts: Array, width: int, y: Array, weight: Array) -> Array:
    """Each column's score, given the columns that are filled in each row."""
    filled = sparse.csr_array((np.ones(len(columns)), columns, row_starts), shape=(len(y), width))
    by_class = sparse.csr_array((weight, (y, np.arange(len(y)))))
    seen = (by_class @ filled).tocoo()
    score = np.zeros(width)
    if not seen.nnz:
        return score
    # From here on, only the columns that are filled somewhere are numbered.
    is_seen = np.bincount(seen.col, minlength=width) > 0
    column = (np.cumsum(is_seen) - 1)[seen.col]
    class_share = np.bincount(y, weight) / weight.sum()
    share = class_share[seen.row]
    total = np.bincount(column, seen.data)
    if_no_lean = np.bincount(column, seen.data * np.log(share))
    best_fit = np.bincount(column, seen.data * np.log(seen.data / total[column]))

    priors = _PRIOR_ROWS * len(class_share)
    likelihoods = [if_no_lean]
    for prior in priors:
        of_classes = gammaln(prior * share + seen.data) - gammaln(prior * class_share)[seen.row]
        of_total = gammaln(prior) - gammaln(prior + total)
        likelihoods.append(np.bincount(column, of_classes) + of_total)
    leaning = _chances_of_kinds(softmax(likelihoods, axis=0))[1:]
    repeated = (leaning * total / (total + priors[:, None])).sum(axis=0)
    score[is_seen] = 2 * (best_fit - if_no_lean) * repeated**2
    return score


def _chances_of_kinds(likelihood: Array) -> Array:
    """Each column's chance of being of each kind, given its likelihood by (kind, column).

    The kinds' shares come from expectation maximisation. The first kind is that of noise.
    """
    shares = np.full(len(likelihood), (1 - _START_OF_NOISE) / len(_PRIOR_ROWS))
    shares[0] = _START_OF_NOISE
    some = likelihood[:, :: 1 + likelihood.shape[1] // _ESTIMATING_COLUMNS].copy()

    def chances(likelihood: Array) -> Array:
        joint = shares[:, None] * likelihood
        return joint / joint.sum(axis=0)

    for _ in range(_ROUNDS):
        # One more column of each kind keeps every share above 0.
        shares = (chances(some).sum(axis=1) + 1) / (some.shape[1] + len(shares))
    return chances(likelihood)
