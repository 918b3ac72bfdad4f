"""A problem: training rows as the bins of some terms, and what is asked of the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from filtrun.arrays import Array
from filtrun.data.training_rows import TrainingRows
from filtrun.models.evidence.binning import Bins, Blocks, Terms, padded
from filtrun.models.evidence.learning.cutting import cut_terms
from filtrun.models.evidence.learning.pooling import category_cuts
from filtrun.models.evidence.learning.recipe import Recipe
from filtrun.models.evidence.learning.training_set import Sample, term_tiles
from filtrun.models.evidence.scorers import MOST_BLOCKS
from filtrun.threat.threat_model import Threat


@dataclass(frozen=True, eq=False)
class Binned:
    """Training rows as codes."""

    terms: Terms
    bins: Bins
    codes: Array
    threat: Threat
    # Of a thin table: how many columns that vary were left off the shortlist, and for each split
    # of the trials the same rows with the shortlist that its own fitted rows give.
    passed_over: int = 0
    stand_ins: Sequence["Binned"] = ()

    @classmethod
    def of(
        cls,
        terms: Terms,
        rows: TrainingRows,
        sample: Sample,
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
        passed_over = rows.schema.varies
        passed_over[terms.columns] = False
        return cls(terms, bins, codes, threat, int(passed_over.sum()) if rows.is_thin else 0)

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
        if number is None or not self.binned.stand_ins:
            return self
        return self.on(self.binned.stand_ins[number])

    def weight(self, rows: Array) -> Array:
        """What each of some rows counts for."""
        return self.training.weight[rows] * self.class_weight[self.y[rows]]

    def on(self, binned: Binned) -> "Problem":
        """The same problem on other terms, with a budget that leaves most of their blocks alone."""
        most = max(binned.blocks.changeable - 1, 0) // 2
        return replace(self, binned=binned, budget=min(self.budget, most))
