"""Radii, bands and attacks of random tables, against every row that there is."""

from itertools import product

import numpy as np
import pytest
from evidence_rules import random_rule, scores_by_lookup

from filtrun.arrays import frozen
from filtrun.evidence.binning import Terms
from filtrun.evidence.rule import EvidenceRule

SIZES = [2, 3, 1, 2, 2]
EVERY_ROW = frozen(list(product(*([*range(size), np.nan] for size in SIZES))), float)
NO_WAY = 99
DIFFERENCE = Terms.of_sums(np.array([1, 3]), np.array([[1.0, -1.0]]))
OWN = Terms.of_columns(np.arange(5))
# Each shape, and whether its radius is exact when a class has one component.
SHAPES = {
    "columns": ({}, True),
    "groups": ({"groups": list("aabcb")}, True),
    "trusted": ({"trusted": [1]}, True),
    "all trusted": ({"trusted": range(5)}, True),
    "one way": ({"directions": [1, -1, 0, 1, -1]}, True),
    "one way groups": ({"directions": [-1, 1, 1, 0, 1], "groups": list("aabcb")}, True),
    "unread": ({"terms": Terms.of_columns(np.array([4, 0, 1])), "groups": list("abcbd")}, True),
    "difference": ({"terms": Terms.join([DIFFERENCE, OWN.only(np.arange(5) % 2 == 0)])}, False),
    "saturating": ({"saturating": True, "groups": list("aabcb"), "trusted": [3]}, False),
    "axes": (
        {"saturating": True, "groups": list("abcbd"), "terms": Terms.join([OWN, DIFFERENCE])},
        False,
    ),
}
every_shape = pytest.mark.parametrize(("shape", "exact"), SHAPES.values(), ids=SHAPES)
OWNERS = [[0, 1], [0, 0, 1, 1, 1], [0, 1, 2, 3]]
every_owner = pytest.mark.parametrize("owner", OWNERS, ids=str)


def distances(rule):
    """The units that turn each row into each other, beyond its lost ones, and its losses."""
    X, units = EVERY_ROW, rule.units
    old, new = X[:, None], X[None]
    differs = np.nan_to_num(old, nan=-1) != np.nan_to_num(new, nan=-1)
    lost = np.isnan(X) & rule.watched
    lost_units = units.total(lost) > 0
    allowed = rule.threat.permits(np.arange(5), old, new) | lost[:, None]
    count = ((units.total(differs) > 0) & ~lost_units[:, None]).sum(axis=2)
    return np.where((allowed | ~differs).all(axis=2), count, NO_WAY), lost_units.sum(axis=1), lost


def rules(shape, owner):
    rng = np.random.default_rng(0)
    for top in [1, 3, 255] * 4:
        threshold = rng.uniform(-top, top) * (max(owner) == 1)
        yield random_rule(rng, SIZES, owner, top, threshold=threshold, **shape)


def class_scores(rule):
    scores, owner = scores_by_lookup(rule, EVERY_ROW), rule.arrays["owner"]
    best = np.column_stack([scores[:, owner == c].max(axis=1) for c in range(rule.classes)])
    return best[:, 1] - best[:, 0] if rule.classes == 2 else best


@every_shape
@every_owner
def test_no_row_beats_a_radius_and_one_component_makes_it_exact(shape, exact, owner):
    radii = set()
    distance, lost_units, lost = distances(next(rules(shape, owner)))
    for rule in rules(shape, owner):
        found, scores = rule.verdicts(EVERY_ROW), class_scores(rule)
        label = scores > rule.threshold if rule.classes == 2 else scores.argmax(axis=1)
        np.testing.assert_array_equal(found.label, label)
        np.testing.assert_array_equal(rule.labels(EVERY_ROW), label)
        np.testing.assert_array_equal(found.lost, lost_units + lost[:, rule.units.trusted].sum(1))
        nearest = np.where(label[:, None] != label, distance, NO_WAY).min(axis=1)
        true = np.clip(nearest - 1, 0, len(rule.units) - lost_units)
        assert (found.radius <= true).all()
        if exact and len(set(owner)) == len(owner):
            np.testing.assert_array_equal(found.radius, true)
        radii |= set(found.radius.tolist())
    assert len(radii) > 1 or not len(rule.units)


