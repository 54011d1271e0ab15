"""From a path or a data frame to a `Table`."""

import io
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._delimited import read_delimited
from jaxstrat.frames._layout import SAMPLE_ROWS, as_table, find_header
from jaxstrat.frames._messages import Notes, listing, quote
from jaxstrat.frames._table import Table
from jaxstrat.frames._text import label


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
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
) -> Table:
    """Read delimited text, Parquet or xlsx. The content tells which, whatever the file's name."""
    name = Path(path).name
    try:
        raw = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Can't read {os.fspath(path)}: {error.strerror}.") from None
    if raw.startswith(b"PAR1") and b"\0" in raw:
        return _read_parquet(raw, name, decimal)
    if raw.startswith(b"PK\x03\x04"):
        return _read_workbook(raw, name, decimal, header_row, sheet)
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or encrypted Excel file. Save it as xlsx or CSV.")
    if sheet is not None:
        raise InputError(f"{name} is not an xlsx workbook, so it has no sheets. Drop --sheet.")
    return read_delimited(
        raw, name, sep=sep, decimal=decimal, encoding=encoding, header_row=header_row
    )


def _read_parquet(raw: bytes, name: str, decimal: str | None) -> Table:
    try:
        # Nullable types keep long integer identifiers exact beside an empty cell.
        frame = pd.read_parquet(io.BytesIO(raw), dtype_backend="numpy_nullable")
    except ImportError:
        raise InputError(f"Reading {name} needs pyarrow: pip install pyarrow") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{name} is not a whole Parquet file: {label(error)}") from None
    if any(level is not None and level not in frame for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    return Table(frame, name, decimal, from_file=True)


def _read_workbook(
    raw: bytes, name: str, decimal: str | None, header_row: int | None, sheet: str | None
) -> Table:
    sheets = _sheets(raw, name)
    notes = Notes()
    if sheet is None:
        # A sheet of notes has one column. Between two tables, only the user can choose.
        tables = [
            title for title, rows in sheets.items() if (rows.notna().sum(axis=1) > 1).sum() > 1
        ]
        if len(tables) > 1:
            raise InputError(f"{name} has tables on sheets {listing(tables)}. Choose by --sheet.")
        sheet = (tables or list(sheets))[0]
    elif sheet not in sheets:
        raise InputError(f"{name} has no sheet {quote(sheet)}. Its sheets are {listing(sheets)}.")
    cells = sheets[sheet]
    sample = cells.head(SAMPLE_ROWS + (header_row or 0)).to_numpy()
    rows = [["" if pd.isna(cell) else label(cell) for cell in row] for row in sample]
    top = rows[: find_header(rows, name, header_row) + 1]
    body = cells.iloc[len(top) :].reset_index(drop=True).infer_objects()
    return as_table(body, top, name, notes, decimal)


def _sheets(raw: bytes, name: str) -> dict[str, pd.DataFrame]:
    # Not pandas.read_excel, which turns an error such as #DIV/0! into an empty cell.
    try:
        import openpyxl
    except ImportError:
        raise InputError(f"Reading {name} needs openpyxl: pip install openpyxl") from None
    sheets = {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which hold no values
            book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs record a wrong size
                sheets[sheet.title] = pd.DataFrame(list(sheet.values), dtype=object)
    except Exception as error:  # openpyxl lets the errors of zip and XML libraries through
        raise InputError(f"{name} is not a readable xlsx workbook: {label(error)}") from None
    return sheets
