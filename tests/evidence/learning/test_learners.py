"""The loss, its gradient and the two updates, against their formulas in NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from evidence_rules import problem_of
from helpers import blobs
from scipy.special import logsumexp, softmax

from filtrun.evidence.kernels.loss import RIVALS
from filtrun.evidence.kernels.saturating_descent import LOGIT
from filtrun.evidence.kernels.steps import Batches, ClassWeights, Draws
from filtrun.evidence.learning.training import Trainer, TrainingPlan

CLEAN_WEIGHT = np.array([0.7, 1.0, 1.3])
ROBUST_WEIGHT = np.array([1.0, 0.0, 2.0])
BATCH = slice(12)


def softplus(x):
    return np.logaddexp(0, x)


def row_loss(loss, label, clean, attacked):
    """The formula at the head of kernels/loss.py."""
    c, r = loss.clean_width, loss.robust_width
    m, a = -c * logsumexp(-clean / c), -r * logsumexp(-attacked / r)
    ramp = softplus((loss.aim - a) / r) - softplus((-loss.hopeless - a) / r)
    return CLEAN_WEIGHT[label] * c * softplus(-m / c) + ROBUST_WEIGHT[label] * r * ramp


def batch_loss(learner, y, votes, bias, drops_of):
    """`votes` is by (row, component, block), and `drops_of(row, p, q)` gives a duel's drops."""
    owner, total = learner.scorer.owner, 0.0
    for row, (label, scores) in enumerate(zip(y, votes.sum(axis=2) + bias, strict=True)):
        p = np.where(owner == label, scores, -np.inf).argmax()
        rivals = np.argsort(np.where(owner == label, np.inf, -scores))[:RIVALS]
        clean = scores[p] - scores[rivals]
        cost = [np.sort(drops_of(row, p, q))[-learner.loss.budget :].sum() for q in rivals]
        total += row_loss(learner.loss, label, clean, clean - cost)
    return total


def neg_gradient_by_differences(loss_of, values, step):
    """The negative gradient, by central differences."""
    neg_gradient = np.zeros(values.shape)
    for at in np.ndindex(values.shape):
        nudge = np.zeros(values.shape)
        nudge[at] = step
        neg_gradient[at] = (loss_of(values - nudge) - loss_of(values + nudge)) / (2 * step)
    return neg_gradient


def smoothing(bins, links):
    """The matrix by entry whose (a, b) is the product of the links between two bins of a term."""
    path = np.cumsum(np.log(np.maximum(links, 1e-30)))
    return np.exp(-abs(path[:, None] - path)) * (bins.term[:, None] == bins.term)


def trainer_of(problem, batch, plan):
    batching = replace(problem.recipe.batching, negligible=0.0, usual=batch)
    problem = replace(problem, recipe=replace(problem.recipe, batching=batching))
    return Trainer(problem, np.arange(len(problem.y)), plan)


def started(saturating, seed, **settings):
    X, y = blobs(90, 6, classes=3, shift=0.6, seed=seed)
    problem = problem_of(X, y, budget=2, bins=3, **settings)
    trainer = trainer_of(problem, BATCH.stop, TrainingPlan(2, saturating, augmented=True))
    return problem, trainer, trainer.learner


def step_once(trainer, clean=CLEAN_WEIGHT, robust=ROBUST_WEIGHT, rate=0.0, allowed=0.0):
    """A first step at full pace on the first rows, unmoved. Returns the next clean weights."""
    rows = np.arange(trainer.batch)[None]
    unmoved = (np.zeros((1, 2, 0), np.intp), np.zeros((1, 0), np.float32))
    batches = Batches(trainer.problem.binned.codes, trainer.augmenter.ordered_bins, rows, *unmoved)
    ceilings = np.full((1, trainer.scored.scores.shape[1]), 2**31 - 1, np.int32)
    y = trainer.problem.y[rows].astype(np.intp)
    draws = Draws(y, np.ones(rows.shape), 12345 * rows, ceilings, np.ones(1), np.ones(1))
    steering = (np.full(len(clean), rate), np.full(len(clean), allowed), np.zeros((2, len(clean))))
    weights = ClassWeights(clean.copy(), robust, clean / 2, 2 * clean, *steering)
    trainer.take(batches, draws, weights)
    return weights.clean


