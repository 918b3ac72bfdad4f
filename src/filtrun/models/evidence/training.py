"""Training the evidence model's tables for a budget.

The constants were chosen by cross-validation on the training rows of some twenty tables.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from filtrun.arrays import Array
from filtrun.data.batching import equal_runs, in_threads, thread_count
from filtrun.models.class_labels import rows_by_class
from filtrun.models.evidence.binning import Bins, Coded
from filtrun.models.evidence.clustering import starting_weights
from filtrun.models.evidence.kernels.lookup import CHUNK, LEVELS
from filtrun.models.evidence.kernels.loss import OUT, RIVALS, Loss, Slopes, row_slopes
from filtrun.models.evidence.kernels.update import Step, update
from filtrun.models.evidence.scorer import Scorer
from filtrun.simd.selection import scratch

# Components sit out a step at this rate, so that none can live off a few remembered rows.
_DROPOUT = 0.15
_THREAD_WORK = 2**20


@dataclass(frozen=True)
class Problem:
    """Binned rows to learn from."""

    bins: Bins
    codes: Array
    y: Array
    class_weight: Array
    budget: int
    # The share of its rows that each class has to get right, whatever that costs in robustness.
    recall_floor: Array
    seed: int
    n_jobs: int | None


class Trainer:
    """Projected gradient descent on some of a problem's rows, which include every class."""

    def __init__(self, problem: Problem, rows: Array, components: int) -> None:
        self.problem, self.rng = problem, np.random.default_rng(problem.seed)
        bins, counts = problem.bins, np.bincount(problem.y[rows])
        members = rows_by_class(rows, problem.y)
        self.rows = np.concatenate(members)
        self.sizes = np.minimum(components, (counts + 1) // 2)
        self.scorer = Scorer(bins, np.repeat(np.arange(len(counts)), self.sizes))
        self.weights = starting_weights(bins, problem.codes, members, self.sizes, self.rng)
        self.chances = np.cumsum(problem.class_weight[problem.y[self.rows]])
        batch = np.clip(len(rows) // 32, min(128, max(len(rows), 32)), 1024)
        self.batch = int(min(batch, max(2**22 // bins.schema.width, 16)))
        work = (len(self.scorer.bias) + self.batch) * bins.slot_count
        self.threads = thread_count(problem.n_jobs) if work > _THREAD_WORK else 1
        # With many rows, what the clean loss learns carries over to new ones better.
        self.clean_weight = float(np.clip(0.7 * math.sqrt(len(rows) / 5000), 0.7, 2.2))
        self.boost = np.zeros(len(counts))
        self.slopes = self._empty_slopes()
        k, root = problem.budget, math.sqrt(len(bins.units))
        size = float(bins.units.sizes.mean()) if len(bins.units) else 1.0
        span = LEVELS * size * max(k, root / 4, 1)
        self.scale = size * max(min(k, 1.5 * root), root / 4, 1)
        self.loss = Loss(k, 0.5 * LEVELS * self.scale, *(span * s for s in (0.6, 0.45, 0.6, 0.4)))

    def run(self, steps: int) -> "Trainer":
        """Train for this many batches."""
        bins, entries = self.problem.bins, float(self.weights.real.sum())
        self._update(bins.listed(self.problem.codes[:0]), Step(1, 0.0, 0.0, 1.0, entries))
        for number in range(1, steps + 1):
            places = (np.arange(self.batch) + self.rng.random(self.batch)) / self.batch
            batch = self.rows[np.searchsorted(self.chances[:-1], places * self.chances[-1])]
            rows, y = bins.listed(self.problem.codes[batch]), self.problem.y[batch]
            self._find_slopes(rows, y)
            self._protect_classes(y)
            pace = min(1, 2 * (1 - number / steps) + 0.02)
            self._update(rows, Step(number, 0.025 * pace, 0.015 * self.scale * pace, 0.1, entries))
        return self

    def arrays(self) -> dict[str, Array]:
        """The trained model, as an `EvidenceRule` takes it."""
        bins, weights = self.problem.bins, self.weights
        levels = np.floor(weights.tables[:, bins.slot] * np.float32(LEVELS) + np.float32(0.5))
        # A gap that training never saw says what the column says on average.
        overall = weights.shares[:, bins.slot].mean(axis=0)
        average = np.add.reduceat(levels * overall, bins.offsets, axis=1)
        unseen = weights.real[bins.slot] == 0
        levels[:, unseen] = np.clip(np.rint(average), 0, LEVELS)[:, bins.column[unseen]]
        usual = levels[:, bins.offsets + bins.usual].sum(axis=1, dtype=np.int64)
        return {
            "sizes": bins.sizes,
            "usual": bins.usual,
            "edges": bins.edges,
            "values": bins.values,
            "owner": self.scorer.parts.owner.astype(np.int64),
            "tables": np.ascontiguousarray(levels, np.uint8),
            "bias": self.scorer.bias - usual,
        }

    def _empty_slopes(self) -> Slopes:
        n, sizes = self.batch, np.sort(self.problem.bins.units.sizes)[::-1]
        return Slopes(
            pairs=np.zeros((n, 1 + RIVALS), np.intp),
            clean=np.zeros((n, RIVALS), np.float32),
            robust=np.zeros((n, RIVALS), np.float32),
            moved=np.zeros((n, RIVALS), np.intp),
            moves=np.zeros((n, RIVALS, 1 + sizes[: self.problem.budget].sum(), 2), np.int32),
            right=np.zeros(n, bool),
        )

    def _find_slopes(self, rows: Coded, y: Array) -> None:
        scorer, layout = self.scorer, self.problem.bins.layout
        resting = self.rng.random(len(scorer.bias)) < _DROPOUT
        resting[scorer.parts.starts[:-1] + self.rng.integers(self.sizes)] = False
        turns = self.rng.integers(2**20, size=len(y))
        weight = self.clean_weight * np.exp(self.boost)

        def work(part: slice) -> None:
            scores = scorer.scores(Coded(*(field[part] for field in rows)))
            scores[:, np.flatnonzero(resting)] = OUT
            out = Slopes(*(field[part] for field in self.slopes))
            given = (rows.codes[part], scores, y[part], weight, turns[part], self.loss)
            row_slopes(*given, scorer.parts, layout, scorer.buffers(), out)

        in_threads(work, equal_runs(len(y), self.threads), self.threads)

    def _protect_classes(self, y: Array) -> None:
        """Weigh a class's clean loss up while it is below its floor, as a Lagrange multiplier."""
        classes, floor = len(self.boost), self.problem.recall_floor
        short = np.bincount(y, floor[y] - self.slopes.right, classes)
        rows = np.maximum(np.bincount(y, minlength=classes), 1)
        self.boost = np.clip(self.boost + 0.3 * short / rows, 0, 7)

    def _update(self, rows: Coded, step: Step) -> None:
        scorer, bins = self.scorer, self.problem.bins
        move = partial(
            update, rows.slots, rows.counts, self.slopes, step, self.weights, bins.layout
        )

        def work(chunks: slice) -> None:
            start, stop = chunks.start * CHUNK, min(chunks.stop * CHUNK, len(scorer.bias))
            move(scratch(2, bins.slot_count, np.float32), start, stop, scorer.tables, scorer.bias)
            scorer.refresh(chunks)

        in_threads(work, equal_runs(len(scorer.by_slot), self.threads), self.threads)
