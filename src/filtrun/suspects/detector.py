"""The fitted part of a classifier that names suspects, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.suspects.layout import LARGEST_PANEL, Layout
from filtrun.suspects.profiles import Profiles
from filtrun.threat.threat_model import Units

# So many broken units of a panel are set aside. With more, the row as a whole is strange.
_MOST_SET_ASIDE = 8


@dataclass(frozen=True, eq=False, repr=False)
class Suspects:
    """The units of each row that disagree with the rest of it. No proof covers this diagnosis.

    Attributes
    ----------
    score : ndarray, shape (rows, units)
        How far each unit is from what the others predict, in about standard deviations. A row's
        highest score names its likeliest culprit. A lost unit scores infinity.
    flagged : ndarray of bool, shape (rows, units)
        Where a score is past its unit's limit. About 1% of clean rows have a flag.
    units : tuple of str
        The units' names.

    Examples
    --------
    >>> score = np.array([[0.4, 9.0], [1.1, 0.2]])
    >>> Suspects(score, score > 4, ("heat", "load"))
    Suspects(2 rows, 2 units, 1 with a flag)
    """

    score: Array
    flagged: Array
    units: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.score)

    def __repr__(self) -> str:
        flagged = np.count_nonzero(self.flagged.any(axis=1))
        return f"Suspects({len(self)} rows, {len(self.units)} units, {flagged} with a flag)"


class Detector:
    """The classes' profiles, and the score past which each unit is flagged.

    `arrays` is all that a model file stores of it. The constructor checks them.
    """

    def __init__(
        self, arrays: Mapping[str, Array], schema: Schema, units: Units, classes: int
    ) -> None:
        self.arrays = dict(arrays)
        self.schema = schema
        self.units = units
        self.classes = classes

        size = arrays["precision"].shape[-1]
        if not 1 <= size <= LARGEST_PANEL:
            raise ValueError(f"The suspects' panels have {size} columns.")
        layout = Layout.of(schema, units, size)
        self._check("mean", np.float64, classes, len(layout.columns))
        self._check("spread", np.float64, classes, len(layout.columns))
        self._check("precision", np.float32, classes, layout.panels, size, size)
        self._check("log_volume", np.float64, classes)
        self._check("surprise", np.float32, classes, int(schema.category_starts[-1]))
        self._check("limits", np.float32, len(units))
        if (arrays["spread"] <= 0).any():
            raise ValueError("The suspects' spread is not positive.")
        self._profiles = Profiles(self.arrays, layout, schema, units)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.arrays, self.schema, self.units, self.classes)

    def _check(self, name: str, dtype: type, *shape: int) -> None:
        array = self.arrays[name]
        if array.dtype != dtype or array.shape != shape or not np.isfinite(array).all():
            raise ValueError(
                f"The suspects' {name} is not finite {dtype.__name__} of shape {shape}."
            )

    def examine(self, X: Array) -> tuple[Array, Array]:
        """The scores and the flags of a tile of encoded rows."""
        limits = self.arrays["limits"]
        score = self._profiles.scores(X, limits, _MOST_SET_ASIDE)
        # This is `Rule.watched`, and also the columns that the rule has no use for.
        lost = np.isnan(X) & ~self.schema.often_missing
        if lost.any():
            score[self.units.total(lost) > 0] = np.inf
        return score, score > limits
