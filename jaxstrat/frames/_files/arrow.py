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
        if is_arrow_table(data):
            set_levels(found, enum_levels(data.schema))
        return found
    if not is_arrow_table(data):
        return _as_declared(found, data.dtype)
    return pd.DataFrame({title: _as_declared(found[title], data[title].dtype) for title in found})


def _as_declared(column: pd.Series, dtype: Any) -> pd.Series:
    """Only an Enum declares an order. A Categorical has its levels as polars first met them."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    if type(dtype).__name__ == "Enum":
        return column.cat.set_categories(dtype.categories.to_list(), ordered=True)
    return column.cat.set_categories(sorted(column.dropna().unique()))


def enum_levels(schema: Any) -> dict[str, list[str]]:
    """The levels of each polars Enum, which it notes in an Arrow schema as b"3;low4;high"."""
    found: dict[str, list[str]] = {}
    for field in schema:
        notes = (field.metadata or {}).items()
        rest = b"".join(note for key, note in notes if key.startswith(b"_PL_ENUM_VALUES"))
        while rest:
            size, _, rest = rest.partition(b";")
            found.setdefault(field.name, []).append(rest[: int(size)].decode())
            rest = rest[int(size) :]
    return found


def set_levels(frame: pd.DataFrame, levels: dict[str, list[str]]) -> None:
    """Make those columns ordered, unless they have gained other values since."""
    for position, (title, column) in enumerate(list(frame.items())):
        if title in levels and column.dropna().isin(levels[title]).all():
            frame.isetitem(position, pd.Categorical(column, levels[title], ordered=True))
