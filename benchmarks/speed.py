"""Every method of every model, through every door, as a time divided by a peer's.

    python benchmarks/speed.py [TABLE ...] [--models NAME ...] [--small]

Below 1 is faster than the peer. All but the commands run on one core, as do their peers.
A long fit is timed once, so fill the cache of compiled kernels first, by a run with --small.
"""

import argparse
import copy
import dataclasses
import inspect
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import sparse_cases
import speed_cases as cases
import speed_features as features
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from speed_cases import REGRESSION, Case
from speed_features import Rows
from threadpoolctl import threadpool_limits
from timing import BRIEFLY, process_seconds, seconds

import filtrun
from filtrun.atomic import replacing
from filtrun.registry import estimators

# Some methods return arrays as large as their input, so they get this much of it.
LARGE_RESULT_CELLS = 10**7
# The erasure models take too long for these cases, and have a table of their own.
MODELS = [kind for kind in estimators("classify") if kind != "erasure"]
SMALL_ROWS = 1000
SWEPT_BUDGETS = [0, 1, 2]
SPARSE = {
    "words, 5,000 × 50,000": sparse_cases.word_counts,
    "scattered, 5,000 × 50,000": sparse_cases.scattered,
    "words, 5,000 × 500,000": partial(sparse_cases.word_counts, columns=500_000),
    "words, 50,000 × 50,000": partial(sparse_cases.word_counts, rows=50_000),
}