@pytest.mark.parametrize(("rate", "allowed"), [(0.3, 0.2), (9.0, -1.0), (9.0, 2.0)])
def test_a_class_is_weighed_up_by_its_excess_of_errors_within_limits(rate, allowed):
    problem, trainer, _ = started(False, 0)
    y = problem.y[BATCH]
    wrong = trainer.scorer.labels_of(problem.binned.codes[BATCH]) != y
    assert wrong.any()
    factor = np.exp(rate * (np.bincount(y, wrong) / np.bincount(y) - allowed)).clip(0.5, 2)
    found = step_once(trainer, rate=rate, allowed=allowed)
    np.testing.assert_allclose(found, factor * CLEAN_WEIGHT)


@pytest.mark.parametrize(
    ("seed", "settings"),
    [(3, {}), (2, {"groups": list("aabcde")}), (3, {"directions": [1, 0, -1, 0, 0, 0]})],
    ids=["columns", "groups", "one way"],
)
def test_a_summed_step_follows_the_gradient_of_the_stated_loss(seed, settings):
    problem, trainer, learner = started(False, seed, **settings)
    bins, blocks, weights = problem.binned.bins, problem.binned.blocks, learner.weights
    # Rough tables, so that no two drops tie and the loss has a gradient.
    weights.tables[:] = np.random.default_rng(seed).random(weights.tables.shape)
    weights.real[bins.slot] = 1
    learner.round_to_scorer()
    T, bias = (learner.arrays()[name].astype(float) for name in ("tables", "bias"))
    codes = problem.binned.codes[BATCH, :6].astype(int)
    entries, way = bins.offsets + codes, problem.binned.threat.directions[bins.term]

    def loss(T, bias):
        def drops(row, p, q):
            onward = way * (bins.code - codes[row][bins.term]) >= 0
            lead = np.where((way == 0) | (onward & bins.is_value), T[p] - T[q], np.inf)
            return blocks.total(lead[entries[row]] - np.minimum.reduceat(lead, bins.offsets))

        votes = T[:, entries].transpose(1, 0, 2)
        return batch_loss(learner, problem.y[BATCH], votes, bias, drops)

    on_bias = neg_gradient_by_differences(lambda bias: loss(T, bias), bias, 0.01)
    on_tables = neg_gradient_by_differences(lambda T: loss(T, bias), T, 0.01)
    centred = on_tables - on_bias[:, None] * weights.shares[:, bins.slot]
    smooth = centred @ smoothing(bins, weights.links[bins.slot])
    recipe, damping = learner.recipe, problem.recipe.batching.damping
    size = np.sqrt((smooth**2).sum(axis=1, keepdims=True) / learner.rates.entries) + damping
    move = np.clip(smooth / size, -recipe.longest_move, recipe.longest_move) * recipe.table_rate
    tables = np.clip(weights.tables[:, bins.slot] + move, 0, 1)
    rise = recipe.height_rate * learner.clean_scale * on_bias / (abs(on_bias) + damping)
    height = weights.height + rise
    assert abs(move).max() > 0.02
    step_once(trainer)
    np.testing.assert_allclose(weights.tables[:, bins.slot], tables, atol=1e-4)
    np.testing.assert_allclose(weights.height, height, atol=1e-4)
    np.testing.assert_allclose(learner.arrays()["tables"], 255 * tables, atol=0.53)


