"""How a model's training file was read, so that later files can be read the same way."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

SEPARATORS = (",", ";", "\t", "|", " ", ":", "~", "^", "!")


@dataclass(frozen=True)
class FileForm:
    """The form of the file that `filtrun fit` read.

    Attributes
    ----------
    target : str
        The column of labels.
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

    def __post_init__(self) -> None:
        if self.decimal not in (".", ","):
            raise ValueError(f"The decimal mark is a point or a comma, not {self.decimal!r}.")
        if self.separator is not None and self.separator not in SEPARATORS:
            raise ValueError(f"{self.separator!r} cannot be the separator of a file.")
        if not all(isinstance(code, str) for code in self.missing):
            raise ValueError(f"Missing codes are given as text, and these are {self.missing!r}.")

    def to_json(self) -> dict[str, Any]:
        """The record as a model file holds it. Format 2 has no field for missing codes."""
        fields = asdict(self)
        del fields["missing"]
        return fields | ({"missing": list(self.missing)} if self.missing else {})

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """The record that a model file of any format holds."""
        return cls(**{**fields, "missing": tuple(fields.get("missing", ()))})
