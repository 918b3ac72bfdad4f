"""No attack or fault may move a label within its radius. Exits with 1 if one does.

    python benchmarks/soundness.py FOLDER

Each classifier is fitted to each data set, with its groups too where it has some. A sample of test
rows faces the model's own attack, `sparse_attack` and every fault at the row's radius, and
Foolbox's PointwiseAttack. The last column shows that the attacks have teeth.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from pointwise import fewest_changes

from filtrun import sparse_attack
from filtrun.attacks.domain import DEFAULT_REACH, Domain
from filtrun.attacks.faults import FAULTS, inject
from filtrun.data.frames import as_table
from filtrun.models.registry import KINDS


def moved(model, X, budget, train, queries):
    """The rows whose label our attacks or faults move with `budget` changes."""
    table, units = as_table(X), model.units_
    domain = Domain.of(table, as_table(train), DEFAULT_REACH, np.random.default_rng(0))
    domain = domain.accepted_by(model.predict, table, units)
    scores, groups = model.decision_function, model.groups
    hits = [
        model.attack(X, budget),
        sparse_attack(model.predict, X, budget, train, scores, groups, max_queries=queries),
        *(inject(fault, model.predict, table, domain, units, budget, 0) for fault in FAULTS),
    ]
    return np.any([hit.success for hit in hits], axis=0)


def check(model, X, train, queries):
    """Each row's radius, whether its label moved within it, and whether with one more change."""
    radius = model.certify(X).radius
    fewest = fewest_changes(model.predict, X, train, queries, units=model.units_)
    within, past = fewest <= radius, fewest <= radius + 1
    for r in np.unique(radius):
        rows = radius == r
        within[rows] |= moved(model, X[rows], r, train, queries)
        past[rows] |= model.attack(X[rows], r + 1).success
    return radius, within, past


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="of .npz data sets")
    parser.add_argument("--only", nargs="+", help="names of data sets")
    parser.add_argument("--models", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--rows", type=int, default=40)
    parser.add_argument("--train-rows", type=int, default=3000)
    parser.add_argument("--queries", type=int, default=500)
    given, violations = parser.parse_args(), 0
    print("| Data | Model | Budget | Median radius | Moved within radius | Moved at radius + 1 |")
    print("|---" * 6 + "|")
    for title in given.only or sorted(path.stem for path in given.folder.glob("*.npz")):
        data = np.load(given.folder / f"{title}.npz")
        rng = np.random.default_rng(0)
        rows = rng.permutation(len(data["y_train"]))[: given.train_rows]
        train, y = data["X_train"][rows].astype(np.float32), data["y_train"][rows]
        X = rng.permutation(data["X_test"])[: given.rows].astype(np.float32)
        for groups in [None, data["groups"]] if "groups" in data else [None]:
            for kind in given.models:
                model = KINDS[kind](groups=groups).fit(train, y)
                radius, within, past = check(model, X, train[:500], given.queries)
                violations += within.sum()
                cells = [title, kind, model.units_.describe(model.budget_)]
                cells += [
                    f"{np.median(radius):g}",
                    f"{within.sum()} of {len(X)}",
                    f"{past.mean():.0%}",
                ]
                print("|", " | ".join(cells), "|", flush=True)
    return int(violations > 0)


if __name__ == "__main__":
    sys.exit(main())
