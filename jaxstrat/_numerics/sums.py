"""Weighted sums over rows: of outer products, and by code."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_SMALL = 8


def gram(columns: jax.Array, mass: jax.Array) -> jax.Array:
    """Σᵢ massᵢ vᵢvᵢᵀ over the columns vᵢ of a (p, rows) array."""
    if 1 < len(columns) <= _SMALL:
        return _small_gram(columns, mass)
    return jnp.inner(columns * mass, columns)


@jax.custom_jvp
def row_sums(*terms: jax.Array) -> tuple[jax.Array, ...]:
    """Each term's sum over its last axis, in one pass that writes none of them to memory."""
    zeros, axes = (0.0,) * len(terms), [terms[0].ndim - 1]
    return lax.reduce(terms, zeros, lambda a, b: tuple(map(lax.add, a, b)), axes)


row_sums.defjvp(lambda terms, changes: (row_sums(*terms), tuple(a.sum(-1) for a in changes)))


@jax.custom_jvp
@jax.jit
def _small_gram(columns: jax.Array, mass: jax.Array) -> jax.Array:
    """A matrix product with so small a result is slow."""
    v, (j, k) = list(columns), np.triu_indices(len(columns))
    weighted = [lax.mul(a, mass) for a in v]
    sums = row_sums(*(lax.mul(weighted[a], v[b]) for a, b in zip(j, k, strict=True)))
    place = np.zeros((len(v), len(v)), int)
    place[j, k] = place[k, j] = np.arange(len(j))
    return take(jnp.stack(sums), place)


_small_gram.defjvps(
    lambda change, _, columns, mass: (half := jnp.inner(change * mass, columns)) + half.T,
    lambda change, _, columns, mass: jnp.inner(columns * change, columns),
)


def row_dot(a: jax.Array, b: jax.Array) -> jax.Array:
    """Σ ab over the first axis. A short sum is unrolled, to run along the rows with its terms."""
    return reduce(jnp.add, list(a * b)) if len(a) <= _SMALL else (a * b).sum(0)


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
