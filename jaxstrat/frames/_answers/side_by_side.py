"""Several fits or tables of estimates, as one table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat._results.columns import COLUMNS, key_columns
from jaxstrat._results.fit import Fit
from jaxstrat.inference._intervals.delta import Estimate
from jaxstrat.models._arguments import parameter_names


def side_by_side(results: Mapping[str, Any], level: float = 0.95) -> pd.DataFrame:
    """One table, in which the rows for the same quantity follow each other. `fit` names each one's.

    Args:
        results: A name -> a fit, an `Estimate`, a `Comparison` or any table of estimates.
        level: The confidence level, for all but tables and stored reports, which have their own.
    """
    if not isinstance(results, Mapping) or not results:
        raise InputError('`results` must be a mapping with at least one entry, such as {"a": fit}.')
    tables = [as_table(result, level, f"results[{name!r}]") for name, result in results.items()]
    whole = pd.concat(tables, keys=list(map(str, results)), names=["fit"]).reset_index(
        "fit", allow_duplicates=True
    )
    if not whole.columns.is_unique:
        raise InputError("A table has a column called 'fit' already. Rename it.")
    whole = whole.reset_index(drop=True)
    keys = [name for name in key_columns(whole) if name != "fit"]
    place = whole.groupby(keys, sort=False, dropna=False).ngroup()
    whole = whole.iloc[np.argsort(place, kind="stable")].reset_index(drop=True)
    return whole[[*keys, "fit", *(name for name in whole if name not in (*keys, "fit"))]]


def as_table(result: Any, level: float, name: str) -> pd.DataFrame:
    """With some columns that say what each row is, and then `estimate`, `lower` and `upper`."""
    if isinstance(result, Fit) and result.coef.ndim == 1:
        found, terms = result.quantities or result, result._description.quantities or result.names
        values = result.coef if result.quantities is None else result.quantities.value
        result = _of(terms, values, found, level)
    elif isinstance(result, Estimate):
        result = _of(parameter_names(result.value, word="value"), result.value, result, level)
    elif hasattr(result, "differences"):
        result = (
            result.tidy(level)
            .rename(columns={"difference": "estimate"})
            .drop(columns=["risk", "std_error"])
        )
    elif not isinstance(result, pd.DataFrame) and hasattr(result, "formula"):
        result = result.tidy(level) if hasattr(result, "fit") else result.tidy()
    if not isinstance(result, pd.DataFrame) or not {"estimate", "lower", "upper"} <= set(result):
        raise InputError(
            f"`{name}` must be one fit, not a batch of them or another object, or else a table "
            "with the columns estimate, lower and upper."
        )
    if set(key_columns(result)) <= {"class"}:  # predictions go by their rows
        result = result.set_axis(result.index.map(str)).rename_axis("row").reset_index()
    return result


def _of(terms: Any, values: Any, found: Any, level: float) -> pd.DataFrame:
    lower, upper = np.asarray(found.conf_int(level)).reshape(-1, 2).T
    columns = terms, np.ravel(values), np.ravel(found.se), lower, upper
    table = pd.DataFrame(dict(zip(COLUMNS, columns, strict=False)))
    return table.assign(gain=found.gain) if isinstance(found, Fit) else table
