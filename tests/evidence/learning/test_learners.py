"""The loss, its gradient and the two updates, against their formulas in NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from evidence_rules import problem_of
from helpers import blobs
from scipy.special import logsumexp, softmax

from filtrun.data.targets import rows_by_class
from filtrun.evidence.kernels.loss import RIVALS, empty_slopes, row_slopes
from filtrun.evidence.kernels.saturating_descent import LOGIT
from filtrun.evidence.learning.learners import Moment, SaturatingLearner, SummedLearner

CLEAN_WEIGHT = np.array([0.7, 1.0, 1.3])
ROBUST_WEIGHT = np.array([1.0, 0.0, 2.0])
FIRST_STEP = Moment(pace=1.0, forgetting=1.0)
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


def started(kind, seed, **settings):
    X, y = blobs(90, 6, classes=3, shift=0.6, seed=seed)
    problem = problem_of(X, y, budget=2, bins=3, **settings)
    batching = replace(problem.recipe.batching, negligible=0.0)
    problem = replace(problem, recipe=replace(problem.recipe, batching=batching))
    members = rows_by_class(np.arange(90), problem.y)
    return problem, kind(problem, members, np.full(3, 2), True, np.random.default_rng(seed))


def step_once(problem, learner):
    scorer, y = learner.scorer, problem.y[BATCH]
    learner.start_batches(12)
    rows, slopes = learner.scored(problem.binned.codes, BATCH), empty_slopes(12, learner.most_moves)
    weights = (CLEAN_WEIGHT, ROBUST_WEIGHT, np.zeros(12, np.intp))
    model = (learner.loss, scorer.components, scorer.bins.layout, scorer.blocks.exposure)
    row_slopes(rows, y, *weights, *model, scorer.buffers(), slopes)
    learner.update(rows, slopes, np.ones(12), FIRST_STEP, threads=1)


@pytest.mark.parametrize(
    ("seed", "settings"),
    [(3, {}), (2, {"groups": list("aabcde")}), (2, {"directions": [1, 0, -1, 0, 0, 0]})],
    ids=["columns", "groups", "one way"],
)
def test_a_summed_step_follows_the_gradient_of_the_stated_loss(seed, settings):
    problem, learner = started(SummedLearner, seed, **settings)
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
    size = np.sqrt((smooth**2).sum(axis=1, keepdims=True) / learner.entries) + damping
    move = np.clip(smooth / size, -recipe.longest_move, recipe.longest_move) * recipe.table_rate
    tables = np.clip(weights.tables[:, bins.slot] + move, 0, 1)
    rise = recipe.height_rate * learner.clean_scale * on_bias / (abs(on_bias) + damping)
    height = weights.height + rise
    assert abs(move).max() > 0.02
    step_once(problem, learner)
    np.testing.assert_allclose(weights.tables[:, bins.slot], tables, atol=1e-4)
    np.testing.assert_allclose(weights.height, height, atol=1e-4)
    np.testing.assert_allclose(learner.arrays()["tables"], 255 * tables, atol=0.53)


@pytest.mark.parametrize("budget", [1, 7, 30])
@pytest.mark.parametrize("levels", [2, 256])
def test_among_many_terms_a_step_attacks_those_with_the_largest_drops(budget, levels):
    X, y = blobs(40, 700, shift=0)
    problem = problem_of(X, y, budget=budget, bins=3)
    rng, bins, codes = np.random.default_rng(0), problem.binned.bins, problem.binned.codes
    learner = SummedLearner(problem, rows_by_class(np.arange(40), y), np.ones(2, int), False, rng)
    scorer = learner.scorer
    T = rng.integers(levels, size=(2, len(bins.term)))
    scorer.assign(T, np.zeros(2))
    learner.start_batches(40)
    rows, slopes = learner.scored(codes, slice(40)), empty_slopes(40, budget)
    entries = bins.offsets + codes[:, :700]
    np.testing.assert_array_equal(rows.scores[:, :2], T[:, entries].sum(axis=2).T)
    loss = learner.loss._replace(aim=1e6)  # No row is then safe enough to be left alone.
    model = (loss, scorer.components, bins.layout, scorer.blocks.exposure)
    weights = (np.ones(2), np.ones(2), np.arange(40))
    row_slopes(rows, problem.y, *weights, *model, scorer.buffers(), slopes)
    assert (slopes.moved[:, 0] == budget).all()
    for row, label in enumerate(problem.y):
        lead = T[label] - T[1 - label]
        drops = lead[entries[row]] - np.minimum.reduceat(lead, bins.offsets)
        by_slot = scorer.tables[label] - scorer.tables[1 - label]
        before, after = by_slot[slopes.moves[row, 0].T]
        assert sorted(before - after) == sorted(drops)[-budget:]


def test_a_saturating_step_follows_the_stated_loss_through_the_softened_clamp():
    problem, learner = started(SaturatingLearner, 0, groups=list("aabcde"))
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
    move = learner.rate * share * smooth / (size + problem.recipe.batching.damping)
    tables = learner.weights.tables[:, :6].T + move
    assert abs(move).max() > 0.02
    step_once(problem, learner)
    np.testing.assert_allclose(learner.weights.tables[:, :6].T, tables, atol=2e-3)
    np.testing.assert_allclose(learner.arrays()["tables"], LOGIT * tables, atol=0.6)
    neg_gradients = {
        "offsets": on_logits.sum(axis=0).T,
        "strengths": on_strengths.T,
        "bias": on_bias,
    }
    for name, neg_gradient in neg_gradients.items():
        velocity = getattr(learner, name).velocity[..., :6]
        np.testing.assert_allclose(velocity, share * neg_gradient, atol=3e-3, err_msg=name)
