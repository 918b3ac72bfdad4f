import numpy as np
import pytest
from scipy.special import expit, softmax

from filtrun.models.calibration import fit_temperature, probabilities


def drawn(classes, rows=4000):
    """Scores that are true log-odds, and classes drawn by them."""
    rng = np.random.default_rng(0)
    scores = 2 * rng.normal(size=(rows, classes))
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return (scores[:, 1] - scores[:, 0] if classes == 2 else scores), y


def test_probabilities_are_the_sigmoid_or_the_softmax():
    margins, scores = drawn(2, 50)[0], drawn(4, 50)[0]
    assert np.allclose(probabilities(margins, 3.0)[:, 1], expit(margins / 3))
    assert np.allclose(probabilities(scores, 3.0), softmax(scores / 3, axis=1))
    assert probabilities(np.array([1e300]), 1e-20).tolist() == [[0, 1]]


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("scale", [1e-30, 255, 1e200])
def test_the_true_temperature_is_found_on_any_scale(classes, scale):
    scores, y = drawn(classes)
    assert fit_temperature(scores * scale, y) / scale == pytest.approx(1, rel=0.06)


def test_whole_weights_are_copies_of_rows():
    scores, y = drawn(3, 40)
    weight = np.arange(40) % 4 + 1
    copies = fit_temperature(scores.repeat(weight, axis=0), y.repeat(weight))
    assert fit_temperature(scores, y, weight) == pytest.approx(copies, rel=1e-10)


def test_weights_that_sum_to_one_are_as_good_as_none():
    scores, y = drawn(2, 40)
    shares = np.full(40, 1 / 40)
    assert fit_temperature(scores, y, shares) == pytest.approx(fit_temperature(scores, y), rel=0.01)


def test_one_wild_score_does_not_flatten_the_rest():
    scores, y = drawn(2)
    scores[0], y[0] = 1e250, 0
    assert fit_temperature(scores, y) == pytest.approx(1, rel=0.1)


def test_rows_that_are_all_right_give_the_odds_that_their_number_supports():
    for rows in (1, 9, 999):
        temperature = fit_temperature(np.full(rows, 7), np.ones(rows, int))
        assert expit(7 / temperature) == pytest.approx((rows + 0.5) / (rows + 1))


def test_scores_that_say_nothing_give_even_odds():
    assert fit_temperature(np.zeros(0), np.zeros(0, int)) == 1
    assert fit_temperature(np.zeros((3, 4)), np.arange(3)) == 1
    all_wrong = fit_temperature(np.ones(5), np.zeros(5, int))
    assert expit(1 / all_wrong) == pytest.approx(0.5, abs=1e-3)
