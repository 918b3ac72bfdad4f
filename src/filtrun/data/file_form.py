"""How a model's training file was read, so that later files can be read the same way."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self


@dataclass(frozen=True)
class FileForm:
    """The form of the file that `filtrun fit` read."""

    target: str
    columns: list[str]  # all of the file's, in its order
    separator: str | None
    decimal: str
    grouped: bool  # some number had a mark between its thousands

    def to_json(self) -> dict[str, Any]:
        """The record as a model file holds it."""
        return asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """The record that a model file of any format holds."""
        return cls(**fields)
