"""What the trainer asks of each form of the score."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.drops import Scored
from filtrun.models.evidence.kernels.loss import Loss, Slopes
from filtrun.models.evidence.learning.problem import Problem
from filtrun.models.evidence.scorers import Scorer


class Moment(NamedTuple):
    """Where in its run a step is."""

    pace: float  # the share of the full rates
    forgetting: float  # the step's weight in running means, which starts at 1


AT_REST = Moment(pace=0.0, forgetting=0.0)


class Learner(ABC):
    """The real numbers that are trained, and the integer `scorer` that they are rounded to."""

    scorer: Scorer
    loss: Loss
    clean_weight: float
    dropout = 0.0
    patience = 1  # multiplies the number of steps
    final_patience = 1.0  # multiplies that of a final run again
    solo_steps = 0.0  # the share of the steps before the loss of the whole score counts
    most_moves: int  # in the worst attack on one row

    @abstractmethod
    def __init__(
        self,
        problem: Problem,
        members: list[Array],
        sizes: Array,
        varied: bool,
        rng: np.random.Generator,
    ) -> None:
        """Start with `sizes` components for the classes that have these rows.

        `varied` says whether batches will have made-up rows.
        """

    def start_batches(self, size: int) -> None:  # noqa: B027
        """Get ready for batches of so many rows."""

    def scored(self, codes: Array, part: slice) -> Scored:
        """The scores of one part of a batch. Each part is scored before the batch's `update`."""
        return self.scorer.scored(codes[part])

    def finish(self) -> None:  # noqa: B027
        """Make `scorer` ready for any rows, after the last step."""

    @abstractmethod
    def update(
        self, rows: Scored, slopes: Slopes, importance: Array, moment: Moment, threads: int
    ) -> None:
        """Take one step on a batch, in which each row counts for its `importance`."""

    @abstractmethod
    def arrays(self) -> dict[str, Array]:
        """The components, as an `EvidenceRule` takes them."""
