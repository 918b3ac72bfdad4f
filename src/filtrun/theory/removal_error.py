"""Measuring how often the classifier that removes factors fails to certify a row.

Counting failures would do, but a certificate costs ten times as much as drawing a row. Two devices
give the same confidence margin in a fraction of the time. Both are fitted to the tuning rows, and
a poor fit can only loosen the bound.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import ndtr

from filtrun.arrays import Array
from filtrun.theory.confidence import best_stake, mean_from_below
from filtrun.theory.factor_removal import FactorRemover
from filtrun.theory.mixture import GaussianMixture
from filtrun.theory.sampling import in_chunks

# Fits to the tuning rows leave out the tails beyond these quantiles.
_QUANTILES = (0.005, 0.995)
# The chance of a spot check is this over the root of the sample's size, and at least the second
# number. Rarer checks would weigh too much for the confidence limit to stay tight.
_CHECK_SCALE = 15
_LEAST_CHECK_CHANCE = 0.05


@dataclass(frozen=True)
class Guess:
    """The chance Φ(offset + directionᵀx) that a row fails, whose `mean` is known exactly.

    It is a control variate: only the failures' difference from it has to be measured.
    """

    direction: Array
    offset: float
    mean: float

    @classmethod
    def fitted(cls, mix: GaussianMixture, weights: Array, X: Array, worst: Array) -> Self:
        """The guess from a line through the worst margins, against the linear score wᵀx."""
        assert mix.dependence is not None
        score = X @ weights
        worst = np.clip(worst, *np.quantile(worst, _QUANTILES))
        slope = np.cov(score, worst, ddof=0)[0, 1] / (score.var() or 1.0)
        rest = worst - slope * score
        scatter = rest.std() or 1.0
        direction = -slope * weights / scatter
        offset = -rest.mean() / scatter
        standardised = direction * mix.sigma
        variance = standardised @ mix.dependence.times(standardised)
        mean = ndtr((offset + direction @ mix.mean) / np.sqrt(1 + variance))
        return cls(direction, float(offset), float(mean))

    def chances(self, X: Array) -> Array:
        """The guess for each row."""
        return ndtr(self.offset + X @ self.direction)


@dataclass(frozen=True)
class Screen:
    """Decides by a rough score which rows are worth a certificate.

    Attributes
    ----------
    low : float
        A row below this counts as a failure, unseen.
    high : float
        A row above this gets only a spot check. The rows in between are all certified.
    check_chance : float
        The chance of a spot check. A failure that one finds counts 1 over this many times.
    """

    low: float
    high: float
    check_chance: float

    @classmethod
    def fitted(cls, rough: Array, worst: Array, rows: int) -> Self:
        """The screen for a sample of `rows`, from the tuning rows' scores and worst margins."""
        low, high = np.quantile(rough - worst, _QUANTILES)
        chance = np.clip(_CHECK_SCALE / np.sqrt(rows), _LEAST_CHECK_CHANCE, 1)
        # A failure above the screen is costly, so that side gets half as much room again.
        return cls(float(low), float(high + (high - low) / 2), float(chance))

    def losses(
        self, remover: FactorRemover, X: Array, budget: int, rng: np.random.Generator
    ) -> Array:
        """For each row, a number whose mean is at least 1 if it fails, and which is 0 or more."""
        rough = remover.rough_scores(X)
        chance = np.where(rough > self.high, self.check_chance, 1.0)
        given_up = rough < self.low
        checked = ~given_up & (rng.random(len(X)) < chance)
        losses = given_up.astype(float)
        if checked.any():
            _, worst = remover.margins(X[checked], budget)
            losses[checked] = np.where(worst > 0, 0, 1 / chance[checked])
        return losses


@dataclass(frozen=True)
class RemovalTrial:
    """A classifier with the tuning rows `X`, all of label 1, and its `worst` margins on them."""

    mix: GaussianMixture
    remover: FactorRemover
    budget: int
    X: Array
    worst: Array

    def error_from_above(
        self, risk: float, rows: int, seed: np.random.SeedSequence, n_jobs: int | None
    ) -> float:
        """A number above the robust error, from fresh rows, except with the probability `risk`."""
        guess = Guess.fitted(self.mix, self.remover.linear_weights, self.X, self.worst)
        screen = Screen.fitted(self.remover.rough_scores(self.X), self.worst, rows)
        # No loss is larger, so with this added the values are never negative.
        shift = 1 / screen.check_chance
        pilot = shift + guess.chances(self.X) - (self.worst <= 0)
        draw = partial(_gains, self.mix, self.remover, self.budget, guess, screen)
        values = shift + in_chunks(draw, rows, self.mix.dim, seed, n_jobs)
        return shift + guess.mean - mean_from_below(values, risk, best_stake(pilot, rows, risk))


def _gains(
    mix: GaussianMixture,
    remover: FactorRemover,
    budget: int,
    guess: Guess,
    screen: Screen,
    rows: int,
    rng: np.random.Generator,
) -> Array:
    """For fresh rows, the guess less the loss."""
    X, y = mix.sample(rows, rng)
    X *= y[:, None]
    return guess.chances(X) - screen.losses(remover, X, budget, rng)
