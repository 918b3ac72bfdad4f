from itertools import combinations, permutations, product

import numpy as np
import pytest

from filtrun.votes.rules import RunOff


def slow_run_off(ballots):
    """The winner, from each voter's scores."""
    votes = np.bincount(ballots.argmax(axis=1), minlength=ballots.shape[1])
    early, late = sorted(np.argsort(-votes, kind="stable")[:2])
    return late if 2 * (ballots[:, late] > ballots[:, early]).sum() > len(ballots) else early


def can_move(scores, voters):
    """The mask of the rows whose label some ballots of these voters move."""
    label = RunOff(scores).label
    rankings = list(permutations(range(len(scores))))
    ballots = np.array(list(product(rankings, repeat=len(voters))), float)
    changed = np.repeat(scores, len(ballots), axis=2)
    changed[:, voters] = np.tile(ballots.T, scores.shape[2])
    return (RunOff(changed).label.reshape(len(label), -1) != label[:, None]).any(axis=1)


@pytest.mark.parametrize(
    ("classes", "voters", "free"), [(2, 6, 0), (2, 7, 2), (3, 6, 0), (3, 7, 1), (4, 5, 0)]
)
def test_no_ballots_within_the_radius_move_the_label(classes, voters, free):
    rng = np.random.default_rng(classes)
    leaning = rng.integers(4, size=(classes, 1, 60))
    scores = (rng.integers(4, size=(classes, voters, 60)) + leaning).astype(float)
    election = RunOff(scores)
    assert election.label.tolist() == [slow_run_off(ballots) for ballots in scores.T]
    is_free = np.tile(np.arange(voters)[:, None] < free, 60)
    radius = election.radius(is_free)
    assert radius.max() > 0
    for count in range(1, radius.max() + 1):
        sets = combinations(range(free, voters), count)
        moved = np.any([can_move(scores, [*range(free), *each]) for each in sets], axis=0)
        assert not moved[radius >= count].any()
        assert classes > 2 or moved[radius < count].all()


def test_two_rivals_can_push_every_voters_favourite_or_second_out_of_the_run_off():
    ballots = [[2, 1, 0]] * 4 + [[1, 2, 0]] * 2 + [[1, 0, 2]] * 2
    scores = np.array(ballots, float).T[:, :, None]
    assert RunOff(scores).radius(np.zeros((8, 1), bool)).tolist() == [1]
    assert can_move(scores, [0, 1]).all()


def test_a_vote_that_rounding_could_turn_is_taken_at_its_worst():
    second = np.array([[0.9, 0.9, 0.9], [0.9, 0.9, 0.9], [0.9, 0.5 + 1e-15, 0.51]])
    election = RunOff(np.array([1 - second, second]))
    assert election.radius(election.near_ties()).tolist() == [1, 0, 1]
