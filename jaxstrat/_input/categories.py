"""Number the distinct values of a column, or the distinct rows of a table."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._input.arrow import columns_of, from_arrow, is_arrow, is_arrow_table
from jaxstrat._input.containers import as_array, is_missing
from jaxstrat._numerics.arrays import is_traced, to_host


class Categories(NamedTuple):
    """Row i holds `labels[codes[i]]`. A row of a table is a tuple, and a missing value is None."""

    codes: np.ndarray
    labels: list[Any]

    @property
    def missing(self) -> np.ndarray:
        return np.array([label is None for label in self.labels], bool)[self.codes]

    def recoded(self, index: dict[Hashable, int]) -> np.ndarray:
        """The codes under another numbering, which holds all of these labels."""
        return np.array([index[label] for label in self.labels], np.int64)[self.codes]


def categorize(values: Any, name: str) -> Categories:
    categorical = getattr(values, "array", values)
    # Asked of the type, since a data frame has its columns as attributes.
    if hasattr(type(categorical), "categories"):
        # pandas has numbered them already, with −1 for a missing value.
        codes, used = _column(categorical.codes.astype(np.int64) + 1)
        known = [None, *categorical.categories.tolist()]
        return Categories(codes, [known[code] for code in used])
    if len(columns := split_columns(values, name)) > 1:
        return _distinct_rows([categorize(column, name) for column in columns])
    try:
        return _column(_as_table(columns[0], name))
    except TypeError as error:
        raise InputError(
            f"`{name}` must hold numbers or text, as one column or as rows of one length ({error})."
        ) from None


def split_columns(values: Any, name: str) -> list[Any]:
    """Each in its own type. As one array, long identifiers beside floats would be rounded."""
    if hasattr(values, "iloc") and values.ndim == 2 and values.shape[1] > 1:
        return [column for _, column in values.items()]
    if is_arrow_table(values) and (columns := list(columns_of(values))):
        return columns
    if getattr(values, "ndim", None) == 1:
        return [values]
    array = as_array(values, name) if is_traced(values) else _as_table(values, name)
    return list(array.T) if array.ndim == 2 else [array]


def ordered(labels: set[Hashable]) -> list[Hashable]:
    """The labels in an order that doesn't depend on the order of the rows."""
    try:
        return sorted(labels)  # type: ignore[type-var]
    except TypeError:
        return sorted(labels, key=repr)


def numbering(labels: list[Hashable]) -> dict[Hashable, int]:
    return {label: code for code, label in enumerate(labels)}


def _as_table(values: Any, name: str) -> np.ndarray:
    if isinstance(values, jax.Array):
        array = to_host(values)
    elif is_arrow(values) and not is_arrow_table(values):
        array = from_arrow(values, name)
    elif isinstance(values, np.ma.MaskedArray):
        array = np.where(values.mask, np.array(None), values.data.astype(object))
    else:
        # NumPy would turn the NaN of a list of text into the word "nan".
        array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise InputError(f"`{name}` must have one value per row, but has shape {array.shape}.")
    return array


def _distinct_rows(columns: list[Categories]) -> Categories:
    codes = np.zeros(len(columns[0].codes), np.int64)
    labels: list[Any] = [()]
    for column in columns:
        width = len(column.labels)
        codes, pairs = _column(codes * width + column.codes)
        labels = [(*labels[p // width], column.labels[p % width]) for p in pairs]
    return Categories(codes, [None if None in label else label for label in labels])


def _column(column: np.ndarray) -> Categories:
    if column.dtype.kind in "iu" and len(column) and 0 <= column.min() <= column.max() < 2**16:
        column = column.astype(np.int64, copy=False)
        present = np.bincount(column) > 0
        return Categories((np.cumsum(present) - 1)[column], np.flatnonzero(present).tolist())
    if column.dtype != object:
        distinct, codes = np.unique(column, return_inverse=True)
        seen = list(distinct) if column.dtype.kind in "Mm" else distinct.tolist()
    else:
        index: dict[Any, int] = {}
        cells = (cell.item() if isinstance(cell, jax.Array) else cell for cell in column)
        codes = np.fromiter((index.setdefault(c, len(index)) for c in cells), np.int64, len(column))
        seen = [cell.item() if isinstance(cell, np.generic) else cell for cell in index]
    return Categories(codes, [None if _absent(label) else label for label in seen])


def _absent(label: Any) -> bool:
    return is_missing(label) or (isinstance(label, float) and abs(label) == np.inf)
