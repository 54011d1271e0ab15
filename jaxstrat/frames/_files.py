"""From a file to a `Table`, or to a data frame for the user."""

import io
import os
import warnings
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_string_dtype

from jaxstrat._base.errors import InputError
from jaxstrat.frames._delimited import is_separator, read_delimited
from jaxstrat.frames._layout import TOP_ROWS, find_header, rows_of_data
from jaxstrat.frames._messages import Notes, listing, quote, tell
from jaxstrat.frames._table import Column, Table
from jaxstrat.frames._text import CODE, label


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet or xlsx file as `fit_formula` does. Each option is found if None.

    Codes such as 011 stay text. So does, with a warning, a column of numbers that holds a stray
    word, a decimal mark in doubt or one number in two spellings. `attrs["notes"]` tells how the
    file was read.

    Args:
        path: The file. Its content tells the format, whatever its name.
        sep: The character between the columns of a text file.
        decimal: The decimal mark, "." or ",".
        encoding: A text file's encoding, such as "cp1250" or "shift-jis".
        header_row: The row of column names, counting from 1.
        sheet: The name of a workbook's sheet.
    """
    table = read_file(path, sep, decimal, encoding, header_row, sheet)
    columns = [Column(table, label(name), series) for name, series in table.frame.items()]
    frame = pd.concat(map(_for_frame, columns), axis=1).set_axis(table.names, axis=1)
    frame.attrs["notes"] = list(tell([table.notes]))
    return frame


def _for_frame(column: Column) -> pd.Series:
    """The column as numbers if that loses nothing, or else without spaces around its text."""
    series = column.series.reset_index(drop=True)
    if not (column.table.header_row and is_string_dtype(series.dtype)):  # Parquet declares types
        return series.infer_objects()
    words = column.words()
    if words and column.looks_numeric() and not any(map(CODE.fullmatch, words)):
        try:
            numbers = pd.Series(column.numbers())
        except InputError as error:
            problem = str(error)
        else:
            if numbers.nunique() == len(words):
                return numbers
            problem = f"Column {quote(column.name)} spells a number in two ways, like 1.1 and 1.10."
        column.table.notes.caveats.append(f"{problem} The column was left as text.")
    return series.map(lambda value: value.strip() or None if isinstance(value, str) else value)


def load(data: Any, name: str) -> Table:
    """`data` as a table with at least one row. Messages call a data frame by `name`."""
    if isinstance(data, Table):
        table = data
    elif isinstance(data, str | os.PathLike):
        table = read_file(data)
    elif isinstance(data, pd.DataFrame):
        table = Table(data, name)
    elif isinstance(data, Mapping):
        try:
            table = Table(pd.DataFrame(data), name)
        except ValueError as error:
            raise InputError(f"The columns of {name} don't make a table: {error}.") from None
    else:
        raise InputError(
            f"Expected a pandas DataFrame, a dict of columns or a file's path as {name}, but got "
            f"a {type(data).__name__}. Convert it, for example with its to_pandas()."
        )
    if len(table) == 0:
        raise InputError(f"There are no rows of data in {table.name}.")
    return table


def read_file(
    path: str | os.PathLike[str],
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
) -> Table:
    """Read delimited text, Parquet or xlsx. The content tells which, whatever the file's name."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected a file's path, but got a {type(path).__name__}.")
    if sep is not None and not is_separator(sep):
        raise InputError(f"`sep` must be one character, such as ';' or a tab, not {sep!r}.")
    if decimal not in (None, ".", ","):
        raise InputError(f"`decimal` must be '.' or ',', not {decimal!r}.")
    if not (header_row is None or (isinstance(header_row, Integral) and header_row >= 1)):
        raise InputError(f"`header_row` must be a row's number, from 1, not {header_row!r}.")
    name = Path(path).name
    try:
        raw = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Can't read {os.fspath(path)}: {error.strerror}.") from None
    if raw.startswith(b"PAR1") and b"\0" in raw:
        return Table(_read_parquet(raw, name), name, decimal, "file")
    if raw.startswith(b"PK\x03\x04"):
        notes, grid = Notes(), _choose_sheet(_read_sheets(raw, name), name, sheet)
        top = grid.head(TOP_ROWS + (header_row or 0)).to_numpy()
        rows = [["" if pd.isna(value) else label(value) for value in row] for row in top]
        skipped = find_header(rows, name, header_row, notes) + 1
        frame = rows_of_data(grid.iloc[skipped:].infer_objects(), rows[skipped - 1], skipped, name)
        return Table(frame, name, decimal, "file", skipped, notes)
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or encrypted Excel file. Save it as xlsx or CSV.")
    if sheet is not None:
        raise InputError(f"{name} is not an xlsx workbook, so it has no sheets. Drop `sheet`.")
    return read_delimited(raw, name, sep, decimal, encoding, header_row)


def _read_parquet(raw: bytes, name: str) -> pd.DataFrame:
    try:
        # Nullable types keep long integer identifiers exact beside an empty value.
        frame = pd.read_parquet(io.BytesIO(raw), dtype_backend="numpy_nullable")
    except ImportError:
        raise InputError(f"Reading {name} needs pyarrow: pip install pyarrow") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{name} is not a whole Parquet file: {label(error)}") from None
    if any(level is not None and level not in frame for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _choose_sheet(sheets: dict[str, pd.DataFrame], name: str, sheet: str | None) -> pd.DataFrame:
    if sheet is not None and sheet not in sheets:
        raise InputError(f"{name} has no sheet {quote(sheet)}. Its sheets are {listing(sheets)}.")
    # A sheet of notes has one column. Between two tables, only the user can choose.
    tables = [title for title, rows in sheets.items() if (rows.notna().sum(axis=1) > 1).sum() > 1]
    if sheet is None and len(tables) > 1:
        raise InputError(f"{name} has tables on sheets {listing(tables)}. Choose by `sheet`.")
    return sheets[sheet or (tables or list(sheets))[0]]


def _read_sheets(raw: bytes, name: str) -> dict[str, pd.DataFrame]:
    # Not pandas.read_excel, which turns an error such as #DIV/0! into an empty cell.
    sheets = {}
    try:
        import openpyxl

        with warnings.catch_warnings(action="ignore"):  # about styles, which hold no values
            book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs record a wrong size
                sheets[sheet.title] = pd.DataFrame(list(sheet.values), dtype=object)
    except ImportError:
        raise InputError(f"Reading {name} needs openpyxl: pip install openpyxl") from None
    except Exception as error:  # openpyxl lets the errors of zip and XML libraries through
        raise InputError(f"{name} is not a readable xlsx workbook: {label(error)}") from None
    return sheets
