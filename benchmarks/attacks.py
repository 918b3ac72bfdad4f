"""`sparse_attack` beside Foolbox's PointwiseAttack: labels moved, and time, at equal queries.

    python benchmarks/attacks.py FOLDER

Both write only values within the training range, and run on one thread.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from pointwise import fewest_changes
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from filtrun import sparse_attack

BUDGETS = {"spambase": 1, "dna": 2, "drebin": 2, "phoneme": 5}


def models():
    yield "logistic", make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    yield "boosting", HistGradientBoostingClassifier(random_state=0)


def timed(attack):
    start = time.perf_counter()
    moved = attack().mean()
    return moved, time.perf_counter() - start


def compare(model, X, domain, budget, queries):
    """The share moved and the seconds taken by Pointwise, by ours on labels, and with scores."""

    def ours(scores):
        hit = sparse_attack(model.predict, X, budget, domain, scores, max_queries=queries, reach=0)
        return hit.success

    sparse_attack(model.predict, X[:2], 1, max_queries=10)  # Loads the kernels.
    return (
        timed(lambda: fewest_changes(model.predict, X, domain, queries, budget) <= budget),
        timed(lambda: ours(None)),
        timed(lambda: ours(model.decision_function)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="of .npz data sets")
    parser.add_argument("--only", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--queries", type=int, default=1000)
    given = parser.parse_args()
    print("| Data | Budget | Model | Pointwise | Labels | Scores | Time, labels | Time, scores |")
    print("|---" * 8 + "|")
    for title in given.only:
        data = np.load(given.folder / f"{title}.npz")
        train = data["X_train"].astype(float)
        budget = BUDGETS[title]
        X = np.random.default_rng(0).permutation(data["X_test"])[: given.rows].astype(float)
        for name, model in models():
            model.fit(train, data["y_train"])
            peer, *ours = compare(model, X, train, budget, given.queries)
            _, peer_seconds = peer
            shares = [f"{moved:.1%}" for moved, _ in (peer, *ours)]
            ratios = [f"{seconds / peer_seconds:.2f}×" for _, seconds in ours]
            print("|", " | ".join([title, str(budget), name, *shares, *ratios]), "|", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
