"""What a piece of text in a table means: a label, a number, a yes or no, or a missing value."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

TRUTH = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}

# These mean "no value" only among numbers or yes/no. Anywhere else, "NA" is North America.
MISSING = {"na", "n/a", "#n/a", "nan", "null", "<na>"}

# A code such as 007, or an identifier with more digits than a float holds.
CODE = re.compile(r"0\d+|-?\d{16,}")

# What a spreadsheet may take for a formula, and the same after it was protected.
_FORMULA = re.compile(r"[\s']*[-+=@－＋＝＠].", re.DOTALL)
_HUNDREDS = re.compile(r"[-+−]?[1-9]\d\d")


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+)"
    return re.compile(rf"[-+−]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def label(value: Any) -> str:
    """A value as clean text, the same whichever type the file or data frame stored it in."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = str(value)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.replace("\u200b", "").replace("\ufeff", ""))
    return " ".join(text.split())


def protected(text: str) -> str:
    """A cell for a text file, with an apostrophe before it if a spreadsheet might run it."""
    return f"'{text}" if _FORMULA.match(text) and not decimal_marks(text.strip()) else text


def unprotected(cell: Any) -> Any:
    marked = isinstance(cell, str) and cell.startswith("'")
    return cell[1:] if marked and protected(cell[1:]) == cell else cell


def loosely(text: str) -> str:
    """What is left of a label once letter case and a final full stop are ignored."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def decimal_marks(text: str) -> set[str]:
    """The decimal marks under which `text` is a number: "1,5" has one, "1,500" and "15" both."""
    return {mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)}


def proven_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks that some text leaves no doubt about."""
    return {min(marks) for text in texts if len(marks := decimal_marks(text)) == 1}


def is_ambiguous(text: str) -> bool:
    """Whether `text` is a different number under each decimal mark, like 1,234 or 1.234."""
    return ("," in text or "." in text) and len(decimal_marks(text)) == 2


def looks_grouped(texts: Collection[str], *, trust_mark: bool) -> bool:
    """Whether numbers such as 950 stand beside ones such as 1.050, whose mark may be for thousands.

    If the mark is trusted, a final zero must betray it: what writes 950 so would write 1.05.
    """
    hundreds = {text for text in texts if _HUNDREDS.fullmatch(text)}
    marked = [text for text in texts if is_ambiguous(text)]
    if len(hundreds) < 2 or not marked:
        return False
    return not trust_mark or any(text.endswith("0") for text in marked)


def number(text: str, decimal: str) -> float:
    """The value of `text` under a decimal mark, or NaN if it is not a number under that mark."""
    if not _NUMBER[decimal].fullmatch(text):
        return np.nan
    for old, new in ("," if decimal == "." else ".", ""), (" ", ""), ("'", ""), ("−", "-"):
        text = text.replace(old, new)
    return float(text.replace(decimal, "."))
