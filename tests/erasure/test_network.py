import itertools
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from filtrun.data.schema import Schema
from filtrun.erasure import network_training
from filtrun.erasure.kernels import network as kernels
from filtrun.erasure.network import LARGEST_ACTIVATION, WEIGHT_ALLOWANCE, Network
from filtrun.erasure.network_training import train_network

WILD = [np.nan, np.inf, -np.inf, 1e308, -1e308, 5e-324, -1.0, 0.5, 2.0, 1e9]


def erasures_of(of_column, budget):
    blocks = max(of_column) + 1
    sets = np.array(list(itertools.combinations(range(blocks), 2 * budget)), int)
    return SimpleNamespace(of_column=np.array(of_column), blocks=blocks, budget=budget, sets=sets)


def schema_of(width, sizes=None):
    categories = {column: tuple(range(size)) for column, size in (sizes or {}).items()}
    return replace(Schema.of_numbers(np.zeros(width), np.ones(width)), categories=categories)


def fitted(X, y, classes, of_column=None, budget=1, sizes=None, weight=None, held=None, seed=0):
    schema = schema_of(X.shape[1], sizes)
    erasures = erasures_of(range(X.shape[1]) if of_column is None else of_column, budget)
    weight = np.ones(len(y)) if weight is None else weight
    held = np.zeros(len(y), bool) if held is None else held
    trial, final = train_network(X, y, weight, classes, schema, erasures, held, seed)
    network = Network(final, schema, erasures)
    return SimpleNamespace(X=X, y=y, trial=trial, network=network, schema=schema, erasures=erasures)


def all_erased(network, X, sets):
    rows, chosen = np.divmod(np.arange(len(X) * len(sets)), len(sets))
    return network.erased(network.read(X), rows, chosen).reshape(len(X), len(sets), -1)


def whole(network, X):
    return network.whole(network.read(X))


def sensors(rows, seed=0, width=7, noise=0.3):
    """Noisy readings of one level, which is 0, 1 or 2."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=rows)
    return y[:, None] + noise * rng.standard_normal((rows, width)), y


def same_arrays(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


@pytest.fixture(scope="module", params=[(3, 1), (3, 2), (0, 1)], ids=["one", "two", "quantity"])
def mixed(request):
    """Blocks of several columns, a category, a constant, a trusted column and wild cells."""
    classes, budget = request.param
    X, y = sensors(100, width=9)
    X[:, 2] = y
    X[:, 3] = 7
    X[: len(WILD), 4] = WILD
    return fitted(X, y, classes, [0, 0, 1, 2, 2, -1, 3, 4, 5], budget, sizes={2: 3})


def test_an_answer_does_not_depend_on_the_erased_cells(mixed):
    rng = np.random.default_rng(1)
    sets = mixed.erasures.sets
    before = all_erased(mixed.network, mixed.X, sets)
    for index, erased in enumerate(sets):
        inside = np.isin(mixed.erasures.of_column, erased)
        changed = np.where(inside, rng.choice(WILD, mixed.X.shape), mixed.X)
        after = all_erased(mixed.network, changed, sets)
        assert np.isfinite(after).all()
        assert after[:, index].tobytes() == before[:, index].tobytes()
        assert not np.array_equal(after, before)


def test_an_answer_does_not_depend_on_its_batch(mixed):
    network = mixed.network
    together = all_erased(network, mixed.X, mixed.erasures.sets)
    for row in range(0, len(mixed.X), 9):
        state = network.read(mixed.X[row : row + 1])
        assert np.array_equal(network.whole(state)[0], whole(network, mixed.X)[row])
        for index in range(len(mixed.erasures.sets)):
            alone = network.erased(state, np.array([0]), np.array([index]))
            assert alone[0].tobytes() == together[row, index].tobytes()


def plain_answers(network, X, of_column, sizes, presence):
    """The network in float64, with a factor on each branch's terms."""
    a = {name: array.astype(float) for name, array in network.arrays.items()}
    first = np.tile(a["embedding_bias"], (len(X), 1, 1))
    start = 0
    for column, cells in enumerate(X.T):
        if size := sizes.get(column, 0):
            slots = np.where(np.isin(cells, range(size)), cells + 1, 0).astype(int)
            values = np.ones(len(X))
        else:
            slots = np.isnan(cells) ^ 1
            values = np.where(slots, np.interp(cells, a["knots"][column], a["scores"][column]), 1)
        first[:, of_column[column]] += values[:, None] * a["embedding"][start + slots]
        start += 1 + max(size, 1)

    def activated(sums):
        return np.rint(sums.clip(0, LARGEST_ACTIVATION))

    terms = np.rint(
        np.einsum("rbi,bij->rbj", activated(first), a["branch_weights"]) * a["scales"][0]
    )
    shared = activated(presence @ terms + a["shared_bias"])
    hidden = activated(shared @ a["hidden_weights"] * a["scales"][1] + a["hidden_bias"])
    outputs = hidden @ a["output_weights"] * a["scales"][2] + a["output_bias"]
    if "targets" in a:
        return np.interp(outputs, a["target_scores"], a["targets"])
    return np.exp(outputs) / np.exp(outputs).sum(axis=1, keepdims=True)


