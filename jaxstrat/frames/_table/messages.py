"""The notes that the user gets on their table, and how its values are shown in them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxstrat._base.errors import warn
from jaxstrat.frames._table.spelling import Spelling, plainly_differ
from jaxstrat.frames._table.text import label, loosely


@dataclass
class Notes:
    """What the user should know of how their table was read. Caveats are also warned of."""

    remarks: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)


def tell(sources: list[Notes]) -> tuple[str, ...]:
    """Warn of each caveat, and return, once each, the remarks followed by the caveats."""
    caveats = dict.fromkeys(caveat for source in sources for caveat in source.caveats)
    for caveat in caveats:
        warn(caveat)
    remarks = dict.fromkeys(remark for source in sources for remark in source.remarks)
    return (*remarks, *caveats)


def point_out_twins(name: str, levels: Collection[str], notes: Notes) -> None:
    """Warn of levels that look like one level typed in two ways."""
    spellings = defaultdict(list)
    for level in levels:
        spellings[loosely(level)].append(level)
    if twins := [level for same in spellings.values() if len(same) > 1 for level in same]:
        notes.caveats.append(
            f"In column {quote(name)}, {listing(twins)} differ only in letter case or "
            "the like, and were kept apart. If they mean the same, spell them alike."
        )
    if equal := Spelling(list(levels), ".").twins:
        same = min(equal, key=plainly_differ)
        (notes.remarks if plainly_differ(same) else notes.caveats).append(
            f"In column {quote(name)}, {listing(same)} are equal as numbers, and were kept apart "
            "as codes. If they mean the same, spell them alike."
        )


def listing(items: Iterable[Any], most: int = 6) -> str:
    """A few quoted values for a message."""
    items = list(items)
    shown = ", ".join(quote(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def quote(item: Any) -> str:
    """A value for a message: quoted, short, and with control characters escaped."""
    text = label(item)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def plural(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
