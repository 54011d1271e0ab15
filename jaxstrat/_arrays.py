"""Turn whatever holds a user's numbers into 64-bit arrays, traced or not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxstrat._cells import numbers_in, ragged
from jaxstrat._errors import InputError

# NumPy's after an ordinary call, JAX's inside a transformation.
Array: TypeAlias = Any
PyTree: TypeAlias = Any
# The arrays that a compiled loop carries.
Carry: TypeAlias = Any

with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def tracing() -> bool:
    """Whether the caller is inside `jit`, `vmap`, `grad` or another transformation."""
    return bool(get_opaque_trace_state() != _UNTRACED)


@contextmanager
def float64() -> Iterator[None]:
    """Switch 64-bit types on for an ordinary call, and insist on them in a traced one."""
    if tracing() and not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise InputError(
            "jaxstrat needs 64-bit types under jit, vmap and grad. Call "
            'jax.config.update("jax_enable_x64", True) first, or put the outer call in '
            "`with jax.enable_x64(True):`, or use js.replicate, which does so itself."
        )
    with jax.enable_x64(True):
        yield


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_sharded(value: Any) -> bool:
    """Whether a concrete array is split over several devices."""
    if type(value) is np.ndarray:  # the usual case, and far quicker to tell
        return False
    concrete = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
    return concrete and not value.is_fully_replicated


def namespace(*values: Any) -> ModuleType:
    """`jax.numpy` for values that NumPy can't or shouldn't read, and otherwise `numpy`."""
    leaves = jax.tree.leaves(values)
    return jnp if any(isinstance(v, jax.core.Tracer) or is_sharded(v) for v in leaves) else np


def to_host(value: Any) -> Any:
    """A concrete array as NumPy's, gathered if need be from other processes."""
    if isinstance(value, jax.core.Tracer):
        return value
    if is_sharded(value) and not value.is_fully_addressable:
        from jax.experimental.multihost_utils import process_allgather

        return process_allgather(value, tiled=True)
    return np.asarray(value)


def returned(tree: PyTree) -> PyTree:
    """A result as the caller gets it: NumPy arrays, unless the call is traced."""
    if tracing():
        return tree
    return jax.tree.map(np.asarray if jax.process_count() == 1 else to_host, tree)


def as_array(value: Any, name: str, *, keep_sharded: bool = False) -> Array:
    """`value` as float64, or as int64 if it holds integers or booleans. Missing values are NaN."""
    if isinstance(value, list | tuple) and is_traced(value):
        value = jnp.asarray(value)
    if not (isinstance(value, jax.core.Tracer) or (keep_sharded and is_sharded(value))):
        value = _numeric(value, name)
    if jnp.issubdtype(value.dtype, jnp.complexfloating):
        raise InputError(f"`{name}` is complex. Pass its real and imaginary parts as columns.")
    dtype = np.int64 if value.dtype.kind in "biu" else np.float64
    return value if value.dtype == dtype else value.astype(dtype)


def as_floats(value: Any, name: str) -> Array:
    return to_float(as_array(value, name))


def to_float(array: Array) -> Array:
    return array if array.dtype == np.float64 else array.astype(np.float64)


def as_vector(value: Any, name: str) -> Array:
    """One float per row, from shape (n,) or (n, 1)."""
    return one_per_row(as_floats(value, name), name)


def one_per_row(array: Array, name: str) -> Array:
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim != 1:
        raise InputError(f"`{name}` must have one value per row, but has shape {array.shape}.")
    return array


def as_matrix(array: Array, name: str) -> Array:
    """Rows of floats; a vector is a single column."""
    if not hasattr(array, "ndim") or array.ndim not in (1, 2) or 0 in array.shape[1:]:
        found = f"has shape {array.shape}" if hasattr(array, "shape") else f"is {type(array)}"
        raise InputError(f"`{name}` must be an array of shape (rows, columns), but {found}.")
    return to_float(array[:, None] if array.ndim == 1 else array)


def as_data(tree: PyTree, name: str, rows: int | None = None) -> PyTree:
    """A pytree of arrays with rows first.

    A list or tuple of numbers is an array. A list of arrays is a pytree, unless it can only
    be a list of `rows` rows.
    """

    def is_array(node: Any) -> bool:
        if type(node) not in (list, tuple):
            return False
        if not node:
            return type(node) is list
        first = node[0]
        if type(first) is type(node) or (type(node) is list and type(first) is tuple):
            return is_array(first)
        if hasattr(first, "shape") and first.shape:
            return len(node) == rows and first.shape[0] != rows
        if first is None:
            return type(node) is list
        return not isinstance(first, dict | list | tuple)

    return jax.tree.map(lambda v: as_array(v, name, keep_sharded=True), tree, is_leaf=is_array)


def as_params(tree: PyTree, name: str) -> PyTree:
    """A pytree of float arrays, in which a list of numbers is one array."""

    def is_array(node: Any) -> bool:
        return type(node) is list and all(np.isscalar(v) or is_array(v) for v in node)

    return jax.tree.map(lambda v: as_floats(v, name), tree, is_leaf=is_array)


def flatten(tree: PyTree) -> Array:
    """The leaves end to end, in `ravel_pytree` order."""
    leaves = [leaf.ravel() for leaf in jax.tree.leaves(tree)]
    return leaves[0] if len(leaves) == 1 else namespace(leaves).concatenate(leaves)


def unflattener(like: PyTree) -> Callable[[Array], PyTree]:
    """The inverse of `flatten`, for trees shaped as `like`."""
    leaves, structure = jax.tree.flatten(like)
    shapes = [leaf.shape for leaf in leaves]
    ends = np.cumsum([0] + [leaf.size for leaf in leaves]).tolist()

    def unflatten(flat: Array) -> PyTree:
        parts = [flat[a:b].reshape(s) for a, b, s in zip(ends, ends[1:], shapes, strict=False)]
        return jax.tree.unflatten(structure, parts)

    return unflatten


def same_tree(first: PyTree, second: PyTree) -> bool:
    structure: object = jax.tree.structure(first)
    return structure == jax.tree.structure(second)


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


def column_names(table: Any) -> tuple[str, ...] | None:
    """A data frame's column names, or None for a plain array."""
    columns = getattr(table, "columns", None)
    if columns is None or not all(isinstance(c, str) for c in columns):
        return None
    return tuple(columns)


def columns_like(table: Any, wanted: tuple[str, ...] | None, name: str) -> Any:
    """A data frame's `wanted` columns, in that order. A side without names is left as it is."""
    columns = column_names(table)
    if columns is None or wanted is None or columns == wanted:
        return table
    for column in wanted:
        if column not in columns:
            raise InputError(f"`{name}` has no {column!r}. It has {', '.join(columns)}.")
    return table[list(wanted)]


def _numeric(value: Any, name: str) -> np.ndarray:
    if hasattr(value, "toarray"):
        raise InputError(
            f"`{name}` is a sparse matrix. Pass `{name}.toarray()`, or a pytree of padded "
            "indices and values with a model that reads it."
        )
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
