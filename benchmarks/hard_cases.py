"""Made-up tables, each with one trait that can wreck a robust classifier."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas as pd

Rows = tuple[Any, np.ndarray]


def _drawn(name: str, draw: Callable[[int], Rows], train: int, test: int) -> datasets.Data:
    return datasets.Data(name, *draw(train), *draw(test))


def rare_class(share: float, rows: int, rng: np.random.Generator) -> datasets.Data:
    """A class of this share, in which 3 of 30 normal columns are shifted by 3σ."""

    def draw(count: int) -> Rows:
        y = (rng.random(count) < share).astype(int)
        X = rng.normal(size=(count, 30))
        X[:, :3] += 3 * y[:, None]
        return X, y

    return _drawn("rare", draw, rows, 100_000)


def noisy_spambase(folder: Path | None, rng: np.random.Generator) -> datasets.Data:
    """Spambase with 19 columns of normal noise for each of its own."""
    data = datasets.load("spambase", folder)

    def padded(X: Any) -> np.ndarray:
        return np.hstack([X, rng.normal(size=(len(X), 19 * X.shape[1]))])

    return datasets.Data(
        "noise", padded(data.X_train), data.y_train, padded(data.X_test), data.y_test
    )


def many_categories(rng: np.random.Generator) -> datasets.Data:
    """Nine columns of 2,000 categories. A category's parity is the class nine times in ten."""

    def draw(count: int) -> Rows:
        y = rng.integers(2, size=count)
        parity = y[:, None] ^ (rng.random((count, 9)) < 0.1)
        frame = pd.DataFrame(2 * rng.integers(1000, size=(count, 9)) + parity).add_prefix("x")
        return frame.astype(pd.CategoricalDtype(range(2000))), y

    return _drawn("categories", draw, 50_000, 5000)


def differences(rng: np.random.Generator) -> datasets.Data:
    """40 columns that the class shifts up and down in turn, under one offset of 20σ for a row."""

    def draw(count: int) -> Rows:
        y = rng.integers(2, size=count)
        X = rng.normal(size=(count, 40)) + np.outer(2 * y - 1, np.resize([0.4, -0.4], 40))
        return X + 20 * rng.normal(size=(count, 1)), y

    return _drawn("differences", draw, 3000, 3000)
