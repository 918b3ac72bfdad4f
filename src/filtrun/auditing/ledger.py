"""The record of which rows have been broken, which also holds each certificate to its word."""

import numpy as np

from filtrun.arrays import Array
from filtrun.auditing.conditions import AuditConfig, AuditedModel
from filtrun.threat.changes import Changes


class AttackLog:
    """What is known of one model's rows. A row that is broken at one budget is so at any larger.

    Attributes
    ----------
    right : ndarray of bool
        The clean rows that have the true label.
    radius : ndarray of int, or None
        Each row's radius, with −1 for a wrong row. It is None if nothing is proved.
    why_unproved : str or None
        The reason that nothing is proved.
    broken_at : ndarray
        The fewest units whose change has moved each label: 0 for a wrong row, or else infinity.
    """

    def __init__(self, model: AuditedModel, config: AuditConfig) -> None:
        self._name = model.name
        self._config = config
        self.right = model.box.label == config.y
        self.broken_at = np.where(self.right, np.inf, 0)
        radii = model.radii(config.table, config.threat)
        self.why_unproved = radii if isinstance(radii, str) else None
        self.radius = None if isinstance(radii, str) else np.where(self.right, radii, -1)

    def standing(self) -> Array:
        """The exposed rows that are right, and that nothing has broken yet."""
        exposed = self._config.exposed
        return exposed[np.isinf(self.broken_at[exposed])]

    def proved(self, rows: Array, budget: int) -> Array:
        """Which of these rows are proved right at a budget."""
        return np.zeros(len(rows), bool) if self.radius is None else self.radius[rows] >= budget

    def note(self, rows: Array, changes: Changes, moved: Array) -> None:
        """Enter changes to copies of these rows, and the mask of the copies whose label moved."""
        touched, _ = changes.units_touched(self._config.threat.units)
        sizes = np.bincount(touched, minlength=len(rows))[moved]
        rows = rows[moved]
        if (sizes == 0).any():
            raise ValueError(
                f"{self._name} gave two labels for the same row. An audit needs a predict that "
                "depends on the row alone."
            )
        if self.radius is not None and len(false := rows[sizes <= self.radius[rows]]):
            raise RuntimeError(
                f"The label of row {self._config.source_rows[false[0]]} moved within its radius. "
                "That is a bug in filtrun: please report it."
            )
        self.broken_at[rows] = np.minimum(self.broken_at[rows], sizes)