def test_the_answers_are_those_of_the_plain_formula(mixed):
    X = mixed.X.copy()
    X[: len(WILD), 2] = WILD
    sets = mixed.erasures.sets
    answers = [whole(mixed.network, X), *all_erased(mixed.network, X, sets).swapaxes(0, 1)]
    presences = 1 - np.eye(7)[sets].sum(axis=1)
    for found, presence in zip(answers, [presences.mean(axis=0), *presences], strict=True):
        expected = plain_answers(mixed.network, X, mixed.erasures.of_column, {2: 3}, presence)
        np.testing.assert_allclose(found, expected, rtol=0.02, atol=1e-3)


def test_single_precision_cells_and_no_rows_are_read(mixed):
    X = mixed.X[len(WILD) :].astype(np.float32)
    assert np.array_equal(whole(mixed.network, X), whole(mixed.network, X.astype(float)))
    assert whole(mixed.network, X[:0]).shape == (0, mixed.network.outputs)


def test_new_rows_are_right_whichever_blocks_are_erased(mixed):
    X, y = sensors(200, seed=1, width=9)
    X[:, 2] = y
    answers = all_erased(mixed.network, X, mixed.erasures.sets)
    if mixed.network.outputs == 1:
        assert np.abs(answers[..., 0] - y[:, None]).max(axis=1).mean() < 0.2
    else:
        np.testing.assert_allclose(answers.sum(axis=2), 1)
        assert (answers.argmax(axis=2) == y[:, None]).all(axis=1).mean() > 0.85


@pytest.mark.parametrize("classes", [3, 0])
@pytest.mark.parametrize("most_rows", [30, 60], ids=["sampled", "all"])
def test_the_trial_network_has_not_seen_the_held_rows(classes, most_rows, monkeypatch):
    monkeypatch.setattr(network_training, "_MOST_ROWS", most_rows)
    X, y = sensors(60)
    held = np.arange(60) % 4 == 3
    first = fitted(X, y, classes, held=held)
    second = fitted(X + 9 * held[:, None], np.where(held, 2 - y, y), classes, held=held)
    assert same_arrays(first.trial, second.trial)
    assert not same_arrays(first.network.arrays, second.network.arrays)


def test_the_final_network_learns_a_class_that_only_held_rows_have():
    X, y = sensors(90)
    assert (whole(fitted(X, y, 3, held=y == 1).network, X).argmax(axis=1) == y).mean() > 0.9


def test_without_held_rows_there_is_one_network(mixed):
    assert same_arrays(mixed.trial, mixed.network.arrays)


@pytest.mark.parametrize("classes", [3, 0])
def test_a_weight_acts_as_copies_in_any_order_and_the_seed_decides_the_rest(classes):
    X, y = sensors(30)
    weight = np.arange(30) % 3 + 1
    copies = np.random.default_rng(0).permutation(np.repeat(np.arange(30), weight))
    weighted = fitted(X, y, classes, weight=weight).network.arrays
    assert same_arrays(weighted, fitted(X[copies], y[copies], classes).network.arrays)
    assert not same_arrays(weighted, fitted(X, y, classes, weight=weight, seed=1).network.arrays)


def test_the_heavier_label_wins_where_rows_are_alike():
    y = np.arange(20) % 2
    model = fitted(np.zeros((20, 3)), y, 2, weight=1.0 + 4 * y)
    assert (whole(model.network, model.X)[:, 1] > 0.75).all()


def test_noise_does_not_bury_a_fine_difference_between_columns():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    X = np.repeat(rng.standard_normal((600, 3)), 2, axis=1)
    X[:, ::2] += 0.4 * (y[:, None] - 0.5)
    model = fitted(X[:400], y[:400], 2, [0, 0, 1, 1, 2, 2])
    answers = all_erased(model.network, X[400:], model.erasures.sets)
    assert answers[np.arange(200), :, y[400:]].min(axis=1).mean() > 0.7


def test_a_gap_is_a_value():
    X = np.random.default_rng(0).standard_normal((60, 5))
    y = np.arange(60) % 2
    X[y == 1] = np.nan
    model = fitted(X, y, 2)
    assert (all_erased(model.network, X, model.erasures.sets).argmax(axis=2) == y[:, None]).all()


@pytest.mark.parametrize("classes", [2, 0])
@pytest.mark.parametrize(
    ("of_column", "budget"), [([0, 1, 2], 1), ([0, 1, -1], 1), ([0], 0), ([-1, -1], 0)]
)
def test_two_rows_are_learned(classes, of_column, budget):
    y = np.array([0, 1])
    model = fitted(np.outer(y, np.ones(len(of_column))), y, classes, of_column, budget)
    answers = all_erased(model.network, model.X, model.erasures.sets)
    assert np.abs(answers[..., -1] - y[:, None]).max() < 0.2