@pytest.mark.parametrize("budget", [1, 7, 30])
@pytest.mark.parametrize("levels", [2, 256])
def test_among_many_terms_a_step_attacks_those_with_the_largest_drops(budget, levels):
    X, y = blobs(40, 700, shift=0)
    problem = problem_of(X, y, budget=budget, bins=3)
    rng, bins, codes = np.random.default_rng(0), problem.binned.bins, problem.binned.codes
    trainer = trainer_of(problem, 40, TrainingPlan(1))
    scorer, slopes = trainer.scorer, trainer.slopes
    T = rng.integers(levels, size=(2, len(bins.term)))
    scorer.assign(T, np.zeros(2))
    by_slot = scorer.tables[:2].copy()
    # No row is then safe enough to be left alone.
    trainer.learner.loss = trainer.learner.loss._replace(aim=1e6, hopeless=1e6)
    step_once(trainer, np.ones(2), np.ones(2))
    entries = bins.offsets + codes[:, :700]
    own_scores = trainer.scored.scores[np.arange(40), problem.y]
    np.testing.assert_array_equal(own_scores, T[problem.y[:, None], entries].sum(axis=1))
    assert (slopes.moved[:, 0] == budget).all()
    for row, label in enumerate(problem.y):
        lead = T[label] - T[1 - label]
        drops = lead[entries[row]] - np.minimum.reduceat(lead, bins.offsets)
        before, after = (by_slot[label] - by_slot[1 - label])[slopes.moves[row, 0].T]
        assert sorted(before - after) == sorted(drops)[-budget:]
    if levels == 2:  # Among so many equal drops, early terms are not favoured.
        assert 250 < slopes.blocks[:, 0, :budget].mean() < 450


def test_a_saturating_step_follows_the_stated_loss_through_the_softened_clamp():
    problem, trainer, learner = started(True, 0, groups=list("aabcde"))
    scorer, bins, blocks = learner.scorer, problem.binned.bins, problem.binned.blocks
    recipe, y, rng = learner.recipe, problem.y[BATCH], np.random.default_rng(0)
    learner.strengths.values[:] = rng.uniform(0.5, 1.5, scorer.weights.shape)
    learner.round_to_scorer()
    sums = scorer.scored(problem.binned.codes[BATCH]).sums[:, :, :6].transpose(0, 2, 1)
    weight, bias = scorer.weights[:, :6].T.astype(float), scorer.bias[:6].astype(float)
    clamped, unit = np.clip(sums, 0, 255).astype(float), scorer.unit_span

    def loss(clamped, weight, bias):
        votes = weight * clamped

        def drops(row, p, q):
            return votes[row, p] + 255 * weight[q] - votes[row, q]

        return batch_loss(learner, y, votes, bias, drops) / unit

    logits = (sums - 255 / 2) / LOGIT
    on_clamped = neg_gradient_by_differences(
        lambda clamped: loss(clamped, weight, bias), clamped, 1e-3
    )
    best = np.where(scorer.owner == y[:, None], (weight * clamped).sum(2) + bias, -np.inf).argmax(1)
    solo = np.eye(6)[best][:, :, None] - softmax(logits, axis=1)
    on_logits = on_clamped * LOGIT * np.exp(-abs(logits) / 2) + recipe.solo_weight * solo
    on_strengths = 32 * neg_gradient_by_differences(lambda w: loss(clamped, w, bias), weight, 1e-3)
    on_bias = unit * neg_gradient_by_differences(
        lambda bias: loss(clamped, weight, bias), bias, 0.01
    )
    in_entry = problem.binned.codes[BATCH, bins.term] == bins.code
    on_tables = np.einsum("re,rce->ce", in_entry, on_logits[:, :, blocks.of_term[bins.term]])
    shares = learner.weights.shares
    centred = on_tables - np.add.reduceat(on_tables, bins.offsets, axis=1)[:, bins.term] * shares
    smooth = centred @ smoothing(bins, learner.weights.links)
    size = np.sqrt(np.add.reduceat(smooth**2 * shares, bins.offsets, axis=1))[:, bins.term]
    share = 1 - recipe.momentum
    move = learner.rates.table * share * smooth / (size + problem.recipe.batching.damping)
    tables = learner.weights.tables[:, :6].T + move
    assert abs(move).max() > 0.02
    step_once(trainer)
    np.testing.assert_allclose(learner.weights.tables[:, :6].T, tables, atol=2e-3)
    np.testing.assert_allclose(learner.arrays()["tables"], LOGIT * tables, atol=0.6)
    neg_gradients = {
        "offsets": on_logits.sum(axis=0).T,
        "strengths": on_strengths.T,
        "bias": on_bias,
    }
    for name, neg_gradient in neg_gradients.items():
        velocity = getattr(learner, name).velocity[..., :6]
        np.testing.assert_allclose(
            velocity, np.atleast_2d(share * neg_gradient), atol=3e-3, err_msg=name
        )
