"""Write a table for people to label. No cell becomes a formula, and no file is lost unasked."""

import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError, warn
from jaxstrat.frames._table.messages import listing, quote
from jaxstrat.frames._table.table import Column, Table
from jaxstrat.frames._table.text import protected

# What a sheet holds: rows under the header, columns, characters in a cell, and whole numbers.
_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS, _MOST_EXACT = 1_048_575, 16_384, 32_767, 10**15
# What a number would not give back: 011, +49151, 12E3 or a long identifier, and the version 1.10.
_CODE, _VERSION = re.compile(r"\+.*|0\d.*|\d+[eE]\d+|-?\d{16,}"), re.compile(r".*[.,]\d+0")


def check_destination(path: str | os.PathLike[str], overwrite: bool) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected a file's path, but got a {type(path).__name__}.")
    path = Path(path).expanduser()
    if path.suffix.lower() not in WRITERS:
        raise InputError(f"The name {quote(path.name)} must end in one of {listing(WRITERS)}.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists already. Choose another name, or give `overwrite`.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} to write {path.name} in.")
    return path


def write_table(table: Table, path: str | os.PathLike[str], overwrite: bool) -> None:
    """The name's ending chooses the format. A file is replaced only by a whole one."""
    path = check_destination(path, overwrite)
    for problem in table.unreadable.values():
        warn(f"{path.name} will lack some cells. {problem}")
    if table.origin == "frame" and any(name is not None for name in table.frame.index.names):
        table = Table(table.frame.reset_index(allow_duplicates=True), table.name)
    content = WRITERS[path.suffix.lower()](table)
    try:
        if not path.exists():
            with path.open("xb") as file:
                file.write(content)
            return
        check_destination(path, overwrite)
        with tempfile.TemporaryDirectory(dir=path.resolve().parent) as folder:
            (new := Path(folder, path.name)).write_bytes(content)
            shutil.copymode(path, new)
            new.replace(path.resolve())
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}.") from None


def _as_text(table: Table, sep: str) -> bytes:
    """The cells of a text file keep their spelling."""
    columns = [_text_cells(table.at(i).written.series) for i in range(len(table.names))]
    frame = pd.concat(columns, axis=1).set_axis(list(map(protected, table.names)), axis=1)
    decimal = "." if table.decimal == sep else table.decimal or ("," if sep == ";" else ".")
    text = frame.to_csv(sep=sep, decimal=decimal, index=False, lineterminator="\r\n")
    # Without its mark, Excel takes UTF-8 for a local encoding.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _text_cells(values: pd.Series) -> pd.Series:
    values = values.reset_index(drop=True)
    if values.dtype.kind == "f":  # a label of 1.0 would differ from the 1 that people type
        known = values.dropna()
        is_whole = ((known % 1 == 0) & (known.abs() < _MOST_EXACT)).all()
        return values.astype("Int64") if is_whole else values
    if values.dtype.kind in "iubmM":
        return values
    return values.astype(object).map(lambda cell: protected(_spelled(cell)), na_action="ignore")


def _spelled(value: Any) -> str:
    if not isinstance(value, list | dict | np.ndarray):
        return str(value)
    return json.dumps(value, default=lambda a: a.tolist() if hasattr(a, "tolist") else str(a))


def _typed(table: Table) -> pd.DataFrame:
    """For a format that has types, in which a text file's codes stay text."""

    def cells(column: Column) -> pd.Series:
        if column.written is not column:
            texts, kinds = (
                column.written.distinct[2],
                [_CODE] + [_VERSION] * (not column.is_measurement),
            )
            column = column.written if any(k.fullmatch(t) for k in kinds for t in texts) else column
        return column.series.infer_objects().reset_index(drop=True)

    columns = [cells(table.at(i)) for i in range(len(table.names))]
    return pd.concat(columns, axis=1).set_axis(table.names, axis=1)


def _as_workbook(table: Table) -> bytes:
    try:
        import openpyxl
        from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    except ImportError:
        raise InputError("Writing xlsx needs openpyxl: pip install openpyxl.") from None
    if len(table) > _MOST_ROWS or len(table.names) > _MOST_COLUMNS:
        raise InputError(
            f"A sheet holds {_MOST_ROWS:,} rows of {_MOST_COLUMNS:,} columns, and {table.name} has "
            "more. Write CSV or Parquet."
        )
    cells = _typed(table).astype(object).to_numpy()
    rows = [table.names, *(list(map(_sheet_value, row)) for row in cells)]
    for i, row in enumerate(rows):
        for text in (value for value in row if isinstance(value, str)):
            if len(text) > _MOST_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
                raise InputError(
                    f"In {table.row(i - 1) if i else 'the header'}, {quote(text)} is too long for "
                    "a sheet, or has a control character. Write CSV or Parquet."
                )
    book, stream = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, value)
        text.data_type, text.quotePrefix = "s", True  # the second, for when it is edited
        return text

    for row in rows:
        sheet.append(list(map(cell, row)))
    book.save(stream)
    return stream.getvalue()


def _sheet_value(value: Any) -> Any:
    """What a sheet can't hold exactly becomes text."""
    if pd.isna(value) is True:
        return None
    if isinstance(value, datetime) and value.tzinfo is None:
        return value
    exact = isinstance(value, int | float) and abs(value) < _MOST_EXACT
    return value if exact else _spelled(value)


def _as_parquet(table: Table) -> bytes:
    try:
        return _typed(table).to_parquet(index=False)
    except ImportError:
        raise InputError("Writing Parquet needs pyarrow: pip install pyarrow.") from None
    except (TypeError, ValueError, NotImplementedError, OverflowError) as error:
        raise InputError(f"Parquet can't hold {table.name} ({error}). Write CSV.") from None


WRITERS: dict[str, Callable[[Table], bytes]] = {
    ".csv": lambda table: _as_text(table, table.sep or ","),
    ".tsv": lambda table: _as_text(table, "\t"),
    ".xlsx": _as_workbook,
    ".parquet": _as_parquet,
}
