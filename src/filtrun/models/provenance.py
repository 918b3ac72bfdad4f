"""What a model remembers of its making."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

Figure = int | float | str


@dataclass(frozen=True)
class Provenance:
    """Which release fitted a model, on how many rows, and how well it did. None means unknown.

    Attributes
    ----------
    version : str or None
        The release of filtrun that fitted the model.
    rows : int or None
        The number of training rows, without those of weight 0.
    held_out : dict or None
        What `filtrun fit` measured on held-out rows. Each figure has a name, and is text or a
        finite Python number. A fit in Python has none.

    Examples
    --------
    >>> from dataclasses import replace
    >>> provenance = replace(Provenance("0.2.0", rows=500), held_out={"accuracy": 0.93})
    >>> Provenance.from_json(provenance.to_json())
    Provenance(version='0.2.0', rows=500, held_out={'accuracy': 0.93})
    """

    version: str | None = None
    rows: int | None = None
    held_out: Mapping[str, Figure] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.version, str | None):
            raise ValueError(f"The version that fitted a model is text, not {self.version!r}.")
        if self.rows is not None and (type(self.rows) is not int or self.rows < 1):
            raise ValueError(f"The number of training rows cannot be {self.rows!r}.")
        if not isinstance(self.held_out, dict | None):
            raise ValueError(f"The held-out figures are a dict, not {self.held_out!r}.")
        for name, figure in (self.held_out or {}).items():
            if not isinstance(name, str) or not _is_figure(figure):
                raise ValueError(
                    "A held-out figure has a name, and is text or a finite number. "
                    f"{name!r} is {figure!r}."
                )

    def to_json(self) -> dict[str, Any]:
        """The record as a model file holds it."""
        return asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """The record that a model file holds. Any field may be absent."""
        return cls(fields.get("version"), fields.get("rows"), fields.get("held_out"))


def _is_figure(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int | str)
