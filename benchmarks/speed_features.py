"""The tables of `speed.py` for logs, anomalies, votes, erasure, suspects and `certify` by trees.

Each is a function of one case, and yields rows of ratios of times.
"""

import copy
import os
import pickle
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from erasure import matrix_products
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import clone
from sklearn.ensemble import IsolationForest
from sklearn.frozen import FrozenEstimator
from speed_cases import REGRESSION, Case, Log
from timing import BRIEFLY, process_seconds, seconds
from windows import LIGHTGBM, push_times, rolling_features

import filtrun

Rows = Iterator[dict[str, Any]]

# A model that is timed only for its answers learns from this many rows.
TRAINING_ROWS = 3000
# A peer that is slow, and takes a time in proportion to its rows, is timed on this many.
PEER_ROWS = 5000
PUSHED_ROWS = 200
# An erasure model answers as many rows as have this many erasures, and a wrapped one a tenth.
TIMED_ERASURES = 10**6
PRODUCT_ROWS = 512

briefly = partial(seconds, patience=BRIEFLY)
# A long job runs only once.
once = partial(seconds, patience=BRIEFLY, repeats_below=1)


def containers(X: np.ndarray) -> dict[str, Any]:
    """The same rows as each container has them. The names of the columns go unused."""
    frame = pd.DataFrame(X)
    return {"rows": X, "columns": X.copy("F"), "pandas": frame, "Polars": pl.DataFrame(X)}


def frames_over_array(method: Callable[[Any], object], X: np.ndarray) -> float:
    """The time of a method on the slowest of the other containers, over that on X."""
    by_row, *others = (briefly(partial(method, each)) for each in containers(X).values())
    return max(others) / by_row


def peer_seconds(method: Callable[[Any], object], X: Any) -> float:
    some = X[:PEER_ROWS]
    return briefly(partial(method, some)) * len(X) / len(some)


def trees_for(case: Case) -> Any:
    return (LGBMRegressor if case.classes == REGRESSION else LGBMClassifier)(**LIGHTGBM)


def trees(case: Case, *_: object) -> Rows:
    """The evidence model's `certify` over LightGBM's `predict`, in the same container."""
    X, y = case.data()
    train = slice(min(TRAINING_ROWS, len(X) // 4))
    model = case.model("evidence").fit(X[train], y[train])
    peer = trees_for(case).set_params(max_bin=31).fit(X[train], y[train])
    yield {
        name: briefly(partial(model.certify, rows)) / peer_seconds(peer.predict, rows)
        for name, rows in containers(X).items()
    }


def suspects(case: Case, *_: object) -> Rows:
    """The products are those of the rows with each block of each class's precision matrix."""
    X, y = case.data()
    model = case.model("clipped").fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS])
    precision = model.detector_.arrays["precision"]
    size = precision.shape[-1]
    inputs, outputs = np.ones((2, min(len(X), PRODUCT_ROWS), size), np.float32)

    def products() -> None:
        for matrix in precision.reshape(-1, size, size):
            np.dot(inputs, matrix, out=outputs)

    alone = briefly(products) * len(X) / len(inputs)
    broken = X.copy()
    broken[np.arange(len(X)), np.arange(len(X)) % case.columns] += 10
    yield {
        "suspects / its products": briefly(partial(model.suspects, X)) / alone,
        "with a broken cell in each row": briefly(partial(model.suspects, broken)) / alone,
        "frames / array": frames_over_array(model.suspects, X),
    }


def windows(log: Log, *_: object) -> Rows:
    """A windowed evidence model, over the same model and LightGBM on features that are ready."""
    X, y = log.data()
    train = slice(TRAINING_ROWS)
    model = filtrun.Windowed(filtrun.EvidenceClassifier(budget=1, n_jobs=1), log.length)
    fit = once(partial(model.fit, X[train], y[train]))
    features = model.features(X)
    full = slice(log.length - 1, TRAINING_ROWS)
    inner = clone(model.estimator_)
    peer = LGBMClassifier(max_bin=31, **LIGHTGBM).fit(features[full], y[full])
    certify = briefly(partial(model.certify, X))
    rolling = briefly(partial(rolling_features, pl.DataFrame(X), log.length))
    yield {
        "features / Polars' on all cores": briefly(partial(model.features, X)) / rolling,
        "fit / fit on features": fit / once(partial(inner.fit, features[full], y[full])),
        "certify / certify on features": certify / briefly(partial(inner.certify, features)),
        "certify / LightGBM's predict": certify / peer_seconds(peer.predict, features),
        "frames / array": frames_over_array(model.certify, X),
        "push / certify of one row": push_times(model, X[:PUSHED_ROWS])[0],
    }


def anomalies(case: Case, *_: object) -> Rows:
    """Over an isolation forest's `fit` and `predict`. One row in ten is an anomaly."""
    train, _ = case.data()
    X = train.copy()
    X[::10] *= 2
    model = filtrun.AnomalyDetector(groups=case.groups, n_jobs=1)
    forest = IsolationForest(random_state=0)
    row = {"fit": once(partial(model.fit, train)) / once(partial(forest.fit, train))}
    theirs = peer_seconds(forest.predict, X)
    for method in ("predict", "decision_function", "certify", "margin_band", "suspects"):
        row[method] = briefly(partial(getattr(model, method), X)) / theirs
    one_row = briefly(partial(model.certify, X[:1])) / briefly(partial(forest.predict, X[:1]))
    yield row | {"certify one row": one_row, "frames / array": frames_over_array(model.certify, X)}


