"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator

import fastexcel
import polars as pl

from filtrun.files.headers import TITLE_ROWS, Wanted, numbered
from filtrun.files.read_options import ReadOptions
from filtrun.files.row_blocks import FrameBlock, Source
from filtrun.phrases import listed


def open_workbook(data: bytes, name: str, wanted: Wanted, options: ReadOptions) -> Source:
    """The sheet that was asked for, or else the first that has the wanted columns."""
    try:
        book = fastexcel.read_excel(data)
        sheets = _sheets(book.sheet_names, options.sheet, name)
        if options.no_header:
            sheet, cells, start = sheets[0], _cells(book, sheets[0]), 0
        else:
            tops = (_first_rows(book, each) for each in sheets)
            columns, (sheet, cells, start) = wanted.header(tops, name)
    except (fastexcel.FastExcelError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{name} is not a workbook, or is damaged: {cause}") from None
    rows = _exact(book, sheet, cells).slice(start)
    if options.no_header:
        rows = _from_column_a(rows, book.load_sheet(sheet, header_row=None, n_rows=1))
        columns = numbered(rows.width)
    filled = rows.select(pl.any_horizontal(pl.lit(False), pl.all() != "")).to_series().arg_true()
    blocks = [FrameBlock(rows.head(filled[-1] + 1))] if len(filled) else []
    several = len(book.sheet_names) > 1 and options.sheet is None
    remarks = [f"Read the sheet {sheet!r}. --sheet chooses another."] if several else []
    return Source(name, columns, iter(blocks), remarks=remarks, exact_width=False)


def _sheets(names: list[str], asked: str | None, name: str) -> list[str]:
    if asked is None:
        return names
    by_name = {sheet.strip().casefold(): sheet for sheet in names}
    known = dict(zip(numbered(len(names)), names, strict=True)) | by_name
    if (found := known.get(asked.strip().casefold())) is None:
        raise ValueError(f"{name} has no sheet {asked!r}. It has {listed(names)}.")
    return [found]


def _first_rows(
    book: fastexcel.ExcelReader, sheet: str
) -> Iterator[tuple[list[str], tuple[str, pl.DataFrame, int]]]:
    cells = _cells(book, sheet)
    for place, row in enumerate(cells.head(TITLE_ROWS).iter_rows()):
        yield [cell or "" for cell in row], (sheet, cells, place + 1)


def _cells(book: fastexcel.ExcelReader, sheet: str) -> pl.DataFrame:
    """Every cell as text, so that none can change the type of its column."""
    return book.load_sheet(sheet, header_row=None, dtypes="string").to_polars()


def _from_column_a(rows: pl.DataFrame, sheet: fastexcel.ExcelSheet) -> pl.DataFrame:
    """The rows with the empty columns before them, so that a dead sensor shifts no other."""
    skipped = min((column.absolute_index for column in sheet.selected_columns), default=0)
    return rows.select(*(pl.lit(None, pl.String).alias(n) for n in numbered(skipped)), pl.all())


def _exact(book: fastexcel.ExcelReader, sheet: str, cells: pl.DataFrame) -> pl.DataFrame:
    """The cells with every digit of their numbers, which the library rounds when it gives text."""
    numbers = book.load_sheet(sheet, header_row=None, dtypes="float").to_polars()
    return pl.DataFrame(
        number.cast(pl.String).zip_with(
            (text.cast(pl.Float64, strict=False) != number).fill_null(False), text
        )
        for text, number in zip(cells, numbers, strict=True)
    )
