"""The tables and columns of polars and pyarrow, read without importing either."""

from typing import Any

import numpy as np

from jaxstrat._base.errors import InputError


def is_arrow(value: Any) -> bool:
    """Whether it comes from polars or pyarrow."""
    return type(value).__module__.partition(".")[0] in ("polars", "pyarrow")


def is_arrow_table(value: Any) -> bool:
    """Whether it is one of their tables, and not a column or a lazy query."""
    return is_arrow(value) and hasattr(type(value), "columns") and hasattr(type(value), "shape")


def is_arrow_column(value: Any) -> bool:
    return is_arrow(value) and hasattr(type(value), "to_pandas") and not is_arrow_table(value)


def refuse_lazy(value: Any, name: str) -> None:
    if is_arrow(value) and hasattr(type(value), "collect"):
        raise InputError(f"Expected rows as {name}, but got a lazy query. Call its collect().")


def columns_of(frame: Any) -> list[Any]:
    return frame.get_columns() if hasattr(frame, "get_columns") else frame.columns


def from_arrow(column: Any, name: str) -> np.ndarray:
    """A column of polars or pyarrow, with None for a null."""
    refuse_lazy(column, f"`{name}`")
    # Beside a null, NumPy is given rounded integers. For a null among levels, it is given a level.
    nulls = getattr(column, "null_count", 0)
    if not (nulls() if callable(nulls) else nulls):
        return np.asarray(column)
    return np.fromiter(column.to_list() if callable(nulls) else column.to_pylist(), object)
