"""From a formula's terms and some rows of a table to the matrix x."""

from __future__ import annotations

from collections import UserString
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.materializers.types import FactorValues
from formulaic.parser.types import Factor
from formulaic.transforms import C
from formulaic.utils.cast import as_columns

from jaxstrat._base.errors import InputError
from jaxstrat.frames._formula.code import Use
from jaxstrat.frames._formula.expression import Expression, running_formula, unwrap
from jaxstrat.frames._formula.parsing import Terms
from jaxstrat.frames._formula.transforms import is_categorical
from jaxstrat.frames._formula.variables import Variable, infer_all, take
from jaxstrat.frames._formula.width import MAX_COLUMNS, check_width
from jaxstrat.frames._table.messages import Notes, listing, plural, quote
from jaxstrat.frames._table.table import Table

# What a formula may see of some rows.
Values = dict[Use, pd.Series]


@dataclass(frozen=True)
class Coding:
    """The coding that the labeled rows fixed, to be applied to any rows.

    The factors are evaluated here. formulaic only looks their values up, codes and crosses them.

    Attributes:
        baselines: The arguments of strata().
        strata: Their combinations in the labeled rows.
        uses: For each column, under the table's name for it, the ways in which it is read.
        choices: For each of those that has levels, the labeled rows' in order, as single rows.
    """

    variables: Mapping[Use, Variable]
    expressions: list[Expression]
    levels: Mapping[Expression, list[Any]]
    spec: ModelSpec
    offsets: list[Expression]
    baselines: list[Expression]
    strata: pd.MultiIndex | None
    uses: Mapping[str, list[Use]]
    choices: Mapping[str, list[Values]]

    @classmethod
    def learn(cls, terms: Terms, table: Table, rows: np.ndarray, notes: Notes) -> Coding:
        variables = infer_all(terms.all_expressions, table, notes)
        columns = take(variables, table, rows)
        factors, levels, counts, widths = {}, {}, {}, {}
        for expression in terms.expressions:
            values = factors[expression.text] = _for_coding(
                expression.evaluate(columns, first=True)
            )
            if (coded := _as_levels(values)) is not None:
                levels[expression] = list(coded.dropna().unique())
                counts[expression.text] = max({len(levels[expression]), *expression.asked})
            elif isinstance(values, Mapping):
                widths[expression.text] = len(values)
            else:
                widths[expression.text] = int(np.prod(np.shape(values)[1:]))
            if widths.get(expression.text, 1) > 1:  # before the next one takes memory too
                check_width(terms.formula, counts, widths)
        for expression in [*terms.offsets, *terms.baselines]:
            expression.evaluate(columns, first=True)
        strata = _strata(terms.baselines, columns).unique() if terms.baselines else None
        for expression in terms.all_expressions:
            # Those who write x.median() may well mean that of the whole table.
            (notes.remarks if rows.all() else notes.caveats).extend(expression.notes())
        check_width(terms.formula, counts, widths)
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
        return cls(
            variables=variables,
            expressions=terms.expressions,
            levels=levels,
            spec=matrix.model_spec,
            offsets=terms.offsets,
            baselines=terms.baselines,
            strata=strata,
            uses=uses,
            choices=choices,
        )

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
        """x for the rows of a boolean mask, or for all. Any offset follows, then any stratum."""
        rows = np.ones(len(table), dtype=bool) if rows is None else rows
        return self.matrix_of(take(self.variables, table, rows), table, rows)

    def matrix_of(self, columns: Values, table: Table, rows: np.ndarray) -> np.ndarray:
        """x for those rows, if they had these values."""
        x = self.unchecked_matrix(columns, table, rows)
        if not np.isfinite(x).all():
            names = [*self.names, " + ".join(f"offset({o.text})" for o in self.offsets)]
            row, term = np.argwhere(~np.isfinite(x))[0]
            raise InputError(
                f"The term {quote(names[term])} is {x[row, term]} in "
                f"{table.row(np.flatnonzero(rows)[row])}. Correct the value, or change the term."
            )
        return x

    def unchecked_matrix(self, columns: Values, table: Table, rows: np.ndarray) -> np.ndarray:
        """The same, where an entry need not be finite."""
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
        if self.strata is not None:  # those that have no labeled row share the code −1
            x = np.column_stack([x, self.strata.get_indexer(_strata(self.baselines, columns))])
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


def _strata(baselines: list[Expression], columns: Values) -> pd.MultiIndex:
    parts = [np.asarray(unwrap(e.evaluate(columns)), dtype=object) for e in baselines]
    for expression, part in zip(baselines, parts, strict=True):
        if part.ndim != 1 or pd.isna(part).any():
            raise InputError(f"The stratum {quote(expression.text)} needs one value in each row.")
    return pd.MultiIndex.from_arrays(parts)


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
    metadata = (values if isinstance(values, FactorValues) else C(coded)).__formulaic_metadata__

    def encoder(*args: Any, **keywords: Any) -> FactorValues:
        """formulaic drops a column whose key is a str that starts with two underscores."""
        columns = as_columns(metadata.encoder(*args, **keywords))
        keyed = {UserString(k) if isinstance(k, str) else k: v for k, v in columns.items()}
        return FactorValues(keyed, metadata=columns.__formulaic_metadata__)

    return FactorValues(coded, metadata=metadata, encoder=encoder)
