"""Reading the model files of earlier formats."""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.models.evidence.stored_arrays import arrays_of_format_1


def upgrade_from_format_1(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """Add what format 2 holds to the contents of a format 1 file, so that its answers stay."""
    description["column_keys"] = None
    description["categories"] = [
        [column, [_rounded(category) for category in categories]]
        for column, categories in description["categories"]
    ]
    description["protect"] = None
    description["threshold"] = 0.0
    description["temperature"] = None
    description["file_form"] = description.pop("notes") or None
    # Format 1 did not count a column's gaps, so one gap has to pass for many.
    tensors["schema.often_missing"] = tensors["schema.gaps"]
    tensors["schema.direction"] = np.zeros(len(tensors["schema.unit"]), np.int8)
    if description["kind"] == "evidence":
        arrays = {name.removeprefix("rule."): array for name, array in tensors.items()}
        categories = {column: len(each) for column, each in description["categories"]}
        added = arrays_of_format_1(arrays, categories, description["budget"])
        tensors |= {f"rule.{name}": array for name, array in added.items()}


def _rounded(category: object) -> object:
    """A long whole number as a float: in format 1 it stood for every number that rounds alike."""
    number = cells.plain_number(cells.literal(category))
    return number if number is not None and abs(number) >= cells.EXACT_WHOLE else category
