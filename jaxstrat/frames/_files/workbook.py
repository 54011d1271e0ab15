"""xlsx workbooks: the sheet that has the table, and the cells that only seem to be empty."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._files.layout import TOP_ROWS, count_descriptions, find_header, rows_of_data
from jaxstrat.frames._table.messages import Notes, listing, quote
from jaxstrat.frames._table.table import Table
from jaxstrat.frames._table.text import label

_FORMULA_OR_MERGE = re.compile(rb"<(\w+:)?(f|mergeCell)[ />]")
_NOT_CALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"')


def read_workbook(
    raw: bytes, name: str, decimal: str | None, header_row: int | None, sheet: str | None
) -> Table:
    notes, sheets = Notes(), _read_sheets(raw, name)
    sheet = _choose_sheet(sheets, name, sheet)
    grid = sheets[sheet]
    top = grid.head(TOP_ROWS + (header_row or 0)).to_numpy()
    rows = [["" if pd.isna(value) else label(value) for value in row] for row in top]
    header_row = find_header(rows, name, header_row, notes) + 1
    skipped = header_row + count_descriptions(rows[header_row:], header_row + 1, name, notes)
    frame = rows_of_data(grid.iloc[skipped:].infer_objects(), rows[header_row - 1], skipped)
    unreadable: dict[int, str] = {}
    for cell, problem in _false_blanks(raw, sheet, grid, frame.index, skipped):
        unreadable.setdefault(cell.column - 1, f"Cell {cell.coordinate} of {name} {problem}")
    return Table(frame, name, decimal, "file", header_row, notes, unreadable=unreadable)


def _choose_sheet(sheets: dict[str, pd.DataFrame], name: str, sheet: str | None) -> str:
    if sheet is not None and sheet not in sheets:
        raise InputError(f"{name} has no sheet {quote(sheet)}. Its sheets are {listing(sheets)}.")
    # A sheet of notes has one column. Between two tables, only the user can choose.
    tables = [title for title, rows in sheets.items() if (rows.notna().sum(axis=1) > 1).sum() > 1]
    if sheet is None and len(tables) > 1:
        raise InputError(f"{name} has tables on sheets {listing(tables)}. Choose by `sheet`.")
    return sheet or (tables or list(sheets))[0]


def _read_sheets(raw: bytes, name: str) -> dict[str, pd.DataFrame]:
    """Each sheet's saved values. A formula that gave empty text has NaN, and not None."""
    # Not pandas.read_excel, which turns an error such as #DIV/0! into an empty cell.
    sheets = {}
    try:
        import openpyxl

        with warnings.catch_warnings(action="ignore"):  # about styles, which hold no values
            book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs record a wrong size
                rows = [[_saved_value(cell) for cell in row] for row in sheet.rows]
                sheets[sheet.title] = pd.DataFrame(rows, dtype=object)
    except ImportError:
        raise InputError(f"Reading {name} needs openpyxl: pip install openpyxl") from None
    except Exception as error:  # openpyxl lets the errors of zip and XML libraries through
        raise InputError(f"{name} is not a readable xlsx workbook: {label(error)}") from None
    return sheets


def _saved_value(cell: Any) -> Any:
    return float("nan") if cell.value is None and cell.data_type == "str" else cell.value


def _false_blanks(
    raw: bytes, title: str, grid: pd.DataFrame, rows: pd.Index, skipped: int
) -> Iterator[tuple[Any, str]]:
    """The cells below row `skipped` that show a value in a spreadsheet, but have none saved."""
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        parts = [archive.read(part) for part in archive.namelist() if part.endswith(".xml")]
    if not any(map(_FORMULA_OR_MERGE.search, parts)):
        return  # which saves a second and slower reading
    with warnings.catch_warnings(action="ignore"):
        sheet = openpyxl.load_workbook(io.BytesIO(raw))[title]
    saved = grid.to_numpy()
    for merged in sorted(sheet.merged_cells.ranges, key=lambda merged: merged.min_row):
        if (
            merged.min_row > skipped
            and sheet.cell(merged.min_row, merged.min_col).value is not None
        ):
            problem = (
                f"is merged with others ({merged}), of which only the first holds the value. "
                "Unmerge them, and fill in each."
            )
            covered = list(merged.cells)[1:]
            yield from ((sheet.cell(*cell), problem) for cell in covered if cell[0] in rows)
    body = sheet.iter_rows(skipped + 1, len(saved), 1, saved.shape[1])
    formulas = [cell for row in body for cell in row if cell.data_type == "f"]
    values = [saved[cell.row - 1, cell.column - 1] for cell in formulas]
    # Some programs save 0 for every formula, and ask the spreadsheet to calculate on opening.
    all_unsaved = all(value == 0 for value in values) and any(map(_NOT_CALCULATED.search, parts))
    problem = "has a formula without a saved value. Open the file in a spreadsheet, and save it."
    for cell, value in zip(formulas, values, strict=True):
        if value is None or all_unsaved:
            yield cell, problem
