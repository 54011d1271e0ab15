"""xlsx workbooks: the sheet that has the table, and the cells that only seem to be empty."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING
from zipfile import ZipFile

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._files.formats import decoding
from jaxstrat.frames._files.layout import TOP_ROWS, count_descriptions, find_header, rows_of_data
from jaxstrat.frames._files.limits import check_bytes, check_shape
from jaxstrat.frames._table.messages import Notes, listing, quote
from jaxstrat.frames._table.table import Table
from jaxstrat.frames._table.text import label

if TYPE_CHECKING:
    from jaxstrat.frames._files.sheets import Sheet, Workbook


def read_workbook(
    raw: bytes, name: str, decimal: str | None, header_row: int | None, title: str | None
) -> Table:
    with decoding(name, "a readable xlsx workbook", "Unpack it if it is a zip, or save it as xlsx"):
        from jaxstrat.frames._files.sheets import Workbook

        archive = ZipFile(io.BytesIO(raw))
        check_bytes(sum(part.file_size for part in archive.infolist()), "xlsx", name)
        book = Workbook(archive)
        sheet = _choose_sheet(book, name, title)
    notes, grid = Notes(), _grid(sheet, name)
    last = min(TOP_ROWS + (header_row or 0), grid.index.max() if len(grid) else 0)
    top = grid.reindex(range(1, last + 1)).to_numpy()
    rows = [["" if pd.isna(value) else label(value) for value in row] for row in top]
    header_row = find_header(rows, name, header_row, notes) + 1
    skipped = header_row + count_descriptions(rows[header_row:], header_row + 1, name, notes)
    frame = rows_of_data(grid.loc[skipped + 1 :], rows[header_row - 1])
    unreadable: dict[int, str] = {}
    for row, column, problem in chain(
        _merged_away(sheet, grid, frame.index),
        _unsaved(sheet, skipped, book.calculates_on_opening),
    ):
        if (position := grid.columns.get_loc(column)) not in unreadable:
            unreadable[position] = f"Cell {_place(row, column)} of {name} {problem}"
    return Table(frame, name, decimal, "file", header_row, notes, unreadable=unreadable)


def _choose_sheet(book: Workbook, name: str, title: str | None) -> Sheet:
    if title is not None and title not in book.parts:
        raise InputError(
            f"{name} has no sheet {quote(title)}. Its sheets are {listing(book.parts)}."
        )
    sheets = {own: book.sheet(own) for own in book.parts if title in (None, own)}
    tables = [own for own, sheet in sheets.items() if len(sheets) == 1 or _has_table(sheet)]
    if len(tables) > 1:
        raise InputError(f"{name} has tables on sheets {listing(tables)}. Choose by `sheet`.")
    return sheets[(tables or list(sheets))[0]]


def _has_table(sheet: Sheet) -> bool:
    """A sheet of notes has one column."""
    widths = Counter(chain.from_iterable(rows for rows, _ in sheet.columns.values()))
    return sum(width > 1 for width in widths.values()) > 1


def _grid(sheet: Sheet, name: str) -> pd.DataFrame:
    """Only the rows and columns that hold something, so that a stray cell costs nothing."""
    columns = dict(sorted(sheet.columns.items()))
    numbers = np.unique(np.concatenate([np.empty(0, int), *(rows for rows, _ in columns.values())]))
    check_shape(len(numbers), len(columns), "xlsx", name)
    # The file holds a text once, however many cells show it.
    cells = chain.from_iterable(values for _, values in columns.values())
    check_bytes(sum(len(cell) for cell in cells if type(cell) is str), "xlsx", name)
    grid = np.full((len(numbers), len(columns)), None)
    for position, (rows, values) in enumerate(columns.values()):
        grid[np.searchsorted(numbers, rows), position] = np.array(values, dtype=object)
    return pd.DataFrame(grid, numbers, list(columns), dtype=object, copy=False)


def _merged_away(
    sheet: Sheet, grid: pd.DataFrame, rows: pd.Index
) -> Iterator[tuple[int, int, str]]:
    """In each column of a merged range among `rows`, the first cell that shows another's value."""
    for left, top, right, bottom in sorted(sheet.merged, key=lambda corners: corners[1]):
        if top not in rows or left not in grid or grid.at[top, left] is None:
            continue
        problem = (
            f"is merged with others ({_place(top, left)}:{_place(bottom, right)}), of which only "
            "the first holds the value. Unmerge them, and fill in each."
        )
        for column in grid.columns[grid.columns.slice_indexer(left, right)]:
            for row in rows[rows.slice_indexer(top + (column == left), bottom)][:1]:
                yield row, column, problem


def _unsaved(
    sheet: Sheet, skipped: int, calculates_on_opening: bool
) -> Iterator[tuple[int, int, str]]:
    """The formulas below row `skipped` that show a value in a spreadsheet, but have none saved."""
    formulas = [(row, column, value) for row, column, value in sheet.formulas if row > skipped]
    # Some programs save 0 for every formula, and ask the spreadsheet to calculate on opening.
    all_unsaved = calculates_on_opening and all(value == 0 for _, _, value in formulas)
    problem = "has a formula without a saved value. Open the file in a spreadsheet, and save it."
    for row, column, value in formulas:
        if value is None or all_unsaved:
            yield row, column, problem


def _place(row: int, column: int) -> str:
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(column)}{row}"
