"""Weighted sums over rows, and sums and look-ups by code, in the form that suits each back end."""

from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxstrat._base.types import Array
from jaxstrat._jax.programs import check_memory
from jaxstrat._jax.tracing import tracing

_SMALL = 8
# NumPy copies fewer numbers than this sooner than it finds out whether it needs to.
_WORTH_A_VIEW = 2**14


def gram(columns: Array, mass: Array) -> Array:
    """Σᵢ massᵢ vᵢvᵢᵀ over the columns vᵢ of a (p, rows) array."""
    if tracing():
        small = 1 < len(columns) <= _SMALL
        return _small_gram(columns, mass) if small else jnp.inner(columns * mass, columns)
    if len(columns) > _SMALL and mass.min() >= 0:
        scaled = columns * np.sqrt(mass)
        return scaled @ scaled.T  # BLAS takes half the operations for a symmetric product
    return (columns * mass) @ columns.T


def weighted_sums(*pairs: tuple[Array, Array]) -> Sequence[Array]:
    """`values @ weights` for each pair, whose values all have one shape."""
    if tracing():
        return _row_sums(*(values * weights for values, weights in pairs))
    return [values @ weights for values, weights in pairs]


def row_dot(a: Array, b: Array) -> Array:
    """Σ ab over the first axis. XLA gets a short sum unrolled, to run along the rows."""
    if not tracing():
        return np.einsum("i...,i...->...", a, b)
    return reduce(jnp.add, list(jnp.multiply(a, b))) if len(a) <= _SMALL else (a * b).sum(0)


def sum_by(codes: Array, values: Array, size: int) -> Array:
    """Sum the rows of `values` that share a code. The codes are known to lie in 0 .. size − 1."""
    if tracing():
        zeros = jnp.zeros((size, *values.shape[1:]), values.dtype)
        return zeros.at[codes].add(values, mode="promise_in_bounds", wrap_negative_indices=False)
    if values.ndim == 1:
        return np.bincount(codes, values, size)
    if size <= 4 * _SMALL and len(codes) * size <= values.size and np.isfinite(values.sum()):
        return np.tensordot(1.0 * (codes == np.arange(size)[:, None]), values, 1)
    columns = values.reshape(len(values), -1).T
    check_memory(2 * 8 * size * len(columns))
    sums = np.array([np.bincount(codes, column, size) for column in columns])
    return sums.T.reshape(size, *values.shape[1:])


def look_up(table: Array, codes: Array) -> Array:
    """`table[codes]`, for codes known to be in range."""
    if not tracing():
        return table.take(codes, 0, mode="clip")
    return jnp.asarray(table).at[codes].get(mode="promise_in_bounds", wrap_negative_indices=False)


def look_up_columns(table: Array, codes: Array) -> Array:
    """`table[codes].T`. NumPy gets a few columns with the row axis last in memory too."""
    if tracing() or table[0].size > _SMALL:
        return look_up(table, codes).T
    return table.T.take(codes, -1, mode="clip")


def take(table: Array, codes: np.ndarray) -> Array:
    """`look_up` for fixed codes. It is traced in a fraction of the time that indexing takes."""
    flat, rest = codes.ravel(), table.shape[1:]
    if not tracing():
        if table.size > _WORTH_A_VIEW and (np.diff(flat) == 1).all():
            return table[flat[0] : flat[-1] + 1].reshape(codes.shape + rest)
        return table.take(codes, 0)
    runs = np.split(flat, 1 + np.flatnonzero(np.diff(flat) != 1))
    if len(runs) <= (_SMALL if rest else 1):
        pieces = [lax.slice_in_dim(table, int(run[0]), int(run[-1]) + 1) for run in runs]
        return lax.concatenate(pieces, 0).reshape(codes.shape + rest)
    axes = lax.GatherDimensionNumbers(tuple(range(codes.ndim, codes.ndim + len(rest))), (0,), (0,))
    places = codes[..., None].astype(np.int32)
    return lax.gather(table, places, axes, (1, *rest), mode="promise_in_bounds")


@jax.custom_jvp
def _row_sums(*terms: jax.Array) -> tuple[jax.Array, ...]:
    """Each term's sum over its last axis, in one pass that writes none of them to memory."""
    zeros, axes = (0.0,) * len(terms), [terms[0].ndim - 1]
    return lax.reduce(terms, zeros, lambda a, b: tuple(map(lax.add, a, b)), axes)


_row_sums.defjvp(lambda terms, changes: (_row_sums(*terms), tuple(a.sum(-1) for a in changes)))


@jax.custom_jvp
@jax.jit
def _small_gram(columns: jax.Array, mass: jax.Array) -> jax.Array:
    """XLA is slow at a matrix product with so small a result."""
    v, (j, k) = list(columns), np.triu_indices(len(columns))
    weighted = [lax.mul(a, mass) for a in v]
    sums = _row_sums(*(lax.mul(weighted[a], v[b]) for a, b in zip(j, k, strict=True)))
    place = np.zeros((len(v), len(v)), int)
    place[j, k] = place[k, j] = np.arange(len(j))
    return take(jnp.stack(sums), place)


_small_gram.defjvps(
    lambda change, _, columns, mass: (half := jnp.inner(change * mass[None], columns)) + half.T,
    lambda change, _, columns, mass: jnp.inner(columns * change[None], columns),
)
