"""No attack or fault may move a label within its radius. Exits with 1 if one does.

    python benchmarks/soundness.py FOLDER

Each classifier is fitted to each data set, with its groups too where it has some. A sample of test
rows faces the model's own attack, `sparse_attack` and every fault at the row's radius, and
Foolbox's PointwiseAttack. The last column shows that the attacks have teeth.
"""

import argparse
import sys
from pathlib import Path

import datasets
import numpy as np
from pointwise import fewest_changes

from filtrun import sparse_attack
from filtrun.attacks.black_box import BlackBox
from filtrun.attacks.domain import DEFAULT_REACH, Domain, accepted_domain
from filtrun.attacks.faults import FAULTS, Faults, Strikes
from filtrun.data.tables import as_table
from filtrun.registry import estimators

SETS = [*datasets.TABLES, *datasets.IMAGES, "credit_g", "daily_sports", "hydraulic"]
# The attacks take their values from this many training rows.
DOMAIN_ROWS = 500


def moved(model, X, budget, train, queries):
    """The rows whose label our attacks or faults move with `budget` changes."""
    table = as_table(X)
    rng = np.random.default_rng(0)
    threat = model.threat_.with_budget(budget)
    domain = Domain.of(table, as_table(train), DEFAULT_REACH, rng)
    faults = Faults(table, accepted_domain(domain, model.predict, table, threat), threat)
    strikes = Strikes.at_random(np.arange(len(table)), threat, rng)
    scores = model.decision_function
    box = BlackBox.of(model.predict, scores, table)
    hits = [
        model.attack(X, budget),
        sparse_attack(model.predict, X, budget, train, scores, model.groups, max_queries=queries),
        *(faults.inject(fault, strikes, box) for fault in FAULTS),
    ]
    return np.any([hit.success for hit in hits], axis=0)


def check(model, X, train, queries):
    """Each row's radius, whether its label moved within it, and whether with one more change."""
    radius = model.certify(X).radius
    fewest = fewest_changes(model.predict, X, train, queries, units=model.units_)
    within = fewest <= radius
    past = fewest <= radius + 1
    for r in np.unique(radius):
        rows = radius == r
        within[rows] |= moved(model, X[rows], r, train, queries)
        past[rows] |= model.attack(X[rows], r + 1).success
    return radius, within, past


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="of .npz data sets")
    parser.add_argument("--only", nargs="+", default=SETS, help="names of data sets")
    parser.add_argument(
        "--models", nargs="+", choices=estimators("classify"), default=list(estimators("classify"))
    )
    parser.add_argument("--rows", type=int, default=40)
    parser.add_argument("--train-rows", type=int, default=3000)
    parser.add_argument("--queries", type=int, default=500)
    given = parser.parse_args()
    violations = 0
    print("| Data | Model | Budget | Median radius | Moved within radius | Moved at radius + 1 |")
    print("|---" * 6 + "|")
    for title in (name for name in given.only if name in datasets.names(given.folder)):
        data = np.load(given.folder / f"{title}.npz")
        rng = np.random.default_rng(0)
        rows = rng.permutation(len(data["y_train"]))[: given.train_rows]
        train = data["X_train"][rows].astype(np.float32)
        y = data["y_train"][rows]
        X = rng.permutation(data["X_test"])[: given.rows].astype(np.float32)
        groupings = [None, data["groups"]] if "groups" in data else [None]
        for groups in groupings:
            for kind in given.models:
                model = estimators("classify")[kind](groups=groups).fit(train, y)
                radius, within, past = check(model, X, train[:DOMAIN_ROWS], given.queries)
                violations += within.sum()
                cells = [
                    title,
                    kind,
                    model.threat_.describe(),
                    f"{np.median(radius):g}",
                    f"{within.sum()} of {len(X)}",
                    f"{past.mean():.0%}",
                ]
                print("|", " | ".join(cells), "|", flush=True)
    return int(violations > 0)


if __name__ == "__main__":
    sys.exit(main())
