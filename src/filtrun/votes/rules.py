"""Counting the votes: a run-off for classes, and the median for a quantity.

Both are from feature partition aggregation (FPA), by Hammoudeh and Lowd. A changed unit changes one
vote, and the bounds let that vote become anything. So it makes no difference whether the unit was
changed in the row at hand or in the training rows, nor which of the two fits is the clean one.
"""

from collections.abc import Sequence

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.models.rule import ClassifierRule, RegressorRule, Rule, Verdicts
from filtrun.regression.ensemble_rule import trimmed_means
from filtrun.threat.threat_model import Threat
from filtrun.votes.voters import ROUNDING, Voter

# A tile's votes hold up to this many numbers.
_SCORES_AT_ONCE = 2**22


class _VoteRule(Rule):
    """What the two rules share. It is made of models, and so has no arrays."""

    # A call to a user's model has a cost of its own, so there should be few.
    least_rows = 2**16
    effort = 64
    voters: Sequence[Voter]

    def _seat(self, voters: Sequence[Voter], takes_threads: bool) -> None:
        self.voters = voters
        self.takes_threads = takes_threads
        self.rows_at_once = 1 + _SCORES_AT_ONCE // (len(voters) * len(voters[0].prior))

    def _answers(self, X: Array) -> Array:
        """The voters' outputs, by (output, voter, row)."""
        out = np.empty((len(self.voters[0].prior), len(self.voters), len(X)))
        for place, voter in enumerate(self.voters):
            out[:, place] = voter.answers(X).T
        return out

    def _losses(self, X: Array) -> tuple[Array, Array]:
        """The mask of the votes that read a lost cell, by (voter, row), and each row's `lost`."""
        is_lost = np.isnan(X) & self.watched
        rows = np.flatnonzero(is_lost.any(axis=1))
        votes = np.zeros((len(self.voters), len(X)), bool)
        votes[:, rows] = [is_lost[np.ix_(rows, each.columns)].any(axis=1) for each in self.voters]
        units, trusted = self.lost_units(X[rows])
        lost = np.zeros(len(X), np.intp)
        lost[rows] = units.sum(axis=1) + trusted
        return votes, lost


class RunOffRule(_VoteRule, ClassifierRule):
    """Of the two classes with the most votes, the one that more voters rank higher."""

    def __init__(
        self,
        voters: Sequence[Voter],
        takes_threads: bool,
        schema: Schema,
        threat: Threat,
        classes: int,
    ) -> None:
        ClassifierRule.__init__(self, {}, schema, threat, classes)
        self._seat(voters, takes_threads)

    def labels(self, X: Array) -> Array:
        return RunOff(self._answers(X)).label

    def verdicts(self, X: Array) -> Verdicts:
        election = RunOff(self._answers(X))
        lost_votes, lost = self._losses(X)
        radius = election.radius(lost_votes | election.near_ties())
        return Verdicts(election.label, radius, lost)


class RunOff:
    """An election for each row. Every tie goes to the class that comes first.

    Parameters
    ----------
    scores : ndarray, shape (classes, voters, rows)
        A voter votes for the class with its highest score.
    """

    def __init__(self, scores: Array) -> None:
        self._scores = scores
        self._classes = np.arange(len(scores))[:, None]
        self._rows = np.arange(scores.shape[2])
        self._choice = scores.argmax(axis=0)
        first, second = np.argsort(-self._tally(True), axis=0, kind="stable")[:2]
        favours_first = _prefers(self._scores_of(first), self._scores_of(second), second > first)
        holds = 2 * favours_first.sum(axis=0) + (second > first) > scores.shape[1]
        self.label = np.where(holds, first, second)
        self._opponent = np.where(holds, second, first)

    def near_ties(self) -> Array:
        """The mask of the voters, by (voter, row), whose ballots rounding could change."""
        near = np.zeros(self._choice.shape, bool)
        for own in (self._scores.max(axis=0), self._scores_of(self.label)):
            allowance = 2 * ROUNDING * own
            for other in self._scores:
                near |= (other != own) & (np.abs(other - own) <= allowance)
        return near

    def radius(self, free: Array) -> Array:
        """How many more voters may change, when those in the mask `free` can say anything too.

        The label loses only if a rival reaches the run-off and wins it, or two rivals pass it. A
        changed vote closes a lead by 2, and the sum of two leads by 3. A free one closes each by 1.
        """
        sure = ~free
        spare = free.sum(axis=0)
        tally = self._tally(sure)

        def lead(ahead: Array) -> Array:
            """How far each class is from passing this one."""
            return tally[ahead, self._rows] - tally + (self._classes > ahead)

        own = self._scores_of(self.label)
        is_later = self._classes > self.label
        rivals = zip(self._scores, is_later, strict=True)
        backers = np.array([(_prefers(own, *rival) & sure).sum(axis=0) for rival in rivals])
        margin = 2 * backers - sure.sum(axis=0) + is_later
        is_rival = self._classes != self.label
        out_of_reach = 2 * len(free) + 2
        to_win = np.where(is_rival, np.maximum(lead(self._opponent), margin), out_of_reach)
        fewest = _changes_to_close(to_win.min(axis=0) - spare, 2)
        if len(self._classes) > 2:
            leads = np.where(is_rival, lead(self.label), out_of_reach)
            nearest, next_nearest = np.sort(leads, axis=0)[:2]
            to_pass_both = np.maximum(
                _changes_to_close(next_nearest - spare, 2),
                _changes_to_close(nearest + next_nearest - spare, 3),
            )
            fewest = np.minimum(fewest, to_pass_both)
        return np.maximum(fewest - 1, 0)

    def _tally(self, counted: Array | bool) -> Array:
        """The votes of the voters in a mask, by (class, row)."""
        return np.array([((self._choice == each) & counted).sum(axis=0) for each in self._classes])

    def _scores_of(self, chosen: Array) -> Array:
        """Each voter's score for each row's chosen class."""
        return np.take_along_axis(self._scores, chosen[None, None], axis=0)[0]


def _prefers(own: Array, other: Array, wins_ties: Array) -> Array:
    return (own > other) | ((own == other) & wins_ties)


def _changes_to_close(lead: Array, step: int) -> Array:
    return -(-lead // step)


class MedianRule(_VoteRule, RegressorRule):
    """The median of the votes, which lie within `limits`."""

    def __init__(
        self,
        voters: Sequence[Voter],
        takes_threads: bool,
        schema: Schema,
        threat: Threat,
        limits: tuple[float, float],
    ) -> None:
        RegressorRule.__init__(self, {}, schema, threat)
        self._seat(voters, takes_threads)
        self.limits = limits
        self._rounding = 2 * max(each.caller.tolerance for each in voters if each.caller)

    def values(self, X: Array) -> Array:
        return self._median(self._answers(X)[0], 0)

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        votes = self._answers(X)[0]
        lost, _ = self._losses(X)
        floor, ceiling = self.limits
        changed = min(budget, len(self.voters), len(self.units))
        low = self._median(np.where(lost, floor, votes), -changed) - self._rounding
        high = self._median(np.where(lost, ceiling, votes), changed) + self._rounding
        return self._median(votes, 0), low.clip(floor, ceiling), high.clip(floor, ceiling)

    def _median(self, votes: Array, shift: int) -> Array:
        """Each row's median, with `shift` as `trimmed_means` takes it."""
        ordered = frozen(np.sort(votes.T, axis=1))
        return trimmed_means(ordered, (len(votes) - 1) // 2, shift, self.limits)
