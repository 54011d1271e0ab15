"""The cells of an xlsx workbook (ECMA-376), in one pass over its XML.

openpyxl's own reader fills in every empty cell, reads a sheet once for values and again for
formulas, skips the strict dialect, and warns of styles. Only its conversions are used.
"""

import posixpath
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element, iterparse, parse
from zipfile import ZipFile

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601
from openpyxl.utils.escape import unescape

_TRUE = ("1", "true")


@dataclass
class Sheet:
    """The cells that hold a value or a formula. Rows and columns count from 1.

    Attributes:
        columns: For each column, the rows of its cells and their values.
        formulas: Each one's row, column and saved value, which is None if it has none.
        merged: Each range's first column, first row, last column and last row.
    """

    columns: dict[int, tuple[array, list[Any]]] = field(
        default_factory=lambda: defaultdict(lambda: (array("i"), []))
    )
    formulas: list[tuple[int, int, Any]] = field(default_factory=list)
    merged: list[tuple[int, int, int, int]] = field(default_factory=list)


class Workbook:
    """`parts` has the place of each sheet in the archive, by its title."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        (main,) = self._linked("", "officeDocument").values()
        book, sheets = parse(archive.open(main)), self._linked(main, "worksheet")
        self.parts = {
            _unescaped(sheet.attrib["name"]): sheets[link]
            for sheet in book.iterfind("{*}sheets/{*}sheet")
            for key, link in sheet.items()
            if key.endswith("}id") and link in sheets  # which a chart is not
        }
        if not self.parts:
            raise ValueError("it has no sheet")
        settings = {key: value for part in book.getroot() for key, value in part.items()}
        self.calculates_on_opening = settings.get("fullCalcOnLoad") in _TRUE
        self._epoch = MAC_EPOCH if settings.get("date1904") in _TRUE else WINDOWS_EPOCH
        self._strings = [
            _text(item)
            for part in self._linked(main, "sharedStrings").values()
            for item in self._elements(part, "}si")
        ]
        self._is_duration = {  # for each style that shows a number as a date or a time
            str(style): is_timedelta_format(shown)
            for part in self._linked(main, "styles").values()
            for style, shown in enumerate(self._number_formats(part))
            if is_date_format(shown)
        }

    def sheet(self, title: str) -> Sheet:
        sheet, row = Sheet(), 0
        for element in self._elements(self.parts[title], "}row", "}mergeCell"):
            if element.tag.endswith("}mergeCell"):
                sheet.merged.append(range_boundaries(element.attrib["ref"]))
                continue
            # A row or cell that doesn't say where it is follows the one before.
            row, column = int(float(element.get("r", row + 1))), 0
            namespace = element.tag.removesuffix("row")
            for cell in element.findall(namespace + "c"):
                place = cell.get("r")
                column = coordinate_to_tuple(place)[1] if place else column + 1
                value = self._value(cell, namespace)
                if is_formula := cell.find(namespace + "f") is not None:
                    sheet.formulas.append((row, column, value))
                if is_formula or value not in (None, ""):
                    rows, values = sheet.columns[column]
                    rows.append(row)
                    values.append(None if value == "" else value)
        return sheet

    def _value(self, cell: Element, namespace: str) -> Any:
        kind, saved = cell.get("t", "n"), cell.findtext(namespace + "v")
        if kind == "inlineStr":
            return "".join(map(_text, cell.findall(namespace + "is")))
        if kind == "str" and saved is not None:  # a formula's text, which may be empty
            return _unescaped(saved)
        if not saved:
            return None
        if kind == "n":
            return self._number(saved, cell.get("s", "0"))
        if kind == "s":
            return self._strings[int(saved)]
        if kind == "b":
            return saved in _TRUE
        return from_ISO8601(saved) if kind == "d" else saved  # an error, such as #DIV/0!

    def _number(self, saved: str, style: str) -> Any:
        number = int(saved) if saved.lstrip("-").isdigit() else float(saved)
        if style not in self._is_duration:
            return number
        try:
            return from_excel(number, self._epoch, timedelta=self._is_duration[style])
        except (OverflowError, ValueError):
            return "#VALUE!"

    def _number_formats(self, part: str) -> list[str | None]:
        styles = parse(self._archive.open(part))
        formats = BUILTIN_FORMATS | {
            int(own.attrib["numFmtId"]): own.get("formatCode")
            for own in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        return [formats.get(int(s.get("numFmtId", 0))) for s in styles.iterfind("{*}cellXfs/{*}xf")]

    def _linked(self, part: str, kind: str) -> dict[str, str]:
        """The parts of one kind to which `part` links, by the name of the link."""
        folder, name = posixpath.split(part)
        links = parse(self._archive.open(posixpath.join(folder, "_rels", name + ".rels")))
        return {
            link.attrib["Id"]: posixpath.normpath(
                posixpath.join(folder, link.attrib["Target"])
            ).lstrip("/")
            for link in links.getroot()
            if link.attrib["Type"].endswith("/" + kind)
        }

    def _elements(self, part: str, *endings: str) -> Iterator[Element]:
        """Each element whose tag ends so. It is emptied when the next is asked for."""
        for _, element in iterparse(self._archive.open(part)):
            if element.tag.endswith(endings):
                yield element
                element.clear()


def _text(item: Element) -> str:
    """Plain text, or runs in several fonts, but not the guides to their pronunciation."""
    runs = [item, *(run for run in item if run.tag.endswith("}r"))]
    return _unescaped("".join(t.text or "" for run in runs for t in run if t.tag.endswith("}t")))


def _unescaped(text: str) -> str:
    """A character that XML can't hold is saved by its UTF-16 code, as _x000D_."""
    if "_x" not in text:
        return text
    return unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
