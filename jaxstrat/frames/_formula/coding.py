"""From a formula's terms and some rows of a table to the matrix x."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.materializers.types import FactorValues
from formulaic.parser.types import Factor

from jaxstrat._base.errors import InputError
from jaxstrat.frames._formula.code import Use
from jaxstrat.frames._formula.expression import Expression, running_formula, unwrap
from jaxstrat.frames._formula.parsing import MAX_COLUMNS, Terms, check_width
from jaxstrat.frames._formula.transforms import is_categorical
from jaxstrat.frames._formula.variables import Variable, infer_all, take
from jaxstrat.frames._table.messages import Notes, listing, plural, quote
from jaxstrat.frames._table.table import Table

# What a formula may see of some rows.
Values = dict[Use, pd.Series]


@dataclass(frozen=True)
class Coding:
    """The coding that the labeled rows fixed, to be applied to any rows.

    The factors are evaluated here. formulaic only looks their values up, codes and crosses them.

    Attributes:
        uses: For each column, under the table's name for it, the ways in which it is read.
        choices: For each of those that has levels, the labeled rows' in order, as single rows.
    """

    variables: Mapping[Use, Variable]
    expressions: list[Expression]
    levels: Mapping[Expression, list[Any]]
    spec: ModelSpec
    offsets: list[Expression]
    uses: Mapping[str, list[Use]]
    choices: Mapping[str, list[Values]]

    @classmethod
    def learn(cls, terms: Terms, table: Table, rows: np.ndarray, notes: Notes) -> Coding:
        variables = infer_all([*terms.expressions, *terms.offsets], table, notes)
        columns = take(variables, table, rows)
        factors, levels, widths = {}, {}, {}
        for expression in terms.expressions:
            values = factors[expression.text] = _for_coding(
                expression.evaluate(columns, first=True)
            )
            if (coded := _as_levels(values)) is not None:
                levels[expression] = list(coded.dropna().unique())
            elif isinstance(values, Mapping):
                widths[expression.text] = len(values)
            else:
                widths[expression.text] = int(np.prod(np.shape(values)[1:]))
        for offset in terms.offsets:
            offset.evaluate(columns, first=True)
        for expression in [*terms.expressions, *terms.offsets]:
            # Those who write x.median() may well mean that of the whole table.
            (notes.remarks if rows.all() else notes.caveats).extend(expression.notes())
        check_width(terms.formula, {e.text: len(own) for e, own in levels.items()}, widths)
        with running_formula("Can't build the formula's columns"):
            matrix = terms.formula.get_model_matrix(
                _no_columns(rows), context=factors, na_action="ignore", output="numpy"
            )
        uses: dict[str, list[Use]] = {}
        for use in variables:
            uses.setdefault(table.column(use.name).name, []).append(use)
        choices = {
            name: _choices({use: columns[use] for use in own})
            for name, own in uses.items()
            if any(use.role != "value" or variables[use].dtype is not float for use in own)
        }
        spec = matrix.model_spec
        return cls(variables, terms.expressions, levels, spec, terms.offsets, uses, choices)

    @property
    def factors(self) -> list[Expression]:
        return [*self.expressions, *self.offsets]

    @property
    def in_terms(self) -> list[str]:
        """The columns that some term reads, and not only an offset."""
        read = {use for expression in self.expressions for use in expression.uses}
        return [name for name, uses in self.uses.items() if read.intersection(uses)]

    @property
    def names(self) -> list[str]:
        return list(self.spec.column_names)

    def matrix(self, table: Table, rows: np.ndarray | None = None) -> np.ndarray:
        """x for the rows of a boolean mask, or for all. An offset is one more, last column."""
        rows = np.ones(len(table), dtype=bool) if rows is None else rows
        return self.matrix_of(take(self.variables, table, rows), table, rows)

    def matrix_of(self, columns: Values, table: Table, rows: np.ndarray) -> np.ndarray:
        """x for those rows, if they had these values."""
        positions = np.flatnonzero(rows)
        factors = {e.text: _for_coding(e.evaluate(columns)) for e in self.expressions}
        for expression in self.levels:
            if len(new := self._new_levels(expression, factors[expression.text])):
                raise InputError(
                    f"No labeled row has {listing(new.unique())} as its {quote(expression.text)}, "
                    f"so the model can't describe {table.row(positions[new.index[0]])}. "
                    "Label such rows, or merge the level with another."
                )
        with running_formula("Can't build the formula's columns"):
            matrix = self.spec.get_model_matrix(_no_columns(rows), context=factors)
            x = np.asarray(matrix, dtype=np.float64)
        if self.offsets:
            x = np.column_stack([x, sum(_offset(offset, columns) for offset in self.offsets)])
        if not np.isfinite(x).all():
            names = [*self.names, " + ".join(f"offset({o.text})" for o in self.offsets)]
            row, term = np.argwhere(~np.isfinite(x))[0]
            raise InputError(
                f"The term {quote(names[term])} is {x[row, term]} in "
                f"{table.row(positions[row])}. Correct the value, or change the term."
            )
        return x

    def report_new_levels(self, table: Table, notes: Notes) -> None:
        """Warn of the levels in `table` that no labeled row has."""
        for expression in self.levels:
            if not all(table.matches(use.name) for use in expression.uses):
                continue  # a separate pool needs only the weighting's columns
            variables = {use: self.variables[use] for use in expression.uses}
            rows = np.all([~pd.isna(v.read(table)) for v in variables.values()], axis=0)
            if not rows.any():
                continue
            try:
                values = expression.evaluate(take(variables, table, rows))
            except InputError as error:  # these rows' terms may never be needed
                notes.caveats.append(str(error))
                continue
            if len(new := self._new_levels(expression, values)):
                notes.caveats.append(
                    f"No labeled row has {listing(new.unique())} as its {quote(expression.text)}, "
                    f"but {table.name} has {plural(len(new), 'such row')}. The model has no "
                    "coefficient for them: label some, or merge the level with another."
                )

    def _new_levels(self, expression: Expression, values: Any) -> pd.Series:
        coded = pd.Series(unwrap(values))
        return coded[~coded.isin(self.levels[expression])]


def _offset(expression: Expression, columns: Values) -> np.ndarray:
    values = expression.evaluate(columns)
    if _as_levels(values) is not None or np.ndim(unwrap(values)) != 1:
        raise InputError(f"The offset {quote(expression.text)} must give one number for each row.")
    return np.asarray(unwrap(values), dtype=np.float64)


def _choices(columns: Values) -> list[Values]:
    """The distinct values of one column, in each of the ways in which it is read."""
    columns = dict(sorted(columns.items(), key=lambda item: -item[1].nunique()))
    rows = next(iter(columns.values())).drop_duplicates().sort_values().index[: MAX_COLUMNS + 2]
    return [{use: values.iloc[[i]] for use, values in columns.items()} for i in rows]


def _no_columns(rows: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(index=pd.RangeIndex(np.count_nonzero(rows)))


def _as_levels(values: Any) -> pd.Series | None:
    """A factor's values if they are to be coded as categories."""
    kind = getattr(getattr(values, "__formulaic_metadata__", None), "kind", None)
    is_text = getattr(getattr(values, "dtype", None), "kind", "") in ("O", "U")
    return pd.Series(unwrap(values)) if kind is Factor.Kind.CATEGORICAL or is_text else None


def _for_coding(values: Any) -> Any:
    """A factor's values without the levels that none of its rows has, which would get a column."""
    coded = _as_levels(values)
    if coded is None:
        return values
    coded = coded.cat.remove_unused_categories() if is_categorical(coded) else coded
    if isinstance(values, FactorValues):
        return FactorValues(coded, metadata=values.__formulaic_metadata__)
    return coded
