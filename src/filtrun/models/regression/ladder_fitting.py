"""From examples to a ladder: its bins, and trials that settle its columns and its steps."""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.learning.problem import Binned
from filtrun.models.evidence.learning.screening import informative_blocks
from filtrun.models.regression.ladder_recipe import LadderRecipe
from filtrun.models.regression.ladder_training import LadderTrainer
from filtrun.models.regression.target_rows import Examples
from filtrun.models.splitting import stretch_folds
from filtrun.threat.threat_model import Threat


class _Trial(NamedTuple):
    """The lowest loss on held-out rows, and the steps that led to it."""

    loss: float
    steps: int


def fit_ladder(
    examples: Examples, threat: Threat, recipe: LadderRecipe, rng: np.random.Generator
) -> dict[str, Array]:
    """The best ladder found, as a `LadderRule` takes it."""
    width = examples.rows.schema.width
    bins = min(max(recipe.bins * recipe.widest_columns // width, recipe.fewest_bins), recipe.bins)
    everyone = np.arange(len(examples))
    if len(examples) >= recipe.telling_rows:
        binned, steps = _settled(bins, examples, threat, recipe, rng)
    else:
        binned = examples.binned(bins, threat, rng, everyone)
        steps = recipe.tiny_steps
    trainer = LadderTrainer(binned, examples, everyone, recipe, rng)
    trainer.run(steps, slowing=True)
    return trainer.arrays()


def _settled(
    bins: int, examples: Examples, threat: Threat, recipe: LadderRecipe, rng: np.random.Generator
) -> tuple[Binned, int]:
    """The terms to read, and the steps to train for."""
    is_judged = stretch_folds(examples.rows.y, recipe.folds, recipe.stretches) == 0
    fitted = np.flatnonzero(~is_judged)
    binned = examples.binned(bins, threat, rng, fitted)
    judged = rng.permutation(np.flatnonzero(is_judged))[: recipe.most_judged]

    def trial(terms: Binned) -> _Trial:
        trainer = LadderTrainer(terms, examples, fitted, recipe, rng)
        best = _Trial(np.inf, 0)
        for steps in recipe.checkpoints:
            trainer.run(steps - best.steps, slowing=False)
            if (loss := trainer.loss(judged)) >= best.loss:
                break
            best = _Trial(loss, steps)
        return best

    best = trial(binned)
    kept = informative_blocks(binned, fitted, examples.rows.y, examples.weight)
    if 0 < kept.mean() <= 1 - recipe.least_dropped:
        narrow = binned.only(kept)
        if (tried := trial(narrow)).loss < best.loss:
            return narrow, round(recipe.final_growth * tried.steps)
    if examples.rows.is_thin:  # The judged rows may now have their say in the shortlist.
        binned = examples.binned(bins, threat, rng, np.arange(len(examples)))
    return binned, round(recipe.final_growth * best.steps)
