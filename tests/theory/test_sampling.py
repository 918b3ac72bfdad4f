import os
import threading
import tracemalloc

import joblib
import numpy as np
import pytest

from filtrun import ClippedClassifier, FilTrunClassifier, theory
from filtrun.theory import sampling

MIX = theory.uniform(63)


def test_without_an_adversary_the_interval_holds_the_bayes_error():
    error = theory.robust_error(FilTrunClassifier.from_mixture(MIX, 0), MIX, 0)
    assert error.low < MIX.bayes_error < error.high < error.low + 0.005


def test_a_linear_classifier_has_robust_error_one_not_a_half():
    linear = FilTrunClassifier.from_mixture(MIX, 0)
    assert theory.robust_error(linear, MIX, 1, rows=2000).value == 1


@pytest.mark.parametrize("kind", [FilTrunClassifier, ClippedClassifier])
def test_the_error_is_what_an_attack_achieves_whatever_the_labels_are(kind):
    X, y = MIX.sample(6000)
    y = np.where(y > 0, "yes", "no")
    clf = kind(budget=1).fit(X, y)
    X, y = MIX.sample(6000, random_state=1)
    y = np.where(y > 0, "yes", "no")
    achieved = np.mean((clf.predict(X) != y) | clf.attack(X).success)
    assert theory.robust_error(clf, MIX, 1, rows=20_000).value == pytest.approx(achieved, abs=0.02)


def test_memory_does_not_grow_with_the_rows():
    clf = ClippedClassifier.from_mixture(MIX, 1)
    theory.robust_error(clf, MIX, 1, rows=10)
    tracemalloc.start()
    theory.robust_error(clf, MIX, 1, rows=200_000, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000 * 63 * 8 / 10


def test_chunks_run_in_threads_by_default(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("filtrun.data.batching._cores", lambda: 2)

    def draw(rows, rng):
        return [os.getpid(), threading.get_ident()]

    pids, threads = sampling.in_chunks(draw, 4, 2**23, sampling.seed_of(0), None).reshape(-1, 2).T
    assert set(pids) == {os.getpid()}
    assert threading.get_ident() not in threads


def test_dask_workers_get_the_chunks_and_give_the_same_answer(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(sampling, "_CHUNK_CELLS", 2**15)
    clf = ClippedClassifier.from_mixture(MIX, 1)

    def run():
        return theory.robust_error(clf, MIX, 1, rows=3000), theory.optimal_error(MIX, 1, rows=3000)

    options = {"processes": False, "threads_per_worker": 2, "dashboard_address": None}
    with distributed.Client(**options) as client, joblib.parallel_config(backend="dask"):
        spread = run()
        assert client.cluster.scheduler.n_tasks > 0
    assert spread == run()


def test_a_classifier_that_does_not_fit_the_model_is_refused():
    clf = ClippedClassifier.from_mixture(MIX, 1)
    with pytest.raises(ValueError, match="63 columns and mix has 9"):
        theory.robust_error(clf, theory.uniform(9), 1)
    with pytest.raises(ValueError, match="fitted"):
        theory.robust_error(ClippedClassifier(), MIX, 1)
    with pytest.raises(ValueError, match="Use 63 or less"):
        theory.robust_error(clf, MIX, 64)
