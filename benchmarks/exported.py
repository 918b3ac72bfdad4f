"""Exported C beside Python's certify, on one core. It needs gcc, and checks each row's answer.

python benchmarks/exported.py [FOLDER] [--only NAME ...] [--models FOLDER]
python benchmarks/exported.py FOLDER --sizes

With --sizes it fits windows of the TEP log in FOLDER/raw, with fewer components and bins.
"""

import argparse
import ctypes
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing
from timing import seconds

import filtrun
from filtrun.data.tables import as_table
from filtrun.export.c_files import write_c

BATCH_CELLS = 10**7
BATCH_ROWS = 50_000
FLAGS = (["-O2"], ["-O3", "-march=native"])
TEP_WINDOW = 10
TEP_BUDGET = 1
# Components and bins.
SIZE_SETTINGS = [("auto", "auto"), (4, "auto"), (1, 16), (1, 8), (1, 4)]
# The loop is in C, as a user's is, so that no time goes to calls from Python.
LOOP = """
#include "model.h"

void certify_rows(const double *rows, long count, int *labels, int *radii)
{
    for (long row = 0; row < count; row++)
        labels[row] = filtrun_certify(rows + row * FILTRUN_COLUMNS, &radii[row]);
}
"""


def run(folder: Path, *command: str) -> str:
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def object_bytes(folder: Path) -> int:
    """The code and data of model.o."""
    return sum(map(int, run(folder, "size", "model.o").splitlines()[1].split()[:3]))


def deepest_stack(call_graph: str, function: str) -> int:
    """The most bytes of stack that a call takes, from what -fcallgraph-info=su writes."""
    frames = dict(re.findall(r'title: "([^"]+)" label: "[^"]*\\n(\d+) bytes', call_graph))
    calls = re.findall(r'sourcename: "([^"]+)" targetname: "([^"]+)"', call_graph)

    def depth(caller: str) -> int:
        callees = (depth(callee) for source, callee in calls if source == caller)
        return int(frames.get(caller, 0)) + max(callees, default=0)

    return depth(function)


def measure_c(model, rows: np.ndarray, expected, flags: list[str]) -> tuple[float, int, int]:
    """The seconds for a row, the object's bytes and the stack's."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        filtrun.export_c(model, folder / "model.c")
        (folder / "loop.c").write_text(LOOP)
        run(folder, "gcc", *flags, "-fPIC", "-fcallgraph-info=su", "-c", "model.c")
        run(folder, "gcc", *flags, "-fPIC", "-shared", "loop.c", "model.o", "-o", "model.so")
        size = object_bytes(folder)
        stack = deepest_stack((folder / "model.ci").read_text(), "filtrun_certify")
        library = ctypes.CDLL(str(folder / "model.so"))
    labels = np.empty(len(rows), np.intc)
    radii = np.empty(len(rows), np.intc)
    count = ctypes.c_long(len(rows))
    taken = seconds(partial(library.certify_rows, rows.ctypes, count, labels.ctypes, radii.ctypes))
    assert (model.classes_[labels] == expected.label).all()
    assert (radii == expected.radius).all()
    return taken / len(rows), size, stack


def report(name: str, model, X) -> None:
    # The batch has every test row, so that each is checked.
    count = max(len(X), min(BATCH_CELLS // X.shape[1], BATCH_ROWS))
    batch = _safe_indexing(X, np.arange(count) % len(X))
    in_batch = seconds(partial(model.certify, batch)) / count
    alone = seconds(partial(model.certify, _safe_indexing(X, [0])))
    rows = model.schema_.sample(as_table(batch), slice(0, count))
    expected = model.certify(batch)
    plain, size, stack = measure_c(model, rows, expected, FLAGS[0])
    native, _, _ = measure_c(model, rows, expected, FLAGS[1])
    print(
        f"| {name} | {1e6 * plain:.2f} | {in_batch / plain:.1f} | {in_batch / native:.1f} "
        f"| {alone / plain:.0f} | {size / 1000:,.0f} | {stack / 1000:.1f} |",
        flush=True,
    )


def report_sizes(folder: Path) -> None:
    """What smaller settings cost on the test log's full windows, and what they save."""
    train, test = (pd.read_csv(folder / "raw" / f"tep_{part}.csv") for part in ("train", "test"))
    channels = train.columns.drop(["timestamp", "run", "state"])
    is_full = (test.groupby("run").cumcount() >= TEP_WINDOW - 1).to_numpy()
    print("| Components | Bins | Clean | Certified | Tables, kB | Object, kB | State, kB |")
    print("|---" * 7 + "|")
    for components, bins in SIZE_SETTINGS:
        inner = filtrun.EvidenceClassifier(TEP_BUDGET, components=components, bins=bins, n_jobs=1)
        model = filtrun.Windowed(inner, TEP_WINDOW)
        model.fit(train[channels], train["state"], train["run"])
        found = model.certify(test[channels], test["run"])
        is_right = (found.label == test["state"].to_numpy())[is_full]
        is_certified = is_right & (found.radius[is_full] >= TEP_BUDGET)
        with tempfile.TemporaryDirectory() as name:
            sizes = write_c(model, Path(name, "model.c"))
            run(Path(name), "gcc", *FLAGS[0], "-c", "model.c")
            compiled = object_bytes(Path(name))
        print(
            f"| {components} | {bins} | {is_right.mean():.3f} | {is_certified.mean():.3f} "
            f"| {sizes.tables / 1000:,.0f} | {compiled / 1000:,.0f} | {sizes.state / 1000:.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of .npz files; by default, OpenML")
    parser.add_argument("--only", nargs="+", choices=datasets.TABLES, default=list(datasets.TABLES))
    parser.add_argument("--models", type=Path, help="a folder of NAME.model, to spare the fits")
    parser.add_argument("--sizes", action="store_true", help="measure smaller models of TEP")
    args = parser.parse_args()
    if args.sizes:
        if args.folder is None:
            parser.error("--sizes needs the folder that has raw/tep_train.csv.")
        report_sizes(args.folder)
        return
    print(
        "| Data | µs a row, -O2 | Times Python's batch | The same, -O3 -march=native "
        "| Times Python's one row | Object, kB | Stack, kB |"
    )
    print("|---" * 7 + "|")
    for name in (name for name in args.only if name in datasets.names(args.folder)):
        data = datasets.load(name, args.folder)
        if args.models:
            model = filtrun.load(args.models / f"{name}.model")
        else:
            model = filtrun.EvidenceClassifier(datasets.TABLES[name])
            model.fit(data.X_train, data.y_train)
        model.n_jobs = 1
        report(name, model, data.X_test)


if __name__ == "__main__":
    main()
