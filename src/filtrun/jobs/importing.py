"""Importing the user's own model, which a command names as `module:name`."""

import importlib
import inspect
import re
import sys
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

_ADDRESS = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<name>[A-Za-z_][\w.]*)")


@dataclass(frozen=True)
class Imported:
    """A model, the `module:name` that it was asked for by, and the file that defines it."""

    model: Any
    address: str
    file: Path | None


def is_address(text: str) -> bool:
    """Whether text has the form `module:name` or `path.py:name`, and names no file."""
    return _ADDRESS.fullmatch(text) is not None and not Path(text).exists()


def import_model(address: str) -> Imported:
    """Run the user's module, and take a model from it.

    The name is that of a fitted model, of a function from rows to labels, or of a function without
    arguments that returns one of those. The module is looked for in the current folder first.
    """
    parts = _ADDRESS.fullmatch(address)
    if parts is None:
        raise ValueError(f"{address!r} is not module:name, such as detector:model.")
    module_name = parts["module"]
    folder = Path.cwd()
    if module_name.endswith(".py"):
        folder = Path(module_name).resolve().parent
        module_name = Path(module_name).stem
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(module_name)
        model = attrgetter(parts["name"])(module)
        if _is_factory(model):
            model = model()
    except (Exception, SystemExit) as error:  # The user's code may fail in any way.
        raise ValueError(f"{address} cannot be loaded. {type(error).__name__}: {error}") from error
    if inspect.ismethod(model) and model.__name__ == "predict":
        model = model.__self__
    if inspect.isclass(model) or not callable(getattr(model, "predict", model)):
        raise ValueError(
            f"{address} is a {type(model).__name__}. Name a fitted model with a predict method, or "
            "a function from rows to labels."
        )
    file = getattr(module, "__file__", None)
    return Imported(model, address, None if file is None else Path(file))


def _is_factory(thing: Any) -> bool:
    """Whether something is a function that can be called without arguments."""
    if hasattr(thing, "predict") or not callable(thing):
        return False
    parameters = inspect.signature(thing).parameters.values()
    return all(parameter.default is not parameter.empty for parameter in parameters)
