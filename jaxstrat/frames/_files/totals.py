"""Find a row that totals the others, by its sums, whatever it is called."""

from typing import Any

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._table.messages import quote
from jaxstrat.frames._table.table import Column, Table
from jaxstrat.frames._table.text import decimal_marks, label

_WORDS = {"total", "totals", "grand total", "sum", "average", "summe", "gesamt"}
_FOOTER_ROWS = 3  # a total may have a mean or a count below it
_SUBTOTAL_ROWS = 10_000  # the first subtotal is looked for among this many
# A total may have been made before the values were rounded for the file.
_ROUNDING = 1e-3
# A value that exceeds this many others, and is their sum, is no coincidence. With fewer it may be:
# 0.2, 0.3 and 0.5 are ordinary shares.
_MANY_TERMS = 8
_FEW_TERMS = 3


def check_for_totals(table: Table) -> None:
    """Refuse a total in a sheet or text file. In a table that a program made, warn of one."""
    if table.header_row and len(table):
        _refuse_by_name(table)
    if len(table) <= _FEW_TERMS:
        return
    numbers = {
        column.name: values
        for column in map(table.at, range(len(table.names)))
        if (values := _numbers(column)) is not None
    }
    if found := _at_an_end(table, numbers) or _subtotal(numbers):
        position, name = found
        message = (
            f"In {table.row(position)}, column {quote(name)} holds the sum of other rows, so that "
            "row looks like a total. Delete it or, if it is data, move it to another place."
        )
        if table.header_row:
            raise InputError(message)
        table.notes.caveats.append(message)


def _refuse_by_name(table: Table) -> None:
    last = table.frame.iloc[-1]
    i = int(np.argmax(last.notna()))
    is_total = label(last.iloc[i]).lower().rstrip(":") in _WORDS
    if is_total and (table.frame.iloc[:, i] == last.iloc[i]).sum() == 1:
        raise InputError(
            f"The last row, row {last.name} of {table.name}, starts with {quote(last.iloc[i])} and "
            "looks like a total. Delete it or, if it is data, move it up."
        )


def _numbers(column: Column) -> np.ndarray | None:
    """The values of a column that could have a sum, with NaN for none."""
    if not column.stored_as_numbers:
        ends = column.series.iloc[[0, *range(-_FOOTER_ROWS, 0)]]
        if column.stored_as_categories or not any(decimal_marks(label(v)) for v in ends):
            return None
    try:
        values = column.numbers()
    except InputError:  # which is told if the column is used
        return None
    return np.where(np.isfinite(values), values, np.nan)


def _at_an_end(table: Table, numbers: dict[str, np.ndarray]) -> tuple[int, str] | None:
    """A row at the top or the bottom that is the sum of the rest, and a column that shows it."""
    n = len(table)
    for position in *range(n - _FOOTER_ROWS, n), 0:
        others = slice(position) if position else slice(1, None)
        filled = [name for name, values in numbers.items() if not np.isnan(values[position])]
        sums, shown = [], []
        for name in filled:
            total, terms = numbers[name][position], numbers[name][others]
            if _is_close(np.nansum(terms), total) and not _are_shares(numbers[name]):
                sums.append(name)
                sizes = abs(terms[abs(terms) > 0])
                if len(sizes) >= _MANY_TERMS and _exceeds(total, sizes.max()):
                    return position, name
                if len(sizes) >= _FEW_TERMS and total and total not in terms:
                    shown.append(name)
        if shown and sums == filled and (len(shown) > 1 or _stands_out(table, position)):
            return position, shown[0]
    return None


def _is_close(values: Any, total: Any) -> Any:
    return abs(values - total) <= _ROUNDING * abs(total)


def _exceeds(total: Any, largest: Any) -> Any:
    """Not so in 1, 2, 4, 8 and so on, where each value is about the sum of those before it."""
    return (abs(total) > largest) & (abs(total) != 2 * largest)


def _are_shares(values: np.ndarray) -> bool:
    """Whether they make a whole without a total, as when one stratum is half of the target."""
    return bool(np.isclose(np.nansum(values), [1, 100]).any())


def _stands_out(table: Table, position: int) -> bool:
    """Whether the row alone is empty in some column, or alone has a level that no other shares."""
    for _, series in table.frame.items():
        empty = series.isna()
        if empty.iloc[position] and empty.sum() == 1:
            return True
        if isinstance(series.iloc[position], str):
            alone = ~series.astype(str).duplicated(keep=False)
            if alone.iloc[position] and alone.sum() == 1:
                return True
    return False


def _subtotal(numbers: dict[str, np.ndarray]) -> tuple[int, str] | None:
    """A row that totals those above it. With so many rows to try, it must do so in two columns."""
    shows = {}
    for name, values in numbers.items():
        top = np.nan_to_num(values[:_SUBTOTAL_ROWS])
        above, total = top[:-1], top[1:]
        shows[name] = (
            _is_close(np.cumsum(above), total)
            & (np.cumsum(above != 0) >= _MANY_TERMS)
            & _exceeds(total, np.maximum.accumulate(abs(above)))
        )
    found = pd.DataFrame(shows)
    found = found[found.sum(axis=1) > 1]
    return (found.index[0] + 1, found.iloc[0].idxmax()) if len(found) else None
