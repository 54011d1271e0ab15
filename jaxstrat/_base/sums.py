"""Weighted sums over rows: of outer products, and by code."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxstrat._base.blocks import fast_memory

_SMALL = 8


def gram(columns: jax.Array, mass: jax.Array) -> jax.Array:
    """Σᵢ massᵢ vᵢvᵢᵀ over the columns vᵢ of a (p, rows) array."""
    return jnp.inner(columns * mass, columns)


def row_dot(a: jax.Array, b: jax.Array) -> jax.Array:
    """Σ ab over the first axis. A short sum is unrolled, to run along the rows with its terms."""
    return reduce(jnp.add, list(a * b)) if len(a) <= _SMALL else (a * b).sum(0)


class Products:
    """`gram` of the same columns for several masses.

    A matrix product with a very small result is slow. So for a few parameters and one block of
    rows, the distinct products vⱼvₖ are made once, and each sum is then a product with a vector.
    """

    def __init__(self, columns: jax.Array) -> None:
        p, rows = columns.shape
        self._columns, self._pairs = columns, None
        if p <= _SMALL and rows * p * p <= 2 * fast_memory():
            j, k = np.triu_indices(p)
            self._pairs = lax.concatenate([columns[i : i + 1] * columns[i:] for i in range(p)], 0)
            # Where each entry of the matrix lies among the pairs.
            self._where = np.zeros((p, p), int)
            self._where[j, k] = self._where[k, j] = np.arange(len(j))

    def gram(self, mass: jax.Array) -> jax.Array:
        if self._pairs is None:
            return gram(self._columns, mass)
        return take(self._pairs @ mass, self._where)


def sum_by(codes: jax.Array, values: jax.Array, size: int) -> jax.Array:
    """Sum the rows of `values` that share a code. The codes are known to lie in 0 .. size − 1."""
    zeros = jnp.zeros((size, *values.shape[1:]), values.dtype)
    return zeros.at[codes].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def look_up(table: jax.Array, codes: jax.Array) -> jax.Array:
    """`table[codes]`, for codes known to be in range."""
    return table.at[codes].get(mode="promise_in_bounds", wrap_negative_indices=False)


def take(table: jax.Array, codes: np.ndarray) -> jax.Array:
    """The same for fixed codes. It is traced in a fraction of the time that indexing takes."""
    flat, rest = codes.ravel(), table.shape[1:]
    runs = np.split(flat, 1 + np.flatnonzero(np.diff(flat) != 1))
    if len(runs) <= (_SMALL if rest else 1):
        pieces = [lax.slice_in_dim(table, int(run[0]), int(run[-1]) + 1) for run in runs]
        return lax.concatenate(pieces, 0).reshape(codes.shape + rest)
    axes = lax.GatherDimensionNumbers(tuple(range(codes.ndim, codes.ndim + len(rest))), (0,), (0,))
    places = codes[..., None].astype(np.int32)
    return lax.gather(table, places, axes, (1, *rest), mode="promise_in_bounds")


def once(values: jax.Array) -> jax.Array:
    """The same values, in a form that XLA computes once.

    It repeats a chain of cheap operations wherever the result is read, even once for each
    parameter. It never repeats a division, and this one is by 1.
    """
    return lax.div(values, lax.convert_element_type(lax.eq(values, values), values.dtype))
