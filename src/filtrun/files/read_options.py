"""What a user can say about a file."""

import io
import os
from dataclasses import dataclass

from filtrun.data.file_form import SEPARATORS

# A file's name, or "-" for standard input or output.
Place = str | os.PathLike[str]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_MARKS = {"point": ".", "dot": ".", "comma": ",", ".": ".", ",": ","}


@dataclass
class ReadOptions:
    """The command line's options for reading. None leaves a choice to the header and the model."""

    no_header: bool = False
    encoding: str = "utf-8"
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise ValueError(
                f"--encoding {self.encoding!r} is not known. Try cp1252, latin-1 or utf-16."
            ) from None
        if self.separator is not None:
            self.separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if self.separator not in SEPARATORS:
                raise ValueError(
                    f"--separator takes one of , ; | : ~ ^ ! tab space: {self.separator!r}."
                )
        if self.decimal is not None:
            if self.decimal not in _MARKS:
                raise ValueError(f"--decimal takes point or comma, not {self.decimal!r}.")
            self.decimal = _MARKS[self.decimal]
