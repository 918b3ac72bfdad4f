"""Learning what normal rows look like, and the limits that held-out stretches of them keep to."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import binom

from filtrun.anomalies import structure
from filtrun.anomalies.distances import Distances
from filtrun.anomalies.rule import AnomalyRule
from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.data.training_rows import are_apart, stretch_folds
from filtrun.suspects.detector import BlockLayout, Detector, Profiles
from filtrun.suspects.training import ProfileSample, flag_limits, leeway, unlimited_scores
from filtrun.threat.threat_model import Threat

FOLDS = 5
# A limit rests on a few rows. It is set so that about this share of fits keep to their rate.
_CONFIDENCE = 0.8
# A sample has this many rows, or enough to see some false alarms if that is more.
_USUAL_ROWS = 8192
_ALARMS_TO_SEE = 30
# A wide table has fewer, to keep to these cells, but never too few for its rate.
_USUAL_CELLS = 2**23
_MOST_CELLS = 2**26

_MODE_COUNTS = (2, 4, 8, 16)
# A mode has this share of the rows, and this many that share no reading. Fewer may be anomalies.
_LEAST_MODE_SHARE = 0.03
_FEWEST_OF_A_MODE = 30
# The modes' matrices have at most this many entries in all, which bounds the time for a row.
_MOST_ENTRIES = 2**18
_TRIAL_FOLDS = 3
# More modes have to make held-out rows this much likelier, in −2 log density for each column.
_LEAST_GAIN = 0.02
# No profile learns from a row beyond this many times the bulk's distance. Unless that is an outlier
# too, it still has its say in the limit.
_FAR = 2.5


def learn(
    table: Table, schema: Schema, threat: Threat, rate: float, overlap: int, seed: int
) -> tuple[AnomalyRule, Detector]:
    """The rule and the suspects for normal rows, of which those `overlap` apart share readings."""
    count = _sample_size(len(table), schema.width, rate)
    places = np.arange(count) * len(table) // count
    X = schema.sample(table, places)
    # Cells near the ends of float64 overflow. They come out as wild, or are clipped.
    with np.errstate(all="ignore"):
        learner = _Learner.of(X, places, overlap, schema, threat, seed).with_best_modes()
        learner = learner.without_far_rows()
        held_out = learner.held_out()
        arrays = dict(learner.profiles(learner.is_usable).arrays)
    rule = AnomalyRule(arrays | _limit_arrays(held_out, rate), schema, threat)
    arrays["limits"] = flag_limits(held_out.suspicion, len(threat.units))
    return rule, Detector(arrays, schema, threat.units, rule.modes)


def _sample_size(rows: int, width: int, rate: float) -> int:
    fewest = math.ceil(1 / rate)
    remedy = "Use fewer columns, or allow more false_alarms."
    limits.require(fewest * width, _MOST_CELLS, "cells to measure false_alarms on", remedy)
    wanted = min(max(_USUAL_ROWS, _ALARMS_TO_SEE * fewest), _USUAL_CELLS // width)
    return min(rows, max(wanted, fewest, FOLDS))


class _HeldOut(NamedTuple):
    """Each row's distance, as it is and at worst, under profiles that saw none of its readings."""

    clean: Array
    worst: Array
    is_outlier: Array
    suspicion: list[Array]  # the suspects' scores in each fold, without the outliers


def _limit_arrays(held_out: _HeldOut, rate: float) -> dict[str, Array]:
    """The limit that a new row passes at worst with a chance of `rate` at most, and its counts."""
    clean, worst = held_out.clean[~held_out.is_outlier], held_out.worst[~held_out.is_outlier]
    # If the j-th highest row is the limit, the true rate is above `rate` only where fewer than j
    # rows came from the highest share `rate` of all.
    rank = max(int(binom.ppf(1 - _CONFIDENCE, len(worst), rate)), 1)
    limit = max(np.nextafter(np.sort(worst)[-rank], np.inf), structure.LEAST_DISTANCE)
    counts = [len(worst), (clean >= limit).sum(), (worst >= limit).sum(), held_out.is_outlier.sum()]
    return {"limit": np.array([limit]), "held_out": np.array(counts, np.int64)}


