"""Arrow data in a form that other libraries read safely. Imported only for Arrow data."""

from typing import Any

import polars as pl
import pyarrow as pa


def polars_frame(table: Any) -> pl.DataFrame:
    """A PyArrow table or record batch as a Polars frame, which mostly shares its memory."""
    for position, kind in enumerate(table.schema.types):
        if not pa.types.is_primitive(kind):
            name = table.schema.field(position).name
            table = table.set_column(position, name, readable(table.column(position)))
    return pl.DataFrame(pl.from_arrow(table, rechunk=False))


def readable(column: Any) -> Any:
    """A column without what would crash its reader: text that is not UTF-8, or a rare type."""
    if pa.types.is_decimal256(column.type):
        return column.cast(pa.string())
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return column.cast(pa.large_binary())
    return column


def cells_of(column: Any) -> list[Any]:
    """The cells of a pandas column that Arrow stores."""
    return list(readable(pa.array(column)).to_pylist())
