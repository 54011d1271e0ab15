"""CSV and its relatives, as spreadsheets in any locale save them."""

import importlib.util
import io
import re
import threading
from functools import cache, partial
from itertools import islice, zip_longest
from statistics import multimode
from typing import Any

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._files.encoding import as_utf8
from jaxstrat.frames._files.layout import TOP_ROWS, count_descriptions, find_header, rows_of_data
from jaxstrat.frames._files.limits import check_shape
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

# The separator is looked for in the top rows. Their quoted cells say nothing of it, and are left
# out, since one document could fill the sample.
_TOP_BYTES, _SAMPLE_BYTES = 500_000, 20_000
_QUOTED = re.compile(rb'("[^"]*("|\Z))+')
_INTEGER = r" *[-+]?[0-9]{1,18} *"
_DETECTING = threading.Lock()  # CleverCSV changes a setting of its own meanwhile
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
    sep_is_guessed, sep = sep is None, sep or _find_separator(data, name)
    top = []
    for row in islice(_split(io.BytesIO(data), sep), TOP_ROWS + (header_row or 0)):
        check_shape(1, len(row), "text", name)
        top.append(row)
    rows = [list(map(label, row)) for row in top]
    header_row = find_header(rows, name, header_row, notes) + 1
    if sep_is_guessed and sep == ",":
        _refuse_split_values(top[header_row - 1 :], name)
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
    measured = {i for i, texts in enumerate(columns) if _is_measurement(texts)}
    missing = {i: _MARKERS if i in measured else [""] for i in range(width)}
    mark = decimal if decimal and decimal != sep else "."
    parse = partial(_parse, data, name, sep=sep, names=range(width))
    body = parse(decimal=mark, na_values=missing, skipinitialspace=True)
    body.index += skipped + 1  # as a spreadsheet numbers the rows
    _refuse_long_rows(body.iloc[:, len(header) :].notna().any(axis=1), name, skipped + 1)
    frame = rows_of_data(body.iloc[:, : len(header)], header)
    numeric = [i for i, (_, values) in enumerate(frame.items()) if _holds_numbers(values)]
    is_planned, numbered = ROUND in header, frame.index
    # Many columns are read at once, but not the measurements for the sake of a column of codes.
    batch = dict.fromkeys(range(len(header)), "words")
    batch |= {i: "measurements" if i in measured else "codes" for i in numeric}

    @cache
    def read_as_text(chosen: str) -> pd.DataFrame:
        columns = [i for i, own in batch.items() if own == chosen]
        padded = _pads_quotes(data, sep)
        texts = parse(usecols=columns, na_values=[""], dtype=str, skipinitialspace=padded)
        return texts.iloc[numbered - skipped - 1].set_axis(numbered)

    def text_of(position: int) -> pd.Series:
        texts = read_as_text(batch[position])[position]
        return texts.map(unprotected) if is_planned and batch[position] == "words" else texts

    if len(frame) < len(body):  # a blank row has made floats of the integers
        for i in (i for i in numeric if (frame.iloc[:, i] % 1 == 0).all()):
            if text_of(i).str.fullmatch(_INTEGER).all():
                frame.isetitem(i, pd.to_numeric(text_of(i)))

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
    if is_planned:
        frame = frame.rename(columns=unprotected)
        for i in (i for i, dtype in enumerate(frame.dtypes) if dtype.kind == "O"):
            frame.isetitem(i, frame.iloc[:, i].map(unprotected, na_action="ignore"))
    return Table(frame, name, decimal, "file", header_row, notes, is_guessed, text_of, sep=sep)


def _pads_quotes(data: bytes, sep: str) -> bool:
    """Whether spaces stand before a quoted cell, and so are no part of the cells."""
    padding = re.compile(rb'(^|%b) +"' % re.escape(sep.encode()), re.MULTILINE)
    return b' "' in data and bool(padding.search(_QUOTED.sub(b'"', data)))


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
            low_memory=False,
            **options,
        )
    except pd.errors.ParserError as error:
        if "out of memory" in str(error):
            raise MemoryError from None
        raise InputError(
            f"{name} can't be read as a table. Look for a quotation mark that is never closed, or "
            f"a row with too many cells. Counting from below the header: {str(error).strip()}"
        ) from None


def is_separator(text: Any) -> bool:
    return isinstance(text, str) and len(text) == 1 and text.isascii() and text not in '"\r\n'


def _find_separator(data: bytes, name: str) -> str:
    from clevercsv import Detector

    sample = _QUOTED.sub(b"text", data[:_TOP_BYTES])[:_SAMPLE_BYTES].decode(errors="ignore")
    with _DETECTING:
        dialect = Detector().detect(sample, delimiters=",;\t|")
    if dialect is None:
        raise InputError(f"Can't tell what separates the columns of {name}. Say it by `sep`.")
    return dialect.delimiter or ","  # a single column has none


def _refuse_split_values(rows: list[list[str]], name: str) -> None:
    """Refuse a split at commas that may lie within values, as in 1,5;2,5. `rows` has the header."""
    lines = [",".join(row) for row in rows if any(row)]
    if len(rows[0]) > 1 and decimal_marks(lines[0]):
        raise InputError(
            f"The commas of {name} may be decimal marks in a single column. If so, set `sep` to "
            "';', and otherwise to ','."
        )
    for other in ";\t|":
        if all(other in line for line in lines):
            raise InputError(
                f"The columns of {name} may be separated by ',' or by {other!r}. "
                "Say which by `sep`."
            )


@cache
def _csv() -> Any:
    """A private copy of the csv module's parser. Its limit on a field is far below the length of a
    document, and to raise that of the shared copy would change it for the whole process."""
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


def _split(stream: io.BytesIO, sep: str, *, strict: bool = False) -> Any:
    lines = map(bytes.decode, stream)
    return _csv().reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def _usual_width(rows: list[list[str]]) -> int:
    return max(multimode(len(row) for row in rows if any(row)), default=0)


def _is_measurement(texts: set[str]) -> bool:
    """Whether a column has too many fractions to be codes, among which "NA" would be one."""
    return sum(bool(decimal_marks(text)) for text in texts if "." in text or "," in text) > 20


def _check_widths(data: bytes, sep: str, width: int, name: str, first: int, notes: Notes) -> None:
    """Catch the rows whose values would land in the wrong columns, and those lost in a quote."""
    lines = data.count(b"\n") + (not data.endswith(b"\n"))
    if not (has_quotes := b'"' in data):
        check_shape(lines, width, "text", name)
    # If the separators add up, a short row comes with a long one, which pandas refuses unless it
    # is the first.
    adds_up = not has_quotes and data.count(sep.encode()) == lines * (width - 1)
    if adds_up and len(next(_split(io.BytesIO(data), sep), [])) == width:
        return
    widths = np.array([len(row) if any(row) else 0 for row in _split(io.BytesIO(data), sep)])
    check_shape(len(widths), width, "text", name)
    if len(widths) < lines:
        read = 0
        try:
            for _ in _split(io.BytesIO(data), sep, strict=True):
                read += 1
        except _csv().Error:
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