@dataclass(frozen=True, eq=False)
class _Learner:
    """A sample of the training rows in their order, and a way to learn profiles from some."""

    X: Array
    standard: Array
    places: Array  # in the table
    overlap: int
    schema: Schema
    threat: Threat
    seed: int
    fixed: dict[str, Array]  # the arrays that all profiles share
    is_usable: Array  # whether a row may be learned from
    clusters: int = 1

    @classmethod
    def of(
        cls, X: Array, places: Array, overlap: int, schema: Schema, threat: Threat, seed: int
    ) -> Self:
        standard = structure.standardised(X, schema, threat.units)
        block = structure.covariance_blocks(standard, schema, threat)
        fixed = {"block": block, "leeway": leeway(X, schema)}
        return cls(X, standard, places, overlap, schema, threat, seed, fixed, np.ones(len(X), bool))

    def with_best_modes(self) -> Self:
        """The learner with the number of clusters under which held-out rows are likeliest."""
        width = len(self._layout.columns)
        most = min(1 / self._least_share, _MOST_ENTRIES / max(width * self._layout.block_size, 1))
        trials = [replace(self, clusters=count) for count in _MODE_COUNTS if count <= most]
        if not trials or not width:
            return self
        # All are judged on the same folds, which those with the most clusters suit too.
        folds = list(trials[-1]._folds(_TRIAL_FOLDS))
        best, least = self, self._misfits(folds)
        for trial in trials:
            misfits = trial._misfits(folds)
            gain = least - misfits
            gain = gain.clip(*np.quantile(gain, [1 - structure.BULK, structure.BULK]))
            if gain.mean() > _LEAST_GAIN * width:
                best, least = trial, misfits
        return best

    def without_far_rows(self) -> Self:
        """The learner that learns nothing from the rows that lie far beyond the bulk.

        They can hide each other in a profile, so they are sought with profiles of the bulk alone.
        """
        mode, distance = self._modes(self.is_usable)
        edges = np.array([structure.bulk_edge(distance[mode == each]) for each in np.unique(mode)])
        worst = replace(self, is_usable=distance <= edges[mode]).held_out().worst
        return replace(self, is_usable=worst <= _FAR * structure.bulk_edge(worst))

    def profiles(self, chosen: Array) -> Profiles:
        """The profile of each mode that the rows of a mask have."""
        mode, _ = self._modes(chosen)
        order = np.argsort(mode, kind="stable")
        rows = np.flatnonzero(chosen)[order]
        sample = ProfileSample.of(self.X[rows], mode[order], self._layout, self.schema)
        # Correlations shrink as one mode's would. More would blunt the relations within a mode.
        arrays = sample.profile_arrays(np.ones(len(rows), bool), worth=len(sample.median))
        # Densities are compared across samples here, so each needs its scale and its mode's share.
        shares = np.bincount(sample.y) / len(rows)
        arrays["log_volume"] += 2 * (np.log(sample.reach).sum() - np.log(shares))
        return Profiles(arrays | self.fixed, self._layout, self.schema, self.threat.units)

    def held_out(self) -> _HeldOut:
        """Judge each row as a new one will be judged."""
        clean, worst = np.empty((2, len(self.X)))
        suspicion = []
        for is_held, is_learned in self._folds(FOLDS):
            profiles = self.profiles(is_learned)
            distances = Distances(profiles)
            least, most = distances.extremes(self.X[is_held], self.threat.budget)
            clean[is_held] = least[-1]
            worst[is_held] = distances.rounded_up(most[-1])
            suspicion.append((is_held, unlimited_scores(profiles, self.X[is_held])))
        is_outlier = structure.outliers(worst)
        by_fold = [scores[~is_outlier[is_held]] for is_held, scores in suspicion]
        return _HeldOut(clean, worst, is_outlier, [scores for scores in by_fold if len(scores)])

    @cached_property
    def _layout(self) -> BlockLayout:
        block = self.fixed["block"]
        size = int(np.bincount(block).max(initial=1))
        return BlockLayout.of(self.schema, self.threat.units, size, block)

    @property
    def _least_share(self) -> float:
        independent_rows = min(len(self.X), (self.places[-1] + 1) / (self.overlap + 1))
        return max(_LEAST_MODE_SHARE, _FEWEST_OF_A_MODE / independent_rows)

    def _modes(self, chosen: Array) -> tuple[Array, Array]:
        return structure.clusters(
            self.standard[chosen], self.clusters, self._least_share, self.seed
        )

    def _folds(self, count: int) -> Iterator[tuple[Array, Array]]:
        """The masks of some held-out rows, and of the usable rows that share no reading with them.

        A fold has one stretch of each regime, so that a plant's only spell in one is not held out
        whole. Modes that touch may be parts of one slow drift, and are cut as one.
        """
        regime = structure.regimes(self.standard, self._modes(np.ones(len(self.X), bool))[0])
        # The stretches of all regimes keep in step, since the regimes may take turns in time.
        fold = (stretch_folds(regime, count) - regime) % count
        for held_out in range(count):
            is_held = fold == held_out
            is_apart = are_apart(self.places, self.places[is_held], self.overlap)
            yield is_held, is_apart & self.is_usable

    def _misfits(self, folds: list[tuple[Array, Array]]) -> Array:
        """−2 log of each held-out row's density in the mixture of the modes."""
        by_fold = [self.profiles(learned).misfits(self.X[held]) for held, learned in folds]
        return np.concatenate([-2 * np.logaddexp.reduce(each / -2, axis=0) for each in by_fold])
