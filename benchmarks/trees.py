"""EvidenceClassifier's speed on real data, beside plain LightGBM and FPA. All use every core.

python benchmarks/trees.py [FOLDER] [--only NAME ...] [--threads N]

`--threads` limits the evidence model and LightGBM, and leaves FPA out.
"""

import argparse
from functools import partial
from pathlib import Path

import datasets
import numpy as np
from fpa import fpa
from lightgbm import LGBMClassifier
from sklearn.utils import _safe_indexing
from timing import seconds

from filtrun import EvidenceClassifier

BATCH_CELLS = 10**7


def main() -> None:
    budgets = datasets.TABLES | datasets.IMAGES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of .npz files; by default, OpenML")
    parser.add_argument("--only", nargs="+", choices=budgets, default=list(budgets))
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    print("| Data | fit | fit / LightGBM's | certify, rows a second | Times LightGBM | Times FPA |")
    print("|---" * 6 + "|")
    for name in (name for name in args.only if name in datasets.names(args.folder)):
        data, budget = datasets.load(name, args.folder), budgets[name]
        train = (data.X_train, data.y_train)
        rows = np.arange(min(BATCH_CELLS // data.X_test.shape[1], 50_000)) % len(data.y_test)
        batch = _safe_indexing(data.X_test, rows)
        jobs = {"n_jobs": args.threads}
        models = EvidenceClassifier(budget, **jobs), LGBMClassifier(verbose=-1, **jobs)
        fit, plain_fit = (seconds(partial(model.fit, *train), 0.2) for model in models)
        ours, plain = (
            seconds(partial(job, batch)) for job in (models[0].certify, models[1].predict)
        )
        against = ""
        if name in datasets.TABLES and args.threads is None:
            # The fewest submodels that can certify the budget, and so the fastest FPA.
            peer = fpa(data.X_train, 2 * budget + 1).fit(*train)
            against = f"{5 * seconds(partial(peer.certify, batch[: len(rows) // 5])) / ours:.0f}"
        print(
            f"| {name} | {fit:.2f} s | {fit / plain_fit:.2f} | {len(rows) / ours:,.0f} "
            f"| {plain / ours:.1f} | {against} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