def test_thousands_of_columns_and_categories_are_learned_at_budget_0():
    X, y = sensors(40, width=2000, noise=1)
    X[:, 0] = np.arange(40) * 100
    model = fitted(X[:30], y[:30], 3, budget=0, sizes={0: 4000})
    answers = whole(model.network, X)
    assert np.array_equal(all_erased(model.network, X, model.erasures.sets)[:, 0], answers)
    assert (answers.argmax(axis=1) == y).mean() >= 0.9


def test_a_thousand_classes_are_learned():
    y = np.arange(0, 1000, 7)
    digits = np.column_stack([y % 10, y // 10 % 10, y // 100])
    model = fitted(digits.astype(float), y, 1000, budget=0, sizes={0: 10, 1: 10, 2: 10})
    assert (whole(model.network, model.X).argmax(axis=1) == y).mean() > 0.9


@pytest.mark.parametrize(
    "target",
    [
        lambda level: np.maximum(level - 0.7, 0),
        lambda level: np.exp(1.5 * level),
        lambda level: np.where(np.arange(len(level)) == 0, 1e100, level),
        lambda level: 1e-200 * level,
        lambda level: 1e12 + level,
    ],
    ids=["mostly zero", "long tail", "one absurd", "tiny", "far from zero"],
)
def test_awkward_targets_are_learned(target):
    rng = np.random.default_rng(0)
    level = rng.standard_normal(300)
    level[200:] = level[200:].clip(level[:200].min(), level[:200].max())
    X = level[:, None] + 0.05 * rng.standard_normal((300, 5))
    y = target(level)
    errors = whole(fitted(X[:200], y[:200], 0).network, X[200:])[:, 0] - y[200:]
    assert np.abs(errors).mean() < 0.3 * np.abs(y[200:] - np.median(y)).mean()


def test_a_constant_target_is_the_answer():
    X, _ = sensors(10)
    assert (whole(fitted(X, np.full(10, 2.5), 0).network, X + 1) == 2.5).all()


def test_memory_beyond_the_answers_does_not_grow_with_the_pairs(mixed):
    state = mixed.network.read(mixed.X)
    rows = np.repeat(np.arange(100), 500)
    sets = np.zeros_like(rows)
    mixed.network.erased(state, rows[:1], sets[:1])
    tracemalloc.start()
    answers = mixed.network.erased(state, rows, sets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < answers.nbytes + 500_000


def test_every_damaged_array_is_refused(mixed):
    arrays = mixed.network.arrays
    for name, array in arrays.items():
        spoiled = np.full_like(array, -32768 if array.dtype == np.int16 else np.nan)
        damaged = [array[:-1], array[..., :-1], array[None], np.ones(array.shape, int), spoiled]
        without = {other: each for other, each in arrays.items() if other != name}
        for each in [without, *(arrays | {name: wrong} for wrong in damaged)]:
            with pytest.raises(ValueError, match="network's array"):
                Network(each, mixed.schema, mixed.erasures)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("shared_bias", lambda array: array + 0.5),
        ("hidden_weights", lambda array: np.full_like(array, WEIGHT_ALLOWANCE // len(array) + 1)),
        ("knots", lambda array: array[:, ::-1]),
    ],
)
def test_arrays_that_would_spoil_the_arithmetic_are_refused(mixed, name, damage):
    arrays = mixed.network.arrays
    with pytest.raises(ValueError, match=name):
        Network(arrays | {name: damage(arrays[name])}, mixed.schema, mixed.erasures)


def test_indices_out_of_range_are_refused(mixed):
    network = mixed.network
    state = network.read(mixed.X[:2])
    for rows, sets in [([2], [0]), ([-1], [0]), ([0], [15]), ([0], [-1]), ([0, 1], [0])]:
        with pytest.raises(ValueError, match="pair"):
            network.erased(state, np.array(rows), np.array(sets))
    with pytest.raises(ValueError, match="9 columns"):
        network.read(mixed.X[:, 1:])
    for field in ("sets", "of_column"):
        shifted = vars(mixed.erasures) | {field: getattr(mixed.erasures, field) + 1}
        with pytest.raises(ValueError, match="blocks"):
            Network(network.arrays, mixed.schema, SimpleNamespace(**shifted))


def test_the_search_erases_the_most_harmful_block_that_is_present():
    rng = np.random.default_rng(0)
    terms = rng.standard_normal((20, 6, 32), np.float32)
    slopes, sums = rng.standard_normal((2, 20, 2, 32), np.float32)
    present = np.ones((20, 2, 6), np.float32)
    present[..., 1] = 0
    left = sums[:, :, None] - terms[:, None]
    harm = (np.maximum(left, 0) * slopes[:, :, None]).sum(axis=3)
    worst = np.where(present, harm, -np.inf)[..., :5].argmax(axis=2)
    expected = present - np.eye(6)[worst]
    kernels.erase_worst(terms, 5, slopes.reshape(40, 32), sums, present)
    assert np.array_equal(present, expected)
    assert np.array_equal(sums, np.take_along_axis(left, worst[..., None, None], axis=2)[:, :, 0])
