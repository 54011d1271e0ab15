"""CSV and its relatives, as spreadsheets in any locale save them."""

import csv
import io
import re
from functools import cache
from itertools import dropwhile, islice, zip_longest
from statistics import multimode
from typing import Any

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._files.encoding import as_utf8
from jaxstrat.frames._files.layout import TOP_ROWS, count_descriptions, find_header, rows_of_data
from jaxstrat.frames._table.messages import Notes, plural
from jaxstrat.frames._table.rounds import ROUND
from jaxstrat.frames._table.table import Table
from jaxstrat.frames._table.text import (
    MISSING,
    decimal_marks,
    is_ambiguous,
    label,
    looks_grouped,
    proven_marks,
    unprotected,
)

_DECIMAL_COMMA = re.compile(r"(?<![^\n;\t|])-?\d+,\d+(?![^\n;\t|])")  # a field such as 1,5
_TITLES = re.compile(r"\A(# .*\n|[^,;\t|\n\"]*\n)+")  # comments, and lines of a single value
_MARKERS = ["", "NaN", *MISSING, *map(str.upper, MISSING)]


def read_delimited(
    raw: bytes,
    name: str,
    sep: str | None,
    decimal: str | None,
    encoding: str | None,
    header_row: int | None,
) -> Table:
    """Read delimited text. Its top rows give the layout, and all rows the type of each column."""
    notes = Notes()
    data = as_utf8(raw, name, encoding, notes)
    sep = sep or _find_separator(data, name)
    rows = _top_rows(data, sep, TOP_ROWS + (header_row or 0))
    header_row = find_header(rows, name, header_row, notes) + 1
    skipped = header_row + count_descriptions(rows[header_row:], header_row + 1, name, notes)
    header, rows = rows[header_row - 1], rows[skipped:]
    stream = io.BytesIO(data)
    list(islice(_split(stream, sep), skipped))  # by row and not by line: a title may span several
    data = stream.read()

    # A separator at the end of every row but the header adds a column that stays empty.
    width = len(header) + (_usual_width(rows) > len(header))
    _check_widths(data, sep, width, name, skipped + 1, notes)
    columns = [set(texts) for texts in zip_longest(*rows, fillvalue="")]
    marks = proven_marks(set().union(*columns))
    is_guessed = decimal is None
    if is_guessed and len(marks) == 1 and sep not in marks:
        decimal = min(marks)
    # Left as text, one "NA" would send a million measurements down the slow path.
    measured = [i for i, texts in enumerate(columns) if _is_measurement(texts)]
    missing = {i: _MARKERS if i in measured else [""] for i in range(width)}
    mark = decimal if decimal and decimal != sep else "."
    body = _parse(data, name, sep=sep, names=range(width), decimal=mark, na_values=missing)
    _refuse_long_rows(body.iloc[:, len(header) :].notna().any(axis=1), name, skipped + 1)

    frame = rows_of_data(body.iloc[:, : len(header)], header, skipped)

    numeric = [i for i, (_, values) in enumerate(frame.items()) if _holds_numbers(values)]

    @cache
    def read_as_text(are_measured: bool) -> pd.DataFrame:
        """Many columns at once, but not the measurements for the sake of a column of codes."""
        chosen = [i for i in numeric if (i in measured) == are_measured]
        options = {"names": range(width), "usecols": chosen, "na_values": missing, "dtype": str}
        texts = _parse(data, name, sep=sep, **options)
        return texts.iloc[frame.index - skipped - 1].set_axis(frame.index)

    def text_of(position: int) -> pd.Series:
        return read_as_text(position in measured)[position]

    # pandas never doubts that 1.050 is 1.05. A column that might be misread so is kept as text, to
    # be judged on all its rows. So is one of integers that are too long for 64 bits.
    points_in_doubt = mark != decimal and (sep == ";" or "," in {decimal, *marks})
    for i in numeric:
        kind, is_proven = frame.dtypes.iloc[i].kind, {mark} in map(proven_marks, columns[i : i + 1])
        may_be_misread = kind == "f" and not is_proven and (is_guessed or points_in_doubt)
        values = list(map(label, text_of(i).dropna().unique())) if may_be_misread else []
        is_doubtful = any(map(is_ambiguous, values)) and (
            points_in_doubt
            or looks_grouped(values, trust_mark=decimal is not None)
            or (decimal is None and _has_decimal_commas(frame))
        )
        if is_doubtful or kind == "O":
            frame.isetitem(i, text_of(i))
    if ROUND in header:  # a plan wrote it
        frame = frame.rename(columns=unprotected)
        for i in (i for i, dtype in enumerate(frame.dtypes) if dtype.kind == "O"):
            frame.isetitem(i, frame.iloc[:, i].map(unprotected, na_action="ignore"))
    return Table(frame, name, decimal, "file", header_row, notes, is_guessed, text_of, sep=sep)


