"""Runs of training, and trials: brief runs that are judged on rows that they did not see."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.batching import equal_runs, in_threads, thread_count
from filtrun.data.targets import rows_by_class
from filtrun.data.training_rows import stretch_folds
from filtrun.evidence.binning import padded
from filtrun.evidence.kernels.loss import empty_slopes
from filtrun.evidence.kernels.scores import OUT
from filtrun.evidence.kernels.steps import Batches, ClassWeights, Draws, Share, take_steps
from filtrun.evidence.learning.learners import Learner, SaturatingLearner, SummedLearner
from filtrun.evidence.learning.problem import Problem
from filtrun.evidence.learning.recipe import Searching
from filtrun.evidence.rule import reading_arrays

# Runs are looked for among about this many rows.
_SAMPLE_ROWS = 1024
# In shuffled rows a neighbour is as far as any other row. In a log it is under this share of that.
_RUN_LIKENESS = 0.75

# A step with less work than this does not repay starting threads.
_THREAD_WORK = 2**20
_TURNS = 2**30
# Steps are drawn and taken this many at a time, which bounds memory and the wait for Ctrl-C.
_STEPS_AT_ONCE = 60

# Enough rows are held out to expect this many alarms among them, from 2 to 4 parts in 10.
_WANTED_ALARMS = 10
_PARTS = 10
_HELD_PARTS = (2, 4)
_STRETCHES = 4

# However few the rows, a trial is not judged at a false alarm rate that no detector would have.
_HIGHEST_TRIAL_RATE = 0.05
_BY_ROW = ("rows", "scores", "label", "radius")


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


class Augmenter:
    """Batches of the rows of some classes, by their places in the list of all those rows."""

    def __init__(
        self, problem: Problem, members: list[Array], augmented: bool, rng: np.random.Generator
    ) -> None:
        self.binned = binned = problem.binned
        self.recipe = problem.recipe.augmentation
        self.augmented = augmented
        one_way = problem.is_mostly_one_way
        self.longest_move = self.recipe.moved_one_way if one_way else self.recipe.moved
        self.rng = rng
        self.rows = np.concatenate(members)
        counts = np.array([len(rows) for rows in members])
        self.class_size = np.repeat(counts, counts)
        self.class_start = np.repeat(np.cumsum(counts) - counts, counts)
        bins = binned.bins
        self.ordered_bins = padded(bins.sizes * ~bins.categorical, 0).astype(np.float32)

    def batches(self, places: Array) -> Batches:
        """The rows at these places, which have a row for each step, and how to augment them."""
        moved = places if self.augmented else places[:, :0]
        within_class = self.rng.random((len(moved), 2, moved.shape[1]))
        within_class *= self.class_size[moved][:, None]
        ends = self.rows[self.class_start[moved][:, None] + within_class.astype(np.intp)]
        lengths = self.longest_move * self.rng.random(moved.shape, np.float32)
        return Batches(self.binned.codes, self.ordered_bins, self.rows[places], ends, lengths)


@dataclass(frozen=True)
class TrainingPlan:
    """What kind of model to train."""

    size: int  # the most components for a class
    saturating: bool = False
    augmented: bool = False


def class_sizes(size: int | Array, rows: Array) -> Array:
    """The components of classes with so many rows. One needs two, or it would only remember one."""
    return np.minimum(size, (rows + 1) // 2)


class Trainer:
    """Descent on some of a problem's rows, which include every class.

    A trial is brief. A `final` run has larger batches, and more of them.
    """

    def __init__(
        self, problem: Problem, rows: Array, plan: TrainingPlan, final: bool = False
    ) -> None:
        self.problem = problem
        self.plan = plan
        self.rng = np.random.default_rng(problem.seed)
        members = rows_by_class(rows, problem.y)
        self.sizes = class_sizes(plan.size, np.bincount(problem.y[rows]))
        kind = SaturatingLearner if plan.saturating else SummedLearner
        self.learner: Learner = kind(problem, members, self.sizes, plan.augmented, self.rng)
        self.scorer = self.learner.scorer
        self.augmenter = Augmenter(problem, members, plan.augmented, self.rng)
        self.y = problem.y[self.augmenter.rows].astype(np.intp)
        self.chances, self.importance = self._class_chances()
        self.batch, self.steps = self._schedule(len(rows), plan, final)
        work = (self.sizes.sum() + self.batch) * problem.binned.bins.slot_count
        self.threads = thread_count(problem.n_jobs) if work > _THREAD_WORK else 1
        self.slopes = empty_slopes(self.batch, problem.budget, self.learner.most_moves)
        codes = np.zeros((self.batch, problem.binned.codes.shape[1]), np.uint8)
        self.scored = self.scorer.scored(codes)

    def run(self) -> Self:
        """Train."""
        places = self._drawn_places()
        solo = int(self.learner.solo_steps * self.steps)
        for start, stop, share in ((0, solo, 0), (solo, self.steps, 1)):
            weights = self._class_weights(share * self.importance)
            for first in range(start, stop, _STEPS_AT_ONCE):
                steps = np.arange(first, min(first + _STEPS_AT_ONCE, stop))
                own = places[steps]
                self.take(self.augmenter.batches(own), self._draws(steps, self.y[own]), weights)
        self.learner.round_to_scorer()
        return self

    def take(self, batches: Batches, draws: Draws, weights: ClassWeights) -> None:
        """Take some steps."""
        learner = self.learner
        scorer = self.scorer
        model = (learner.state(self.batch), learner.loss, scorer.components)
        reading = (scorer.bins.layout, scorer.blocks.exposure)
        given = (batches, draws, weights, *model, *reading, self.scored, self.slopes)

        def share(rows: slice = slice(0, 0), pieces: slice = slice(0, 0)) -> Share:
            space = (scorer.buffers(), *learner.work_space(self.batch))
            return Share((rows.start, rows.stop), (pieces.start, pieces.stop), False, *space)

        if self.threads == 1:
            whole = share(slice(0, self.batch), slice(0, learner.pieces))
            take_steps(0, len(draws.y), whole._replace(settles=True), *given)
            return
        phases = (
            [share(rows=rows) for rows in equal_runs(self.batch, self.threads)],
            [share(pieces=pieces) for pieces in equal_runs(learner.pieces, self.threads)],
            [share()._replace(settles=True)],
        )
        with ThreadPoolExecutor(self.threads - 1) as pool:
            for step, (own, *others) in product(range(len(draws.y)), phases):
                running = [pool.submit(take_steps, step, step + 1, each, *given) for each in others]
                take_steps(step, step + 1, own, *given)
                for each in running:
                    each.result()

    def arrays(self) -> dict[str, Array]:
        """The trained model, as an `EvidenceRule` takes it."""
        binned = self.problem.binned
        return {
            **reading_arrays(binned.terms, binned.bins),
            **self.learner.arrays(),
            "owner": self.scorer.owner.astype(np.int64),
            "trained_budget": np.array([self.problem.budget], np.int64),
        }

    def _class_chances(self) -> tuple[Array, Array]:
        """The rows' cumulative chances of being drawn, and what a row of each class counts for."""
        batching = self.problem.recipe.batching
        weight = self.problem.weight(self.augmenter.rows)
        share = np.bincount(self.y, weight) / weight.sum()
        lift = np.maximum(batching.least_class_share / len(share) / share, 1)
        return np.cumsum(weight * lift[self.y]), lift**-batching.correction

    def _schedule(self, rows: int, plan: TrainingPlan, final: bool) -> tuple[int, int]:
        """The rows in a batch, and the number of batches."""
        batching = self.problem.recipe.batching
        usual = batching.usual
        steps = batching.trial_steps
        if final:
            usual = batching.final_batch
            steps = batching.final_steps if plan.augmented else batching.long_steps
            steps = round(steps * self.learner.final_patience)
        if rows < batching.tiny_rows:
            steps = round(steps * batching.tiny_share)
        least = min(usual, max(rows, batching.fewest))
        size = min(max(int(rows * batching.share), least), batching.most)
        size = min(size, max(batching.most_cells // len(self.problem.binned.bins), 1))
        return size, steps * self.learner.patience

    def _drawn_places(self) -> Array:
        """Each step's batch: a row from each of equal parts of the list, so that no class is short.

        A part's rows are dealt out evenly over the steps, in a random order.
        """
        count = self.batch * self.steps
        points = (np.arange(count) + self.rng.random(count)) * (self.chances[-1] / count)
        by_part = np.searchsorted(self.chances[:-1], points).reshape(self.batch, self.steps)
        return np.ascontiguousarray(self.rng.permuted(by_part, axis=1, out=by_part).T)

    def _draws(self, steps: Array, y: Array) -> Draws:
        batching = self.problem.recipe.batching
        # Some components sit out each step, but each class keeps one.
        resting = self.rng.random((len(steps), self.scored.scores.shape[1])) < self.learner.dropout
        kept_in_class = self.rng.integers(self.sizes, size=(len(steps), len(self.sizes)))
        np.put_along_axis(resting, self.scorer.starts[:-1] + kept_in_class, False, axis=1)
        return Draws(
            y=y,
            importance=self.importance[y],
            turns=np.asarray(_TURNS * self.rng.random(y.shape), np.intp),
            ceilings=np.where(resting, OUT, -OUT - 1).astype(np.int32),
            pace=np.minimum(1, 2 * (1 - (steps + 1) / self.steps) + batching.last_pace),
            forgetting=np.maximum(1 / (steps + 1), batching.forgetting),
        )

    def _class_weights(self, importance: Array) -> ClassWeights:
        """A class's clean loss is weighed up while it is below its floor, or gives false alarms."""
        problem = self.problem
        protection = problem.recipe.protection
        clean = importance * self.learner.clean_weight
        weights = ClassWeights(
            clean=clean.copy(),
            robust=importance * problem.exposed,
            lowest=clean,
            highest=clean * math.exp(protection.most_boost),
            rate=np.full(problem.classes, protection.boost_rate),
            allowed=1 - problem.recall_floor,
            tally=np.zeros((2, problem.classes)),
        )
        if problem.false_alarms is not None:
            other = ~problem.exposed
            weights.lowest[other] *= math.exp(protection.least_alarm_boost)
            weights.rate[other] = protection.alarm_rate / problem.false_alarms
            weights.allowed[other] = problem.false_alarms
        return weights


def rows_for_threshold(y: Array, other: int, rate: float, sharing: float) -> Array:
    """The mask of the rows of the class `other` that training leaves out, to set the threshold.

    `sharing` rows tell as much as one, as windows do that have readings in common.
    """
    count = np.count_nonzero(y == other)
    for_rate = sharing * _PARTS / (_HELD_PARTS[1] * rate)
    for_gaps = (sharing - 1) * _PARTS * _STRETCHES  # A gap takes at most one stretch from training.
    needed = math.ceil(max(for_rate, for_gaps))
    if count < needed:
        remedies = "a higher rate, a shorter window" if sharing > 1 else "a higher rate"
        raise ValueError(
            f"false_alarms={rate:g} needs at least {needed:,} distinct rows outside the protected "
            f"class to be estimated, and there are {count:,}. Use {remedies}, or more rows."
        )
    alarms = rate * count / sharing
    held_parts = np.clip(math.ceil(_PARTS * _WANTED_ALARMS / alarms), *_HELD_PARTS)
    return (y == other) & (stretch_folds(y, _PARTS, _STRETCHES) < held_parts)


def alarm_threshold(
    margins: Array, weight: Array, rate: float, protected: int, sharing: float = 1
) -> int:
    """The threshold past which a new row like these falls with a chance of at most `rate`.

    The margins are those of the second class, for rows that are not of the protected one. The new
    row is counted among them, as in conformal prediction, and counts as `sharing` rows.
    """
    alarming = margins if protected else -margins
    order = np.argsort(-alarming, kind="stable")
    new_row = sharing * weight.mean()
    allowed = rate * (weight.sum() + new_row) - new_row
    first_quiet = min(np.searchsorted(np.cumsum(weight[order]), allowed, "right"), len(order) - 1)
    quiet = int(alarming[order[first_quiet]])
    # The second class is given above the threshold, and the first at or below it.
    return quiet if protected else -quiet - 1


class TrialSplit(NamedTuple):
    """Rows to train on, and rows to judge by."""

    fitted: Array
    judged: Array
    number: int | None = None  # its place among the splits that hold rows out


@dataclass(frozen=True, eq=False)
class Outcome:
    """How a model did on some of a problem's rows."""

    problem: Problem
    plan: TrainingPlan
    rows: Array
    scores: Array  # as `decision_function` gives them
    label: Array
    radius: Array  # 0 where the problem has no budget

    @classmethod
    def of(cls, problem: Problem, trainer: Trainer, rows: Array) -> Self:
        """Judge a trained model. Under a false alarm rate, these rows set its threshold."""
        scorer = trainer.scorer
        step = scorer.rows_at_once
        parts = [problem.binned.codes[rows[i : i + step]] for i in range(0, len(rows), step)]
        scores = np.concatenate([scorer.scores_of(part) for part in parts])
        shift = 0
        other = ~problem.exposed[problem.y[rows]]
        if problem.false_alarms is not None and other.any():
            weight = problem.training.weight[rows[other]]
            protected = int(problem.exposed.argmax())
            telling = problem.recipe.searching.telling_alarms / len(weight)
            rate = max(problem.false_alarms, min(telling, _HIGHEST_TRIAL_RATE))
            shift = alarm_threshold(scores[other], weight, rate, protected)
        scorer.lower_second_class(shift)
        if problem.budget:
            label, radius = np.hstack(
                [scorer.radii_of(part, scorer.blocks.states) for part in parts]
            )
        else:
            label = np.concatenate([scorer.labels_of(part) for part in parts])
            radius = np.zeros_like(label)
        scorer.lower_second_class(-shift)
        return cls(problem, trainer.plan, rows, scores, label, radius)

    @classmethod
    def join(cls, problem: Problem, parts: Sequence["Outcome"]) -> Self:
        fields = ([getattr(part, name) for part in parts] for name in _BY_ROW)
        return cls(problem, parts[0].plan, *map(np.concatenate, fields))

    @cached_property
    def y(self) -> Array:
        return self.problem.y[self.rows]

    @cached_property
    def right(self) -> Array:
        return self.label == self.y

    def by_class(self, hits: Array) -> Array:
        """Each class's share of hits, or NaN if it has no row here."""
        copies = self.problem.training.weight[self.rows]
        classes = self.problem.classes
        with np.errstate(invalid="ignore"):
            return np.bincount(self.y, copies * hits, classes) / np.bincount(
                self.y, copies, classes
            )

    @cached_property
    def recall(self) -> Array:
        return self.by_class(self.right)

    @property
    def certified(self) -> Array:
        """The rows that are right, and either meet the budget or are not attacked."""
        problem = self.problem
        return self.right & ((self.radius >= problem.budget) | ~problem.exposed[self.y])

    @property
    def score(self) -> float:
        """Clean plus certified accuracy, less a charge for each class that is below its floor."""
        problem = self.problem
        shortfall = np.nanmean(np.maximum(problem.recall_floor - self.recall, 0))
        charge = problem.recipe.searching.shortfall_charge * shortfall
        return float(self._shares @ self._credit - charge)

    @property
    def headroom(self) -> float:
        """How far `score` is from the most that it can be."""
        return (2 if self.problem.budget else 1) - self.score

    def beats(self, other: "Outcome", min_gain: float, errors: float = 1) -> bool:
        """Whether this leads another on the same rows by a gain, and by so many standard errors."""
        lead = self._credit - other._credit
        standard_error = float(np.linalg.norm(self._shares * (lead - self._shares @ lead)))
        return self.score - other.score > max(min_gain, errors * standard_error)

    @cached_property
    def _credit(self) -> Array:
        """1 for a right row, and 1 more if it is certified.

        Half of the second comes as the row's radius nears the budget, which steadies the figure.
        """
        budget = self.problem.budget
        if not budget:
            return self.right.astype(float)
        nearness = np.where(self.problem.exposed[self.y], np.minimum(self.radius / budget, 1), 1)
        return self.right + (self.certified + self.right * nearness) / 2

    @cached_property
    def _shares(self) -> Array:
        """What each row counts for in `score`."""
        problem = self.problem
        weight = problem.weight(self.rows)
        if problem.false_alarms is not None:
            weight = weight * problem.exposed[self.y]  # The other class's recall is fixed.
        return weight / max(weight.sum(), np.finfo(float).tiny)

    def given_up(self, reference: "Outcome") -> Array:
        """The mask of the classes that lost most of the rows that a reference got right."""
        protection = self.problem.recipe.protection
        hits = np.bincount(self.y, self.right, self.problem.classes)
        possible = np.bincount(self.y, reference.right, self.problem.classes)
        lost_most = hits < protection.given_up * possible
        return lost_most & (possible - hits >= protection.lost_rows)


def held_out_splits(y: Array, rows: Array, searching: Searching) -> list[TrialSplit]:
    """Splits of these rows by stretches, as many as it takes to hold out enough of them."""
    folds = max(searching.folds, len(rows) // searching.most_rows)
    fold = stretch_folds(y[rows], folds, searching.stretches)
    used = min(folds, -(-searching.enough_rows * folds // len(rows)))
    judged = [fold == each for each in range(used) if (fold == each).any()]
    return [TrialSplit(rows[~mask], rows[mask], number) for number, mask in enumerate(judged)]


def trial(
    problem: Problem,
    plan: TrainingPlan,
    splits: Sequence[TrialSplit],
    narrowed: Callable[[Problem, Array], Problem] = lambda problem, _: problem,
) -> Outcome:
    """Train briefly on each split. `narrowed` may change the problem, given the rows to fit."""
    threads_a_split = max(thread_count(problem.n_jobs) // len(splits), 1)

    def outcome(split: TrialSplit) -> Outcome:
        own = narrowed(problem.in_split(split.number), split.fitted)
        trainer = Trainer(replace(own, n_jobs=threads_a_split), split.fitted, plan).run()
        return Outcome.of(replace(own, budget=problem.budget), trainer, split.judged)

    return Outcome.join(problem, in_threads(outcome, splits, problem.n_jobs))
