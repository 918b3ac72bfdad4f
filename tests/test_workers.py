"""The same answers from threads, worker processes and a Dask cluster."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import joblib
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from helpers import blobs
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from filtrun import (
    ClippedClassifier,
    ErasureClassifier,
    EvidenceClassifier,
    certified_scorer,
    theory,
)

X, y = blobs(6000, 100, classes=3, shift=0.4)


@pytest.fixture(scope="module")
def model():
    return EvidenceClassifier(2, components=2, n_jobs=2).fit(X[:300], y[:300])


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        yield client


def test_threads_can_share_a_model(model):
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(model.certify, [X] * 8):
            np.testing.assert_array_equal(found.radius, model.certify(X).radius)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_process_forked_after_threads_ran_still_works(model):
    expected = model.certify(X).radius
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(model.certify, [X]).get(60).radius, expected)


def test_joblibs_workers_take_memory_mapped_rows_and_models(model):
    (found,) = joblib.Parallel(2, max_nbytes=100)([joblib.delayed(model.certify)(X)])
    np.testing.assert_array_equal(found.radius, model.certify(X).radius)


def test_a_cluster_certifies_a_dask_array_block_by_block(model, client):
    rows = da.from_array(X, chunks=(1000, -1))
    radius = rows.map_blocks(lambda block: model.certify(block).radius, drop_axis=1, dtype=int)
    np.testing.assert_array_equal(radius.compute(), model.certify(X).radius)


def test_a_cluster_certifies_a_folder_of_parquet_files(model, client, tmp_path):
    paths = [tmp_path / f"{i}.parquet" for i in range(3)]
    for path, part in zip(paths, np.split(X, 3), strict=True):
        pl.DataFrame(part).write_parquet(path)
    jobs = client.map(lambda path: model.certify(pl.read_parquet(path).to_numpy()).radius, paths)
    np.testing.assert_array_equal(np.concatenate(client.gather(jobs)), model.certify(X).radius)


@pytest.mark.parametrize("wraps", [False, True])
def test_an_erasure_model_answers_alike_in_threads_joblib_and_a_cluster(wraps, client):
    rows, labels = blobs(300, 6)
    own = FrozenEstimator(LogisticRegression().fit(rows[:100], labels[:100])) if wraps else None
    model = ErasureClassifier(own, n_jobs=2).fit(rows[100:200], labels[100:200])
    parts = np.split(rows, 4)
    expected = model.certify(rows).radius
    assert 0 < expected.mean() < 1

    with ThreadPoolExecutor(4) as pool:
        in_threads = list(pool.map(model.certify, parts))
    in_joblib = joblib.Parallel(2, max_nbytes=100)(map(joblib.delayed(model.certify), parts))
    for found in (in_threads, in_joblib, client.gather(client.map(model.certify, parts))):
        np.testing.assert_array_equal(np.concatenate([each.radius for each in found]), expected)


def test_searches_and_monte_carlo_runs_spread_through_joblib(client):
    def run():
        grid = {"budget": [1, 3]}
        search = GridSearchCV(
            ClippedClassifier(), grid, scoring=certified_scorer(2), cv=2, n_jobs=2
        )
        scores = search.fit(X[:400], y[:400]).cv_results_["mean_test_score"].tolist()
        mix = theory.uniform(255)
        return scores, theory.robust_error(ClippedClassifier.from_mixture(mix, 2), mix, 2, n_jobs=2)

    def tasks_run():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = tasks_run()
    with joblib.parallel_config(backend="dask"):
        spread = run()
    assert tasks_run() > before
    with joblib.parallel_config(backend="sequential"):
        assert spread == run()
