"""From a formula's terms and some rows of a table to the matrix x."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.parser.types import Factor

from jaxstrat._base.errors import InputError
from jaxstrat.frames import _formula
from jaxstrat.frames._messages import Notes, listing, plural, quote
from jaxstrat.frames._table import Table
from jaxstrat.frames._variables import Variable, evaluate, running_formula, take


def _as_levels(values: Any) -> pd.Series | None:
    """A factor's values if formulaic will code them as categories."""
    kind = getattr(getattr(values, "__formulaic_metadata__", None), "kind", None)
    values = getattr(values, "__wrapped__", values)
    is_text = getattr(getattr(values, "dtype", None), "kind", "") in ("O", "U")
    return pd.Series(values) if kind is Factor.Kind.CATEGORICAL or is_text else None


@dataclass(frozen=True)
class Coding:
    """The coding that the labeled rows fixed, to be applied to any rows."""

    variables: list[Variable]
    levels: Mapping[Factor, list[Any]]
    spec: ModelSpec

    @classmethod
    def learn(cls, terms: SimpleFormula, table: Table, rows: np.ndarray, notes: Notes) -> Coding:
        factors = _formula.factors(terms)
        uses = _formula.variables(factors, table)
        variables = [Variable.infer(name, table, in_c, notes) for name, in_c in uses.items()]
        frame = take(variables, table, rows)
        levels, widths = {}, {}
        for factor in factors:
            values = evaluate(factor, frame, {})
            if (coded := _as_levels(values)) is not None:
                levels[factor] = list(coded.dropna().unique())
            elif isinstance(values, Mapping):
                widths[factor] = len(values)
            else:
                widths[factor] = int(np.prod(np.shape(values)[1:]))
        _formula.check_width(terms, {f: len(own) for f, own in levels.items()}, widths)
        with running_formula("Can't build the formula's columns"):
            matrix = terms.get_model_matrix(frame, context={}, na_action="ignore", output="numpy")
        return cls(variables, levels, matrix.model_spec)

    @property
    def names(self) -> list[str]:
        return list(self.spec.column_names)

    def matrix(self, table: Table, rows: np.ndarray | None = None) -> np.ndarray:
        """x for the rows of a boolean mask, or for all: shape (rows, len(names))."""
        rows = np.ones(len(table), dtype=bool) if rows is None else rows
        positions = np.flatnonzero(rows)
        frame = take(self.variables, table, rows)
        for factor in self.levels:
            if len(new := self._new_levels(factor, frame)):
                raise InputError(
                    f"No labeled row has {listing(new.unique())} as its {quote(factor.expr)}, so "
                    f"the model can't describe {table.row(positions[new.index[0]])}. "
                    "Label such rows, or merge the level with another."
                )
        with running_formula("Can't build the formula's columns"):
            x = np.asarray(self.spec.get_model_matrix(frame, context={}), dtype=np.float64)
        if not np.isfinite(x).all():
            row, term = np.argwhere(~np.isfinite(x))[0]
            raise InputError(
                f"The term {quote(self.names[term])} is {x[row, term]} in "
                f"{table.row(positions[row])}. Correct the value, or change the term."
            )
        return x

    def report_new_levels(self, table: Table, notes: Notes) -> None:
        """Warn of the levels in `table` that no labeled row has."""
        for factor in self.levels:
            names = _formula.variables([factor], table)
            if not all(map(table.matches, names)):
                continue  # a separate pool needs only the weighting's columns
            variables = [variable for variable in self.variables if variable.name in names]
            rows = np.all([~pd.isna(variable.read(table)) for variable in variables], axis=0)
            if len(new := self._new_levels(factor, take(variables, table, rows))):
                notes.caveats.append(
                    f"No labeled row has {listing(new.unique())} as its {quote(factor.expr)}, but "
                    f"{table.name} has {plural(len(new), 'such row')}. The model has no "
                    "coefficient for them: label some, or merge the level with another."
                )

    def _new_levels(self, factor: Factor, frame: pd.DataFrame) -> pd.Series:
        values = _as_levels(evaluate(factor, frame, dict(self.spec.transform_state)))
        assert values is not None
        return values[~values.isin(self.levels[factor])]
