"""The made-up dense tables of the speed benchmark."""

from typing import Any, NamedTuple

import numpy as np

from filtrun.registry import estimators

# A table has a number for its target if it has this many classes.
REGRESSION = 0
# A log goes through this many states in turn, and stays in each for so many rows.
STATES = 3
STATE_ROWS = 150


class Case(NamedTuple):
    rows: int
    columns: int
    classes: int = 2
    group: int = 1

    def __str__(self) -> str:
        classes = f", {self.classes} classes" if self.classes > 2 else ""
        groups = f", groups of {self.group}" if self.group > 1 else ""
        return f"{self.rows:,} × {self.columns:,}{classes}{groups}"

    @property
    def cells(self) -> int:
        return self.rows * self.columns

    @property
    def kinds(self) -> dict[str, Any]:
        return estimators("regress") if self.classes == REGRESSION else estimators("classify")

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Targets that overlap, in columns that share a few factors, as real ones do."""
        rng = np.random.default_rng(0)
        strength = 4 / self.columns**0.5
        if self.classes == REGRESSION:
            y = rng.normal(size=self.rows)
            signal = np.outer(y, rng.normal(size=self.columns) * strength)
        else:
            y = rng.permutation(self.rows) % self.classes
            signal = (rng.normal(size=(self.classes, self.columns)) * strength)[y]
        X = rng.standard_normal((self.rows, self.columns))
        X += signal
        X += rng.normal(size=(self.rows, 3)) @ rng.normal(0, 0.2, (3, self.columns))
        return X, y

    @property
    def groups(self) -> np.ndarray | None:
        return np.arange(self.columns) // self.group if self.group > 1 else None

    def model(self, kind: str) -> Any:
        return self.kinds[kind](groups=self.groups, n_jobs=1)


class Log(NamedTuple):
    rows: int
    channels: int
    length: int  # of a window

    def __str__(self) -> str:
        return f"{self.rows:,} × {self.channels}, windows of {self.length}"

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """States that last for a while, and that set each channel's level and its noise."""
        rng = np.random.default_rng(0)
        y = np.arange(self.rows) // STATE_ROWS % STATES
        level, noise = rng.normal(0, 0.3, (2, STATES, self.channels))
        return level[y] + np.exp(noise[y]) * rng.normal(size=(self.rows, self.channels)), y


CLASSES = [
    Case(1000, 20),
    Case(1000, 1000),
    Case(1_000_000, 20),
    Case(1_000_000, 100),
    Case(50_000, 1000),
    Case(50_000, 1000, group=8),
    Case(2000, 20_000),
    Case(100_000, 100, 10),
    Case(10_000, 200, 100),
]
NUMBERS = [Case(1000, 20, REGRESSION), Case(1000, 1000, REGRESSION), Case(200_000, 50, REGRESSION)]
# Frames and files cost the same for any model, so a few shapes will do.
THROUGH_DOORS = [Case(1000, 20), Case(1000, 1000), Case(200_000, 50), NUMBERS[0], NUMBERS[-1]]
MANY_CLASSES = [Case(1000, 50, 26), Case(3000, 200, 100)]
BESIDE_TREES = [
    Case(1000, 20),
    Case(100_000, 30, 4),
    Case(30_000, 120, 2, group=6),
    Case(20_000, 300, 3),
    Case(4000, 2000),
]
WITH_SUSPECTS = [
    Case(1000, 20),
    Case(50_000, 50),
    Case(10_000, 200, 3, group=8),
    Case(10_000, 100, 10),
    Case(3000, 2000),
]
LOGS = [Log(1000, 6, 10), Log(50_000, 30, 20), Log(50_000, 8, 100)]
LOG_FILES = [Log(1000, 6, 10), Log(30_000, 10, 20)]
NORMAL_ROWS = [Case(1000, 20, 1), Case(50_000, 50, 3), Case(10_000, 240, 1, group=8)]
VOTED = [Case(1000, 20), Case(50_000, 50, 3), Case(50_000, 50, REGRESSION)]
ERASED = [Case(1000, 10), Case(10_000, 120, 3, group=6), Case(10_000, 20, REGRESSION)]
