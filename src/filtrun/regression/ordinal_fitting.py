"""From examples to an ordinal model: trials that settle its plan, its columns and its steps."""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.data.training_rows import stretch_folds
from filtrun.models.evidence.learning.problem import Binned
from filtrun.models.evidence.learning.screening import informative_blocks
from filtrun.regression.kernels.cutpoints import CUTPOINTS
from filtrun.regression.ordinal_recipe import OrdinalRecipe
from filtrun.regression.ordinal_training import OrdinalTrainer, Plan
from filtrun.regression.target_rows import Examples
from filtrun.threat.threat_model import Threat


class _Trial(NamedTuple):
    """The lowest loss on held-out rows, and what led to it."""

    loss: float
    plan: Plan
    binned: Binned
    steps: int


def fit_ordinal_model(
    examples: Examples, threat: Threat, recipe: OrdinalRecipe, rng: np.random.Generator
) -> dict[str, Array]:
    """The best ordinal model found, as an `OrdinalRule` takes it."""
    everyone = np.arange(len(examples))
    plans = _plans(examples, recipe)
    if len(examples) >= (recipe.choosing_rows if examples.depth else recipe.telling_rows):
        _, plan, binned, steps = _settled(plans, threat, rng)
        steps = round(recipe.final_growth * steps)
    else:
        plan = Plan.of(examples, recipe)
        binned = plan.binned(threat, rng, everyone)
        steps = recipe.tiny_steps
    trainer = OrdinalTrainer(binned, plan, everyone, rng)
    trainer.run(steps, slowing=True)
    return trainer.arrays()


def _plans(examples: Examples, recipe: OrdinalRecipe) -> list[Plan]:
    """One plan for the bulk of the targets, and two for all of them if they are uneven."""
    of_bulk = Plan.of(examples.within(0), recipe)
    unevenness = np.maximum(of_bulk.shares - 1 / CUTPOINTS, 0).sum()
    if not examples.scale or (not examples.depth and unevenness < recipe.uneven_share):
        return [of_bulk]
    for_tails = recipe.for_tails()
    return [of_bulk, Plan.of(examples, for_tails), Plan.of(examples, for_tails.sharpened())]


def _settled(plans: list[Plan], threat: Threat, rng: np.random.Generator) -> _Trial:
    """The plan to follow, the terms to read, and the steps that suit most of the rows."""
    rows = plans[0].examples.rows
    recipe = plans[0].recipe
    is_judged = stretch_folds(rows.y, recipe.folds, recipe.stretches) == 0
    fitted = np.flatnonzero(~is_judged)
    judged = rng.permutation(np.flatnonzero(is_judged))[: recipe.most_judged]

    def trial(plan: Plan, terms: Binned) -> _Trial:
        trainer = OrdinalTrainer(terms, plan, fitted, rng)
        lowest = np.inf
        taken = 0
        for steps in plan.recipe.checkpoints:
            trainer.run(steps - taken, slowing=False)
            if (loss := trainer.loss(judged)) >= lowest:
                break
            lowest = loss
            taken = steps
        return _Trial(plan.examples.comparable(lowest, judged), plan, terms, taken)

    trials = (trial(plan, plan.binned(threat, rng, fitted)) for plan in plans)
    best = min(trials, key=lambda each: each.loss)
    kept = informative_blocks(best.binned, fitted, rows.y, rows.weight)
    if 0 < kept.mean() <= 1 - recipe.least_dropped:
        narrow = trial(best.plan, best.binned.only(kept))
        if narrow.loss < best.loss:
            return narrow
    if rows.is_thin:  # The judged rows may now have their say in the shortlist.
        return best._replace(binned=best.plan.binned(threat, rng, np.arange(len(rows))))
    return best
