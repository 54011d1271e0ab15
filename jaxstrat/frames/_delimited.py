"""CSV and its relatives, as spreadsheets in any locale save them."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames import _messages, _text
from jaxstrat.frames._layout import SAMPLE_ROWS, as_table, find_header
from jaxstrat.frames._messages import Notes
from jaxstrat.frames._table import Table

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it begins with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# A code such as 007, or an identifier with more digits than a float holds.
_CODE = re.compile(r"0\d+|\d{16,}")
_MARKERS = ["", "NaN", *_text.MISSING, *map(str.upper, _text.MISSING)]


def read_delimited(
    raw: bytes,
    name: str,
    *,
    sep: str | None,
    decimal: str | None,
    encoding: str | None,
    header_row: int | None,
) -> Table:
    """Read delimited text. The layout comes from its first rows, and pandas does the rest."""
    notes = Notes()
    data = _as_utf8(raw, name, encoding, notes)
    sep = sep or _find_separator(data, name)
    rows = _sample(data, sep, SAMPLE_ROWS + (header_row or 0))
    top = rows[: find_header(rows, name, header_row) + 1]
    sample = rows[len(top) :]
    data = _skip(data, sep, len(top))

    # A separator at the end of every row but the header adds a column that stays empty.
    width = max(len(top[-1]), min(_usual_width(sample)[0], len(top[-1]) + 1))
    _check_widths(data, sep, width, name, len(top) + 1, notes)
    columns = list(zip_longest(*sample, fillvalue=""))[:width]
    decimal, unclear = (decimal, []) if decimal else _find_decimal(columns, sep)
    codes = [i for i, cells in enumerate(columns) if any(map(_CODE.fullmatch, cells))]
    # Left as text, one "NA" would send a million measurements down the slow path.
    measured = [i for i, cells in enumerate(columns) if _is_measurement(cells)]
    try:
        body = pd.read_csv(
            io.BytesIO(data),
            sep=sep,
            names=range(width),
            dtype=dict.fromkeys(unclear + codes, object),
            decimal=decimal if decimal and decimal != sep else ".",
            na_values={i: _MARKERS if i in measured else [""] for i in range(width)},
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        raise InputError(
            f"{name} can't be read as a table. Look for a quotation mark that is never closed, or "
            f"a row with too many cells. Counting from below the header: {str(error).strip()}"
        ) from None
    beyond = body.iloc[:, len(top[-1]) :].notna().any(axis=1).to_numpy()
    if beyond.any():
        raise _too_many_cells(int(np.argmax(beyond)) + len(top) + 1, name)
    return as_table(body, top, name, notes, decimal)


def _as_utf8(raw: bytes, name: str, encoding: str | None, notes: Notes) -> bytes:
    """The file in UTF-8 with Unix line ends, and without a byte-order mark or NUL padding."""
    tried = [encoding] if encoding else _likely_encodings(raw)
    for codec in tried:
        try:
            text = raw.decode(codec)
        except LookupError:
            raise InputError(f"--encoding {codec!r} is unknown. Try utf-8 or cp1252.") from None
        except UnicodeError:
            continue
        if len(re.findall(r"[\x01-\x08\x0e-\x1a]", text[:4096])) > 8:
            continue
        if codec != tried[0]:
            notes.remarks.append(f"{name} is not UTF-8, and was read as Windows-1252.")
        data = raw if codec == "utf-8" else text.encode()
        data = data.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"")
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
    raise InputError(
        f"{name} is not text in {' or '.join(tried)}. Name its encoding with --encoding, "
        "or save it as CSV in UTF-8, as Parquet or as xlsx."
    )


def _likely_encodings(raw: bytes) -> list[str]:
    for mark, codec in _BYTE_ORDER_MARKS.items():
        if raw.startswith(mark):
            return [codec]
    start = raw[:200]
    for codec, high_bytes in ("utf-16-le", start[1::2]), ("utf-16-be", start[::2]):
        if 2 * high_bytes.count(0) > len(high_bytes):
            return [codec]
    return ["utf-8", "cp1252"]


def _records(data: bytes, sep: str, *, strict: bool = False) -> Any:
    # The csv module's limit on a cell is global, and far below the length of a document.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="\n")
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def _sample(data: bytes, sep: str, count: int = SAMPLE_ROWS) -> list[list[str]]:
    return [[_text.label(cell) for cell in row] for row in islice(_records(data, sep), count)]


def _skip(data: bytes, sep: str, count: int) -> bytes:
    """What follows the first `count` rows, whose cells may hold line breaks."""
    records = _records(data, sep)
    list(islice(records, count))
    return b"".join(data.split(b"\n", records.line_num)[records.line_num :])


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The most common number of cells in a row, and how many rows have it."""
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def _find_separator(data: bytes, name: str) -> str:
    """The separator that splits the most rows, and the header with them, into equal parts."""
    if declared := re.match(rb'"?sep=([,;\t|])"?\n', data):
        return declared[1].decode()
    scores = {}
    for sep in _SEPARATORS:
        rows = [row for row in _sample(data, sep, 200) if any(row)]
        split = [i for i, row in enumerate(rows) if len(row) > 1]
        if split and (split[0] == 0 or 2 * len(split) >= len(rows)):
            # Decimal commas split the data too, but they pass over the header.
            passed_over = len(rows) - split[0] - len(split)
            is_named = not any(map(_text.decimal_marks, rows[split[0]]))
            scores[sep] = (-passed_over, is_named, len(split), _usual_width(rows)[1])
    best = [sep for sep, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        kinds = " or by ".join(_SEPARATORS[sep] for sep in best)
        raise InputError(f"The columns of {name} may be separated by {kinds}. Say which by --sep.")
    return best[0] if best else ","


def _find_decimal(columns: list[tuple[str, ...]], sep: str) -> tuple[str | None, list[int]]:
    """The file's decimal mark if it is plain, and the columns whose "1.234" may be 1234."""
    proven = [_text.proven_marks(set(cells)) for cells in columns]
    marks = set().union(*proven)
    if len(marks) == 1 and sep not in marks:
        return marks.pop(), []
    if sep != ";" and "," not in marks:
        return None, []
    unproven = [i for i, own in enumerate(proven) if not own]
    return None, [i for i in unproven if any(map(_text.is_ambiguous, columns[i]))]


def _is_measurement(cells: tuple[str, ...]) -> bool:
    """Whether a column has too many fractions to be strata, among which "NA" would be one."""
    fractions = {cell for cell in cells if "." in cell or "," in cell}
    return sum(bool(_text.decimal_marks(cell)) for cell in fractions) > 20


def _check_widths(data: bytes, sep: str, width: int, name: str, first: int, notes: Notes) -> None:
    """Catch the rows whose cells would land in the wrong columns, and those lost in a quote."""
    lines = data.count(b"\n") + (not data.endswith(b"\n"))
    # If the separators add up, a short row comes with a long one, which pandas refuses unless it
    # is the first.
    adds_up = b'"' not in data and data.count(sep.encode()) == lines * (width - 1)
    if adds_up and len(next(_records(data, sep), [])) == width:
        return
    widths = np.fromiter(_widths(_records(data, sep)), dtype=np.int64)
    if len(widths) < lines:
        read = 0
        try:
            for _ in _records(data, sep, strict=True):
                read += 1
        except csv.Error:
            raise InputError(
                f"A quotation mark in row {first + read} of {name} is not closed, and would "
                "swallow the rows below. Remove it, or close it."
            ) from None
    if (widths > width).any():
        raise _too_many_cells(first + int(np.argmax(widths > width)), name)
    if (short := (widths > 0) & (widths < width)).any():
        notes.caveats.append(
            f"{name} has {_messages.plural(int(short.sum()), 'row')} with too few cells, first row "
            f"{first + np.argmax(short)}. The last columns were taken to be the empty ones: "
            "check that no value has moved to the left."
        )


def _widths(records: Iterator[list[str]]) -> Iterator[int]:
    return (len(row) if any(row) else 0 for row in records)


def _too_many_cells(row: int, name: str) -> InputError:
    return InputError(
        f"Row {row} of {name} has more cells than there are column names. Put quotation marks "
        "around a value that holds the separator, or check --sep and --header-row."
    )
