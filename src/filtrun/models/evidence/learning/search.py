"""From rows to the evidence model: trials choose its terms, its plan and a budget it can bear."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.data.training_rows import TrainingRows
from filtrun.models.calibration import fit_temperature
from filtrun.models.estimators import automatic_budget
from filtrun.models.evidence.binning import Terms
from filtrun.models.evidence.learning.problem import Binned, Problem, with_columns
from filtrun.models.evidence.learning.recipe import Recipe, Searching
from filtrun.models.evidence.learning.sampling import (
    base_columns,
    capped_rows,
    draw_sample,
    rare_columns,
)
from filtrun.models.evidence.learning.term_selection import (
    informative_blocks,
    tell_together,
    with_axes,
    with_differences,
)
from filtrun.models.evidence.learning.training import (
    Outcome,
    Plan,
    Split,
    Trainer,
    alarm_threshold,
    class_sizes,
    come_in_runs,
    held_out_splits,
    rows_for_threshold,
    trial,
)
from filtrun.threat.threat_model import Threat

# A class is no better off than under a constant answer if its rows are given it less than this
# much more often than other rows are. Held-out rows can show that only if it has so many there.
_LEAST_LIFT = 0.03
_TELLING_ROWS = 30
# This keeps a thin table's automatic budget within the square root of a row's filled terms.
_BLOCKS_A_FILLED = 4


class Tried(NamedTuple):
    """A way to train, and how it did on the held-out rows."""

    plan: Plan
    outcome: Outcome

    @property
    def problem(self) -> Problem:
        return self.outcome.problem

    @property
    def worth(self) -> float:
        return self.outcome.worth(self.problem.budget)

    @property
    def room(self) -> float:
        """The most that another plan could gain."""
        return self.outcome.room(self.problem.budget)


class PlanSearch:
    """Trials on splits of some rows. `components` fixes the size, unless it is None."""

    def __init__(
        self, recipe: Searching, rows: Array, splits: list[Split], components: int | None
    ) -> None:
        self.recipe = recipe
        self.rows = rows
        self.splits = splits
        self.components = components
        self._outcomes: dict[tuple[Binned, int, Plan], Outcome] = {}

    def outcome(self, problem: Problem, plan: Plan) -> Outcome:
        """A trial, which is run only once. A search's problems differ in terms and budget alone."""
        key = (problem.binned, problem.budget, plan)
        if key not in self._outcomes:
            self._outcomes[key] = trial(problem, plan, self.splits)
        return self._outcomes[key]

    def best(self, problem: Problem, axes: Binned | None) -> Tried:
        """Settle one thing at a time. `axes` is the problem's terms with their groups' axes."""
        plan = Plan(self.components or 1, varied=self._needs_moves(problem))
        best = self._best_size(self._best_form(problem, plan, axes))
        # Held-out stretches of a log drift less than later days will, and flatter a close fit.
        if (
            best.plan.varied
            and len(best.outcome.rows) >= self.recipe.telling_rows
            and not problem.is_mostly_one_way
            and not (problem.may_saturate and come_in_runs(problem, self.rows))
        ):
            best = self._better(best, best.problem, replace(best.plan, varied=False))
        return best

    def grown(self, best: Tried) -> Plan:
        """The plan for a final run, which can use more components than its trial."""
        plan = best.plan
        if self.components or plan.size == 1:
            return plan
        drifting = plan.saturating and plan.varied
        growth = self.recipe.drifting_growth if drifting else self.recipe.final_growth
        size = min(plan.size * growth, self.recipe.largest_size)
        size = self._within(self.recipe.most_final_entries, best.problem, plan, size)
        return replace(plan, size=size)

    def _best_form(self, problem: Problem, plan: Plan, axes: Binned | None) -> Tried:
        """Summed, saturating, or saturating with the axes."""
        best = self.tried(problem, plan)
        saturating = replace(plan, saturating=True)
        if problem.may_saturate:
            best = self._better(best, problem, saturating)
        if axes:
            best = self._better(best, problem.on(axes), saturating)
        return best

    def tried(self, problem: Problem, plan: Plan) -> Tried:
        return Tried(plan, self.outcome(problem, plan))

    def _needs_moves(self, problem: Problem) -> bool:
        """Whether to make up rows for this problem."""
        made_up = problem.recipe.made_up
        if len(self.rows) > made_up.most_rows:
            return False
        scarce = len(self.rows) <= made_up.scarce_rows * problem.classes
        # Sensors drift, which moves imitate. And a one-way model's long training would overfit.
        return scarce or problem.may_saturate or problem.is_mostly_one_way

    def _better(self, best: Tried, problem: Problem, plan: Plan) -> Tried:
        """The best so far, unless this plan beats it."""
        if best.room <= self.recipe.notable_gain:
            return best
        tried = self.tried(problem, plan)
        doubt = tried.outcome.doubt(best.outcome, problem.budget)
        return tried if tried.worth - best.worth > max(self.recipe.notable_gain, doubt) else best

    def _affordable(self, problem: Problem, plan: Plan, size: int) -> int:
        """The largest size up to this one for which a trial has rows enough, and time."""
        largest_class = int(np.bincount(problem.y[self.rows]).max())
        size = min(size, max(largest_class // self.recipe.rows_a_component, self.recipe.small_size))
        return self._within(self.recipe.most_entries, problem, plan, size)

    def _within(self, entries: int, problem: Problem, plan: Plan, size: int) -> int:
        """The largest size up to this one whose tables have at most so many entries, or else 1."""
        cost = self.recipe.saturating_entry_cost if plan.saturating else 1
        most = entries // (cost * problem.binned.bins.slot_count)
        counts = np.bincount(problem.y[self.rows])
        sizes = np.arange(1, size + 1)
        totals = class_sizes(sizes[:, None], counts).sum(axis=1)
        return int(sizes[totals <= most].max(initial=1))

    def _best_size(self, smallest: Tried) -> Tried:
        best = smallest
        problem = best.problem
        needed = max(self.recipe.least_gain, self.recipe.least_rows / len(best.outcome.rows))
        sizes = [self.recipe.saturating_size if best.plan.saturating else self.recipe.summed_size]
        if len(self.rows) >= self.recipe.ample_rows * problem.classes:
            sizes.append(self.recipe.ample_growth * sizes[0])
        for wanted in () if self.components else sizes:
            size = self._affordable(problem, best.plan, wanted)
            if best.room <= needed or size < 2 * best.plan.size:
                break
            tried = self.tried(problem, replace(best.plan, size=size))
            doubt = tried.outcome.doubt(best.outcome, problem.budget)
            if tried.worth - best.worth <= max(needed, self.recipe.least_errors * doubt):
                break
            best = tried
        return best


class Screened(NamedTuple):
    """The terms to read, and what a small model without a budget does with the telling ones."""

    binned: Binned
    reference: Outcome  # on its own training rows
    recall_floor: Array


@dataclass(frozen=True)
class Found:
    """The trained model, how it does on its own rows, and how a trial of it did on others."""

    trainer: Trainer
    fitted: Outcome
    held_out: Outcome


class Search:
    """Trials on some rows of a problem. `components` fixes the size, unless it is None."""

    def __init__(
        self, problem: Problem, rows: Array, splits: list[Split], components: int | None
    ) -> None:
        self.recipe = problem.recipe.searching
        self.protection = problem.recipe.protection
        self.rows = rows
        rng = np.random.default_rng(problem.seed)
        self.own_rows = Split(rows, rows[capped_rows(problem.y[rows], self.recipe.most_rows, rng)])
        # If every class has a single row, none can be held out.
        self.splits = splits or [self.own_rows]
        self.plans = PlanSearch(self.recipe, rows, self.splits, components)
        affordable = min(self.recipe.probe_size, 1 + len(rows) // self.recipe.probe_rows)
        self.probe = Plan(min(components or affordable, affordable))

    def columns_or_differences(self, problem: Problem, differences: Binned) -> Problem:
        """The problem on `differences`, if they give clearly better clean answers."""
        columns, paired = (
            trial(replace(problem, binned=each, budget=0), self.probe, self.splits, self._screened)
            for each in (problem.binned, differences)
        )
        if paired.worth(0) > columns.worth(0) + self.recipe.clear_gain:
            return replace(problem, binned=differences)
        return problem

    def without_noise(self, problem: Problem, budget_for: Callable[[Binned], int]) -> Screened:
        """The problem's terms, without the blocks that show nothing.

        Those stay if held-out rows clearly favour them, as where a column matters only beside
        another. If they show something together, they stay unless those rows clearly object.
        """
        narrow = self._screened(problem, self.rows).binned
        reference = trial(replace(problem, binned=narrow, budget=0), Plan(1), [self.own_rows])
        recall_floor = self.protection.recall_floor * np.nan_to_num(reference.recall)
        budget = budget_for(narrow)
        problem = replace(problem, recall_floor=recall_floor, budget=budget).on(problem.binned)
        keep_all = narrow is problem.binned or self._noise_helps(problem, narrow, budget)
        return Screened(problem.binned if keep_all else narrow, reference, recall_floor)

    def _noise_helps(self, problem: Problem, narrow: Binned, budget: int) -> bool:
        """Whether to keep the terms that are not in `narrow`."""
        dropped = trial(problem, self.probe, self.splits, self._screened)
        # Of a shortlist's terms no test is fair, and it has weighed what they say together.
        if problem.binned.passed_over:
            if dropped.room(budget) <= self.recipe.least_gain:
                return False
            kept = self.plans.outcome(problem, self.probe)
            return kept.worth(budget) - dropped.worth(budget) > kept.doubt(dropped, budget)
        failed = ~np.isin(problem.binned.terms.first, narrow.terms.first)
        weak = tell_together(problem.binned, failed, self.rows, problem.y, problem.training.weight)
        needed = self.recipe.clear_gain
        if not weak and dropped.room(budget) <= needed:
            return False
        kept = self.plans.outcome(problem, self.probe)
        if weak:
            needed = -min(needed, self.recipe.clear_share * kept.room(budget))
        return kept.worth(budget) - dropped.worth(budget) > needed

    def train(self, problem: Problem, reference: Outcome, axes: Binned | None) -> Found:
        """The best model found. No budget may be met by giving up a class.

        Each class has to keep most of the recall that a small model without a budget gives it. A
        budget that still costs a class, or that few rows could meet, is trained as a lower one.
        """
        while self._is_out_of_reach(problem):
            problem = self._eased(problem)
        best = self.plans.best(problem, axes)
        while True:
            if not self._only_remembers_a_class(best.outcome):
                trainer = Trainer(best.problem, self.rows, self.plans.grown(best), final=True).run()
                clean = replace(best.problem, budget=0)
                fitted = Outcome.of(clean, trainer.scorer, self.own_rows.judged)
                if not problem.budget or not fitted.given_up(reference).any():
                    return Found(trainer, fitted, best.outcome)
            # One trial for each lower budget finds where another search is worth its time.
            eased = self.plans.tried(self._eased(best.problem), best.plan)
            while self._only_remembers_a_class(eased.outcome):
                eased = self.plans.tried(self._eased(eased.problem), best.plan)
            problem = replace(problem, budget=eased.problem.budget)
            best = max(self.plans.best(problem, axes), eased, key=lambda tried: tried.worth)

    def without_budget(self, problem: Problem) -> Outcome:
        """How a small model that ignores the budget does on the held-out rows."""
        return self.plans.outcome(replace(problem, budget=0), Plan(1))

    def _screened(self, problem: Problem, rows: Array) -> Problem:
        kept = informative_blocks(problem.binned, rows, problem.y, problem.training.weight)
        if not kept.any() and problem.binned.passed_over and rows is not self.rows:
            # To fall back on the whole shortlist would credit the few with what the many say.
            kept[0] = True
        if not kept.any() or kept.mean() > 1 - self.recipe.least_dropped:
            return problem
        return problem.on(problem.binned.only(kept))

    def _eased(self, problem: Problem) -> Problem:
        return replace(problem, budget=int(problem.budget * self.protection.easing))

    def _only_remembers_a_class(self, held_out: Outcome) -> bool:
        """Whether a class is given up on new rows, and is small enough to hide that on its own."""
        problem = held_out.problem
        small = np.bincount(problem.y[self.rows]) < self.protection.memorable_rows
        suspect = small & (held_out.recall < self.protection.given_up)
        if not problem.budget or not suspect.any():
            return False
        return bool((suspect & held_out.given_up(self.without_budget(problem))).any())

    def _is_out_of_reach(self, problem: Problem) -> bool:
        """Whether the budget is large for the table, and few training rows can meet it."""
        doubtful = self.protection.doubtful_budget * problem.binned.blocks.changeable
        if problem.budget**2 <= doubtful:
            return False
        outcome = trial(problem, self.probe, [self.own_rows])
        certified = outcome.by_class(outcome.certified(problem.budget))[problem.exposed]
        return bool(np.nanmean(certified) <= self.protection.least_certified)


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
    if request.false_alarms is not None:
        set_aside = rows_for_threshold(rows.y, int(request.exposed.argmin()), request.false_alarms)
    fitted = np.flatnonzero(~set_aside)
    splits = held_out_splits(rows.y, fitted, request.recipe.searching)
    sample = draw_sample(rows, np.random.default_rng(request.seed))
    bin_count = request.bins or _usual_bins(len(rows), request)
    choosing = [fitted, *(split.fitted for split in splits)] if rows.is_thin else [fitted]
    shortlists = [rare_columns(rows, places) for places in choosing]

    def binned(versions: list[Terms]) -> Binned:
        """The rows in the first of these terms. The others stand in for them in the trials."""
        whole, *stand_ins = (
            Binned.of(terms, rows, sample, bin_count, threat, request.seed) for terms in versions
        )
        return replace(whole, stand_ins=stand_ins)

    def with_shortlists(terms: Terms) -> Binned:
        return binned([with_columns(terms, rare) for rare in shortlists])

    problem = posed(rows, with_shortlists(Terms.of_columns(base_columns(rows))), request)
    bearing = _bearing_blocks(problem.binned, rows, fitted) if request.budget_is_automatic else 0

    def budget_for(read: Binned) -> int:
        if not request.budget_is_automatic:
            return threat.budget
        return automatic_budget(min(_count_blocks(read, schema.varies[read.terms.first]), bearing))

    search = Search(problem, fitted, splits, request.components)
    # Where groups can saturate, their axes will find any differences.
    differences = None if problem.may_saturate else with_differences(sample, schema, threat)
    if differences:
        problem = search.columns_or_differences(problem, with_shortlists(differences))
    chosen, reference, recall_floor = search.without_noise(problem, budget_for)
    budget = budget_for(chosen)
    problem = replace(problem, budget=budget, recall_floor=recall_floor).on(chosen)
    axes = None
    if problem.may_saturate and (extended := with_axes(chosen, sample, schema)):
        others = [with_axes(each, sample, schema) or each.terms for each in chosen.stand_ins]
        axes = binned([extended, *others])
    found = search.train(problem, reference, axes)
    held_out = found.held_out
    temperature = fit_temperature(held_out.scores, held_out.y, problem.weight(held_out.rows))
    unlearned = _is_unlearned(held_out, _TELLING_ROWS)
    if unlearned.any() and held_out.problem.budget:
        # A brief trial can lose a class to the budget that the full run then keeps.
        unlearned &= _is_unlearned(search.without_budget(held_out.problem), _TELLING_ROWS)
    return Learned(
        arrays=found.trainer.arrays(),
        budget=budget,
        threshold=_threshold(found, np.flatnonzero(set_aside)),
        temperature=temperature * request.recipe.searching.final_warmth,
        unlearned=unlearned | _is_unlearned(found.fitted, 1),
    )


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


def _threshold(found: Found, set_aside: Array) -> float:
    problem = found.trainer.problem
    if problem.false_alarms is None:
        return 0.0
    margins = Outcome.of(replace(problem, budget=0), found.trainer.scorer, set_aside).scores
    weight = problem.training.weight[set_aside]
    protected = int(problem.exposed.argmax())
    return float(alarm_threshold(margins, weight, problem.false_alarms, protected))


def _is_unlearned(outcome: Outcome, fewest_rows: int) -> Array:
    """The mask of the classes with so many rows that other rows are given them about as often."""
    classes = outcome.problem.classes
    copies = outcome.problem.training.weight[outcome.rows]
    others = copies.sum() - np.bincount(outcome.y, copies, classes)
    wrongly_given = np.bincount(outcome.label, copies * ~outcome.right, classes)
    lift = outcome.recall - wrongly_given / np.maximum(others, np.finfo(float).tiny)
    return (np.bincount(outcome.y, minlength=classes) >= fewest_rows) & (lift < _LEAST_LIFT)
