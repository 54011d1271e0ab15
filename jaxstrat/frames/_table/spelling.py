"""When two spellings of a number, such as 1 and 1.0 or 3.1 and 3.10, are one code or two."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from jaxstrat.frames._table.text import CODE, TRUTH, is_ambiguous, number

_WHOLE = re.compile(r"-?\d+")
_ZERO_FRACTION = re.compile(r"(?:(-?[1-9]\d*)|-?0)([.,]0*)?")
_PLAIN_LINES = re.compile(r"(?:(?:0|-?[1-9][0-9]{0,14})\n)*+")
_ONE_DECIMAL = re.compile(r"\d+\.[1-9]")
_COUNTS_TENS = re.compile(r"\d+\.[1-9]0")


@dataclass(frozen=True)
class Spelling:
    """A column's levels as text. `decimal` is None if they were stored as numbers, not written."""

    levels: list[str]
    decimal: str | None = None

    @classmethod
    def of(cls, texts: list[str], decimal: str, in_file: bool, are_numbers: bool) -> Spelling:
        """The level of each text. In a file, 1 and 1.0 are one."""
        if not in_file or _are_plain(texts):
            return cls(texts, decimal)
        whole = [_without_zero_fraction(text, is_number=are_numbers) for text in texts]
        if are_numbers and not _are_codes(texts):
            return cls([text.replace(",", ".") for text in whole], ".")
        first = dict(zip(reversed(whole), reversed(texts), strict=True))
        return cls([first[text] for text in whole], decimal)

    @cached_property
    def twins(self) -> list[list[str]]:
        """The sets of levels that are equal as numbers."""
        found = defaultdict(list)
        if self.decimal is not None and not _are_plain(self.levels):
            for text in dict.fromkeys(self.levels):
                found[_value(text, self.decimal)].append(text)
        return [same for value, same in found.items() if value is not None and len(same) > 1]

    @cached_property
    def holds_codes(self) -> bool:
        """Whether something would be lost by taking the levels as numbers."""
        return self.decimal is not None and (_are_codes(self.levels) or bool(self.twins))

    def like(self, known: Collection[str]) -> list[str]:
        """The levels as another table spells them in `known`, where that is safe."""
        known = dict.fromkeys(known)
        words: dict[str, str] = {}
        for text in [*known, *self.levels]:
            if text.lower() in TRUTH:
                words.setdefault(text.lower(), text)
        if known.keys() == {"0", "1"}:
            words |= {"true": "1", "false": "0"}
        texts = [words.get(text.lower(), text) for text in self.levels]
        if not known or all(text in known for text in texts):
            return texts
        as_text = self.decimal is not None and (_are_codes(texts) or _are_codes(known))

        def key(text: str, decimal: str) -> str | float:
            found = None if as_text else _value(text, decimal)
            return _without_zero_fraction(text) if found is None else found

        own = {text: key(text, self.decimal or ".") for text in texts}
        theirs = {text: key(text, ".") for text in known}
        own_counts, their_counts = Counter(own.values()), Counter(theirs.values())
        # Only a spelling that is alone in its table is matched, and only to one that is alone too.
        match = {k: text for text, k in theirs.items() if own_counts[k] == their_counts[k] == 1}
        return [text if text in known else match.get(own[text], text) for text in texts]


def _value(text: str, decimal: str) -> float | None:
    """The number that `text` spells, with every digit if it is whole, or None if it spells none."""
    if _WHOLE.fullmatch(text):
        return int(text)
    found = (number(text, mark) for mark in (decimal, "." if decimal == "," else ","))
    return next((own for own in found if not math.isnan(own)), None)


def _without_zero_fraction(text: str, *, is_number: bool = False) -> str:
    """1.0 as 1: a program writes that when a column of whole numbers has an empty cell.

    1.000 may be a thousand, and is left, unless it has been read as a number.
    """
    found = _ZERO_FRACTION.fullmatch(text)
    return (found[1] or "0") if found and (is_number or not is_ambiguous(text)) else text


def _are_plain(texts: Collection[str]) -> bool:
    """Whether all are whole numbers in their shortest form. This is quick for a million of them."""
    return bool(_PLAIN_LINES.fullmatch("\n".join(texts) + "\n"))


def _are_codes(texts: Collection[str]) -> bool:
    """Whether the spelling says more than the number: 011, 19 digits, or 3.10 beside 3.9."""
    if _are_plain(texts):
        return False
    return any(map(CODE.fullmatch, texts)) or (
        any(map(_COUNTS_TENS.fullmatch, texts)) and any(map(_ONE_DECIMAL.fullmatch, texts))
    )


def plainly_differ(spellings: list[str]) -> bool:
    """Whether one number's spellings are surely two codes, as 011 and 11 or 3.1 and 3.10 are."""
    *_, short, long = sorted(spellings, key=len)
    return bool(CODE.fullmatch(long)) or (long == short + "0" and long.endswith(".10"))