def arrays(case: Case, kinds: list[str], _: Path) -> Rows:
    """Fitting and answering. The peer is logistic regression, or ridge regression."""
    X, y = case.data()
    plain = Ridge() if case.classes == REGRESSION else LogisticRegression()
    plain_fit = seconds(partial(plain.fit, X, y))
    plain_row = seconds(partial(plain.predict, X[:1]), BRIEFLY)
    product = seconds(partial(np.matmul, X, plain.coef_.T.squeeze()))
    some = X[: LARGE_RESULT_CELLS // case.columns]
    for kind in kinds:
        model = case.model(kind)
        fit = seconds(partial(model.fit, X, y))
        predict = seconds(partial(model.predict, X))
        on_some = partial(method_seconds, model, some, y[: len(some)])
        predict_some = on_some("predict")
        certify_some = on_some("certify")
        row = {
            "Model": kind,
            "fit / peer's": fit / plain_fit,
            "predict / `X @ w`": predict / product,
            "certify one row / peer's predict": method_seconds(model, X[:1], y, "certify")
            / plain_row,
            "certify / predict": certify_some / predict_some,
            "attack / predict": on_some("attack") / predict_some,
            "explain / predict": on_some("explain") / predict_some,
        }
        if case.classes != REGRESSION:
            row["predict_proba / predict"] = on_some("predict_proba") / predict_some
            row["suspects / predict"] = on_some("suspects") / predict_some
            row["margin_band / certify"] = on_some("margin_band") / certify_some
        yield row


def method_seconds(model: Any, X: Any, y: np.ndarray, name: str) -> float:
    """The time of one of a model's methods. A regressor's attack needs the targets."""
    needs_targets = name == "attack" and not hasattr(model, "classes_")
    given = {"y": y} if needs_targets else {}
    return seconds(partial(getattr(model, name), X, **given), 2 * BRIEFLY)


def classes(case: Case, kinds: list[str], _: Path) -> Rows:
    """The methods that need every class's score, over those that need only the winner's."""
    X, y = case.data()
    for kind in kinds:
        on_some = partial(method_seconds, case.model(kind).fit(X, y), X[:SMALL_ROWS], y)
        yield {
            "Model": kind,
            "predict_proba / predict": on_some("predict_proba") / on_some("predict"),
            "margin_band / certify": on_some("margin_band") / on_some("certify"),
        }


def tools(case: Case, kinds: list[str], folder: Path) -> Rows:
    """What is done with a model as a whole."""
    X, y = case.data()
    path = folder / "model"
    for kind in kinds:
        model = case.model(kind)
        fit = seconds(partial(model.fit, X, y))
        certify = seconds(partial(model.certify, X), BRIEFLY)
        weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
        save = seconds(partial(filtrun.save, model, path), BRIEFLY)
        dump = seconds(partial(write, folder / "copy", path.read_bytes()), BRIEFLY)
        roc = seconds(partial(filtrun.certified_roc, model, X, y, model.budget_), BRIEFLY)
        sweep = partial(filtrun.sweep, model, X, y, SWEPT_BUDGETS, trees=False)
        export = partial(filtrun.export_c, model, folder / "model.c")
        yield {
            "Model": kind,
            "weighted fit / fit": seconds(partial(case.model(kind).fit, X, y, weights)) / fit,
            "sweep of 3 budgets / fit": seconds(sweep) / fit,
            "certified_roc / certify": roc / certify,
            "with_threshold / fit": seconds(partial(model.with_threshold, 1), BRIEFLY) / fit,
            "save / writing its bytes": save / dump,
            "load / fit": seconds(partial(filtrun.load, path), BRIEFLY) / fit,
            "export_c / fit": seconds(export, BRIEFLY) / fit if kind == "evidence" else "",
        }


def write(path: Path, content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)


def frames(case: Case, kinds: list[str], _: Path) -> Rows:
    """The slower of pandas and Polars, over its own `to_numpy` and the call on that.

    The last column is what that column-major array costs against a row-major one.
    """
    X, y = case.data()
    names = [f"c{j}" for j in range(case.columns)]
    doors = [pd.DataFrame(X, columns=names), pl.DataFrame(X, names, orient="row")]
    conversions = [seconds(frame.to_numpy, BRIEFLY) for frame in doors]
    for kind in kinds:
        named = case.model(kind).fit(doors[0][:5000], y[:5000])
        bare = copy.copy(named)
        bare.schema_ = dataclasses.replace(named.schema_, names=None)
        del bare.feature_names_in_
        row: dict[str, Any] = {"Model": kind if case.classes else f"{kind} regressor"}
        for method in ("certify", "attack", "explain", "predict_proba", "suspects", "margin_band"):
            row[method] = ""
            if hasattr(named, method):
                on_array = method_seconds(bare, np.asfortranarray(X), y, method)
                row[method] = max(
                    method_seconds(named, frame, y, method) / (on_array + conversion)
                    for frame, conversion in zip(doors, conversions, strict=True)
                )
        by_column, by_row = (method_seconds(bare, Z, y, "certify") for Z in (X.copy("F"), X))
        yield row | {"certify, column-major / row-major": by_column / by_row}


def commands(case: Case, kinds: list[str], folder: Path) -> Rows:
    """Whole processes on a CSV file, over one in which Polars reads and writes it.

    The peer of `fit` reads the file and fits logistic or ridge regression.
    """
    X, y = case.data()
    data, model, out = folder / "data.csv", folder / "model", folder / "out.csv"
    pl.DataFrame(X.round(5)).with_columns(y=y).write_csv(data)
    read = f"import polars as pl; frame = pl.read_csv({str(data)!r})"
    peer = "Ridge" if case.classes == REGRESSION else "LogisticRegression"
    fit_peer = f"from sklearn.linear_model import {peer}; {peer}().fit(frame.drop('y'), frame['y'])"
    plain_fit = process_seconds("-c", f"{read}; {fit_peer}")
    rewrite = process_seconds("-c", f"{read}; frame.write_csv({str(out)!r})")
    run = partial(process_seconds, "-m", "filtrun")
    predict = ("predict", model, data, "-o", out)
    for kind in kinds:
        fit = run("fit", data, "--target=y", "-o", model, "--model", kind)
        jobs = {
            "predict": predict,
            "with probabilities and suspects": (*predict, "--probabilities", "--suspects"),
            "attack": ("attack", model, data, "-o", out),
            "explain": ("explain", model, data, "--row", case.rows // 2),
            "inspect": ("inspect", model),
            "export": ("export", model, "-o", folder / "model.c"),
        }
        refused = {"with probabilities and suspects", "attack"} if not case.classes else set()
        refused |= {"export"} if kind != "evidence" else set()
        row = {"Model": kind if case.classes else f"{kind} regressor", "fit": fit / plain_fit}
        for name, job in jobs.items():
            row[name] = "" if name in refused else run(*job) / rewrite
        yield row


def sparse(case: str, kinds: list[str], _: Path) -> Rows:
    """A SciPy matrix with about 100 stored values a row. The peer is LightGBM."""
    X, y = SPARSE[case]()
    trees = LGBMClassifier(verbose=-1, n_jobs=1)
    plain_fit = seconds(partial(trees.fit, X, y))
    plain_predict = seconds(partial(trees.predict, X))
    for kind in kinds:
        model = estimators("classify")[kind](n_jobs=1)
        fit = seconds(partial(model.fit, X, y))
        yield {
            "Model": kind,
            "Columns read": f"{model.columns_read_.sum():,}",
            "fit / LightGBM's": fit / plain_fit,
            "certify / LightGBM's predict": seconds(partial(model.certify, X)) / plain_predict,
        }


TABLES: dict[str, tuple[Callable[..., Rows], list[Any]]] = {
    "arrays": (arrays, cases.CLASSES),
    "regressors": (arrays, cases.NUMBERS),
    "tools": (tools, [Case(1000, 20), Case(50_000, 50)]),
    "frames": (frames, cases.THROUGH_DOORS),
    "commands": (commands, cases.THROUGH_DOORS),
    "sparse": (sparse, list(SPARSE)),
    "classes": (classes, cases.MANY_CLASSES),
    "trees": (features.trees, cases.BESIDE_TREES),
    "suspects": (features.suspects, cases.WITH_SUSPECTS),
    "windows": (features.windows, cases.LOGS),
    "anomalies": (features.anomalies, cases.NORMAL_ROWS),
    "votes": (features.votes, cases.VOTED),
    "erasure": (features.erasure, cases.ERASED),
    "more-commands": (features.more_commands, cases.LOG_FILES),
}


def print_table(name: str, models: list[str], small: bool) -> None:
    measure, its_cases = TABLES[name]
    header = True
    for case in its_cases:
        if small and getattr(case, "rows", 0) > SMALL_ROWS:
            continue
        kinds = [kind for kind in models if kind in getattr(case, "kinds", ["evidence"])]
        with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
            for row in measure(case, kinds, Path(folder)):
                if header:
                    print(f"\n| Case | {' | '.join(row)} |\n{'|---' * (len(row) + 1)}|")
                cells = (each if isinstance(each, str) else rounded(each) for each in row.values())
                print(f"| {case} | {' | '.join(cells)} |", flush=True)
                header = False


def rounded(ratio: float) -> str:
    return f"{ratio:.0f}" if ratio >= 10 else f"{ratio:.2g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--small", action="store_true", help="only the dense cases of 1,000 rows")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.tables:
        print(f"\n{name}: {inspect.getdoc(TABLES[name][0])}")
        print_table(name, args.models, args.small)


if __name__ == "__main__":
    main()
