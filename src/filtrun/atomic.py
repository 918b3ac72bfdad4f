"""Writing a file so that it is either the old one or the whole new one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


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
    target = Path(path)
    if target.exists() and not target.is_file():  # A pipe or a device must not be replaced.
        with target.open("wb") as stream:
            yield stream
        return
    target = target.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
