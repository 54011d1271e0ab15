"""The subgroups that the columns of `by` make, numbered alike in several tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._formula.parsing import MAX_COLUMNS
from jaxstrat.frames._table.messages import listing, quote
from jaxstrat.frames._table.table import Table


class Selection(NamedTuple):
    """Some rows of a table, by a boolean mask."""

    table: Table
    mask: np.ndarray

    @classmethod
    def all_of(cls, table: Table) -> "Selection":
        return cls(table, np.ones(len(table), dtype=bool))

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.mask))


class Subgroups(NamedTuple):
    """`keys` has a row for each subgroup, in the order of the levels, and a column per name."""

    keys: pd.DataFrame

    @classmethod
    def among(cls, rows: Selection, names: Sequence[str]) -> "Subgroups":
        if not names:
            return cls(pd.DataFrame(index=[0]))
        found = pd.DataFrame({name: _values(rows, name, ()) for name in names}).drop_duplicates()
        for name in names:
            column = rows.table.column(name)
            if column.is_measurement and (column.numbers()[rows.mask] % 1).any():
                raise InputError(
                    f"Column {quote(name)} is continuous, so it makes no subgroups. Cut it into a "
                    "few bands."
                )
        if len(found) > MAX_COLUMNS:
            raise InputError(
                f"By {listing(names)} there are {len(found):,} subgroups, and the limit is "
                f"{MAX_COLUMNS:,}. Merge some."
            )
        return cls(found.sort_values(list(names)).astype(object).reset_index(drop=True))

    def codes(self, rows: Selection) -> np.ndarray:
        """Each row's subgroup, or −1 if it is in none of them."""
        if self.keys.empty:
            return np.zeros(rows.size, dtype=int)
        values = [_values(rows, name, list(self.keys[name].unique())) for name in self.keys]
        return pd.MultiIndex.from_frame(self.keys).get_indexer(pd.MultiIndex.from_arrays(values))

    def titles(self) -> list[str]:
        if self.keys.empty:
            return ["all rows"]
        records = self.keys.to_dict("records")
        return [" & ".join(f"{k}={v}" for k, v in row.items()) for row in records]


def _values(rows: Selection, name: str, known: Sequence[str]) -> pd.Categorical:
    column = rows.table.column(name)
    values = column.categories(known)
    remedy = "Every row needs a subgroup: give these one of their own, such as 'unknown'."
    column.require(values, rows.mask, remedy)
    return values[rows.mask]
