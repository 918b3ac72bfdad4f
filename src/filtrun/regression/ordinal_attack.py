"""The ordinal model's attack on itself: swap in blocks of a row that suits some cutpoints."""

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.models.evidence.binning import RowCoder
from filtrun.regression.kernels.cutpoint_pushes import (
    NO_ATTEMPT,
    NO_BLOCK,
    Attempts,
    Climb,
    PushWork,
    farthest_swaps,
)
from filtrun.regression.kernels.cutpoints import CUTPOINTS, Cutpoints
from filtrun.simd.selection import scratch
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import DOWN, UP

# An attack that aims at one cutpoint counts each further cutpoint for this share of the one before.
_NEIGHBOUR_SHARE = 0.5
# Each attempt's way, and whether it may write gaps. The milder ones come first.
_ATTEMPTS = [(DOWN, False), (UP, False), (DOWN, True), (UP, True)]
_WITHOUT_GAPS = 2


class OrdinalAttack:
    """Proposals for one ordinal model. Bins need no value from beyond their range."""

    def __init__(self, coder: RowCoder, cutpoints: Cutpoints, climb: Climb) -> None:
        self.coder = coder
        self.cutpoints = cutpoints
        self.climb = climb
        distance = np.abs(np.arange(CUTPOINTS)[:, None] - np.arange(CUTPOINTS))
        focus = frozen(climb.steps[:, None] * _NEIGHBOUR_SHARE**distance, np.float32)
        codes = np.array([self._ideal_codes(way * focus, gaps) for way, gaps in _ATTEMPTS])
        # An attempt that may write gaps repeats a milder one, unless some gap is ideal.
        writes_gaps = (codes[_WITHOUT_GAPS:] != codes[:_WITHOUT_GAPS]).any(axis=(1, 2))
        needed = np.append(np.ones(_WITHOUT_GAPS, bool), writes_gaps)
        codes = codes[needed]
        ways = frozen(np.array([way for way, _ in _ATTEMPTS])[needed], np.float32)
        worth = [
            way * np.column_stack(list(map(self._worth, ideal, focus.T)))
            for way, ideal in zip(ways, codes, strict=True)
        ]
        self._attempts = Attempts(focus, ways, frozen(codes), frozen(worth, np.float32))

    def propose(self, X: Array, budget: int, anchors: Array, with_gaps: bool) -> Changes:
        """For each row, the changes to `budget` blocks that end farthest from its anchor."""
        coder = self.coder
        ideal = np.full(len(X), NO_ATTEMPT)
        chosen = np.full((len(X), budget), NO_BLOCK)
        attempts = self._attempts
        if not with_gaps:
            attempts = attempts._replace(ways=attempts.ways[:_WITHOUT_GAPS])
        model = (self.cutpoints, self.climb, attempts, self._work(budget))
        farthest_swaps(coder.codes(X), frozen(anchors, np.float64), *model, ideal, chosen)

        rows, places = np.nonzero(chosen != NO_BLOCK)
        among_those, terms = coder.blocks.terms_in(chosen[rows, places])
        rows = rows[among_those]
        codes = attempts.codes.reshape(-1, len(coder.terms))[ideal[rows], terms]
        values = coder.bins.entry_values[coder.bins.offsets[terms] + codes]
        return Changes(rows, coder.terms.first[terms], values)

    def _work(self, budget: int) -> PushWork:
        by_block = len(self.coder.blocks) * CUTPOINTS
        votes, candidates = scratch(2, by_block, np.int32)
        worth, largest = scratch(2, by_block, np.float32)
        margins = scratch(1, CUTPOINTS * CUTPOINTS, np.int32)[0]
        counts = np.empty(CUTPOINTS, np.intp)
        chosen = np.empty((CUTPOINTS, budget), np.intp)
        return PushWork(votes, worth, largest, candidates, margins, counts, chosen)

    def _ideal_codes(self, focus: Array, with_gaps: bool) -> Array:
        """By (aim, term), the first bin with the highest sum of votes, weighted by `focus`."""
        bins, cutpoints = self.coder.bins, self.cutpoints
        weights = cutpoints.weights[self.coder.blocks.of_term[bins.term]]
        worth = np.einsum("er,ra->ea", (cutpoints.tables * weights).astype(float), focus)
        worth[~(bins.is_value | with_gaps)] = -np.inf
        is_best = worth == np.maximum.reduceat(worth, bins.offsets)[bins.term]
        best_codes = np.where(is_best, bins.code[:, None], np.iinfo(np.uint8).max)
        return np.minimum.reduceat(best_codes, bins.offsets).T.astype(np.uint8)

    def _worth(self, codes: Array, focus: Array) -> Array:
        """Each changeable block's votes for one row of codes, weighted by `focus`."""
        blocks, cutpoints = self.coder.blocks, self.cutpoints
        sums = blocks.total(cutpoints.tables[self.coder.bins.offsets + codes].T)
        votes = np.clip(sums, -cutpoints.level, cutpoints.level) * cutpoints.weights.T
        return np.einsum("rb,r->b", votes, focus)[: blocks.changeable]