@every_shape
@pytest.mark.parametrize("owner", [*OWNERS, [*range(7)]], ids=str)
def test_no_row_leaves_a_band_and_one_component_makes_it_exact(shape, exact, owner):
    distance = distances(next(rules(shape, owner)))[0]
    for budget, rule in zip([0, 1, 2, 7] * 3, rules(shape, owner), strict=True):
        value, low, high = rule.band(EVERY_ROW, budget)
        scores = class_scores(rule)
        np.testing.assert_array_equal(value, scores)
        np.testing.assert_array_equal(rule.scores(EVERY_ROW), scores)
        lowest = np.array([scores[near].min(axis=0) for near in distance <= budget])
        highest = np.array([scores[near].max(axis=0) for near in distance <= budget])
        assert (low <= lowest).all()
        assert (high >= highest).all()
        if exact and len(set(owner)) == len(owner):
            np.testing.assert_array_equal((low, high), (lowest, highest))


@every_shape
@every_owner
def test_proposals_keep_to_the_threat_and_explanations_add_up(shape, exact, owner):
    X = frozen(EVERY_ROW[~np.isnan(EVERY_ROW).any(axis=1)])
    moved = 0
    for rule in rules(shape, owner):
        label, radius, _ = rule.verdicts(X)
        rows, columns, values = rule.propose(X, 1, np.inf)
        attacked = X.copy()
        attacked[rows, columns] = values
        changed = np.nan_to_num(attacked, nan=-1) != X
        assert rule.threat.permits(np.arange(5), X, attacked)[changed].all()
        assert ((rule.units.total(changed) > 0).sum(axis=1) <= 1).all()
        success = rule.labels(frozen(attacked)) != label
        moved += success.sum()
        assert not success[radius >= 1].any()
        if exact and owner == [0, 1] and len(rule.units):
            np.testing.assert_array_equal(success, radius < 1)
        duel = rule.evidence(X)
        np.testing.assert_allclose(duel.base + duel.evidence.sum(axis=1), duel.margin, atol=1e-9)
        if rule.classes == 2:
            np.testing.assert_allclose(duel.margin, abs(rule.scores(X) - rule.threshold), atol=1e-9)
        if len(set(owner)) == len(owner) == 2 and "trusted" not in shape:
            assert np.ptp(duel.base[label == label[0]]) < 1e-9
    assert moved or not len(rule.units)


@pytest.mark.parametrize(("classes", "each"), [(7, 10), (2, 1)])
def test_wide_models_match_the_sorted_formula(classes, each):
    rng = np.random.default_rng(0)
    sizes, owner = rng.integers(1, 9, 700), np.repeat(np.arange(classes), each)
    rule = random_rule(rng, sizes, owner.tolist(), 255)
    T, starts = rule.arrays["tables"].astype(int), np.cumsum(sizes + 1) - sizes - 1
    liked = np.column_stack([T[:, s : s + n].argmax(1) for s, n in zip(starts, sizes, strict=True)])
    X = frozen(
        np.where(rng.random((70, 700)) < 0.5, np.resize(liked, (70, 700)), rng.integers(sizes)),
        float,
    )
    for row, scores, radius in zip(X, scores_by_lookup(rule, X), rule.verdicts(X)[1], strict=True):
        p = scores.argmax()
        rivals = np.flatnonzero(owner != owner[p])
        D = T[p] - T[rivals]
        drops = D[:, starts + row.astype(int)] - np.minimum.reduceat(D, starts, axis=1)
        slack = scores[p] - scores[rivals] - (p > rivals)
        assert radius == (np.cumsum(-np.sort(-drops), axis=1) <= slack[:, None]).sum(axis=1).min()


