"""The benchmark data: a folder of NAME.npz files, or OpenML's copies.

A file holds X_train, y_train, X_test and y_test, and may hold `feature_names`, `categorical` (a
mask of columns) and `groups` (a label for each column).
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_openml
from sklearn.model_selection import train_test_split

# The budget at which each set is reported.
TABLES = {
    "spambase": 3,
    "dna": 3,
    "drebin": 5,
    "ionosphere": 3,
    "mice_protein": 3,
    "mushroom": 2,
    "phoneme": 20,
    "gas": 10,
    "prostate": 20,
    "isolet": 20,
}
IMAGES = {"mnist": 24, "fashion": 36}
OPENML = {
    "spambase": 44,
    "dna": 40670,
    "ionosphere": 59,
    "mice_protein": 40966,
    "mushroom": 24,
    "gas": 1476,
    "isolet": 300,
    "credit_g": 31,
    "mnist": 554,
    "fashion": 40996,
}


@dataclass(frozen=True)
class Data:
    """One split. X is an array, or a pandas frame if some column is categorical."""

    name: str
    X_train: Any
    y_train: np.ndarray
    X_test: Any
    y_test: np.ndarray
    groups: np.ndarray | None = None


def names(folder: Path | None) -> list[str]:
    """The sets that there are."""
    return list(OPENML) if folder is None else sorted(path.stem for path in folder.glob("*.npz"))


def load(name: str, folder: Path | None) -> Data:
    """One set, from the folder or, with none, from OpenML."""
    if folder is None:
        return _from_openml(name)
    file = np.load(folder / f"{name}.npz", allow_pickle=False)
    train, test = file["X_train"], file["X_test"]
    if "categorical" in file and file["categorical"].any():
        frame = pd.DataFrame(np.vstack([train, test])).add_prefix("x")
        frame = frame.astype(dict.fromkeys(frame.columns[file["categorical"]], "category"))
        train, test = frame[: len(train)], frame[len(train) :]
    return Data(name, train, file["y_train"], test, file["y_test"], file.get("groups"))


def _from_openml(name: str) -> Data:
    X, y = fetch_openml(data_id=OPENML[name], return_X_y=True, as_frame=True)
    y = np.unique(np.asarray(y, str), return_inverse=True)[1]
    if name in IMAGES:
        X = X.to_numpy(np.uint8)
        return Data(name, X[:60_000], y[:60_000], X[60_000:], y[60_000:])
    train, test, y_train, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)
    groups = np.arange(X.shape[1]) // 8 if name == "gas" else None
    return Data(name, train, y_train, test, y_test, groups)
