"""Writing a model as a C source file and its header."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from filtrun.atomic import replacing
from filtrun.evidence.rule import EvidenceRule
from filtrun.export.c_text import Writer
from filtrun.export.tables import (
    ComponentTables,
    OrdinalTables,
    ReadingTables,
    Spellings,
    WindowTables,
)
from filtrun.models.rule import RegressorRule, Rule
from filtrun.registry import is_detector
from filtrun.regression.ordinal_rule import OrdinalRule
from filtrun.windows.predictor import WindowedPredictor

# Macros have the prefix in capitals, so capitals in it would let two prefixes clash. C and C++
# reserve the names that begin with an underscore or have two in a row.
_PREFIX = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
# Both files begin with these words, which tell a file that may be replaced from a user's own.
_SIGNATURE = "/* Written by filtrun."
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("filtrun.export"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


class Sizes(NamedTuple):
    """The bytes that an exported model takes, apart from its code, on a 64-bit processor.

    Attributes
    ----------
    tables : int
        Its constant tables.
    state : int
        What a windowed model remembers of each run. It is 0 for another model.
    """

    tables: int
    state: int


def export_c(model: Any, path: str | os.PathLike[str], prefix: str = "filtrun") -> None:
    """Write an evidence model as one C99 source file and, beside it, its header.

    The C allocates nothing and needs no library. Its labels, radii, values and bands are exactly
    those of the model's `certify`. A windowed model gets a struct for each run's state, and a
    function that answers as `Stream.push` does. The same model always gives the same bytes.

    Parameters
    ----------
    model : EvidenceClassifier or EvidenceRegressor, or a Windowed one
        A fitted model.
    path : str or path
        The source file, whose name ends in ``.c``. The header has that name with ``.h``. Each is
        replaced whole or not at all, and a file that filtrun did not write is never replaced.
    prefix : str
        What each public name begins with, as in ``filtrun_certify``. It is words of small letters
        and digits, joined by underscores. Models with different prefixes link into one program.

    Raises
    ------
    TypeError
        If the model is of another kind.
    ValueError
        If the model is not fitted, or the path or the prefix will not do.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> import filtrun
    >>> model = filtrun.EvidenceClassifier().fit([[0], [1], [8], [9]], ["low"] * 2 + ["high"] * 2)
    >>> with TemporaryDirectory() as folder:
    ...     filtrun.export_c(model, Path(folder, "level.c"), prefix="level")
    ...     header = Path(folder, "level.h").read_text()
    >>> "int level_certify(const double *cells, int *radius);" in header
    True
    """
    write_c(model, path, prefix)


def write_c(model: Any, path: str | os.PathLike[str], prefix: str = "filtrun") -> Sizes:
    """Do what `export_c` does, and say how large the model is."""
    rule = _exportable_rule(model)
    _require_prefix(prefix)
    source_path = Path(path)
    header_path = _header_beside(source_path)
    values = _template_values(model, rule, prefix)
    with replacing(source_path) as source, replacing(header_path) as header:
        source.writelines(_rendered(f"{values['kind']}.c.jinja", values))
        source.flush()  # A full disk must show before either file is replaced.
        header.writelines(_rendered("header.h.jinja", values))
    window = values["window"]
    state = window.state_bytes(len(values.get("class_names", ()))) if window else 0
    return Sizes(values["c"].size, state)


def _exportable_rule(model: Any) -> EvidenceRule | OrdinalRule:
    rule = getattr(model, "rule_", None)
    if isinstance(rule, EvidenceRule | OrdinalRule):
        return rule
    if isinstance(rule, Rule):
        if is_detector(model):
            raise TypeError("An anomaly detector cannot be exported to C. It runs only in Python.")
        kind = "EvidenceRegressor" if isinstance(rule, RegressorRule) else "EvidenceClassifier"
        raise TypeError(
            f"Only an evidence model can be exported to C. Fit {kind} to the same rows in Python, "
            "or run filtrun fit with --model evidence, and export that."
        )
    if hasattr(model, "steps"):
        raise TypeError(
            "A pipeline cannot be exported to C, which would leave out its other steps. Fit "
            "EvidenceClassifier or EvidenceRegressor to the raw columns, which need no scaling, "
            "encoding or filling, or run filtrun fit with --model evidence, and export that."
        )
    if hasattr(model, "budget") or isinstance(model, WindowedPredictor):
        raise ValueError(
            "This model is not fitted. Fit EvidenceClassifier or EvidenceRegressor, or run "
            "filtrun fit with --model evidence, and export that."
        )
    raise TypeError(
        "export_c takes a fitted EvidenceClassifier or EvidenceRegressor, and this is a "
        f"{type(model).__name__}. Open a model file with filtrun.load, and take a search's "
        "best_estimator_."
    )


def _require_prefix(prefix: object) -> None:
    if not isinstance(prefix, str) or not _PREFIX.fullmatch(prefix):
        raise ValueError(
            f"The prefix {prefix!r} is not allowed. Start with a small letter, and use "
            "small letters and digits with single underscores between them, as in 'pump_2'."
        )


def _header_beside(source: Path) -> Path:
    """The header's path, if writing the two files would lose nothing."""
    if source.suffix != ".c":
        raise ValueError(
            f"The source file's name must end in .c, and is {source.name!r}. Use a name such as "
            "model.c, and its header will be model.h."
        )
    header = source.with_suffix(".h")
    if source.resolve() == header.resolve():
        raise ValueError(
            f"{source.name!r} and its header {header.name!r} are links to one file. Remove the "
            "link, or choose another name."
        )
    _require_replaceable(source, "source")
    _require_replaceable(header, "header")
    return header


def _require_replaceable(path: Path, role: str) -> None:
    """Refuse to write over anything but an empty file or an earlier export."""
    if not path.is_file():
        return
    with path.open("rb") as stream:
        beginning = stream.read(len(_SIGNATURE))
    if beginning and beginning != _SIGNATURE.encode():
        raise ValueError(
            f"The {role} would replace {str(path)!r}, which filtrun did not write. Move that "
            "file, or choose another name."
        )


def _template_values(model: Any, rule: EvidenceRule | OrdinalRule, prefix: str) -> dict[str, Any]:
    reading = ReadingTables(rule)
    window = WindowTables(model) if isinstance(model, WindowedPredictor) else None
    values = {
        "c": Writer(),
        "signature": _SIGNATURE,
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "column_names": model.schema_.labels,
        "threat": model.threat_,
        "reading": reading,
        "window": window,
        "missing_codes": np.array(model.schema_.missing.numbers),
        "spellings": Spellings.of(model.schema_),
    }
    if isinstance(rule, OrdinalRule):
        ordinal = OrdinalTables(rule, reading, is_windowed=window is not None)
        return values | {"kind": "regressor", "ordinal": ordinal}
    return values | {
        "kind": "classifier",
        "components": ComponentTables.of(rule, reading),
        "class_names": [str(label) for label in model.classes_],
    }


def _rendered(template: str, values: dict[str, Any]) -> Iterator[bytes]:
    """A file in pieces, since a large model's would fill much memory."""
    for piece in _TEMPLATES.get_template(template).generate(values):
        yield piece.encode("ascii")
