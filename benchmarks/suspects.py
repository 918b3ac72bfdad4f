"""How often `suspects` names the one broken sensor, and what it costs.

    python benchmarks/suspects.py FOLDER [--only NAME ...] [--model KIND]

One random sensor of each test row is broken. It is *named* if it has the row's highest score. All
the classifiers give the same suspects, so the choice of model affects only the times.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from time import process_time

import datasets
import numpy as np

from filtrun.data.tables import as_table
from filtrun.data.training_rows import TrainingRows
from filtrun.registry import estimators
from filtrun.suspects.training import fit_detector

SETS = ["daily_sports", "hydraulic", "gas"]
BUDGET = 2
REPEATS = 5


def cpu_seconds(job: Callable[[], object]) -> float:
    """The least processor time of a few runs."""
    times = []
    for _ in range(REPEATS):
        start = process_time()
        job()
        times.append(process_time() - start)
    return min(times)


def readings(data: datasets.Data, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """What every sensor would read under each fault."""
    X = data.X_test
    way = rng.choice([-1, 1], (len(X), 1))
    return {
        "drift of 1σ": X + way * data.X_train.std(axis=0),
        "another row": X[rng.permutation(len(X))],
        "all zero": np.zeros_like(X),
    }


def report(data: datasets.Data, kind: str) -> None:
    model = estimators("classify")[kind](BUDGET, groups=data.groups, n_jobs=1).fit(
        data.X_train, data.y_train
    )
    X = data.X_test
    rng = np.random.default_rng(0)
    broken = rng.integers(len(model.units_), size=len(X))
    struck = model.units_.of_column == broken[:, None]
    print(f"{data.name}: {model.suspects(X).flagged.any(axis=1).mean():.1%} of clean rows flagged")

    for fault, values in readings(data, rng).items():
        rows = np.where(struck, values, X).astype(X.dtype)
        found = model.suspects(rows)
        named = found.score.argmax(axis=1) == broken
        flagged = found.flagged[np.arange(len(X)), broken]
        others = found.flagged.sum(axis=1) > flagged
        own_time = cpu_seconds(lambda rows=rows: model.suspects(rows))
        certify_time = cpu_seconds(lambda rows=rows: model.certify(rows))
        print(
            f"  {fault}: named {named.mean():.1%}, flagged {flagged.mean():.1%}, "
            f"another flagged {others.mean():.1%}, {own_time / certify_time:.1f} × certify's time"
        )

    y = np.searchsorted(model.classes_, data.y_train)
    training = TrainingRows.of(as_table(data.X_train), model.schema_, y, None)
    learning = cpu_seconds(lambda: fit_detector(training, model.units_))
    size = sum(array.nbytes for array in model.detector_.arrays.values())
    print(f"  adds {learning:.2f} s to fit, and {size / 1e6:.1f} MB to the model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .npz files with groups")
    parser.add_argument("--only", nargs="+", default=SETS)
    parser.add_argument("--model", choices=list(estimators("classify")), default="clipped")
    args = parser.parse_args()
    for name in args.only:
        report(datasets.load(name, args.folder), args.model)


if __name__ == "__main__":
    main()
