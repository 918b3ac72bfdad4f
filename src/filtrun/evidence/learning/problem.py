"""A problem: training rows as the bins of some terms, and what is asked of the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster.vq import kmeans, vq

from filtrun.arrays import Array, frozen
from filtrun.data.training_rows import TrainingRows
from filtrun.evidence.binning import Bins, Blocks, Terms, padded
from filtrun.evidence.kernels.equal_bins import AllCuts, Ordered, cut_equally
from filtrun.evidence.learning.recipe import Recipe
from filtrun.evidence.learning.sampling import BinningSample, term_tiles
from filtrun.evidence.scorers import MOST_BLOCKS
from filtrun.threat.threat_model import Threat

# Up to this many categories each have a bin. Among more, only frequent ones do.
_FEW = 64
_FREQUENT_ROWS = 50
_MOST_FREQUENT = 127
# The others are pooled in this many bins for each class, within limits that keep a code a byte.
_POOLS_A_CLASS = 4
_POOLS = (16, 128)
# A category's share of each class is shrunk towards the table's, by the weight of this many rows.
_PRIOR_ROWS = 2.0
_FOLDS = 5


class Cuts(NamedTuple):
    """One categorical term's bins of values."""

    edges: Array
    values: Array
    usual: int
    category_bins: Array


def cut_terms(sample: Array | sparse.csr_array, count: int, settled: Mapping[int, Cuts]) -> Bins:
    """Up to `count` bins for each term of a sample, but for those whose bins are `settled`."""
    rows, terms = sample.shape
    found = AllCuts(*np.empty((2, terms), np.int64), *np.empty((2, terms, count)))
    work = (*np.empty((2, rows)), np.empty(count + 1, np.intp))
    cut_equally(_ordered(sample), *work, found)

    is_found = np.arange(count) < found.sizes[:, None]
    is_found[list(settled)] = False
    for term, cuts in settled.items():
        found.sizes[term] = len(cuts.values)
        found.usual[term] = cuts.usual
    is_settled = np.repeat(np.isin(np.arange(terms), list(settled)), found.sizes)
    in_order = sorted(settled)

    def listed(of_found: Array, of_settled: list[Array]) -> Array:
        by_bin = np.empty(len(is_settled))
        by_bin[~is_settled] = of_found[is_found]
        by_bin[is_settled] = np.concatenate([[], *of_settled])
        return by_bin

    return Bins(
        sizes=found.sizes,
        usual=found.usual,
        edges=listed(found.edges, [settled[term].edges for term in in_order]),
        values=listed(found.values, [settled[term].values for term in in_order]),
        category_bins={term: settled[term].category_bins for term in in_order},
    )


def _ordered(sample: Array | sparse.csr_array) -> Ordered:
    """Each column's values in order. A sparse sample must store no 0."""
    rows, terms = sample.shape
    if isinstance(sample, np.ndarray):
        values = np.array(sample.T, np.float64, order="C")
        values.sort(axis=1)
        return Ordered(frozen(values.ravel()), frozen(rows * np.arange(terms + 1), np.intp), rows)
    # With a row for each value, in their order, turning rows into columns sorts every column.
    order = np.argsort(sample.data)
    one_a_row = (sample.data[order], sample.indices[order], np.arange(len(order) + 1))
    by_column = sparse.csr_array(one_a_row, shape=(len(order), terms)).tocsc()
    return Ordered(frozen(by_column.data), frozen(by_column.indptr, np.intp), rows)


def category_cuts(
    cells: Array, count: int, y: Array, weight: Array, rng: np.random.Generator
) -> tuple[Cuts, Array]:
    """The bins of a column with `count` categories, and the bin to train each of its cells in.

    A pooled cell is trained in the bin that other rows would give its category. Its own label would
    otherwise leak into its bin, and a column of IDs would look like perfect evidence.
    """
    present = np.flatnonzero(cells >= 0)
    category = cells[present].astype(np.intp)
    classes = int(y.max()) + 1

    def tally(rows: Array | slice) -> Array:
        keys = category[rows] * classes + y[present][rows]
        return np.bincount(keys, weight[present][rows], count * classes).reshape(count, classes)

    counts = tally(slice(None))
    rows = np.bincount(category, minlength=count)
    own = _with_own_bins(rows)
    pooled = np.flatnonzero((rows > 0) & ~np.isin(np.arange(count), own))
    prior = np.bincount(y, weight) * (_PRIOR_ROWS / len(y))
    centres = _centres(_profiles(counts[pooled], prior), rng)
    missing = len(own) + len(centres)

    def bins_by(counts: Array, seen: Array) -> Array:
        found = np.full(count, missing)
        found[own] = np.arange(len(own))
        if len(seen):
            found[seen] = len(own) + vq(_profiles(counts[seen], prior), centres)[0]
        return found

    category_bins = bins_by(counts, pooled)
    codes = np.full(len(cells), missing, np.uint8)
    codes[present] = category_bins[category]
    fold = rng.integers(_FOLDS, size=len(present))
    for held in (fold == each for each in range(_FOLDS if len(pooled) else 0)):
        elsewhere = np.bincount(category[~held], minlength=count)[pooled] > 0
        codes[present[held]] = bins_by(tally(~held), pooled[elsewhere])[category[held]]
    examples = np.unique(category_bins, return_index=True)[1][:missing].astype(float)
    usual = int(np.bincount(category_bins, rows)[:missing].argmax())
    return Cuts(examples, examples, usual, category_bins.astype(np.uint8)), codes


def _with_own_bins(rows: Array) -> Array:
    """The categories that are not pooled, given each one's rows. A column of none has one."""
    seen = np.flatnonzero(rows)
    if len(seen) <= _FEW:
        return seen if len(seen) else np.zeros(1, np.intp)
    commonest = np.argsort(-rows, kind="stable")[:_MOST_FREQUENT]
    return np.sort(commonest[rows[commonest] >= _FREQUENT_ROWS])


