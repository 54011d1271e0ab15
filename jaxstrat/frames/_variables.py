"""The columns that a formula names, and the values of its factors on them."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval

from jaxstrat._base.errors import InputError
from jaxstrat.frames._messages import Notes, listing, point_out_twins, quote
from jaxstrat.frames._table import Column, Table
from jaxstrat.frames._text import label

_FILL = "Fill it in or delete the row: none is dropped for you."
_MOST_NUMBERLIKE_LEVELS = 12


@dataclass(frozen=True)
class Variable:
    """How a column of the formula is read, so that every table is read as the first one was."""

    name: str
    dtype: Any  # float, int, bool, or a pandas CategoricalDtype

    @classmethod
    def infer(cls, name: str, table: Table, only_in_c: bool, notes: Notes) -> Variable:
        column = table.column(name)
        if column.series.dtype.kind in "mM" and not only_in_c:
            raise InputError(
                f"Column {quote(name)} holds dates or times. Turn it into a number, such as "
                f"days since a start, or write C({name}) to make each value a level."
            )
        if only_in_c and column.stored_as_numbers:
            numbers = column.numbers()
            return cls(name, int if (numbers[np.isfinite(numbers)] % 1 == 0).all() else float)
        if not only_in_c and not column.stored_as_categories and column.looks_numeric():
            return cls(name, float)
        if not only_in_c and column.words() <= {"true", "false"}:
            return cls(name, bool)
        categories = column.categories()
        if not only_in_c:
            _refuse_disguised_numbers(column, categories)
        point_out_twins(column.name, categories.categories, notes)
        return cls(name, categories.dtype)

    def read(self, table: Table) -> Any:
        """One value per row: categories, or floats with NaN for no value."""
        column = table.column(self.name)
        if isinstance(self.dtype, pd.CategoricalDtype):
            return column.categories(self.dtype.categories)
        return column.numbers(f", or write C({self.name}) if the column holds categories")

    def take(self, table: Table, rows: np.ndarray) -> Any:
        """The values in some rows, all of which must have one."""
        values = self.read(table)
        table.column(self.name).require(values, rows, _FILL)
        values = values[rows]
        if isinstance(values, pd.Categorical):
            return values.remove_unused_categories()
        # A fraction in a new row must show as a new level, and not be rounded to a known one.
        cast = values.astype(self.dtype)
        return cast if (cast == values).all() else values


def _refuse_disguised_numbers(column: Column, categories: pd.Categorical) -> None:
    """Values such as "12 kg", "$5" or "2024-03-01" would each get a coefficient."""
    if column.stored_as_categories:
        return
    numberlike = [level for level in categories.categories if re.match(r"\W{0,3}\d", level)]
    if len(numberlike) > _MOST_NUMBERLIKE_LEVELS:
        raise InputError(
            f"Column {quote(column.name)} is text, with values such as {listing(numberlike, 3)}. "
            f"Make them plain numbers, or write C({column.name}) to make each one a level."
        )


def take(variables: list[Variable], table: Table, rows: np.ndarray) -> pd.DataFrame:
    """The columns that a formula may see: those it names, in the rows of a boolean mask."""
    columns = {variable.name: variable.take(table, rows) for variable in variables}
    return pd.DataFrame(columns, index=pd.RangeIndex(np.count_nonzero(rows)))


def evaluate(factor: Factor, frame: pd.DataFrame, state: dict[str, Any]) -> Any:
    """A factor's values, before any coding. `state` keeps what `scale` and the like learn."""
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return frame[factor.expr]
    with running_formula(f"Can't evaluate {quote(factor.expr)}"):
        names = LayeredMapping(LayeredMapping(dict(frame), name="data"), TRANSFORMS)
        return stateful_eval(factor.expr, names, None, state, None)


@contextlib.contextmanager
def running_formula(failure: str) -> Iterator[None]:
    with warnings.catch_warnings(), np.errstate(all="ignore"):  # the result is checked, by row
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            yield
        except DataMismatchWarning as warning:
            found = str(warning).partition(". They")[0]
            raise InputError(f"{found}. Add them to the `levels=` of C(...).") from None
        except Exception as error:  # a formula is the user's code, and may raise anything
            raise InputError(f"{failure}: {label(error)}") from error
