"""From the formula's left side to the labels y, and to the rows that have one."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._formula.expression import Expression, unwrap
from jaxstrat.frames._formula.parsing import Left
from jaxstrat.frames._formula.variables import infer_all, take
from jaxstrat.frames._table.messages import Notes, listing, plural, point_out_twins, quote
from jaxstrat.frames._table.table import Column, Table
from jaxstrat.frames._table.text import MISSING, TRUTH, label

# What a model takes as its label. The last two are for the user's own.
Kind = Literal["number", "classes", "ordered classes", "survival", "numbered classes", "any"]

_MOST_CLASSES = 50


@dataclass(frozen=True)
class Outcome:
    """`values` has NaN in the unlabeled rows. With `classes`, a value is a position in them.

    With a `time`, the values say whether the event happened then.
    """

    name: str
    values: np.ndarray
    classes: list[str] | None = None
    time: np.ndarray | None = None

    @property
    def labeled(self) -> np.ndarray:
        return ~np.isnan(self.values)

    def predictions(self, column: Column, needed: np.ndarray | bool, *, soft: bool) -> np.ndarray:
        """A column of guesses at the outcome, coded as the outcome is."""
        classes = self.classes or []
        truths = [TRUTH.get(name.lower()) for name in classes]
        if truths in ([0, 1], [1, 0]) and column.looks_yes_no():
            values = column.numbers() if truths[1] else 1 - column.numbers()
        elif classes and not (soft and holds_scores(column, classes)):
            values = _code(column, classes)
        else:
            values = column.numbers()
        column.require(values, needed, "Every row needs a prediction.")
        return values


def holds_scores(column: Column, classes: list[str]) -> bool:
    """Whether it holds numbers that aren't the names of classes, such as the event's chance."""
    return column.looks_numeric() and (
        column.series.nunique() > len(classes) or bool(_unknown(column, classes).any())
    )


def read_outcome(
    left: Left, table: Table, kind: Kind, event: Any, levels: Collection[Any] | None, notes: Notes
) -> Outcome:
    """An empty cell is unlabeled, as is the likes of "NA" if it is no class."""
    if left.time is None:
        if kind == "survival":
            raise InputError('A Cox model needs a formula such as "Surv(time, event) ~ x".')
        return _single(left.outcome, table, kind, event, levels, notes)
    if kind not in ("survival", "any"):
        raise InputError('Surv(time, event) is for `model` "cox", or for a model of your own.')
    happened = _single(left.outcome, table, "number", event, levels, notes)
    if (other := happened.labeled & ~np.isin(happened.values, (0, 1))).any():
        raise InputError(
            f"In {table.row(int(other.argmax()))}, {quote(happened.name)} is "
            f"{happened.values[other][0]:g}, and must be 1 for an event or 0 for a censored time. "
            f"Name the `event`, or write a condition, as in Surv(time, {happened.name} == 2)."
        )
    column = outcome_column(left.time, table, notes)
    if column.series.dtype.kind in "mM":
        raise InputError(f"Turn the times in {quote(column.name)} into numbers, such as days.")
    time = column.numbers()
    column.require(time, happened.labeled, "A row whose event is filled in needs its time.")
    return replace(happened, time=time)


def _single(
    left: Expression,
    table: Table,
    kind: Kind,
    event: Any,
    levels: Collection[Any] | None,
    notes: Notes,
) -> Outcome:
    column = outcome_column(left, table, notes)
    if column.series.isna().all() or not (column.stored_as_numbers or column.words()):
        raise InputError(f"No row is labeled: {quote(column.name)} is empty throughout.")
    if kind == "numbered classes":  # numbers are the codes, and words must be put in order
        are_codes = column.looks_numeric() or _is_yes_no(column) or event is not None
        kind = "any" if are_codes or levels is not None else "classes"
    if event is not None and (levels is not None or kind.endswith("classes")):
        raise InputError("`event` is for an outcome with two values. Order classes by `levels`.")
    if levels is not None and kind == "number":
        raise InputError("`levels` is for softmax, ordinal and your own models. Use `event`.")

    if levels is not None or kind.endswith("classes"):
        classes = _classes(column, kind, levels, notes)
        outcome = Outcome(column.name, _code(column, classes), classes)
    elif _is_yes_no(column):
        outcome = _yes_no(column, event)
    elif event is None and column.looks_numeric():
        outcome = Outcome(column.name, column.numbers())
        column.require(outcome.values, outcome.labeled, "Correct or empty the cell.")
    else:
        classes = _two_classes(column, event)
        outcome = Outcome(column.name, _code(column, classes), classes)
    _note_marked(column, column.marked_missing() & ~outcome.labeled, notes)
    return outcome


def outcome_column(left: Expression, table: Table, notes: Notes) -> Column:
    """The outcome's own column, or its expression in the rows where every input has a value."""
    if left.code is None:
        return table.column(left.text)
    variables = infer_all([left], table, notes)
    rows = np.ones(len(table), dtype=bool)
    for variable in variables.values():
        column = table.column(variable.name)
        _note_marked(column, column.marked_missing(), notes)
        rows &= ~pd.isna(variable.read(table)) & ~column.marked_missing()
    if not rows.any():
        raise InputError(f"No row is labeled: {quote(left.text)} lacks an input in every row.")
    values = unwrap(left.evaluate(take(variables, table, rows), first=True))
    if np.shape(values) != (np.count_nonzero(rows),):
        raise InputError(f"The outcome {quote(left.text)} must give one value for each row.")
    notes.remarks += left.notes()
    series = pd.Series(values).set_axis(np.flatnonzero(rows))
    if series.isna().any():
        row = table.row(series.isna().idxmax())
        raise InputError(f"The outcome {quote(left.text)} is NaN in {row}. Correct that row.")
    return Column(table, left.text, series.reindex(range(len(table))))


