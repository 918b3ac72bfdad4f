"""How a model's training file was read, so that later files can be read the same way."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

SEPARATORS = (",", ";", "\t", "|", " ", ":", "~", "^", "!")
_OPTIONAL = ("missing", "normal")


@dataclass(frozen=True)
class FileForm:
    """The form of the file that `filtrun fit` read.

    Attributes
    ----------
    target : str
        The column of labels, or "" if there was none.
    columns : list of str
        All of the file's columns, in its order.
    separator : str or None
        What stood between the cells. None for a workbook or a Parquet file.
    decimal : {".", ","}
        The decimal mark.
    grouped : bool
        Whether some number such as 1,234 had the other mark, and was read as thousands.
    row_names : bool
        Whether each row began with a name that the header had no cell for, as R writes them.
    missing : tuple of str
        The numbers and words that stand for a missing cell, as `--missing` gave them.
    normal : str or None
        The one label of a detector's training rows, if they had one.

    Examples
    --------
    >>> form = FileForm("state", ["heat", "state"], separator=";", decimal=",")
    >>> FileForm.from_json(form.to_json()) == form
    True
    """

    target: str
    columns: list[str]
    separator: str | None = ","
    decimal: str = "."
    grouped: bool = False
    row_names: bool = False
    missing: tuple[str, ...] = ()
    normal: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (".", ","):
            raise ValueError(f"The decimal mark is a point or a comma, not {self.decimal!r}.")
        if self.separator is not None and self.separator not in SEPARATORS:
            raise ValueError(f"{self.separator!r} cannot be the separator of a file.")
        if not all(isinstance(code, str) for code in self.missing):
            raise ValueError(f"Missing codes are given as text, and these are {self.missing!r}.")

    def to_json(self) -> dict[str, Any]:
        """The record as a model file holds it. Format 2 lacks the last two fields."""
        fields = asdict(self) | {"missing": list(self.missing)}
        return {key: each for key, each in fields.items() if each or key not in _OPTIONAL}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """The record that a model file of any format holds."""
        return cls(**{**fields, "missing": tuple(fields.get("missing", ()))})
