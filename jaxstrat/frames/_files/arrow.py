"""A table or column of polars or pyarrow, as pandas holds it."""

from typing import Any

import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat._input.arrow import is_arrow_table
from jaxstrat._input.containers import column_labels
from jaxstrat.frames._table.messages import quote
from jaxstrat.frames._table.text import label


def as_pandas(data: Any, name: str) -> Any:
    """Null and NaN are both empty, and the rows are numbered from 0."""
    try:
        import pyarrow as pa
    except ImportError:
        raise InputError(f"Reading {name} from polars needs pyarrow: pip install pyarrow") from None
    titles = pd.Index(column_labels(data))
    if titles.has_duplicates:  # pyarrow would give them all one type
        twice = quote(titles[titles.duplicated()][0])
        raise InputError(f"Several columns of {name} are called {twice}. Rename all but one.")
    # Nullable types keep long integer identifiers exact beside a null.
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    try:
        found = data.to_pandas(types_mapper=exact.get, date_as_object=False, ignore_metadata=True)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(
            f"pandas can't hold a column of {name}: {label(error)}. Select those that you need."
        ) from None
    if not hasattr(data, "to_arrow"):
        return found
    if not is_arrow_table(data):
        return _sorted_unless_ordered(found)
    return pd.DataFrame({title: _sorted_unless_ordered(column) for title, column in found.items()})


def _sorted_unless_ordered(column: pd.Series) -> pd.Series:
    """Only an Enum declares an order. A Categorical has its levels as polars first met them."""
    if not isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.ordered:
        return column
    return column.cat.set_categories(sorted(column.dropna().unique()))