@pytest.mark.parametrize("shape", [{}, {"groups": np.arange(40) // 2}], ids=["columns", "groups"])
@pytest.mark.parametrize(("count", "rows"), [(90, 300), (4500, 60)], ids=["all fit", "too many"])
def test_cached_bounds_on_pairs_of_components_change_no_answer(shape, count, rows):
    rng = np.random.default_rng(2)
    rule = random_rule(rng, [3] * 40, np.repeat(np.arange(3), count // 3).tolist(), 255, **shape)
    # Components that differ in contrast have spans that differ, and each row suits one of them.
    T = (rule.arrays["tables"] * rng.uniform(0.3, 1, (count, 1))).astype(np.uint8)
    arrays = rule.arrays | {"tables": T, "bias": -T.sum(axis=1, dtype=np.int64) // 4}
    rule = EvidenceRule(arrays, rule.schema, rule.threat, 3)
    T = T.astype(int).reshape(count, 40, 4)
    liked = T[rng.integers(count, size=rows), :, :3].argmax(axis=2)
    X = frozen(np.where(rng.random(liked.shape) < 0.9, liked, 0), float)
    expected = []
    for row, scores in zip(X.astype(int), scores_by_lookup(rule, X), strict=True):
        p = scores.argmax()
        rivals = np.flatnonzero(arrays["owner"] != arrays["owner"][p])
        D = T[p] - T[rivals]
        drops = rule.units.total(D[:, np.arange(40), row] - D.min(axis=2))
        slack = scores[p] - scores[rivals] - (p > rivals)
        expected.append((np.cumsum(-np.sort(-drops), axis=1) <= slack[:, None]).sum(axis=1).min())
    assert max(expected) >= 2
    first_proposal = rule.propose(X, 3, 0)
    for _ in range(2):
        assert rule.verdicts(X).radius.tolist() == expected
    np.testing.assert_array_equal(rule.propose(X, 3, 0), first_proposal)


@pytest.mark.parametrize("saturating", [False, True])
def test_on_wide_models_a_band_clears_zero_exactly_within_the_radius(saturating):
    rng = np.random.default_rng(1)
    groups = np.arange(600) // 2
    rule = random_rule(
        rng, [4] * 600, [0] * 20 + [1] * 20, 90, saturating=saturating, groups=groups
    )
    X = frozen(np.where(rng.random((300, 600)) < 0.001, np.nan, rng.integers(4, size=(300, 600))))
    rule = rule.with_threshold(np.quantile(rule.scores(X), 0.02))
    label, radius, _ = rule.verdicts(X)
    assert radius.max() >= 2
    for budget in range(1, radius.max() + 2):
        _, low, high = rule.band(X, budget)
        holds = np.where(label == 1, low > rule.threshold, high <= rule.threshold)
        np.testing.assert_array_equal(holds, radius >= budget)


@pytest.mark.parametrize("group", [1, 3, 150])
def test_among_many_classes_a_band_takes_the_largest_moves_of_the_best_component(group):
    rng = np.random.default_rng(2)
    owner = np.arange(70) // 2
    rule = random_rule(rng, [3] * 300, owner, 255, groups=np.arange(300) // group)
    X = rng.integers(3, size=(20, 300))
    tables = rule.arrays["tables"].reshape(70, 300, 4).astype(int)
    now = tables[:, np.arange(300), X].swapaxes(0, 1)
    scores = scores_by_lookup(rule, X.astype(float))
    for budget in (1, 7, 200):
        _, low, high = rule.band(frozen(X, float), budget)
        for found, sign, end in ((low, -1, tables.min(axis=2)), (high, 1, tables.max(axis=2))):
            moves = np.sort(abs(end - now).reshape(20, 70, -1, group).sum(axis=3))
            reached = scores + sign * moves[..., -budget:].sum(axis=2)
            np.testing.assert_array_equal(found, reached.reshape(20, -1, 2).max(axis=2))


@pytest.mark.parametrize("threshold", [1e300, -1e300])
def test_a_threshold_past_every_margin_makes_the_answer_constant(threshold):
    rule = random_rule(np.random.default_rng(0), SIZES, [0, 1], 255, threshold=threshold)
    label, radius, lost = rule.verdicts(EVERY_ROW)
    assert (label == (threshold < 0)).all()
    assert (radius + lost == 5).all()
    np.testing.assert_array_equal(rule.scores(EVERY_ROW), class_scores(rule))


def test_scores_do_not_overflow_at_the_widest_table():
    d = 2**20
    small = random_rule(np.random.default_rng(0), np.ones(d, int), [0, 1], 1)
    tables = np.tile(np.uint8([[0, 255], [255, 0]]), d)
    arrays = small.arrays | {"tables": tables, "bias": np.array([2**30, -(2**30)])}
    rule = EvidenceRule(arrays, small.schema, small.threat, 2)
    X = frozen([np.zeros(d), np.full(d, np.nan)])
    assert rule.scores(X).tolist() == [255 * d - 2**31, -255 * d - 2**31]
    assert rule.verdicts(X).radius.tolist() == [d, 1]


@pytest.mark.parametrize(
    "change",
    [
        {"term_columns": np.array([0, 1, 2, 3, 4, 1, 5])},
        {"term_columns": np.array([0, 1, 2, 3, 4, 1, 4])},  # a sum with a trusted column
        {"term_starts": np.array([0, 1, 2, 2, 4, 5, 7])},
        {"term_weights": np.full(7, -1.0)},
        {"block_weights": np.full((2, 4), 128)},
        {"block_offsets": np.full((2, 4), 2**31)},
        {"tables": np.full((2, 19), 2**14, np.int16)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_arrays_that_could_mislead_a_kernel_are_refused(change):
    rule = random_rule(np.random.default_rng(0), SIZES, [0, 1], 3, trusted=[4], **SHAPES["axes"][0])
    assert all(rule.arrays[name].shape == array.shape for name, array in change.items())
    with pytest.raises(ValueError, match="The model's"):
        EvidenceRule(rule.arrays | change, rule.schema, rule.threat, 2)
