"""From rows to the evidence model: trials choose its terms, its plan and a budget it can bear."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.data.training_rows import TrainingRows, are_apart
from filtrun.evidence.binning import Terms
from filtrun.evidence.learning.problem import Binned, Problem, with_columns
from filtrun.evidence.learning.recipe import Recipe
from filtrun.evidence.learning.sampling import (
    base_columns,
    capped_rows,
    draw_sample,
    rare_columns,
)
from filtrun.evidence.learning.term_selection import (
    informative_blocks,
    tell_together,
    with_axes,
    with_differences,
)
from filtrun.evidence.learning.training import (
    Outcome,
    Trainer,
    TrainingPlan,
    TrialSplit,
    alarm_threshold,
    class_sizes,
    come_in_runs,
    held_out_splits,
    rows_for_threshold,
    trial,
)
from filtrun.models.calibration import fit_temperature
from filtrun.models.estimators import automatic_budget
from filtrun.threat.threat_model import Threat

# A class is no better off than under a constant answer if its rows are given it less than this
# much more often than other rows are. Held-out rows can show that only if it has so many there.
_LEAST_LIFT = 0.03
_TELLING_ROWS = 30
# This keeps a thin table's automatic budget within the square root of a row's filled terms.
_BLOCKS_A_FILLED = 4


@dataclass(frozen=True, kw_only=True)
class Request:
    """An `EvidenceClassifier`'s settings, checked."""

    threat: Threat
    budget_is_automatic: bool
    exposed: Array  # the mask of the classes whose rows are attacked
    false_alarms: float | None
    class_weight: Array
    components: int | None
    bins: int | None
    seed: int
    n_jobs: int | None
    recipe: Recipe
    overlap: int = 0  # rows that are up to so many places apart share readings


class Learned(NamedTuple):
    """What a fit found."""

    arrays: dict[str, Array]
    budget: int  # the one asked for, or the automatic one for the blocks that are read
    threshold: float
    temperature: float
    unlearned: Array  # the mask of the classes that are no better off than under a constant


def learn(rows: TrainingRows, request: Request) -> Learned:
    """Train the evidence model."""
    schema = rows.schema
    threat = request.threat
    set_aside = np.zeros(len(rows), bool)
    fitted = np.arange(len(rows))
    # A row and those of the sample that follow it with some of its readings tell as much as one.
    sharing = 1 + request.overlap * len(rows) / len(rows.table)
    if request.false_alarms is not None:
        other = int(request.exposed.argmin())
        set_aside = rows_for_threshold(rows.y, other, request.false_alarms, sharing)
        fitted = _rows_apart_from(rows, set_aside, request.overlap)
    splits = held_out_splits(rows.y, fitted, request.recipe.searching)
    sample = draw_sample(rows, np.random.default_rng(request.seed))
    bin_count = request.bins or _usual_bins(len(rows), request)
    choosing = [fitted, *(split.fitted for split in splits)] if rows.is_thin else [fitted]
    rare = [rare_columns(rows, places) for places in choosing]

    def binned(versions: list[Terms]) -> Binned:
        """The rows in the first of these terms. The others are those of each split."""
        whole, *by_split = (
            Binned.of(terms, rows, sample, bin_count, threat, request.seed) for terms in versions
        )
        return replace(whole, by_split=by_split)

    def with_rare_columns(terms: Terms) -> Binned:
        return binned([with_columns(terms, columns) for columns in rare])

    problem = posed(rows, with_rare_columns(Terms.of_columns(base_columns(rows))), request)
    bearing = _bearing_blocks(problem.binned, rows, fitted) if request.budget_is_automatic else 0

    def budget_for(read: Binned) -> int:
        if not request.budget_is_automatic:
            return threat.budget
        return automatic_budget(min(_count_blocks(read, schema.varies[read.terms.first]), bearing))

    search = ModelSearch(problem, fitted, splits, request.components)
    # Where groups can saturate, their axes will find any differences.
    differences = None if problem.may_saturate else with_differences(sample, schema, threat)
    if differences:
        problem = search.columns_or_differences(problem, with_rare_columns(differences))
    problem, reference = search.without_noise(problem, budget_for)
    chosen = problem.binned
    axes = None
    if problem.may_saturate and (extended := with_axes(chosen, sample, schema)):
        others = [with_axes(each, sample, schema) or each.terms for each in chosen.by_split]
        axes = binned([extended, *others])
    trainer, on_own_rows, held_out = search.train(problem, reference, axes)
    temperature = fit_temperature(held_out.scores, held_out.y, problem.weight(held_out.rows))
    unlearned = _is_unlearned(held_out, _TELLING_ROWS)
    if unlearned.any() and held_out.problem.budget:
        # A brief trial can lose a class to the budget that the full run then keeps.
        unlearned &= _is_unlearned(search.without_budget(held_out.problem), _TELLING_ROWS)
    return Learned(
        arrays=trainer.arrays(),
        budget=budget_for(chosen),
        threshold=_threshold(trainer, np.flatnonzero(set_aside), sharing),
        temperature=temperature * request.recipe.searching.final_warmth,
        unlearned=unlearned | _is_unlearned(on_own_rows, 1),
    )


