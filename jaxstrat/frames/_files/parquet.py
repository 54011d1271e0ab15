"""Parquet files, with the categorical columns of the data frame that was saved."""

import io

import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._table.messages import listing, quote
from jaxstrat.frames._table.table import Table
from jaxstrat.frames._table.text import label


def read_parquet(raw: bytes, name: str, decimal: str | None) -> Table:
    try:
        from pyarrow.parquet import read_metadata

        # Nullable types keep long integer identifiers exact beside an empty value.
        frame = pd.read_parquet(io.BytesIO(raw), dtype_backend="numpy_nullable")
        saved = read_metadata(io.BytesIO(raw)).schema.to_arrow_schema().pandas_metadata or {}
    except ImportError:
        raise InputError(f"Reading {name} needs pyarrow: pip install pyarrow") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{name} is not a whole Parquet file: {label(error)}") from None
    if any(level is not None and level not in frame for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))

    # Only levels of text come back as levels. Of any others the file keeps the values, and that
    # they had an order, but not which.
    is_ordered = {
        column["name"]: column["metadata"]["ordered"]
        for column in saved.get("columns", [])
        if column["pandas_type"] == "categorical"
    }
    lost_orders = {}
    for position, (title, series) in enumerate(frame.items()):
        if str(title) in is_ordered and not isinstance(series.dtype, pd.CategoricalDtype):
            levels = pd.CategoricalDtype(sorted(series.dropna().unique()), is_ordered[str(title)])
            frame.isetitem(position, series.astype(levels))
            if levels.ordered:
                lost_orders[position] = (
                    f"Column {quote(title)} was saved with ordered levels, but {name} does not "
                    f"hold their order, so it is taken as {listing(levels.categories)}. Give an "
                    "outcome's order in `levels`, or save the levels as text."
                )
    return Table(frame, name, decimal, "file", lost_orders=lost_orders)