def votes(case: Case, *_: object) -> Rows:
    """A vote of LightGBM models, over those models alone with their columns ready cut."""
    X, y = case.data()
    train = slice(TRAINING_ROWS)
    is_regressor = case.classes == REGRESSION
    kind = filtrun.VoteRegressor if is_regressor else filtrun.VoteClassifier
    vote = kind(trees_for(case).set_params(n_estimators=20), budget=2, n_jobs=1)
    fit = once(partial(vote.fit, X[train], y[train]))
    alone = np.zeros(3)
    for block in np.unique(vote.blocks_):
        rows = X.compress(vote.blocks_ == block, axis=1)
        model = clone(vote.estimator)
        answer = model.predict if is_regressor else model.predict_proba
        jobs = partial(model.fit, rows[train], y[train]), partial(answer, rows)
        alone += [once(job) for job in (*jobs, partial(answer, rows[:1]))]
    ours = [fit, briefly(partial(vote.certify, X)), briefly(partial(vote.certify, X[:1]))]
    row = dict(zip(("fit", "certify", "certify one row"), ours / alone, strict=True))
    yield row | {"frames / array": frames_over_array(vote.certify, X[:PEER_ROWS])}


def erasure(case: Case, *_: object) -> Rows:
    """The network and a frozen LightGBM, over LightGBM's `fit` and `predict`.

    The least work of `certify` is the network's matrix products, or LightGBM on all erased rows.
    """
    X, y = case.data()
    first, second = (slice(start, 2 * TRAINING_ROWS, 2) for start in range(2))
    peer = trees_for(case)
    plain_fit = once(partial(peer.fit, X[first], y[first]))
    plain_row = peer_seconds(peer.predict, X) / len(X)
    network = case.model("erasure").set_params(budget=1)
    frozen = copy.copy(network).set_params(estimator=FrozenEstimator(peer))
    for name, model, share in (("network", network, 1), ("frozen", frozen, 0.1)):
        fit = once(partial(model.fit, X[second], y[second]))
        erasures = len(model.rule_.erasures.sets)
        some = X[: int(share * TIMED_ERASURES / erasures)]
        least = plain_row * erasures * len(some)
        if model is network:
            products = briefly(partial(matrix_products, model, PRODUCT_ROWS))
            least = products * len(some) / PRODUCT_ROWS
        yield {
            "Model": name if case.classes else f"{name} regressor",
            "fit": fit / plain_fit,
            "predict": briefly(partial(model.predict, some)) / (plain_row * len(some)),
            "certify / its least work": briefly(partial(model.certify, some)) / least,
            "frames / array": frames_over_array(model.predict, some[: 1 + len(some) // 4]),
        }


def more_commands(log: Log, _: object, folder: Path) -> Rows:
    """Whole processes on a CSV file, over one in which Polars reads and writes it.

    `fit` reads a shorter file, and its peer reads that and fits LightGBM on one core.
    """
    X, y = log.data()
    short, data, model, out = (folder / each for each in ("short.csv", "data.csv", "model", "out"))
    frame = pl.DataFrame(X.round(5))
    frame.with_columns(y=y).write_csv(data)
    frame.with_columns(y=y).head(TRAINING_ROWS).write_csv(short)
    own = LGBMClassifier(**LIGHTGBM).fit(frame.tail(TRAINING_ROWS).to_pandas(), y[-TRAINING_ROWS:])
    (folder / "own.py").write_text(f"import pickle\nmodel = pickle.loads({pickle.dumps(own)!r})")
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    run = partial(process_seconds, "-m", "filtrun", repeats_below=3, PYTHONPATH=paths)

    read = "import sys, polars as pl; frame = pl.read_csv(sys.argv[1])"
    peer = "from lightgbm import LGBMClassifier; LGBMClassifier(n_jobs=1)"
    plain_fit = process_seconds("-c", f"{read}; {peer}.fit(frame.drop('y'), frame['y'])", short)
    rewrite = process_seconds("-c", f"{read}; frame.write_csv(sys.argv[2])", data, out)
    labelled = ("--target=y", "--budget=1", "--no-trees")
    wrap = ("--wrap", "own:model")
    for name, to_fit, to_predict in (
        ("--window", (*labelled, "--model=evidence", "--window", log.length), ()),
        ("--normal", ("--normal", "--ignore=y"), ()),
        ("--model erasure", (*labelled, "--model=erasure"), ()),
        ("--wrap", (*labelled, *wrap), wrap),
    ):
        yield {
            "Model": f"`{name}`",
            "fit": run("fit", short, "-o", model, *to_fit) / plain_fit,
            "predict": run("predict", model, data, "-o", out, *to_predict) / rewrite,
        }
