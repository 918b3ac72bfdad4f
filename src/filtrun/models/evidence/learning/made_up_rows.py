"""Rows made from real ones of the same class, so that training sees more than it was given."""

import numpy as np

from filtrun.arrays import Array
from filtrun.data.targets import rows_by_class
from filtrun.models.evidence.binning import padded
from filtrun.models.evidence.kernels.binning import move_rows
from filtrun.models.evidence.learning.problem import Problem

# Runs are looked for among about this many rows.
_SAMPLE_ROWS = 1024
# In shuffled rows a neighbour is as far as any other row. In a log it is under this share of that.
_RUN_LIKENESS = 0.75


def come_in_runs(problem: Problem, rows: Array) -> bool:
    """Whether a row is far more like the next of its class than like a distant one, as in a log."""
    codes = problem.binned.codes
    near = far = 0
    for members in rows_by_class(rows, problem.y):
        places = np.arange(0, len(members), 1 + len(rows) // _SAMPLE_ROWS)
        own = codes[members[places]].astype(np.int16)
        near += np.abs(own - codes[members[places - 1]]).sum()
        far += np.abs(own - codes[members[places - len(members) // 2]]).sum()
    return bool(near < _RUN_LIKENESS * far)


class RowMaker:
    """Batches of the rows of some classes, by their places in the list of all those rows."""

    def __init__(
        self, problem: Problem, members: list[Array], varied: bool, rng: np.random.Generator
    ) -> None:
        self.binned = binned = problem.binned
        self.recipe = problem.recipe.made_up
        self.varied = varied
        one_way = problem.is_mostly_one_way
        self.longest_move = self.recipe.moved_one_way if one_way else self.recipe.moved
        self.rng = rng
        self.rows = np.concatenate(members)
        counts = np.array([len(rows) for rows in members])
        self.class_size = np.repeat(counts, counts)
        self.class_start = np.repeat(np.cumsum(counts) - counts, counts)
        bins = binned.bins
        self.ordered_bins = padded(bins.sizes * ~bins.categorical, 0).astype(np.float32)

    def codes(self, places: Array) -> Array:
        """The rows at these places, varied."""
        everyone = self.binned.codes
        codes = everyone[self.rows[places]]
        if self.varied:
            within_class = self.rng.random((2, len(places))) * self.class_size[places]
            ends = self.rows[self.class_start[places] + within_class.astype(np.intp)]
            lengths = self.longest_move * self.rng.random(len(places), np.float32)
            move_rows(codes, everyone, ends, lengths, self.ordered_bins)
        return codes
