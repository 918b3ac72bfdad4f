import numpy as np
import pytest
from helpers import WILD, neighbours

import filtrun
from filtrun import ErasureClassifier
from filtrun.arrays import arrays_under
from filtrun.erasure import gaussian
from filtrun.erasure.gaussian import Blend, fit_gaussians
from filtrun.erasure.network import Network


def swaying(rows, seed, classes=2, width=6):
    """Sensors that sway together by far more than a class sets them apart."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    apart = np.cos(np.pi * np.outer(y + 1, np.arange(width) + 0.5) * 2 / (classes + 1))
    return 4 * rng.random((rows, 1)) + 0.25 * apart + 0.15 * rng.normal(size=(rows, width)), y


def all_erased(answerer, X, count):
    rows, sets = np.divmod(np.arange(len(X) * count), count)
    return answerer.erased(answerer.read(X), rows, sets).reshape(len(X), count, -1)


@pytest.fixture(scope="module", params=[(2, 1), (19, 2)], ids=["two classes", "many classes"])
def parts(request):
    """A group, a trusted column, a constant and gaps. The Gaussians' rows lack the last class."""
    classes, budget = request.param
    X, y = swaying(120, 0, classes, width=9)
    X[:, 3] = 7
    X[::9, 4] = np.nan
    model = ErasureClassifier(budget=budget, groups={"far": [0, 7]}, trusted=[5], slack=0)
    rule = model.fit(X, y).rule_
    network = Network(arrays_under("network.", rule.arrays), rule.schema, rule.erasures)
    seen = y < max(classes - 1, 2)
    arrays = fit_gaussians(network, X[seen], y[seen], np.ones(seen.sum()))
    return X[seen], y[seen], network, arrays, rule.erasures


def test_the_answers_are_those_of_gaussians_fitted_without_the_erased_columns(parts):
    X, y, network, arrays, erasures = parts
    slots, values = network.code(X)
    used = np.unique(slots)
    z = ((slots[:, :, None] == used) * values[:, :, None]).sum(axis=1, dtype=float)
    means = np.array([z[y == label].mean(axis=0) for label in np.unique(y)])
    covariance = np.cov((z - means[y]).T, bias=True) + gaussian._RIDGE * np.eye(len(used))

    def plain(blocks):
        kept = ~np.isin(network.wiring.branch_of_slot[used], blocks)
        slopes = np.linalg.solve(covariance[np.ix_(kept, kept)], means[:, kept].T)
        logits = z[:, kept] @ slopes - (means[:, kept].T * slopes).sum(axis=0) / 2
        odds = np.exp(logits / gaussian.TEMPERATURE) * np.bincount(y)
        chances = odds / odds.sum(axis=1, keepdims=True)
        return np.pad(chances, [(0, 0), (0, network.outputs - len(means))])

    blend, count = Blend(network, arrays), len(erasures.sets)
    found = 2 * all_erased(blend, X, count) - all_erased(network, X, count)
    np.testing.assert_allclose(found.swapaxes(0, 1), list(map(plain, erasures.sets)), atol=0.01)
    whole = 2 * blend.whole(blend.read(X)) - network.whole(network.read(X))
    np.testing.assert_allclose(whole, plain([]), atol=0.01)


def test_an_answer_depends_neither_on_the_erased_cells_nor_on_its_batch(parts):
    X, _, network, arrays, erasures = parts
    blend, rng = Blend(network, arrays), np.random.default_rng(0)
    before = all_erased(blend, X, len(erasures.sets))
    for index, erased in enumerate(erasures.sets):
        changed = np.where(np.isin(erasures.of_column, erased), rng.choice(WILD, X.shape), X)
        after = all_erased(blend, changed, len(erasures.sets))
        assert np.isfinite(after).all() and not np.array_equal(after, before)
        assert after[:, index].tobytes() == before[:, index].tobytes()
        alone = blend.erased(blend.read(changed[[index]]), np.array([0]), np.array([index]))
        assert alone.tobytes() == before[index, index].tobytes()


def test_every_damaged_array_is_refused(parts):
    _, _, network, arrays, _ = parts
    for name, array in arrays.items():
        spoiled = np.full_like(array, -1 if name == "slots" else np.nan)
        damaged = [array[:-1], array[..., :-1], array[None], array.astype(np.float64), spoiled]
        damaged += [array[::-1], array + 99] if name == "slots" else []
        damaged += [array[:, :-1]] if name == "gains" else []
        for wrong in damaged:
            with pytest.raises(ValueError, match="network's array"):
                Blend(network, arrays | {name: wrong})


@pytest.fixture(scope="module")
def blended():
    return ErasureClassifier(slack=0).fit(*swaying(150, 0, width=8))


def test_gaussians_find_what_the_network_misses_and_are_left_out_if_too_large(blended, monkeypatch):
    monkeypatch.setattr(gaussian, "_MOST_FEATURES", 7)
    alone = ErasureClassifier(slack=0).fit(*swaying(150, 0, width=8))
    assert isinstance(alone.rule_.answerer, Network)
    X, y = swaying(1000, 1, width=8)
    certified = [model.certify(X).certified_accuracy(y, 1) for model in (alone, blended)]
    assert certified[1] > certified[0] + 0.03


def test_gaussians_are_left_out_where_the_classes_share_their_mean():
    y = np.arange(300) % 2
    X = np.random.default_rng(0).normal(size=(300, 8)) * (1 + 4 * y[:, None])
    assert isinstance(ErasureClassifier().fit(X, y).rule_.answerer, Network)


def test_no_change_within_the_radius_moves_a_blends_label_and_a_file_keeps_it(blended, tmp_path):
    filtrun.save(blended, tmp_path / "model")
    again = filtrun.load(tmp_path / "model")
    assert isinstance(again.rule_.answerer, Blend)
    X, _ = swaying(60, 1, width=8)
    assert (again.decision_function(X) == blended.decision_function(X)).all()
    found = again.certify(X)
    assert 0 < found.radius.mean() < 1
    for row, label in zip(X[found.radius > 0], found.label[found.radius > 0], strict=True):
        changed = neighbours(row, again.units_, 1, [[*WILD, 1.0, 2.0, 3.0]] * len(row))
        assert (again.predict(changed) == label).all()
