"""Turn whatever holds a user's numbers into 64-bit arrays, traced or not."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.errors import InputError, argument_error
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.arrow import columns_of, from_arrow, is_arrow, is_arrow_column, is_arrow_table
from jaxstrat._jax.programs import check_memory
from jaxstrat._numerics.arrays import is_sharded, is_traced, namespace, to_host

# Integers have no NaN, so a missing code is this.
MISSING_CODE = -(2**62)


def as_array(value: Any, name: str, *, keep_sharded: bool = False) -> Array:
    """`value` as float64, or as int64 if it holds integers or booleans. Missing values are NaN."""
    if isinstance(value, list | tuple) and is_traced(value):
        value = jnp.asarray(value)
    if isinstance(value, jax.core.Tracer):
        value = value if keep_sharded else to_host(value)
    elif not (keep_sharded and is_sharded(value)):
        value = _numeric(value, name)
    if jnp.issubdtype(value.dtype, jnp.complexfloating):
        raise InputError(f"`{name}` is complex. Pass its real and imaginary parts as columns.")
    dtype = np.int64 if value.dtype.kind in "biu" else np.float64
    return value if value.dtype == dtype else value.astype(dtype)


def as_floats(value: Any, name: str) -> Array:
    return to_float(as_array(value, name))


def to_float(array: Array) -> Array:
    return array if array.dtype == np.float64 else array.astype(np.float64)


def as_codes(values: Array) -> tuple[Array, Array]:
    """Numbers as integers, and where they were fractions. Those count as missing, as NaN does."""
    if values.dtype.kind == "i":
        return values, np.False_
    xp = namespace(values)
    finite, whole = xp.isfinite(values), values == xp.round(values)
    return xp.where(finite & whole, values, MISSING_CODE).astype(np.int64), finite & ~whole


def as_vector(value: Any, name: str) -> Array:
    """One float per row, from shape (n,) or (n, 1)."""
    return one_per_row(as_floats(value, name), name)


def one_per_row(array: Array, name: str) -> Array:
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim != 1:
        raise argument_error(name, f"must have one value per row, but has shape {array.shape}.")
    return array


def as_matrix(array: Array, name: str) -> Array:
    """Rows of floats; a vector is a single column."""
    if not hasattr(array, "ndim") or array.ndim not in (1, 2) or 0 in array.shape[1:]:
        found = f"has shape {array.shape}" if hasattr(array, "shape") else f"is {type(array)}"
        raise InputError(f"`{name}` must be an array of shape (rows, columns), but {found}.")
    return to_float(array[:, None] if array.ndim == 1 else array)


def is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr")


def dense(tree: PyTree, name: str) -> PyTree:
    """With arrays in place of sparse matrices."""

    def as_is(leaf: Any) -> Array:
        if not is_sparse(leaf):
            return leaf
        remedy = (
            f"This call makes `{name}` dense. With over 1,000 parameters, `quantities=` doesn't."
        )
        check_memory(2 * 8 * leaf.shape[0] * leaf.shape[1], remedy)
        return leaf.toarray()

    return jax.tree.map(as_is, tree)


def as_data(
    tree: PyTree,
    name: str,
    rows: int | None = None,
    keep_sharded: bool = False,
    keep_sparse: bool = False,
) -> PyTree:
    """A pytree of arrays with rows first.

    A list or tuple of numbers is an array. A list of arrays is a pytree, unless it can only
    be a list of `rows` rows.
    """
    if keep_sparse and is_sparse(tree):
        return _as_csr(tree, name)

    def is_array(node: Any) -> bool:
        if type(node) not in (list, tuple):
            return False
        if not node:
            return type(node) is list
        first = node[0]
        if type(first) is type(node) or (type(node) is list and type(first) is tuple):
            return is_array(first)
        if getattr(first, "shape", ()) or is_arrow_column(first):
            return len(node) == rows and len(first) != rows
        if first is None:
            return type(node) is list
        return not isinstance(first, dict | list | tuple)

    return jax.tree.map(
        lambda v: as_array(v, name, keep_sharded=keep_sharded), tree, is_leaf=is_array
    )


def as_params(tree: PyTree, name: str) -> PyTree:
    """A pytree of float arrays, in which a list of numbers is one array."""

    def is_array(node: Any) -> bool:
        return type(node) is list and all(np.isscalar(v) or is_array(v) for v in node)

    return jax.tree.map(lambda v: as_floats(v, name), tree, is_leaf=is_array)


def num_rows(tree: PyTree, name: str) -> int | None:
    """The common length of a pytree's arrays, or None if it has none."""
    leaves = jax.tree.leaves(tree)
    if any(leaf.ndim == 0 for leaf in leaves):
        raise InputError(
            f"`{name}` holds a scalar, but every array in it needs one row per example."
        )
    lengths = sorted({leaf.shape[0] for leaf in leaves})
    if len(lengths) > 1:
        raise InputError(
            f"The arrays in `{name}` differ in length: {lengths[0]} and {lengths[-1]}."
        )
    return lengths[0] if lengths else None


