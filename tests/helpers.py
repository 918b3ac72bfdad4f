"""Small data sets and brute force, shared by the tests."""

from itertools import combinations, product

import numpy as np

from filtrun import registry

WILD = [np.inf, -np.inf, np.nan, 1e308, -1e308]


def only_kinds(monkeypatch, *names):
    """Have `auto` try just these kinds, in this order."""
    kinds = [kind for name in names for kind in registry.KINDS if kind.name == name]
    monkeypatch.setattr(registry, "KINDS", kinds)


def blobs(rows=200, columns=9, classes=2, shift=1.0, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    means = shift * rng.normal(size=(classes, columns))
    return means[y] + rng.normal(size=(rows, columns)), y


def mixed_frame(rows=240, classes=2, seed=0):
    """Real, whole, boolean and text columns, with gaps."""
    import pandas as pd

    X, y = blobs(rows, 7, classes, shift=1.3, seed=seed)
    frame = pd.DataFrame(
        {
            "heat": np.where(np.arange(rows) % 17 == 0, np.nan, X[:, 0]),
            "load": X[:, 1],
            "flow": X[:, 2],
            "count": np.round(3 * X[:, 3]).astype(int),
            "alarm": X[:, 4] > np.median(X[:, 4]),
            "colour": np.array(["red", "green", "blue"])[np.digitize(X[:, 5], [-0.5, 0.5])],
            "size": pd.Categorical(np.where(X[:, 6] > np.median(X[:, 6]), "big", "small")),
        }
    )
    return frame, np.array(["ok", "worn", "broken", "new"])[y]


def neighbours(row, units, radius, values):
    """Every row that differs in `radius` units or fewer. `values[column]` lists what to write."""
    out = [row.copy()]
    for chosen in combinations(range(len(units)), min(radius, len(units))):
        columns = np.flatnonzero(np.isin(units.of_column, chosen))
        for written in product(*([row[j], *values[j]] for j in columns)):
            out.append(row.copy())
            out[-1][columns] = written
    return np.array(out, dtype=row.dtype)


def readings(rows=120, columns=7, noise=5.0, seed=0):
    """Noisy readings of one quantity, and that quantity."""
    rng = np.random.default_rng(seed)
    y = rng.uniform(100, 200, rows)
    return y[:, None] + noise * rng.normal(size=(rows, columns)), y


def mixed_readings(rows=160, seed=0):
    """A frame of real, whole and text columns, of which `heat` often has gaps, and its target."""
    import pandas as pd

    X, y = readings(rows, 7, seed=seed)
    frame = pd.DataFrame(X[:, :5].round(2), columns=["heat", "load", "flow", "speed", "noise"])
    frame.loc[::5, "heat"] = np.nan
    frame["count"] = X[:, 5].round().astype(int)
    frame["size"] = np.array(["small", "middling", "big"])[np.digitize(X[:, 6], [135, 165])]
    return frame, y.round(2)
