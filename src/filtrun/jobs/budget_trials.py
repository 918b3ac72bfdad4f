"""The fits of a sweep, and the spread of their figures, for classes and for quantities alike."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from filtrun.arrays import Array
from filtrun.jobs.holding_out import LabelledRows, Partition
from filtrun.models.certified_model import CertifiedModel
from filtrun.progress import Progress


class BudgetTrial(NamedTuple):
    """The fits for one budget."""

    budget: int
    trained_budget: int  # the lowest that training had to fall back on
    results: Array  # what `held_out_results` gave, for one partition after another
    model: Any  # the last one that was fitted


def budget_trials(
    estimator: CertifiedModel,
    rows: LabelledRows,
    partitions: Sequence[Partition],
    budgets: Sequence[int],
    progress: Progress,
) -> Iterator[BudgetTrial]:
    """Fit a copy of a model for each budget on each partition."""
    for step, budget in enumerate(budgets):
        model = clone(estimator).set_params(budget=budget)
        results = []
        trained_budget = budget
        for place, partition in enumerate(partitions):
            share = (step + place / len(partitions)) / len(budgets)
            progress(share, f"budget {budget}, split {place + 1} of {len(partitions)}")
            results.append(rows.held_out_results(model, partition))
            trained_budget = min(trained_budget, model.trained_budget_)
        yield BudgetTrial(budget, trained_budget, np.concatenate(results), model)


def mean_and_spread(
    name: str, values: Array, weight: Array, partitions: Sequence[Partition]
) -> dict[str, float]:
    """The weighted mean over all judged rows, and the lowest and highest of any one partition."""
    split = np.repeat(np.arange(len(partitions)), [len(each.judged) for each in partitions])
    totals = np.bincount(split, weight)
    sums = np.bincount(split, weight * values)
    by_split = sums[totals > 0] / totals[totals > 0]
    return {
        name: sums.sum() / totals.sum(),
        f"{name}_low": by_split.min(),
        f"{name}_high": by_split.max(),
    }
