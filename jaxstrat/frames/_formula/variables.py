"""The columns that a formula names, read from every table as they were from the first."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._formula.code import Use
from jaxstrat.frames._formula.expression import Expression
from jaxstrat.frames._table.messages import Notes, listing, point_out_twins, quote
from jaxstrat.frames._table.table import Column, Table
from jaxstrat.frames._table.text import label

_FILL = (
    "Fill it in, or if the column was collected for only some rows, name it in `dear`. Deleting "
    "such rows can bias the fit, so none is dropped for you."
)
_MOST_NUMBERLIKE_LEVELS = 12
_NUMBERLIKE = re.compile(r"\W{0,3}\d|[^\W\d]{3,9}\.? \d\d?, \d{4}")


@dataclass(frozen=True)
class Variable:
    """How a column of the formula is read.

    Attributes:
        dtype: float, bool, or a pandas CategoricalDtype of text levels.
        stored: For a level that is a number or a truth value, that value. A term sees it in
            place of the text, so that `k == 2` and `Treatment(2)` mean what they say.
        as_written: Whether a file's numbers are read as its text.
    """

    name: str
    dtype: Any
    stored: Mapping[str, Any] | None = None
    as_written: bool = False

    @classmethod
    def infer(cls, use: Use, table: Table, notes: Notes) -> Variable:
        name, column = use.name, table.column(use.name)
        if column.series.dtype.kind in "mM" and use.role != "levels":
            raise InputError(
                f"Column {quote(name)} holds dates or times. Turn it into a number, such as "
                f"days since a start, or write C({name}) to make each value a level."
            )
        if use.role == "value":
            if not column.stored_as_categories and column.looks_numeric():
                _point_out_merged_codes(column, notes)
                return cls(name, float)
            if column.words() <= {"true", "false"}:
                return cls(name, bool)
        column = column.written if use.role == "text" else column
        categories = column.categories()
        if use.role == "value":
            _refuse_disguised_numbers(column, categories)
        point_out_twins(column.name, categories.categories, notes)
        column.point_out_lost_order(notes)
        dtype = categories.dtype
        if column.stored_as_categories:  # a new row may have a level that is only declared
            declared = dict.fromkeys(filter(None, map(label, column.series.cat.categories)))
            if declared.keys() >= set(dtype.categories):
                dtype = pd.CategoricalDtype(pd.Index(declared, dtype=object), dtype.ordered)
        if use.role == "text":
            return cls(name, dtype, as_written=True)
        return cls(name, dtype, _stored(column, dtype.categories))

    def read(self, table: Table) -> Any:
        """One value per row: categories, or floats with NaN for no value."""
        column = table.column(self.name)
        if isinstance(self.dtype, pd.CategoricalDtype):
            return (column.written if self.as_written else column).categories(self.dtype.categories)
        if column.decimals is not None:
            return column.decimals
        return column.numbers(f", or write C({self.name}) if the column holds categories")

    def take(self, table: Table, rows: np.ndarray) -> Any:
        """The values in some rows, all of which must have one."""
        values = self.read(table)
        table.column(self.name).require(values, rows, _FILL)
        values = values[rows]
        if isinstance(values, pd.Categorical):
            return values.remove_unused_categories()
        cast = values.astype(self.dtype)
        return cast if (cast == values).all() else values

    def for_terms(self, table: Table, rows: np.ndarray) -> pd.Series:
        """Those values with the first table's levels, in its order, whichever of them occur."""
        values = self.take(table, rows)
        if not isinstance(values, pd.Categorical):
            return pd.Series(values, name=self.name)
        new = values.categories.difference(self.dtype.categories, sort=False)
        if len(new) and self.dtype.ordered:
            row = table.row(np.flatnonzero(rows)[np.argmax(values.isin(new))])
            raise InputError(
                f"No labeled row has {listing(new)} as its {quote(self.name)}, which is ordered, "
                f"so the model can't describe {row}. Declare that level, or merge it with another."
            )
        values = values.set_categories([*self.dtype.categories, *new], ordered=self.dtype.ordered)
        if self.stored:
            values = values.rename_categories([self.stored.get(t, t) for t in values.categories])
        return pd.Series(values, name=self.name)