def _profiles(counts: Array, prior: Array) -> Array:
    """The square roots of each category's class shares, whose distances suit rare classes too."""
    counts = counts + prior
    return np.sqrt(counts / counts.sum(axis=1, keepdims=True))


def _centres(profiles: Array, rng: np.random.Generator) -> Array:
    """The pools, by k-means. Each is the nearest of some profile."""
    if not len(profiles):
        return profiles
    pools = int(np.clip(_POOLS_A_CLASS * profiles.shape[1], *_POOLS))
    seeds = rng.permutation(np.unique(profiles, axis=0))[:pools]
    centres = kmeans(profiles, seeds)[0]
    return centres[np.unique(vq(profiles, centres)[0])]


@dataclass(frozen=True, eq=False)
class Binned:
    """Training rows as codes."""

    terms: Terms
    bins: Bins
    codes: Array
    threat: Threat
    # Of a thin table: how many columns that vary were screened out, and for each split of the
    # trials the same rows with the rare columns that its own fitted rows choose.
    screened_out: int = 0
    by_split: Sequence["Binned"] = ()

    @classmethod
    def of(
        cls,
        terms: Terms,
        rows: TrainingRows,
        sample: BinningSample,
        bin_count: int,
        threat: Threat,
        seed: int,
    ) -> "Binned":
        """Bin all the rows, with edges that come from a sample of them."""
        categories = rows.schema.categories
        categorical = np.flatnonzero(rows.schema.categorical[terms.first])
        columns = terms.first[categorical]
        cells = np.empty((len(columns), len(rows)), np.float32)
        for part, tile in term_tiles(rows, Terms.of_columns(columns)) if len(columns) else ():
            cells[:, part] = tile.T
        rng = np.random.default_rng(seed)
        pooled = {
            term: category_cuts(own_cells, len(categories[column]), rows.y, rows.weight, rng)
            for term, column, own_cells in zip(categorical, columns, cells, strict=True)
        }
        settled = {int(term): cuts for term, (cuts, _) in pooled.items()}
        bins = cut_terms(sample.read(terms), bin_count, settled)
        codes = np.empty((len(rows), len(bins.layout.first)), np.uint8)
        for part, tile in term_tiles(rows, terms):
            codes[part] = bins.codes(tile)[0]
        for term, (_, own_codes) in pooled.items():
            codes[:, term] = own_codes
        screened_out = rows.schema.varies
        screened_out[terms.columns] = False
        return cls(terms, bins, codes, threat, int(screened_out.sum()) if rows.is_thin else 0)

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(self.terms, self.threat)

    @cached_property
    def has_gaps(self) -> Array:
        """The mask of the terms whose missing bin some row is in."""
        return self.codes[:, : len(self.bins)].max(axis=0) == self.bins.sizes

    def only(self, kept: Array) -> "Binned":
        """The same rows with the terms that a mask selects, in every split."""
        bins = self.bins.only(kept)
        codes = self.codes.take(padded(np.flatnonzero(kept), 0), axis=1)
        codes[:, len(bins) :] = 0
        return Binned(self.terms.only(kept), bins, codes, self.threat)


def with_columns(terms: Terms, columns: Array) -> Terms:
    """Some terms and a term for each of some more columns, in the order of their first columns."""
    if not len(columns):
        return terms
    joined = Terms.join([terms, Terms.of_columns(columns)])
    order = np.argsort(joined.first, kind="stable")
    entries = np.argsort(np.argsort(order)[joined.owners], kind="stable")
    starts = np.cumsum(np.append(0, joined.sizes[order]), dtype=np.int64)
    return Terms(starts, joined.columns[entries], joined.weights[entries])


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """What training is to do."""

    binned: Binned
    training: TrainingRows
    class_weight: Array
    budget: int
    exposed: Array  # the mask of the classes whose rows are attacked
    false_alarms: float | None  # the share of the other class that may be given the exposed one
    # The share of its rows that each class has to get right, whatever that costs in robustness.
    recall_floor: Array
    recipe: Recipe
    seed: int
    n_jobs: int | None

    @property
    def y(self) -> Array:
        return self.training.y

    @property
    def classes(self) -> int:
        return len(self.class_weight)

    @property
    def is_mostly_one_way(self) -> bool:
        """Whether most of the terms that can change have a direction."""
        blocks = self.binned.blocks
        return bool(2 * np.count_nonzero(blocks.exposure.ways) > blocks.changeable_sizes.sum())

    @property
    def may_saturate(self) -> bool:
        """Whether most terms are single columns in groups, and can change in any way."""
        binned = self.binned
        grouped = (binned.blocks.sizes > 1)[binned.blocks.of_term]
        return bool(
            grouped.mean() >= self.recipe.searching.grouped_share
            and (binned.terms.sizes == 1).all()
            and len(binned.blocks) <= MOST_BLOCKS
            and not binned.threat.one_way
        )

    def in_split(self, number: int | None) -> "Problem":
        """The problem for one split of the trials, whose judged rows must not choose its terms."""
        if number is None or not self.binned.by_split:
            return self
        return self.on(self.binned.by_split[number])

    def weight(self, rows: Array) -> Array:
        """What each of some rows counts for."""
        return self.training.weight[rows] * self.class_weight[self.y[rows]]

    def on(self, binned: Binned) -> "Problem":
        """The same problem on other terms, with a budget that leaves most of their blocks alone."""
        most = max(binned.blocks.changeable - 1, 0) // 2
        return replace(self, binned=binned, budget=min(self.budget, most))
