"""JSON Lines, and JSON that holds one table."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._files.encoding import as_utf8
from jaxstrat.frames._files.limits import check_shape
from jaxstrat.frames._table.messages import Notes, listing, quote
from jaxstrat.frames._table.table import Table

_NOT_SPACE = re.compile(r"\S")
_TWICE = object()  # the value of a key to which one object gives different values
_LAYOUTS = "Save it as a list of objects, or with an object on each line: one for each row."


def read_json(raw: bytes, name: str, decimal: str | None, encoding: str | None) -> Table:
    """The rows of JSON Lines are numbered by their lines, and any others from 1."""
    notes = Notes()
    rows, lines = _decode(as_utf8(raw, name, encoding, notes).decode(), name)
    numbers: Sequence[int] = lines
    if len(rows) == 1:
        rows = _rows_in(rows[0], name, notes)
        numbers = range(1, len(rows) + 1)
    for number, row in zip(numbers, rows, strict=True):
        if not isinstance(row, dict):
            raise InputError(f"Row {number} of {name} is {quote(row)}, not an object. {_LAYOUTS}")
    keys = _keys(rows)
    _check_shape(len(rows), len(keys), name)
    columns, unreadable = {}, {}
    for position, key in enumerate(keys):
        cells = [row.get(key) for row in rows]
        if _TWICE in cells:
            unreadable[position] = (
                f"Row {numbers[cells.index(_TWICE)]} of {name} gives {quote(key)} two different "
                "values. Delete or rename one."
            )
        columns[position] = _typed(list(map(_cell, cells)))
    titles = [_cell(key) or "" for key in keys]
    frame = pd.DataFrame(columns).set_axis(titles, axis=1).set_axis(pd.Index(numbers))
    return Table(frame, name, decimal, "file", notes=notes, unreadable=unreadable)


def _decode(text: str, name: str) -> tuple[list[Any], list[int]]:
    """The values that follow one another in `text`, and the line on which each starts."""
    # Not pandas.read_json, which rounds long integers beside a null, and names no broken line.
    decode = json.JSONDecoder(object_pairs_hook=_object).raw_decode
    values, lines, line, start, end = [], [], 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"The JSON that starts on line {line} of {name} is broken or cut off "
                f"({error.msg}: line {error.lineno}, character {error.colno}). Correct it."
            ) from None
        except (RecursionError, ValueError):
            raise InputError(
                f"The JSON that starts on line {line} of {name} is nested too deeply, or has a "
                "number with thousands of digits. Delete that value, or make it text."
            ) from None
        values.append(value)
        lines.append(line)
    return values, lines


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        found |= {key: _TWICE for key, value in pairs if value not in [found[key]]}
    return found


def _rows_in(document: Any, name: str, notes: Notes) -> list[Any]:
    """The rows of a file that is a single value: a list of rows, or an object in some layout."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    tables = [key for key, value in lists.items() if value and isinstance(value[0], dict)]
    is_rectangle = lists == document and len(set(map(len, lists.values()))) == 1
    if {"columns", "data"} <= lists.keys() <= {"columns", "data", "index"} and not tables:
        return _named(lists["columns"], lists["data"], name)  # pandas' orient="split"
    if is_rectangle and len(tables) < len(lists):
        return _named(list(lists), list(zip(*lists.values(), strict=True)), name)
    if len(tables) > 1:
        raise InputError(f"{name} has tables under {listing(tables)}. Save one of them alone.")
    if tables:
        notes.remarks.append(f"The rows of {name} are those under {quote(tables[0])}.")
        return lists[tables[0]]
    if lists and lists == document:
        sizes = ", ".join(f"{size:,}" for size in sorted(set(map(len, lists.values())))[:6])
        raise InputError(f"The columns of {name} differ in length ({sizes}). Fill gaps with null.")
    if not all(isinstance(value, dict) for value in document.values()):
        return [document]
    # pandas' default is {column: {row number: value}}. Other inner keys may as well be columns.
    index = _keys(document.values())
    if not all(map(str.isdigit, index)):
        raise InputError(f"The keys of {name} may stand for rows or for columns. {_LAYOUTS}")
    _check_shape(len(index), len(document), name)
    return [{key: column.get(i) for key, column in document.items()} for i in index]


def _named(titles: list[Any], rows: list[Any], name: str) -> list[dict[str, Any]]:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list | tuple) or len(row) != len(titles):
            raise InputError(f"Row {number} of {name} lacks one value for each column. {_LAYOUTS}")
    return [_object(list(zip(map(str, titles), row, strict=True))) for row in rows]


def _keys(objects: Iterable[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(objects)))


def _check_shape(rows: int, columns: int, name: str) -> None:
    if not rows * columns:
        raise InputError(f"There are no rows of data in {name}.")
    check_shape(rows, columns, "JSON", name)  # an absent key takes no room in the file


def _cell(value: Any) -> Any:
    """None for an empty cell. Half of an emoji, which no text may hold, becomes its escape."""
    if type(value) is str:
        return value.encode(errors="backslashreplace").decode() or None
    return None if value is _TWICE or value != value else value


def _typed(cells: list[Any]) -> pd.Series:
    """The cells under the type that they share. Integers that it would round become text."""
    kinds = set(map(type, cells))
    has_gaps, kinds = type(None) in kinds, kinds - {type(None)}
    largest = max((abs(cell) for cell in cells if type(cell) is int), default=0)
    if kinds == {bool}:
        return pd.Series(cells, dtype="boolean" if has_gaps else bool)
    if kinds == {int} and largest < 2**63:
        return pd.Series(cells, dtype="Int64" if has_gaps else "int64")
    if kinds <= {int, float} and largest <= 2**53:
        return pd.Series(cells, dtype=float)
    if kinds <= {int, float}:
        cells = [None if cell is None else str(cell) for cell in cells]
    return pd.Series(cells, dtype=object)
