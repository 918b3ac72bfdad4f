"""Writing a file so that it is either the old one or the whole new one, unless a part is kept."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO, Self


class Draft:
    """A file that is being written under a hidden name, and takes a target's place at the end.

    Attributes
    ----------
    stream : BinaryIO
        The stream to write to. `keep` replaces it.
    kept : Path or None
        The file that holds what was written even if the writing fails, after `keep`.
    """

    def __init__(self, target: Path) -> None:
        self._target = target
        self.kept: Path | None = None
        if target.exists() and not target.is_file():  # A pipe or a device must not be replaced.
            self._path = self.kept = target
            self.stream: BinaryIO = target.open("wb")
        else:
            self._path = target.resolve().with_name(f".{uuid.uuid4().hex}.part")
            try:
                self.stream = self._path.open("xb")
            except OSError as error:
                error.filename = str(target)
                raise
            if target.exists():
                shutil.copymode(target, self._path)

    def keep(self) -> None:
        """Give the draft the target's name or, if a file has that, one such as out.partial.csv."""
        if self.kept is not None:
            return
        name = next(each for each in self._names() if not each.exists())
        self.stream.close()  # Windows cannot rename an open file.
        self._path = self._path.replace(name.resolve())
        self.kept = name
        self.stream = self._path.open("ab")

    def _names(self) -> Iterator[Path]:
        yield self._target
        beside = self._target.resolve() if self._target.is_symlink() else self._target
        for number in count(1):
            yield beside.with_stem(f"{beside.stem}.partial{number if number > 1 else ''}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        is_file = self._path.is_file()
        try:
            with self.stream:
                if failure is None and is_file:
                    self.stream.flush()
                    os.fsync(self.stream.fileno())
            if failure is None and is_file:
                self._path.replace(self._target.resolve())
        except OSError as error:
            if error.filename == str(self._path):
                error.filename = str(self._target)
            raise
        finally:
            if self.kept is None:
                self._path.unlink(missing_ok=True)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only if the block ends without an error.

    Parameters
    ----------
    path : str or path
        The file to write. An older one keeps its permissions, and a link to it stays a link.

    Yields
    ------
    BinaryIO
        The stream to write to.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with replacing(Path(folder, "answers")) as stream:
    ...         _ = stream.write(b"whole")
    ...     Path(folder, "answers").read_text()
    'whole'
    """
    with Draft(Path(path)) as draft:
        yield draft.stream
