"""Every method of every classifier, through every door, as a time divided by a peer's.

    python benchmarks/speed.py [arrays] [frames] [commands] [--models NAME ...] [--small]

Below 1 is faster than the peer. Arrays and frames run on one core, as do their peers.
"""

import argparse
import copy
import dataclasses
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from timing import process_seconds, seconds
from truncation import by_sort

import filtrun
from filtrun.atomic import replacing
from filtrun.models.registry import KINDS


class Case(NamedTuple):
    rows: int
    columns: int
    classes: int = 2
    group: int = 1

    def __str__(self) -> str:
        groups = f", groups of {self.group}" * (self.group > 1)
        return f"{self.rows:,} × {self.columns:,}, {self.classes} classes{groups}"

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Classes that overlap, in columns that share a few factors, as real ones do."""
        rng = np.random.default_rng(0)
        y = rng.permutation(self.rows) % self.classes
        means = rng.normal(size=(self.classes, self.columns)) * 4 / self.columns**0.5
        X = rng.standard_normal((self.rows, self.columns))
        X += means[y]
        X += rng.normal(size=(self.rows, 3)) @ rng.normal(0, 0.2, (3, self.columns))
        return X, y

    def model(self, kind: str) -> Any:
        groups = np.arange(self.columns) // self.group if self.group > 1 else None
        return KINDS[kind](groups=groups, n_jobs=1)


CASES = [
    Case(1000, 20),
    Case(1000, 1000),
    Case(1_000_000, 20),
    Case(1_000_000, 100),
    Case(50_000, 1000),
    Case(50_000, 1000, group=8),
    Case(2000, 20_000),
    Case(100_000, 100, 10),
    Case(10_000, 200, 100),
]
# `attack` and `explain` return arrays as large as their input, so they get this much of it.
LARGE_RESULT_CELLS = 10**7


def arrays(case: Case, kinds: list[str], folder: Path) -> Iterator[dict[str, Any]]:
    X, y = case.data()
    plain, some = LogisticRegression(), X[: LARGE_RESULT_CELLS // case.columns]
    plain_fit, path = seconds(partial(plain.fit, X, y)), folder / "model"
    one_row = seconds(partial(plain.predict, X[:1]), 0.05)
    product = seconds(partial(np.matmul, X, plain.coef_.T.squeeze()))
    for kind in kinds:
        model = case.model(kind)
        fit = seconds(partial(model.fit, X, y))
        predict, certify = (seconds(partial(job, X)) for job in (model.predict, model.certify))
        each = predict * len(some) / len(X)
        each_certified = certify * len(some) / len(X)
        sort = seconds(partial(by_sort, some, X[0], model.budget_))
        save = seconds(partial(filtrun.save, model, path), 0.05)
        dump = seconds(partial(write, folder / "copy", path.read_bytes()), 0.05)
        yield {
            "Model": kind,
            "fit / LR's": fit / plain_fit,
            "predict / X @ w": predict / product,
            "predict / sort form": each / sort,
            "certify / predict": certify / predict,
            "certify a row / LR's predict": seconds(partial(model.certify, X[:1]), 0.05) / one_row,
            "margin_band / certify": seconds(partial(model.margin_band, some)) / each_certified,
            "predict_proba / predict": seconds(partial(model.predict_proba, some)) / each,
            "attack / predict": seconds(partial(model.attack, some)) / each,
            "explain / predict": seconds(partial(model.explain, some)) / each,
            "save / writing its bytes": save / dump,
            "load / fit": seconds(partial(filtrun.load, path), 0.05) / fit,
        }


def write(path: Path, content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)


def frames(case: Case, kinds: list[str], _: Path) -> Iterator[dict[str, Any]]:
    """A frame's time over that of its own `to_numpy` and the call on that, which is column-major.

    The last column is what that layout costs against a row-major array.
    """
    X, y = case.data()
    names = [f"c{j}" for j in range(case.columns)]
    doors = {
        "pandas": pd.DataFrame(X, columns=names),
        "Polars": pl.DataFrame(X, names, orient="row"),
    }
    for kind in kinds:
        named = case.model(kind).fit(doors["pandas"][:5000], y[:5000])
        bare = copy.copy(named)
        bare.schema_ = dataclasses.replace(named.schema_, names=None)
        del bare.feature_names_in_
        row: dict[str, Any] = {"Model": kind}
        for door, frame in doors.items():
            array = seconds(partial(bare.certify, frame.to_numpy()), 0.1)
            mine = seconds(partial(named.certify, frame), 0.1)
            row[f"certify, {door}"] = mine / (array + seconds(frame.to_numpy, 0.05))
        yield row | {"column-major / row-major": array / seconds(partial(bare.certify, X), 0.1)}


def commands(case: Case, kinds: list[str], folder: Path) -> Iterator[dict[str, Any]]:
    """Whole processes on a CSV file, beside a script that does the like with Polars."""
    if case.rows * case.columns > 2 * 10**7 or case.classes > 2:
        return
    (X, y), data, model, out = case.data(), folder / "data.csv", folder / "model", folder / "out"
    pl.DataFrame(X.round(5)).with_columns(y=y).write_csv(data)
    read = f"import polars as pl; frame = pl.read_csv({str(data)!r})"
    plain = "from sklearn.linear_model import LogisticRegression as LR"
    fit = process_seconds("-c", f"{read}; {plain}; LR().fit(frame.drop('y'), frame['y'])")
    rewrite = process_seconds("-c", f"{read}; frame.write_csv({str(out)!r})")
    run = partial(process_seconds, "-m", "filtrun")
    for kind in kinds:
        yield {
            "Model": kind,
            "fit / read and fit LR": run("fit", data, "--target=y", "-o", model, "--model", kind)
            / fit,
            "predict / read and write": run("predict", model, data, "-o", out) / rewrite,
            "attack / read and write": run("attack", model, data, "-o", out) / rewrite,
        }


def main() -> None:
    doors = {"arrays": arrays, "frames": frames, "commands": commands}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("doors", nargs="*", default=list(doors), help=", ".join(doors))
    parser.add_argument("--models", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--small", action="store_true", help="only the cases of 1,000 rows")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for door in args.doors:
        header = True
        for case in CASES[:2] if args.small else CASES:
            with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
                for row in doors[door](case, args.models, Path(folder)):
                    if header:
                        print(f"\n| Case | {' | '.join(row)} |\n{'|---' * (len(row) + 1)}|")
                    cells = (v if isinstance(v, str) else f"{v:.3g}" for v in row.values())
                    print(f"| {case} | {' | '.join(cells)} |", flush=True)
                    header = False
    if "commands" in args.doors:
        ratio = process_seconds("-m", "filtrun", "--help") / process_seconds("-c", "import typer")
        print(f"\nfiltrun --help / import typer: {ratio:.2f}")


if __name__ == "__main__":
    main()
