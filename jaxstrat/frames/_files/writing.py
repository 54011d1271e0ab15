"""Write a table for people to label. No cell becomes a formula, and no file is lost unasked."""

import io
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable
from datetime import date, time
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
# What XML would refuse or change, and an underscore that would be read as the start of an escape.
_TO_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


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
    try:
        content = WRITERS[path.suffix.lower()](table)
        _replace(check_destination(path, overwrite).resolve(), content)
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}.") from None


def _replace(path: Path, content: bytes) -> None:
    """Write beside `path`, and take its name only when all is on the disk."""
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _as_text(table: Table, sep: str) -> bytes:
    """The cells of a text file keep their spelling."""
    columns = [_text_cells(_as_saved(table.at(i))) for i in range(len(table.names))]
    frame = pd.concat(columns, axis=1).set_axis(list(map(protected, table.names)), axis=1)
    decimal = "." if table.decimal == sep else table.decimal or ("," if sep == ";" else ".")
    text = frame.to_csv(sep=sep, decimal=decimal, index=False, lineterminator="\r\n")
    # Without its mark, Excel takes UTF-8 for a local encoding.
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace")


def _as_saved(column: Column) -> pd.Series:
    """A text file's own cells, with their spaces and letter case, or else the column's values."""
    text_of, position = column.table.text_of, column.position
    texts = None if text_of is None or position is None else text_of(position)
    return column.series if texts is None else texts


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
        values = column.series
        if column.written is not column:
            kinds = [_CODE] if column.is_measurement else [_CODE, _VERSION]
            if any(kind.fullmatch(text) for kind in kinds for text in column.written.distinct[2]):
                values = column.written.series
        elif pd.api.types.infer_dtype(values) == "string":
            values = _as_saved(column)
        elif column.stored_as_categories and values.cat.categories.dtype == "interval":
            values = values.cat.rename_categories(str)  # as from pd.cut, which no format holds
        return values.infer_objects().reset_index(drop=True)

    columns = [cells(table.at(i)) for i in range(len(table.names))]
    return pd.concat(columns, axis=1).set_axis(table.names, axis=1)


def _as_workbook(table: Table) -> bytes:
    try:
        import openpyxl
        from openpyxl.cell.cell import WriteOnlyCell
    except ImportError:
        raise InputError("Writing xlsx needs openpyxl: pip install openpyxl.") from None
    if len(table) > _MOST_ROWS or len(table.names) > _MOST_COLUMNS:
        raise InputError(
            f"A sheet holds {_MOST_ROWS:,} rows of {_MOST_COLUMNS:,} columns, and {table.name} has "
            "more. Write CSV or Parquet."
        )
    typed = Table(_typed(table))
    columns = [_sheet_values(typed.at(i)) for i in range(len(table.names))]
    rows = [list(map(_sheet_value, table.names)), *zip(*columns, strict=True)]
    for i, row in enumerate(rows):
        for text in (v for v in row if isinstance(v, str) and len(v) > _MOST_CHARACTERS):
            raise InputError(
                f"In {table.row(i - 1) if i else 'the header'}, {quote(text)} is too long for a "
                "sheet. Write CSV or Parquet."
            )
    book, stream = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if not isinstance(value, str | float):
            return value
        spelled = WriteOnlyCell(sheet, str(value))  # openpyxl would round a float to 16 digits
        spelled.data_type = "s" if isinstance(value, str) else "n"
        if isinstance(value, str):
            spelled.quotePrefix = True  # for when it is edited
        return spelled

    for row in rows:
        sheet.append(list(map(cell, row)))
    book.save(stream)
    return stream.getvalue()


def _sheet_values(column: Column) -> list[Any]:
    values = column.series.astype(object) if column.decimals is None else column.decimals
    return list(map(_sheet_value, values))


def _sheet_value(value: Any) -> Any:
    """What a sheet can't hold exactly becomes text."""
    if pd.isna(value) is True:
        return None
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, date | time):
        if getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900:
            return value
    elif isinstance(value, int | float) and abs(value) < _MOST_EXACT:
        return int(value) if isinstance(value, float) and value.is_integer() else value
    return _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", _spelled(value))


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
