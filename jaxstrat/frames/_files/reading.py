"""From a file to a `Table`, or to a data frame for the user."""

import os
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_string_dtype

from jaxstrat._base.errors import InputError
from jaxstrat._input.arrow import is_arrow_column, is_arrow_table, refuse_lazy
from jaxstrat.frames._files.arrow import as_pandas
from jaxstrat.frames._files.delimited import is_separator, read_delimited
from jaxstrat.frames._files.formats import read_bytes
from jaxstrat.frames._files.json import read_json
from jaxstrat.frames._files.limits import within_memory
from jaxstrat.frames._files.parquet import read_parquet
from jaxstrat.frames._files.stata import is_unicode, read_stata
from jaxstrat.frames._files.totals import check_for_totals
from jaxstrat.frames._files.workbook import read_workbook
from jaxstrat.frames._table.messages import listing, quote, tell
from jaxstrat.frames._table.table import Column, Table
from jaxstrat.frames._table.text import CODE


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a file as `fit_formula` does. Each option is found if None.

    It may be CSV, TSV, JSON Lines, JSON, Stata, Parquet or xlsx, and may be packed with gzip.
    Codes such as 011 stay text. So does, with a warning, a column of numbers that holds a stray
    word, a decimal mark in doubt or one number in two spellings. `attrs["notes"]` tells how the
    file was read.

    Args:
        path: The file. Its content tells the format, whatever its name.
        sep: The character between the columns of a text file.
        decimal: The decimal mark, "." or ",".
        encoding: The encoding of a text file or an old Stata file, such as "cp1250".
        header_row: The row of column names, counting from 1.
        sheet: The name of a workbook's sheet.
    """
    table = read_file(path, sep, decimal, encoding, header_row, sheet)
    table.notes.caveats += [problem for i, problem in table.unreadable.items() if table.names[i]]
    table.notes.caveats += [*table.lost_orders.values(), *table.caveats.values()]
    with within_memory(table.name):
        frame = as_data_frame(table)
    frame.attrs["notes"] = list(tell([table.notes]))
    return frame


def as_data_frame(table: Table) -> pd.DataFrame:
    columns = map(table.at, range(len(table.names)))
    return pd.concat(map(_for_frame, columns), axis=1).set_axis(table.names, axis=1)


def _for_frame(column: Column) -> pd.Series:
    """The column as numbers if that loses nothing, or else without spaces around its text."""
    table = column.table
    series = column.written.series.reset_index(drop=True)
    is_measurement = column.written is not column and column.is_measurement
    if is_measurement and not series.str.strip().str.fullmatch(CODE.pattern).any():
        return column.series.reset_index(drop=True)
    if not (table.header_row and is_string_dtype(series.dtype)):  # the file declares types
        return series.infer_objects()
    words = column.written.words()
    if words and column.looks_numeric() and not any(map(CODE.fullmatch, words)):
        try:
            numbers = column.series if column.stored_as_numbers else pd.Series(column.numbers())
        except InputError as error:
            problem = str(error)
        else:
            if column.is_measurement or not column.spelling.twins:
                return numbers.reset_index(drop=True)
            spellings = listing(column.spelling.twins[0])
            problem = f"Column {quote(column.name)} spells a number in two ways, as {spellings}."
        table.notes.caveats.append(f"{problem} The column was left as text.")
    return series.map(lambda value: value.strip() or None if isinstance(value, str) else value)


def load(data: Any, name: str) -> Table:
    """`data` as a table with at least one row. Messages call a data frame by `name`."""
    refuse_lazy(data, name)
    if isinstance(data, Table):
        table = data
    elif isinstance(data, str | os.PathLike):
        table = read_file(data)
    elif isinstance(data, pd.DataFrame):
        table = Table(data, name)
    elif is_arrow_table(data):
        table = Table(as_pandas(data, name), name)
    elif isinstance(data, Mapping):
        columns = {
            k: as_pandas(v, name).array if is_arrow_column(v) else v for k, v in data.items()
        }
        try:
            table = Table(pd.DataFrame(columns), name)
        except ValueError as error:
            raise InputError(f"The columns of {name} don't make a table: {error}.") from None
    else:
        raise InputError(
            f"Expected a pandas, polars or Arrow table, a dict of columns or a file's path as "
            f"{name}, but got a {type(data).__name__}. Convert it to one of those."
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
    """Read a file in the format that its content shows, whatever its name."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected a file's path, but got a {type(path).__name__}.")
    if sep is not None and not is_separator(sep):
        raise InputError(f"`sep` must be one character, such as ';' or a tab, not {sep!r}.")
    if decimal not in (None, ".", ","):
        raise InputError(f"`decimal` must be '.' or ',', not {decimal!r}.")
    if not (header_row is None or (isinstance(header_row, Integral) and header_row >= 1)):
        raise InputError(f"`header_row` must be a row's number, from 1, not {header_row!r}.")
    name = Path(path).name
    with within_memory(name):
        table = _read(*read_bytes(path, name), name, sep, decimal, encoding, header_row, sheet)
        check_for_totals(table)
    return table


def _read(
    raw: bytes,
    kind: str,
    name: str,
    sep: str | None,
    decimal: str | None,
    encoding: str | None,
    header_row: int | None,
    sheet: str | None,
) -> Table:
    if sheet is not None and kind != "xlsx":
        raise InputError(f"{name} is not an xlsx workbook, so it has no sheets. Drop `sheet`.")
    if header_row is not None and kind not in ("text", "xlsx"):
        raise InputError(f"{name} is a {kind} file, which names its columns. Drop `header_row`.")
    if kind == "Parquet":
        table = read_parquet(raw, name, decimal)
    elif kind == "xlsx":
        table = read_workbook(raw, name, decimal, header_row, sheet)
    elif kind == "Stata":
        table = read_stata(raw, name, decimal, encoding)
    elif kind == "JSON":
        table = read_json(raw, name, decimal, encoding)
    else:
        table = read_delimited(raw, name, sep, decimal, encoding, header_row)
    # These are not refused, since the command gives them to each of its files.
    if sep is not None and kind != "text":
        table.notes.remarks.append(f"`sep` was not used for the {kind} file {name}.")
    if encoding is not None and (kind in ("Parquet", "xlsx") or is_unicode(raw)):
        table.notes.remarks.append(f"`encoding` was not used for the {kind} file {name}.")
    return table
