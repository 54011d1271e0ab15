"""The formula's columns if a variable had another value, and their slopes in a variable."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._answers.slopes import jumps, slopes
from jaxstrat.frames._formula.code import Use
from jaxstrat.frames._formula.coding import Coding, Values
from jaxstrat.frames._sampling.subgroups import Selection
from jaxstrat.frames._table.messages import quote
from jaxstrat.frames._table.table import Table


@dataclass(frozen=True)
class Scenario:
    """Every row gets the `fixed` values. The derivative in any `slope` is wanted too."""

    fixed: Values = field(default_factory=dict)
    slope: Use | None = None

    def columns(self, coding: Coding, rows: Selection) -> tuple[np.ndarray, np.ndarray | None]:
        """x, and its derivative."""
        values = self._values(coding, rows)
        x = coding.matrix_of(values, *rows)
        return x, None if self.slope is None else slopes(coding, values, self.slope, rows)

    def stepped_term(self, coding: Coding, rows: Selection) -> str | None:
        """A factor that moves by jumps as the variable of `slope` does, if there is one."""
        assert self.slope is not None
        values = self._values(coding, rows)
        for factor in (e for e in coding.factors if e.code and self.slope in e.uses):
            if factor in coding.levels or jumps(factor, values, self.slope):
                return factor.text
        return None

    def _values(self, coding: Coding, rows: Selection) -> Values:
        first = np.zeros(rows.size, dtype=int)
        return {
            use: self.fixed[use].iloc[first].reset_index(drop=True)
            if use in self.fixed
            else variable.for_terms(*rows)
            for use, variable in coding.variables.items()
        }


def find_variable(coding: Coding, name: Any) -> str:
    """The formula's own spelling of a column's name."""
    return Table(pd.DataFrame(columns=list(coding.uses)), "the formula's terms").column(name).name


def read_at(coding: Coding, at: Any) -> tuple[pd.DataFrame, list[Values]]:
    """Every combination of the values in `at`: as a table, and as the terms take them."""
    at = {} if at is None else at
    if not isinstance(at, Mapping):
        raise InputError(
            f'`at` must map variables to values, as in {{"dose": [1, 2]}}, not be {at!r}.'
        )
    choices = {}
    for given, values in at.items():
        many = isinstance(values, Collection) and not isinstance(values, str)
        choices[find_variable(coding, given)] = list(values) if many else [values]
        if many and not len(values):
            raise InputError(f"`at` gives no value for {quote(given)}.")
    grid = pd.DataFrame(list(itertools.product(*choices.values())), columns=list(choices))
    rows = Selection.all_of(Table(grid, "`at`"))
    read = {
        use: coding.variables[use].for_terms(*rows) for name in choices for use in coding.uses[name]
    }
    return grid, [{use: read[use].iloc[[i]] for use in read} for i in range(len(grid))]
