"""Where the table lies in a sheet or text file, below any title and any rows of description."""

from itertools import zip_longest

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._table.messages import Notes, listing, plural
from jaxstrat.frames._table.text import MISSING, decimal_marks

TOP_ROWS = 1000  # the header is looked for among this many

_SPACES = "[\\s\u00a0\u3000\u200b\ufeff]*"
_MOST_DESCRIPTIONS = 5


def find_header(rows: list[list[str]], name: str, header_row: int | None, notes: Notes) -> int:
    """The position of the row of column names."""
    if not any(map(any, rows)):
        raise InputError(f"{name} is empty. It needs a row of column names, then the data.")
    position = _first_full_row(rows) if header_row is None else header_row - 1
    if not (0 <= position < len(rows) and any(rows[position])):
        raise InputError(f"Row {header_row} of {name} has no column names: check `header_row`.")
    if any(map(any, rows[:position])):
        notes.remarks.append(f"Skipped {plural(position, 'row')} above the column names in {name}.")
    return position


def _first_full_row(rows: list[list[str]]) -> int:
    """The position of the first row that names every column that is mostly filled."""
    filled = [{i for i, text in enumerate(row) if text} for row in rows]
    body = [columns for columns in filled if columns]
    counts = np.bincount([i for columns in body for i in columns])
    # R and pandas write their row names under an empty heading.
    needed = set(np.flatnonzero(2 * counts > len(body))) - {0}
    width = int(np.median([len(row) for row in rows if any(row)]))
    least = min(2, width, max(map(len, body)))
    for position, (row, columns) in enumerate(zip(rows, filled, strict=True)):
        is_comment = len(row) < width and "".join(row).startswith("#")
        if needed <= columns and len(columns) >= least and not is_comment:
            return position
    return filled.index(body[0])


def count_descriptions(rows: list[list[str]], first: int, name: str, notes: Notes) -> int:
    """How many of the rows below the header hold questions or units, as in a survey's export.

    Such a row has nothing in common with the rows further down: no number among their numbers, and
    none of their levels. It has other text in two or more of those columns. `first` is its number.
    """
    below = [row for row in rows[_MOST_DESCRIPTIONS:] if any(row)]
    if len(below) < _MOST_DESCRIPTIONS:
        return 0
    columns = [
        [text for text in texts if _is_held(text)] for texts in zip_longest(*below, fillvalue="")
    ]
    count = 0
    examples: list[str] = []
    for position, row in enumerate(rows[:_MOST_DESCRIPTIONS]):
        held = [(text, texts) for text, texts in zip(row, columns, strict=False) if _is_held(text)]
        verdicts = [(text, _belongs(text, texts)) for text, texts in held]
        odd = [text for text, belongs in verdicts if belongs is False]
        if any(row) and (len(odd) < 2 or any(belongs for _, belongs in verdicts)):
            break
        if odd:
            count, examples = position + 1, [*examples, odd[0]]
    if count:
        which = f"Rows {first} to {first + count - 1}" if count > 1 else f"Row {first}"
        notes.caveats.append(
            f"{which} of {name} seemed to describe the columns ({listing(examples)}), and not to "
            "hold data, and so went unused. Delete such rows or, if they are data, move them down."
        )
    return count


def _is_held(text: str) -> bool:
    return bool(text) and text.lower() not in MISSING


def _belongs(text: str, column: list[str]) -> bool | None:
    """Whether `text` is of a kind with a column's values. None if that can't be told."""
    if 2 * sum(bool(decimal_marks(value)) for value in column) > len(column):
        return bool(decimal_marks(text)) or text in column
    if text.lower() in map(str.lower, column):
        return True
    # A rare level can come first, but is seldom longer than all the others, as a question is.
    has_levels = column and 2 * len(set(column)) <= len(column)
    return False if has_levels and len(text) > max(map(len, column)) else None


def rows_of_data(body: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """`body` under its header, with the types that its columns have without its blank rows."""
    frame = blank = body.set_axis(header, axis=1)
    for i in np.argsort([dtype.kind not in "iuf" for dtype in frame.dtypes]):  # cheap ones first
        values = blank.iloc[:, i]
        spaces = values.dtype.kind not in "iuf" and values.astype(str).str.fullmatch(_SPACES)
        blank = blank[values.isna() | spaces]
        if not len(blank):
            return frame.infer_objects()
    return frame.drop(index=blank.index).infer_objects()