def _stored(column: Column, levels: pd.Index) -> dict[str, Any] | None:
    if column.stored_as_categories and column.series.cat.categories.dtype.kind in "biuf":
        return {label(value): value for value in column.series.cat.categories.tolist()}
    if column.stored_as_numbers and not column.spelling.holds_codes:
        numbers = {text: Decimal(text) for text in levels}  # exact for a long identifier
        kind = int if all(float(n).is_integer() for n in numbers.values()) else float
        return {text: kind(number) for text, number in numbers.items()}
    return None


def _point_out_merged_codes(column: Column, notes: Notes) -> None:
    if not column.is_measurement and column.spelling.twins:
        notes.caveats.append(
            f"Column {quote(column.name)} is taken as numbers, so "
            f"{listing(column.spelling.twins[0])} are equal. If they are codes, write "
            f"C({column.name}). If not, spell them alike."
        )


def _point_out_text_with_a_slope(column: Column, notes: Notes) -> None:
    """A data frame or Parquet file that stores "1", "2" and "10" as text may well mean levels."""
    if column.table.header_row or column.stored_as_numbers or column.stored_as_categories:
        return
    _, values, texts = column.distinct
    is_text = all(isinstance(value, str) for value in values)
    if is_text and 2 < len(texts) <= _MOST_NUMBERLIKE_LEVELS and all(map(str.isdigit, texts)):
        notes.caveats.append(
            f"Column {quote(column.name)} is stored as text ({listing(texts, 3)}), but gets one "
            f"slope. Write C({column.name}) for levels, or store it as numbers."
        )


def disguised_numbers(column: Column, categories: pd.Categorical) -> list[str]:
    """The levels such as "12 kg", "$5" or "March 1, 2024", if there are too many to be meant so."""
    found = (
        []
        if column.stored_as_categories
        else list(filter(_NUMBERLIKE.match, categories.categories))
    )
    return found if len(found) > _MOST_NUMBERLIKE_LEVELS else []


def _refuse_disguised_numbers(column: Column, categories: pd.Categorical) -> None:
    """Each of them would get a coefficient."""
    if numberlike := disguised_numbers(column, categories):
        raise InputError(
            f"Column {quote(column.name)} is text, with values such as {listing(numberlike, 3)}. "
            f"Make them plain numbers, or write C({column.name}) to make each one a level."
        )


def _point_out_absent_levels(
    expression: Expression, variables: Mapping[Use, Variable], notes: Notes
) -> None:
    """A misspelt level is equal to no row, which a term such as `k.isin([...])` would not show."""
    for use, value in expression.compared:
        variable = variables[use]
        if not isinstance(variable.dtype, pd.CategoricalDtype):
            continue
        levels = variable.dtype.categories
        if value not in [(variable.stored or {}).get(level, level) for level in levels]:
            notes.caveats.append(
                f"{quote(expression.text)} compares column {quote(use.name)} with {value!r}, which "
                f"no row holds. Its levels are {listing(levels)}."
            )


def infer_all(
    expressions: Collection[Expression], table: Table, notes: Notes
) -> dict[Use, Variable]:
    """How to read each column that some expressions use."""
    uses = dict.fromkeys(use for expression in expressions for use in expression.uses)
    variables = {}
    for use in uses:
        # In `C(k) + k:x`, k is one variable, unless its spelling says more than its value.
        plain = Use(use.name)
        is_plain = (
            use.role == "levels"
            and plain in uses
            and not table.column(use.name).spelling.holds_codes
        )
        variables[use] = Variable.infer(plain if is_plain else use, table, notes)
    for expression in expressions:
        _point_out_absent_levels(expression, variables, notes)
    for bare in (expression for expression in expressions if expression.code is None):
        _point_out_text_with_a_slope(table.column(bare.uses[0].name), notes)
    return variables


def take(variables: Mapping[Use, Variable], table: Table, rows: np.ndarray) -> dict[Use, pd.Series]:
    """The columns that a formula may see: those it names, in the rows of a boolean mask."""
    return {use: variable.for_terms(table, rows) for use, variable in variables.items()}
