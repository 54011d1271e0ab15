"""Who won each game, however a column says it: 1 for the first player, 0.5 for a tie, 0."""

import re
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat.frames._table.messages import Notes, listing, quote
from jaxstrat.frames._table.table import Column, Table
from jaxstrat.frames._table.text import TRUTH, label, loosely, number

_TIE = re.compile(r"(tie|tied|draw|drawn)(\W.*|_.*)?")
# Other words that favour neither side.
_EVEN = re.compile(r"^(both|neither)|^(equal|even|same)$")
_SIDES = {"a": 1.0, "first": 1.0, "left": 1.0, "b": 0.0, "second": 0.0, "right": 0.0}


class _Reading(NamedTuple):
    """`values` has NaN in the rows that can't be read in this way."""

    values: np.ndarray
    meaning: str


def with_verdicts(
    table: Table,
    sides: Sequence[str],
    outcome: str | None,
    judges: Sequence[str],
    optional: Sequence[str],
    levels: Collection[Any] | None,
    notes: Notes,
) -> Table:
    """The table with numbers in those columns. An `optional` one may hold something else."""
    columns, needed = {}, [*filter(None, [outcome]), *judges]
    players = {
        text for side in filter(table.matches, sides) for text in table.column(side).distinct[2]
    }
    for name in filter(table.matches, dict.fromkeys([*needed, *optional])):
        column = table.column(name)
        names_player = column.per_row([text in players for text in column.distinct[2]], False)
        filled = (column.distinct[0] >= 0) & (names_player | ~column.marked_missing())
        readings = _readings(column, sides, levels)
        readings = readings[:1] if levels is not None and name == outcome else readings
        unread = [filled & np.isnan(reading.values) for reading in readings]
        whole = [reading for reading, rows in zip(readings, unread, strict=True) if not rows.any()]
        if not whole and name in needed:
            raise InputError(
                f"{column.holds(min(unread, key=np.sum))}, which doesn't say who won. Write the "
                f"winner's name, or {listing(sides, 2)} for its side, or 1 and 0, and 'tie' or 0.5 "
                "for a tie. For other words, or if `levels` is given, list there those for the "
                "first player's win, any ties, and the second's win."
            )
        if not whole or not filled.any():
            continue
        settled = levels is not None and whole[0] is readings[0]
        for other in [] if settled else whole[1:]:
            if (differs := filled & (other.values != whole[0].values)).any():
                raise InputError(
                    f"{column.holds(differs)}, which may be {whole[0].meaning} or {other.meaning}. "
                    "Rename the players, or give the words for each side's win in `levels`."
                )
        if name in needed:
            notes.remarks.append(f"Column {quote(column.name)} was read as {whole[0].meaning}.")
        columns[column.name] = np.where(filled, whole[0].values, np.nan)
    return table.with_columns(columns)


def _shares(levels: Collection[Any]) -> dict[str, float]:
    """The first player's share of a win, for each word."""
    listed = [] if isinstance(levels, str) else [loosely(label(level)) for level in levels]
    if len(set(listed)) < max(len(listed), 2):
        raise InputError("`levels` must list two or more outcomes, each of them once.")
    if isinstance(levels, Mapping):
        if not all(isinstance(s, Real) and 0 <= float(s) <= 1 for s in levels.values()):
            raise InputError("`levels` must map each outcome to a share of a win, from 0 to 1.")
        return dict(zip(listed, map(float, levels.values()), strict=True))
    first, *between, last = listed
    if len(between) > 1 and not all(_TIE.fullmatch(w) or _EVEN.search(w) for w in between):
        _, *words, _ = map(label, levels)
        raise InputError(
            f"In `levels`, {listing(words)} may be kinds of tie, or lesser wins. Give the first "
            "player's share of a win for each, from 0 to 1: in a mapping as `levels`, such as "
            "{'A>>B': 1, 'A>B': 0.75, 'A=B': 0.5, ...}, or in the column itself."
        )
    return dict.fromkeys([*between, "0.5", "0,5"], 0.5) | {first: 1.0, last: 0.0}


def _readings(
    column: Column, sides: Sequence[str], levels: Collection[Any] | None
) -> list[_Reading]:
    table, texts = column.table, column.distinct[2]
    ties = column.per_row([bool(_TIE.fullmatch(loosely(text))) for text in texts], False)

    def by_word(words: dict[str, float]) -> np.ndarray:
        values = column.per_row([words.get(loosely(text), np.nan) for text in texts], np.nan)
        return np.where(ties & np.isnan(values), 0.5, values)

    readings = []
    if levels is not None:
        readings.append(_Reading(by_word(_shares(levels)), "`levels` has it"))
    decimal = "." if column.stored_as_numbers else table.decimal or "."
    shares = {loosely(text): number(text, decimal) for text in texts}
    shares = {text: share for text, share in shares.items() if 0 <= share <= 1} | TRUTH
    readings.append(_Reading(by_word(shares), f"the share of a win for {quote(sides[0])}"))
    named = {loosely(sides[0]): 1.0, loosely(sides[1]): 0.0}
    # In versus(model_b, model_a), A is the second.
    ends = {re.split(r"[\W_]", name)[-1]: share for name, share in named.items()}
    words = _SIDES | {end: ends[end] for end in _SIDES if end in ends and len(ends) == 2} | named
    readings.append(_Reading(by_word(words), "the winner's side"))
    if all(table.matches(side) for side in sides):
        winner = column.categories()
        is_first, is_second = (
            np.asarray(table.column(side).categories(winner.categories), dtype=object)
            == np.asarray(winner, dtype=object)
            for side in sides
        )
        values = np.select([is_first, is_second, ties], [1.0, 0.0, 0.5], np.nan)
        readings.append(_Reading(values, "the winner's name"))
    return readings