def _note_marked(column: Column, rows: np.ndarray, notes: Notes) -> None:
    if rows.any():
        notes.remarks.append(
            f"Taken as unlabeled: {plural(np.count_nonzero(rows), 'row')} in which "
            f"{quote(column.name)} is {listing(column.series[rows].unique())}."
        )


def _is_yes_no(column: Column) -> bool:
    """Whether the words are yes and no, and not such a pair as "no" and "some"."""
    return column.looks_yes_no() and (column.words() <= TRUTH.keys() or len(column.words()) > 2)


def _yes_no(column: Column, event: Any) -> Outcome:
    values = column.numbers()
    spelled = {TRUTH.get(text.lower()): text for text in reversed(column.distinct[2])}
    classes = [spelled.get(0.0, "no"), spelled.get(1.0, "yes")]
    meant = 1.0 if event is None else {**TRUTH, "0": 0.0, "1": 1.0}.get(label(event).lower())
    if meant is None:
        raise _unknown_event(event, column, classes)
    if meant:
        return Outcome(column.name, values, classes)
    return Outcome(column.name, 1 - values, classes[::-1])


def _two_classes(column: Column, event: Any) -> list[str]:
    """The other value, then the event."""
    named = None if event is None else label(event)
    categories = column.categories([] if named is None else [named])
    found = [x for x in categories.categories if x.lower() not in MISSING or x == named]
    if len(found) > 2:
        rarest = categories.value_counts()[found].idxmin()
        raise InputError(
            f"{column.holds(np.asarray(categories == rarest))}, one of {len(found):,} values "
            f"({listing(found)}) where this model takes two. Correct the cells, choose the softmax "
            f"model, or make the outcome I({column.name} == {quote(found[0])})."
        )
    if named is None:
        raise InputError(
            f"The outcome {quote(column.name)} holds {listing(found)}. Say by `event` which value "
            "counts as 1."
        )
    if named not in found:
        raise _unknown_event(event, column, found)
    if len(found) == 1:
        raise InputError(f"Every label is {quote(named)}, so there is nothing to compare it with.")
    return sorted(found, key=lambda name: name == named)


def _unknown_event(event: Any, column: Column, found: list[str]) -> InputError:
    return InputError(
        f"`event` is {quote(event)}, but the values of {quote(column.name)} are {listing(found)}."
    )


def _classes(column: Column, kind: Kind, levels: Collection[Any] | None, notes: Notes) -> list[str]:
    """The classes in the order of their codes."""
    if levels is not None:
        classes = [] if isinstance(levels, str) else [label(level) for level in levels]
        if len(set(classes)) < max(len(classes), 2):
            raise InputError("`levels` must list two or more classes, each of them once.")
        absent = set(range(len(classes))) - set(_code(column, classes))
        if absent and kind != "any":
            names = listing(classes[code] for code in sorted(absent))
            raise InputError(f"No row is labeled {names}. Label some, or take it out of `levels`.")
        return classes
    categories = column.categories()
    classes = list(categories.categories)
    if kind != "classes" and column.lost_order:
        raise InputError(column.lost_order)
    if column.looks_numeric() and not categories.ordered:
        numbers = pd.Series(column.numbers()).groupby(categories, observed=True).first()
        classes = list(numbers.dropna().sort_values(kind="stable").index)
        if kind == "ordered classes" and column.spelling.twins:  # is 3.10 below 3.9, or above it?
            raise InputError(f"Give the order of {listing(classes)}, lowest first, in `levels`.")
    elif column.marked_missing().any():
        raise InputError(
            f"{column.holds(column.marked_missing())}, which may be a class or a missing label. "
            "List the classes in `levels`."
        )
    elif kind == "ordered classes" and not categories.ordered:
        raise InputError(f"Give the order of {listing(classes)}, lowest first, in `levels`.")
    if not 2 <= len(classes) <= _MOST_CLASSES:
        raise InputError(
            f"The outcome {quote(column.name)} has {plural(len(classes), 'value')} "
            f"({listing(classes)}), and this model takes 2 to {_MOST_CLASSES} classes."
        )
    point_out_twins(column.name, classes, notes)
    return classes


def _code(column: Column, classes: list[str]) -> np.ndarray:
    """Each row's position in `classes`, or NaN if it has no value."""
    if (unknown := _unknown(column, classes)).any():
        raise InputError(
            f"{column.holds(unknown)}, which is none of {listing(classes)}. Correct the cell."
        )
    codes = column.categories(classes).set_categories(classes).codes
    return np.where(codes < 0, np.nan, codes)


def _unknown(column: Column, classes: list[str]) -> np.ndarray:
    """The rows that have a value which is none of the classes."""
    categories = column.categories(classes)
    return ~(categories.isin(classes) | categories.isna() | column.marked_missing())
