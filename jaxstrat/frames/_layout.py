"""Where the table lies in a sheet or text file, below any title and above any total."""

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._messages import Notes, plural, quote
from jaxstrat.frames._text import label

TOP_ROWS = 1000  # the header is looked for among this many

_SPACES = "[\\s\u00a0\u3000\u200b\ufeff]*"
_TOTALS = {"total", "totals", "grand total", "sum", "average", "summe", "gesamt"}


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
    least = min(2, max(map(len, body)))
    width = int(np.median([len(row) for row in rows if any(row)]))
    for position, (row, columns) in enumerate(zip(rows, filled, strict=True)):
        is_comment = len(row) < width and "".join(row).startswith("#")
        if needed <= columns and len(columns) >= least and not is_comment:
            return position
    return filled.index(body[0])


def rows_of_data(body: pd.DataFrame, header: list[str], header_row: int, name: str) -> pd.DataFrame:
    """`body` under its header, without its blank rows, and numbered as a spreadsheet shows it."""
    numbers = pd.RangeIndex(header_row + 1, header_row + 1 + len(body))
    frame = blank = body.set_axis(header, axis=1).set_axis(numbers)
    for i in np.argsort([dtype.kind not in "iuf" for dtype in frame.dtypes]):  # cheap ones first
        values = blank.iloc[:, i]
        spaces = values.dtype.kind not in "iuf" and values.astype(str).str.fullmatch(_SPACES)
        blank = blank[values.isna() | spaces]
    frame = frame.drop(index=blank.index) if len(blank) else frame
    if len(frame):
        last = frame.iloc[-1]
        i = int(np.argmax(last.notna()))
        is_total = label(last.iloc[i]).lower().rstrip(":") in _TOTALS
        if is_total and (frame.iloc[:, i] == last.iloc[i]).sum() == 1:
            raise InputError(
                f"The last row, row {last.name} of {name}, starts with {quote(last.iloc[i])} and "
                "looks like a total. Delete it or, if it is data, move it up."
            )
    return frame
