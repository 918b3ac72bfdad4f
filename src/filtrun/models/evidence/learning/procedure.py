"""From a table to the evidence model: the rows, the terms, the search, and the threshold."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.data.training_rows import TrainingRows
from filtrun.models.calibration import fit_temperature
from filtrun.models.estimators import automatic_budget
from filtrun.models.evidence.binning import Terms
from filtrun.models.evidence.learning.alarms import alarm_threshold, rows_for_threshold
from filtrun.models.evidence.learning.combining import with_axes, with_differences
from filtrun.models.evidence.learning.model_search import Found, Search
from filtrun.models.evidence.learning.problem import Binned, Problem, with_columns
from filtrun.models.evidence.learning.recipe import Recipe
from filtrun.models.evidence.learning.screening import informative_blocks
from filtrun.models.evidence.learning.training_set import base_columns, draw_sample, rare_columns
from filtrun.models.evidence.learning.trials import Outcome, held_out_splits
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
