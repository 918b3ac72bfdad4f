"""The vote's time beside that of its sub-models alone, and its gain from every core.

    python benchmarks/votes.py FOLDER [--only NAME ...]

The sub-models are LightGBM's, on the same blocks. Alone, they are handed their columns ready cut.
The last column is the share of test rows that get the answer which the sub-models alone elect.
"""

import argparse
from functools import partial
from pathlib import Path

import datasets
import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import clone
from sklearn.utils import _safe_indexing
from timing import seconds

from filtrun import VoteClassifier, VoteRegressor
from filtrun.votes.rules import RunOff

CLASSIFIED = ("spambase", "dna", "drebin", "mushroom", "gas")
REGRESSED = ("ames", "communities_crime")
BUDGET = 2
TIMED_ROWS = 10_000
LIGHTGBM = {"verbose": -1, "random_state": 0, "n_jobs": 1}


def compare(data: datasets.Data) -> str:
    """One table's line."""
    has_classes = data.name in CLASSIFIED
    trees = (LGBMClassifier if has_classes else LGBMRegressor)(**LIGHTGBM)
    vote = (VoteClassifier if has_classes else VoteRegressor)(trees, BUDGET)
    batch = _safe_indexing(data.X_test, np.arange(TIMED_ROWS) % len(data.y_test))
    ours = []
    for n_jobs in (1, -1):
        fit = seconds(partial(vote.set_params(n_jobs=n_jobs).fit, data.X_train, data.y_train))
        ours.append(np.array([fit, seconds(partial(vote.certify, batch))]))

    alone = np.zeros(2)
    answers = []
    for block in np.unique(vote.blocks_):
        columns = np.flatnonzero(vote.blocks_ == block)
        train, rows = (_safe_indexing(X, columns, axis=1) for X in (data.X_train, batch))
        model = clone(trees)
        alone[0] += seconds(partial(model.fit, train, data.y_train), patience=0.01)
        answer = partial(model.predict_proba if has_classes else model.predict, rows)
        alone[1] += seconds(answer, patience=0.01)
        answers.append(answer().T)
    elected = RunOff(np.stack(answers, axis=1)).label if has_classes else np.median(answers, axis=0)
    same = np.isclose(vote.predict(batch), elected).mean()
    ratios = " | ".join(f"{ratio:.2f}" for ratio in (*ours[0] / alone, *ours[0] / ours[1]))
    return f"| {data.name} | {ratios} | {same:.3f} |"


def main() -> None:
    names = [*CLASSIFIED, *REGRESSED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .npz files")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    print("| Data | fit / alone | certify / alone | fit, gain | certify, gain | Same answer |")
    print("|---" * 6 + "|")
    for name in args.only:
        print(compare(datasets.load(name, args.folder)), flush=True)


if __name__ == "__main__":
    main()
