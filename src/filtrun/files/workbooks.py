"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
import zlib

import fastexcel
import polars as pl
import pyarrow as pa

from filtrun.files.read_options import ReadOptions
from filtrun.files.sources import TITLE_ROWS, Row, Source, Wanted, numbered
from filtrun.phrases import listed

# The library gives up a whole sheet for an error that it does not know, such as #SPILL!, and for
# a date millions of years ago. Such cells are retyped, as text and as a plain number.
_FAR_BELOW_ZERO = rb"-(?:\d{11}|[\d.]+[eE][+\d]|(?i:inf))"
_TROUBLE = re.compile(rb"<v>(?:#|%s)" % _FAR_BELOW_ZERO)
_ERROR_TYPE = re.compile(rb'(<c\s[^<>]*)\bt="e"')
_DATE_STYLE = re.compile(rb'\ss="\d+"(?=[^<>]*>(?:<f[^<]*(?:</f>)?)?<v>%s)' % _FAR_BELOW_ZERO)
_DAMAGE = (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error)


def open_workbook(data: bytes, name: str, wanted: Wanted, options: ReadOptions) -> Source:
    """The sheet that was asked for, or else the first that has the wanted columns."""
    try:
        book = fastexcel.read_excel(_retyped(data))
        sheets = _sheets(book.sheet_names, options.sheet, name)
        if options.no_header:
            sheet = sheets[0]
            rows = _from_column_a(_cells(book, sheet), book.load_sheet(sheet, header_row=None))
            columns = numbered(rows.width)
        else:
            sheet, columns, rows = _under_header(book, sheets, wanted, name)
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{name} is not a workbook, or is damaged: {cause}") from None
    except BaseException as error:
        # Each library in Rust has a class of this name, and fastexcel's cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        raise ValueError(
            f"{name} has a cell that cannot be read, such as a date that no calendar has. "
            "Save the sheet as CSV."
        ) from None
    table = pa.table([each.to_arrow().cast(pa.string()) for each in rows], numbered(rows.width))
    source = Source(name, columns, iter(table.to_batches()), exact_width=False)
    if len(sheets) > 1:
        source.name = f"{name} (sheet {sheet!r}; --sheet chooses another)"
        source.remarks.append(f"Read the sheet {sheet!r}. --sheet chooses another.")
    return source


def _retyped(data: bytes) -> bytes:
    """A workbook without the cells that stop the library."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as book:
        sheets = [part for part in book.namelist() if part.startswith("xl/worksheets/")]
        troubled = {part for part in sheets if _TROUBLE.search(book.read(part))}
        if not troubled:
            return data
        with zipfile.ZipFile(stream := io.BytesIO(), "w") as copy:
            for part in book.namelist():
                content = book.read(part)
                if part in troubled:
                    content = _DATE_STYLE.sub(b"", _ERROR_TYPE.sub(rb'\1t="str"', content))
                copy.writestr(part, content)
    return stream.getvalue()


def _sheets(names: list[str], asked: str | None, source: str) -> list[str]:
    if asked is None:
        return names
    by_number = dict(zip(numbered(len(names)), names, strict=True))
    by_name = {sheet.strip().casefold(): sheet for sheet in names}
    found = (by_number | by_name).get(asked.strip().casefold())
    if found is None:
        raise ValueError(f"{source} has no sheet {asked!r}. It has {listed(names)}.")
    return [found]


def _under_header(
    book: fastexcel.ExcelReader, sheets: list[str], wanted: Wanted, source: str
) -> tuple[str, list[str], pl.DataFrame]:
    """The first sheet that has the header, its columns, and the rows under that."""
    tops: list[list[Row]] = []
    for sheet in sheets:
        cells = _cells(book, sheet)
        tops.append(list(cells.head(TITLE_ROWS).fill_null("").iter_rows()))
        if (place := wanted.header_among(tops[-1])) is not None:
            return sheet, wanted.columns(tops[-1][place]), cells.slice(place + 1)
    raise wanted.no_header(tops, source)


def _cells(book: fastexcel.ExcelReader, sheet: str) -> pl.DataFrame:
    """Every cell as text, so that none can change the type of its column."""
    text = book.load_sheet(sheet, header_row=None, dtypes="string").to_polars()
    # The library rounds a number when it gives text, so the digits come from a second reading.
    numbers = book.load_sheet(sheet, header_row=None, dtypes="float").to_polars()
    columns = []
    for typed, number in zip(text, numbers, strict=True):
        rounded = (typed.cast(pl.Float64, strict=False) != number).fill_null(False)
        columns.append(number.cast(pl.String).zip_with(rounded, typed).replace("", None))
    return pl.DataFrame(columns)


def _from_column_a(rows: pl.DataFrame, sheet: fastexcel.ExcelSheet) -> pl.DataFrame:
    """The rows with the empty columns before them, so that a dead sensor shifts no other."""
    skipped = min((column.absolute_index for column in sheet.selected_columns), default=0)
    return rows.select(*(pl.lit(None, pl.String).alias(n) for n in numbered(skipped)), pl.all())