def _holds_numbers(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf" or pd.api.types.infer_dtype(values) == "integer"


def _has_decimal_commas(frame: pd.DataFrame) -> bool:
    """Whether some row has one, which pandas, set for decimal points, has left as text."""
    texts = (values.astype(str) for _, values in frame.items() if values.dtype.kind == "O")
    return any(values.str.fullmatch(r"-?\d+,(\d\d?|\d{4,})").any() for values in texts)


def _parse(data: bytes, name: str, **options: Any) -> pd.DataFrame:
    try:
        return pd.read_csv(
            io.BytesIO(data),
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            **options,
        )
    except pd.errors.ParserError as error:
        raise InputError(
            f"{name} can't be read as a table. Look for a quotation mark that is never closed, or "
            f"a row with too many cells. Counting from below the header: {str(error).strip()}"
        ) from None


def is_separator(text: Any) -> bool:
    return isinstance(text, str) and len(text) == 1 and text.isascii() and text not in '"\r\n'


def _find_separator(data: bytes, name: str) -> str:
    """The separator that splits the header, and gives the top rows the most regular shape."""
    if declared := re.match(rb'"?sep=([,;\t|])"?\n', data):  # Excel's way of saying it
        return declared[1].decode()
    top = _TITLES.sub("", data[:20_000].decode(errors="ignore"))
    best = [sep for sep in ",;\t|" if sep in top] or [","]
    if len(best) > 1:
        scores = [_score(top, sep) for sep in best]
        best = [sep for sep, score in zip(best, scores, strict=True) if score == max(scores)]
    rows = [row for row in _top_rows(data, best[0], 200) if any(row)]
    if _usual_width(rows[:1]) <= 1 and _usual_width(rows) <= 1:
        return ","  # a single column, in which a semicolon is just punctuation
    if len(best) > 1:
        kinds = " or by ".join(map(repr, best))
        raise InputError(f"The columns of {name} may be separated by {kinds}. Say which by `sep`.")
    return best[0]


def _score(top: str, sep: str) -> tuple[bool, float]:
    """Whether `sep` splits a header and every row below it, and how regular a shape it gives."""
    from clevercsv.detect_pattern import SimpleDialect, pattern_score  # slow to import

    rows = [row for row in _top_rows(top.encode(), sep, TOP_ROWS) if any(row)]
    table = list(dropwhile(lambda row: len(row) == 1, rows))
    if not table:
        return False, 0.0
    # Decimal commas pass over the header, which then looks like a title above a row of numbers.
    is_full_top_row = table == rows and len(table[0]) >= _usual_width(table)
    is_named = is_full_top_row or not any(map(decimal_marks, table[0]))
    has_gaps = any(len(row) == 1 for row in table[:-1])  # the last row may be cut off
    readings = top, _DECIMAL_COMMA.sub("0", top)
    shape = min(pattern_score(text, SimpleDialect(sep, '"', "")) for text in readings)
    return is_named and not has_gaps, shape


def _split(stream: io.BytesIO, sep: str, *, strict: bool = False) -> Any:
    # The csv module's limit on a field is global, and far below the length of a document.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    lines = map(bytes.decode, stream)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def _top_rows(data: bytes, sep: str, count: int) -> list[list[str]]:
    return [list(map(label, row)) for row in islice(_split(io.BytesIO(data), sep), count)]


def _usual_width(rows: list[list[str]]) -> int:
    return max(multimode(len(row) for row in rows if any(row)), default=0)


def _is_measurement(texts: set[str]) -> bool:
    """Whether a column has too many fractions to be codes, among which "NA" would be one."""
    return sum(bool(decimal_marks(text)) for text in texts if "." in text or "," in text) > 20


def _check_widths(data: bytes, sep: str, width: int, name: str, first: int, notes: Notes) -> None:
    """Catch the rows whose values would land in the wrong columns, and those lost in a quote."""
    lines = data.count(b"\n") + (not data.endswith(b"\n"))
    # If the separators add up, a short row comes with a long one, which pandas refuses unless it
    # is the first.
    adds_up = b'"' not in data and data.count(sep.encode()) == lines * (width - 1)
    if adds_up and len(next(_split(io.BytesIO(data), sep), [])) == width:
        return
    widths = np.array([len(row) if any(row) else 0 for row in _split(io.BytesIO(data), sep)])
    if len(widths) < lines:
        read = 0
        try:
            for _ in _split(io.BytesIO(data), sep, strict=True):
                read += 1
        except csv.Error:
            raise InputError(
                f"A quotation mark in row {first + read} of {name} is not closed, and would "
                "swallow the rows below. Remove it, or close it."
            ) from None
        _point_out_swallowed_rows(data, sep, width, name, first, notes)
    _refuse_long_rows(widths > width, name, first)
    if (short := (widths > 0) & (widths < width)).any():
        notes.caveats.append(
            f"{name} has {plural(short.sum(), 'row')} with too few cells, first row "
            f"{first + np.argmax(short)}. The last columns were taken to be the empty ones: "
            "check that no value has moved to the left."
        )


def _point_out_swallowed_rows(
    data: bytes, sep: str, width: int, name: str, first: int, notes: Notes
) -> None:
    """Two stray quotation marks, such as ditto marks, make one cell of all that lies between."""
    lines, reader, start = data.split(b"\n"), _split(io.BytesIO(data), sep), 0
    for number, _ in enumerate(reader, first):
        spanned, start = lines[start : reader.line_num], reader.line_num
        if len(spanned) < 2:
            continue
        rows = [list(map(label, line.decode().split(sep))) for line in spanned if line.strip()]
        if all(len(row) == width for row in rows) and any(
            all(map(decimal_marks, column)) for column in zip(*rows, strict=True)
        ):
            notes.caveats.append(
                f"A quotation mark in row {number} of {name} makes one row of {len(rows):,} lines "
                "that each look like a row. If they are, remove the mark."
            )
            return


def _refuse_long_rows(too_long: Any, name: str, first: int) -> None:
    if too_long.any():
        raise InputError(
            f"Row {first + np.argmax(too_long)} of {name} has more cells than there are column "
            "names. Put quotation marks around a value that holds the separator, or check `sep` "
            "and `header_row`."
        )
