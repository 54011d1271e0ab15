"""Weighted sums over rows: of outer products, and by code."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.blocks import fast_memory

_SMALL = 8


def gram(columns: jax.Array, mass: jax.Array) -> jax.Array:
    """Σᵢ massᵢ vᵢvᵢᵀ over the columns vᵢ of a (p, rows) array."""
    return jnp.einsum("ib,jb->ij", columns * mass, columns)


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
        self._columns, self.squares, self._pairs = columns, columns**2, None
        if 1 < p <= _SMALL and rows * p * p <= 2 * fast_memory():
            j, k = np.triu_indices(p, 1)
            self._pairs = jnp.concatenate([columns[i] * columns[i + 1 :] for i in range(p - 1)])
            # Where each entry of the matrix lies among the squares and then the pairs.
            self._where = np.diag(np.arange(p))
            self._where[j, k] = self._where[k, j] = p + np.arange(len(j))

    def diagonal(self, mass: jax.Array) -> jax.Array:
        return self.squares @ mass

    def gram(self, mass: jax.Array) -> jax.Array:
        if self._pairs is None:
            return gram(self._columns, mass)
        return jnp.concatenate([self.diagonal(mass), self._pairs @ mass])[self._where]


def sum_by(codes: jax.Array, values: jax.Array, size: int) -> jax.Array:
    """Sum the rows of `values` that share a code. The codes are known to lie in 0 .. size − 1."""
    zeros = jnp.zeros((size, *values.shape[1:]), values.dtype)
    return zeros.at[codes].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def look_up(table: jax.Array, codes: jax.Array) -> jax.Array:
    """`table[codes]`, for codes known to be in range."""
    return table.at[codes].get(mode="promise_in_bounds", wrap_negative_indices=False)