class ModelSearch:
    """Trials on some rows of a problem. `components` fixes the size, unless it is None."""

    def __init__(
        self, problem: Problem, rows: Array, splits: list[TrialSplit], components: int | None
    ) -> None:
        self.recipe = problem.recipe.searching
        self.protection = problem.recipe.protection
        self.rows = rows
        self.class_rows = np.bincount(problem.y[rows])
        self.components = components
        rng = np.random.default_rng(problem.seed)
        self.own_rows = TrialSplit(
            rows, rows[capped_rows(problem.y[rows], self.recipe.most_rows, rng)]
        )
        # If every class has a single row, none can be held out.
        self.splits = splits or [self.own_rows]
        affordable = min(self.recipe.probe_size, 1 + len(rows) // self.recipe.probe_rows)
        self.probe = TrainingPlan(min(components or affordable, affordable))
        self._outcomes: dict[tuple[Binned, int, TrainingPlan], Outcome] = {}

    def columns_or_differences(self, problem: Problem, differences: Binned) -> Problem:
        """The problem on `differences`, if they give clearly better clean answers."""
        columns, paired = (
            trial(replace(problem, binned=each, budget=0), self.probe, self.splits, self._screened)
            for each in (problem.binned, differences)
        )
        if paired.score > columns.score + self.recipe.clear_gain:
            return replace(problem, binned=differences)
        return problem

    def without_noise(
        self, problem: Problem, budget_for: Callable[[Binned], int]
    ) -> tuple[Problem, Outcome]:
        """The problem without the blocks that show nothing, with its budget and its recall floors.

        Those blocks stay if held-out rows clearly favour them, as where a column matters only
        beside another. If they show something together, they stay unless those rows clearly object.
        Also returns the reference for the floors: a small model without a budget, on its own rows.
        """
        narrow = self._screened(problem, self.rows).binned
        reference = trial(
            replace(problem, binned=narrow, budget=0), TrainingPlan(1), [self.own_rows]
        )
        recall_floor = self.protection.recall_floor * np.nan_to_num(reference.recall)
        problem = replace(problem, recall_floor=recall_floor, budget=budget_for(narrow))
        whole = problem.binned
        keep_all = narrow is whole or self._noise_helps(problem.on(whole), narrow)
        chosen = whole if keep_all else narrow
        return replace(problem, budget=budget_for(chosen)).on(chosen), reference

    def train(
        self, problem: Problem, reference: Outcome, axes: Binned | None
    ) -> tuple[Trainer, Outcome, Outcome]:
        """The best model found, its outcome on its own rows, and that of its trial on others.

        Each class has to keep most of the recall that the reference gives it. A budget that still
        costs a class, or that few rows could meet, is trained as a lower one.
        """
        while self._is_out_of_reach(problem):
            problem = self._eased(problem)
        best = self._best(problem, axes)
        while True:
            if not self._only_remembers_a_class(best):
                trainer = Trainer(best.problem, self.rows, self._grown(best), final=True).run()
                fitted = Outcome.of(replace(best.problem, budget=0), trainer, self.own_rows.judged)
                if not problem.budget or not fitted.given_up(reference).any():
                    return trainer, fitted, best
            # One trial for each lower budget finds where another search is worth its time.
            eased = self._trial(self._eased(best.problem), best.plan)
            while self._only_remembers_a_class(eased):
                eased = self._trial(self._eased(eased.problem), best.plan)
            problem = replace(problem, budget=eased.problem.budget)
            best = max(self._best(problem, axes), eased, key=lambda outcome: outcome.score)

    def without_budget(self, problem: Problem) -> Outcome:
        """How a small model that ignores the budget does on the held-out rows."""
        return self._trial(replace(problem, budget=0), TrainingPlan(1))

    def _trial(self, problem: Problem, plan: TrainingPlan) -> Outcome:
        """A trial, which is run only once. A search's problems differ in terms and budget alone."""
        key = (problem.binned, problem.budget, plan)
        if key not in self._outcomes:
            self._outcomes[key] = trial(problem, plan, self.splits)
        return self._outcomes[key]

    def _screened(self, problem: Problem, rows: Array) -> Problem:
        kept = informative_blocks(problem.binned, rows, problem.y, problem.training.weight)
        if not kept.any() and problem.binned.screened_out and rows is not self.rows:
            # To fall back on all the rare columns would credit the few with what the many say.
            kept[0] = True
        if not kept.any() or kept.mean() > 1 - self.recipe.least_dropped:
            return problem
        return problem.on(problem.binned.only(kept))

    def _noise_helps(self, problem: Problem, narrow: Binned) -> bool:
        """Whether to keep the terms that are not in `narrow`."""
        recipe = self.recipe
        dropped = trial(problem, self.probe, self.splits, self._screened)
        # No test is fair on rare columns that were screened, which weighed what they say together.
        if problem.binned.screened_out:
            may_gain = dropped.headroom > recipe.least_gain
            return may_gain and self._trial(problem, self.probe).beats(dropped, 0)
        failed = ~np.isin(problem.binned.terms.first, narrow.terms.first)
        weak = tell_together(problem.binned, failed, self.rows, problem.y, problem.training.weight)
        if not weak and dropped.headroom <= recipe.clear_gain:
            return False
        kept = self._trial(problem, self.probe)
        clear_loss = min(recipe.clear_gain, recipe.clear_share * kept.headroom)
        return kept.score - dropped.score > (-clear_loss if weak else recipe.clear_gain)

    def _best(self, problem: Problem, axes: Binned | None) -> Outcome:
        """Settle the form, the size, the axes and the augmentation in turn.

        `axes` is the problem's terms with their groups' axes.
        """
        plan = TrainingPlan(self.components or 1, augmented=self._needs_augmentation(problem))
        saturating = replace(plan, saturating=True)
        best = self._trial(problem, plan)
        if problem.may_saturate:
            best = self._better(best, problem, saturating)
        # If the columns give saturation no lead, the axes still may.
        if axes and not best.plan.saturating:
            best = self._better(best, problem.on(axes), saturating)
        if not self.components:
            best = self._best_size(best)
        # With one component, the axes could win by doing what more components do better.
        if axes and best.plan.saturating and best.problem.binned is not axes:
            best = self._better(best, problem.on(axes), best.plan)
        if (
            plan.augmented
            and len(best.rows) >= self.recipe.telling_rows
            and not problem.is_mostly_one_way
            # Held-out stretches of a log drift less than later days will, and flatter a close fit.
            and not (problem.may_saturate and come_in_runs(problem, self.rows))
        ):
            best = self._better(best, best.problem, replace(best.plan, augmented=False))
        return best

    def _needs_augmentation(self, problem: Problem) -> bool:
        augmentation = problem.recipe.augmentation
        if len(self.rows) > augmentation.most_rows:
            return False
        scarce = len(self.rows) <= augmentation.scarce_rows * problem.classes
        # Sensors drift, which moves imitate. And a one-way model's long training would overfit.
        return scarce or problem.may_saturate or problem.is_mostly_one_way

    def _better(self, best: Outcome, problem: Problem, plan: TrainingPlan) -> Outcome:
        """The best so far, unless this plan beats it."""
        if best.headroom <= self.recipe.notable_gain:
            return best
        candidate = self._trial(problem, plan)
        return candidate if candidate.beats(best, self.recipe.notable_gain) else best

    def _best_size(self, best: Outcome) -> Outcome:
        """Try larger sizes, as far as they win and a trial has rows and time for them."""
        recipe = self.recipe
        min_gain = max(recipe.least_gain, recipe.least_rows / len(best.rows))
        classes = best.problem.classes
        first = recipe.saturating_size if best.plan.saturating else recipe.summed_size
        sizes = [min(first, max(recipe.most_components // classes, recipe.small_size))]
        if len(self.rows) >= recipe.ample_rows * classes:
            sizes.append(recipe.ample_growth * first)
        most = max(int(self.class_rows.max()) // recipe.rows_a_component, recipe.small_size)
        for size in sizes:
            plan = self._resized(best, min(size, most), recipe.most_entries)
            if best.headroom <= min_gain or plan.size < 2 * best.plan.size:
                break
            candidate = self._trial(best.problem, plan)
            if best.problem.is_mostly_one_way:
                # Its trials are long and noisy, and the larger model is the likelier to be better.
                return best if best.beats(candidate, recipe.notable_gain) else candidate
            if not candidate.beats(best, min_gain, recipe.least_errors):
                break
            best = candidate
        return best

    def _grown(self, best: Outcome) -> TrainingPlan:
        """The plan for a final run, which can use more components than its trial."""
        recipe = self.recipe
        plan = best.plan
        if self.components or plan.size == 1:
            return plan
        growth = (
            recipe.drifting_growth if plan.saturating and plan.augmented else recipe.final_growth
        )
        size = min(plan.size * growth, recipe.largest_size)
        return self._resized(best, size, recipe.most_final_entries)

    def _resized(self, tried: Outcome, size: int, most_entries: int) -> TrainingPlan:
        """A trial's plan, with the largest size up to this one whose tables are small enough."""
        cost = self.recipe.saturating_entry_cost if tried.plan.saturating else 1
        most = most_entries // (cost * tried.problem.binned.bins.slot_count)
        sizes = np.arange(1, size + 1)
        totals = class_sizes(sizes[:, None], self.class_rows).sum(axis=1)
        return replace(tried.plan, size=int(sizes[totals <= most].max(initial=1)))

    def _eased(self, problem: Problem) -> Problem:
        return replace(problem, budget=int(problem.budget * self.protection.easing))

    def _only_remembers_a_class(self, held_out: Outcome) -> bool:
        """Whether a class is given up on new rows, and is small enough to hide that on its own."""
        small = self.class_rows < self.protection.memorable_rows
        suspect = small & (held_out.recall < self.protection.given_up)
        if not held_out.problem.budget or not suspect.any():
            return False
        return bool((suspect & held_out.given_up(self.without_budget(held_out.problem))).any())

    def _is_out_of_reach(self, problem: Problem) -> bool:
        """Whether the budget is large for the table, and few training rows can meet it."""
        if problem.budget**2 <= self.protection.large_budget * problem.binned.blocks.changeable:
            return False
        outcome = trial(problem, self.probe, [self.own_rows])
        certified = outcome.by_class(outcome.certified)[problem.exposed]
        return bool(np.nanmean(certified) <= self.protection.least_certified)


def posed(rows: TrainingRows, binned: Binned, request: Request) -> Problem:
    """The problem on these codes of the rows, in which no class has a floor yet."""
    return Problem(
        binned=binned,
        training=rows,
        class_weight=request.class_weight,
        budget=request.threat.budget,
        exposed=request.exposed,
        false_alarms=request.false_alarms,
        recall_floor=np.zeros(len(request.exposed)),
        recipe=request.recipe.for_thin_tables() if rows.is_thin else request.recipe,
        seed=request.seed,
        n_jobs=request.n_jobs,
    )


def _count_blocks(read: Binned, terms: Array) -> int:
    """How many blocks that can change have a term in a mask."""
    blocks = read.blocks
    return int(np.count_nonzero(blocks.total(terms.astype(int))[: blocks.changeable]))


def _bearing_blocks(read: Binned, rows: TrainingRows, fitted: Array) -> int:
    """The most blocks that the automatic budget may count.

    Most of a thin table's blocks are empty in any one row, and say little. So only those count that
    clearly depend on the class, within limits that follow what a row has filled.
    """
    if not rows.is_thin:
        return read.blocks.changeable
    telling = _count_blocks(read, informative_blocks(read, fitted, rows.y, rows.weight))
    filled = rows.filled(read.terms.first)
    return int(np.clip(telling, filled, _BLOCKS_A_FILLED * filled))


def _usual_bins(rows: int, request: Request) -> int:
    binning = request.recipe.binning
    threat = request.threat
    most = binning.usual
    if (threat.units.sizes > 1).any():
        classes = len(request.exposed)
        rows_a_bin = max(binning.rows_a_grouped_bin, binning.class_rows_a_grouped_bin * classes)
        most = min(max(rows // rows_a_bin, most), binning.most_grouped)
    columns = len(threat.units.of_column)
    return min(max(most * binning.widest_columns // columns, binning.fewest), most)


def _rows_apart_from(rows: TrainingRows, set_aside: Array, overlap: int) -> Array:
    """The rows that are not set aside, and share no readings with one of their class that is."""
    is_kept = ~set_aside
    if overlap:
        is_apart = are_apart(rows.rows, np.sort(rows.rows[set_aside]), overlap)
        is_kept &= is_apart | ~np.isin(rows.y, rows.y[set_aside])
    return np.flatnonzero(is_kept)


def _threshold(trainer: Trainer, set_aside: Array, sharing: float) -> float:
    problem = trainer.problem
    if problem.false_alarms is None:
        return 0.0
    margins = Outcome.of(replace(problem, budget=0), trainer, set_aside).scores
    weight = problem.training.weight[set_aside]
    protected = int(problem.exposed.argmax())
    return float(alarm_threshold(margins, weight, problem.false_alarms, protected, sharing))


def _is_unlearned(outcome: Outcome, fewest_rows: int) -> Array:
    """The mask of the classes with so many rows that other rows are given them about as often."""
    classes = outcome.problem.classes
    copies = outcome.problem.training.weight[outcome.rows]
    others = copies.sum() - np.bincount(outcome.y, copies, classes)
    wrongly_given = np.bincount(outcome.label, copies * ~outcome.right, classes)
    lift = outcome.recall - wrongly_given / np.maximum(others, np.finfo(float).tiny)
    return (np.bincount(outcome.y, minlength=classes) >= fewest_rows) & (lift < _LEAST_LIFT)