def column_labels(table: Any) -> list[Any]:
    """What a data frame calls its columns, be it text or not. A plain array has none."""
    if not is_arrow(table):
        return list(getattr(table, "columns", ()))
    return list(getattr(table, "column_names", table.columns)) if is_arrow_table(table) else []


def column_names(table: Any) -> tuple[str, ...] | None:
    """A data frame's column names, or None for a plain array."""
    columns = column_labels(table)
    return tuple(columns) if columns and all(isinstance(c, str) for c in columns) else None


def select(table: Any, columns: list[Any]) -> Any:
    return table.select(columns) if hasattr(type(table), "column_names") else table[columns]


def columns_like(table: Any, wanted: tuple[str, ...] | None, name: str) -> Any:
    """A data frame's `wanted` columns, in that order. A side without names is left as it is."""
    columns = column_names(table)
    if columns is None or wanted is None or columns == wanted:
        return table
    return select(table, by_name(np.array(columns, object), columns, wanted, name).tolist())


def key_order(shares: Any, columns: Sequence[Any]) -> list[int]:
    """For each part of the keys of `shares`, the position in `columns` of the one it stands for.

    A Series names those parts, as `value_counts()` does. Any other part goes by its position.
    """
    names = list(getattr(getattr(shares, "index", None), "names", ()))
    if len(names) != len(columns):
        return list(range(len(columns)))
    found: dict[int, int] = {}
    for spelling in str, lambda name: str(name).strip().lower():
        for (part, name), (at, column) in product(enumerate(names), enumerate(columns)):
            is_free = part not in found and at not in found.values()
            if is_free and name is not None and spelling(name) == spelling(column):
                found[part] = at
    others = (at for at in range(len(columns)) if at not in found.values())
    return [found[part] if part in found else next(others) for part in range(len(names))]


def by_name(
    values: Array, columns: tuple[Any, ...] | None, wanted: tuple[str, ...] | None, name: str
) -> Array:
    """The `wanted` columns of `values`, in that order, if both sides have names."""
    if columns is None or wanted is None or columns == wanted:
        return values
    for column in wanted:
        if column not in columns:
            raise InputError(f"`{name}` has no {column!r}. It has {', '.join(map(str, columns))}.")
    return values[..., [columns.index(column) for column in wanted]]


def is_missing(value: Any) -> bool:
    """True of None, NaN, NaT and pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:
        return True


def _as_csr(matrix: Any, name: str) -> Any:
    from scipy.sparse import csr_array

    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise InputError(f"A sparse `{name}` must hold real numbers, in rows and columns.")
    found = csr_array(matrix, dtype=np.float64)
    if not found.has_canonical_format:
        found = found.copy()
        found.sum_duplicates()
    return found


def _numeric(value: Any, name: str) -> np.ndarray:
    if hasattr(value, "toarray"):
        raise InputError(
            f"`{name}` is a sparse matrix, which only the x of a built-in linear model may be. "
            f"Pass `{name}.toarray()`, or padded indices and values with a model that reads them."
        )
    if is_arrow_table(value):  # as one array, its dates would become numbers
        columns = [_numeric(column, name) for column in columns_of(value)]
        if any(column.ndim > 1 for column in columns):
            raise ragged(name)
        return np.column_stack(columns) if columns else np.empty(value.shape)
    if is_arrow(value):
        value = from_arrow(value, name)
    if isinstance(value, np.ma.MaskedArray):
        value = np.where(value.mask, np.array(None), value.data) if value.mask.any() else value.data
    try:
        array = to_host(value)
    except ValueError:
        raise ragged(name) from None
    if array.dtype.kind not in "OUSMm" and not array.dtype.names:
        return array
    # One word in a list makes NumPy turn its numbers into text too, which would hide the row.
    return numbers_in(np.array(value, object) if array.dtype.kind == "U" else array, name)


def numbers_in(array: np.ndarray, name: str) -> np.ndarray:
    """The cells as numbers, with NaN for the missing ones. Text and dates are refused."""
    objects = array.dtype == object
    cells = array.ravel().tolist()
    if not (objects and set(map(type, cells)) <= {bool, int, float}):
        for i, cell in enumerate(cells):
            if objects and getattr(cell, "ndim", 0) > 0:
                raise ragged(name)
            if is_missing(cell):
                cells[i] = np.nan
            elif not objects or isinstance(cell, str) or not hasattr(cell, "__float__"):
                row = np.unravel_index(i, array.shape)[0] if array.ndim else 0
                shown = array.flat[i] if array.dtype.kind in "Mm" else cell
                raise argument_error(
                    name,
                    f"must be numeric, but row {row} holds {shown!r}.",
                    "Encode it as numbers, or use js.fit_formula.",
                )
    numbers = np.array(cells).reshape(array.shape)
    return numbers.astype(float) if numbers.dtype == object else numbers


def ragged(name: str) -> InputError:
    return InputError(
        f"The rows of `{name}` differ in length, or are held as separate objects. "
        "Stack them into one array, padded if need be."
    )
