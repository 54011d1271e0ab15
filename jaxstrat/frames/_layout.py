"""Where the table lies in a sheet or text file, below any title and above any total."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._messages import Notes, plural, quote
from jaxstrat.frames._table import Table
from jaxstrat.frames._text import label

SAMPLE_ROWS = 1000  # the layout is judged on this many rows at the top

_TOTALS = {"total", "totals", "grand total", "sum", "average", "summe", "gesamt"}


def find_header(rows: Sequence[Sequence[str]], name: str, header_row: int | None) -> int:
    """The position of the first row that names every column that is mostly filled."""
    filled = [{i for i, cell in enumerate(row) if cell} for row in rows]
    body = [cells for cells in filled if cells]
    if not body:
        raise InputError(f"{name} is empty. It needs a row of column names, then the data.")
    if header_row is not None:
        if not (1 <= header_row <= len(rows) and filled[header_row - 1]):
            raise InputError(f"Row {header_row} of {name} has no column names: check --header-row.")
        return header_row - 1
    counts = np.bincount([i for cells in body for i in cells])
    # R and pandas write their row names under an empty heading.
    needed = set(np.flatnonzero(2 * counts > len(body))) - {0}
    least = min(2, max(map(len, body)))
    width = int(np.median([len(row) for row in rows if any(row)]))
    for position, (row, cells) in enumerate(zip(rows, filled, strict=True)):
        is_comment = len(row) < width and "".join(row).startswith("#")
        if needed <= cells and len(cells) >= least and not is_comment:
            return position
    return filled.index(body[0])


def as_table(
    body: pd.DataFrame,
    top: Sequence[Sequence[str]],
    name: str,
    notes: Notes,
    decimal: str | None,
) -> Table:
    """The table whose cells are `body`, and whose header is the last row of `top`.

    Rows are numbered as a spreadsheet shows them. Only rows with nothing in them are left out.
    """
    header = [*top[-1], *[""] * body.shape[1]][: body.shape[1]]
    frame = body.set_axis(header, axis=1).set_axis(body.index + len(top) + 1)
    blank = np.arange(len(frame))
    for i in np.argsort([dtype.kind not in "iuf" for dtype in frame.dtypes]):  # cheap ones first
        cells = frame.iloc[blank, i]
        empty = cells.isna().to_numpy()
        if cells.dtype.kind not in "iuf":
            empty = empty | np.array([not label(cell) for cell in cells], dtype=bool)
        blank = blank[empty]
    if len(blank):
        frame = frame.drop(index=frame.index[blank])
    if any(map(any, top[:-1])):
        above = plural(len(top) - 1, "row")
        notes.remarks.append(f"Skipped {above} above the column names in {name}.")
    hint = f" They were read from row {len(top)}; --header-row and --sep can change that."
    table = Table(frame, name, decimal, from_file=True, hint=hint, notes=notes)
    _refuse_total(table)
    return table


def _refuse_total(table: Table) -> None:
    if len(table) == 0:
        return
    last = table.frame.iloc[-1]
    i = int(np.argmax(last.notna()))
    is_total = label(last.iloc[i]).lower().rstrip(":") in _TOTALS
    if is_total and (table.frame.iloc[:, i] == last.iloc[i]).sum() == 1:
        raise InputError(
            f"The last row, {table.row(len(table) - 1)}, starts with {quote(last.iloc[i])} and "
            "looks like a total. Delete it or, if it is data, move it up."
        )
