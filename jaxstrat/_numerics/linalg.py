"""Inverses of matrices that don't depend on the units of the parameters."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxstrat._base.types import Array
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.branches import rarely

# Up to this size an elementwise sweep, which vectorizes over a batch, beats a LAPACK call.
_SMALL = 100
# A pivot within this share of its diagonal entry may be what rounding made of a tiny positive one.
_LEAST_PIVOT = 1e-11


def where_positive(values: jax.Array, otherwise: jax.Array | float = 1.0) -> jax.Array:
    """`values` where they are positive: a safe divisor, under `grad` too."""
    return jnp.where(values > 0, values, otherwise)


def symmetric(matrix: jax.Array) -> jax.Array:
    """A matrix that is symmetric but for rounding, made exactly so."""
    return (matrix + matrix.T) / 2


def invert(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse, and whether the matrix is positive definite to working precision."""
    unit = _unit(matrix)
    scaled = matrix * unit
    if len(matrix) <= _SMALL:
        inverse = _sweep(scaled, tolerances.SINGULAR)
    else:
        root = inverse_root(scaled)
        inverse = root.T @ root
    # On this scale the diagonal holds the variance inflation factors.
    inflation = jnp.diagonal(inverse)
    return inverse * unit, jnp.all((inflation > 0) & (inflation < 1 / tolerances.SINGULAR))


@jax.custom_jvp
def inverse_root(matrix: jax.Array) -> jax.Array:
    """The inverse of the lower Cholesky factor, or NaN if the matrix is not positive definite."""

    def of_one(matrix: jax.Array) -> jax.Array:
        lower, identity = jnp.linalg.cholesky(matrix), jnp.eye(len(matrix))
        return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)

    return _one_at_a_time(of_one)(matrix)


@inverse_root.defjvp
def _inverse_root_jvp(matrix: tuple[Array], change: tuple[Array]) -> tuple[Array, Array]:
    root = inverse_root(*matrix)
    return root, change_in_root(root.T, *change).T


def change_in_root(root: jax.Array, change: jax.Array) -> jax.Array:
    """How an upper triangular R with RRᵀ = J⁻¹ follows a small `change` in J."""
    inner = jnp.triu(symmetric(root.T @ change @ root))
    return root @ (jnp.diag(jnp.diagonal(inner)) / 2 - inner)


def eigen(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The eigenvalues and eigenvectors of a symmetric matrix, which is taken as a constant."""
    return _one_at_a_time(lambda a: tuple(jnp.linalg.eigh(a)))(lax.stop_gradient(matrix))


def _one_at_a_time(lapack: Callable[[jax.Array], Any]) -> Callable[[jax.Array], Any]:
    """On a CPU, a batched LAPACK call waits for a pool of threads that it runs in. With as many
    calls at once as there are cores, none ever returns.
    """
    return sequential_vmap(lapack) if jax.default_backend() == "cpu" else lapack


def whiten(matrix: jax.Array, basis: jax.Array | None = None) -> jax.Array:
    """Combine the columns of `basis`, whose inner products are `matrix`, into orthonormal ones.

    The default basis is the identity. A matrix that is singular to working precision is taken to be
    barely definite. One that is clearly indefinite, or has a zero on its diagonal, gives a result
    that isn't finite.
    """
    size = len(matrix)
    least = _LEAST_PIVOT * jnp.diagonal(matrix)
    if size > _SMALL:
        root = inverse_root(matrix)
        failed = ~jnp.isfinite(root).all()
        root = rarely(failed, lambda _: inverse_root(matrix + jnp.diag(least)), root)
        return root.T if basis is None else basis @ root.T

    def eliminate(k: jax.Array, both: jax.Array) -> jax.Array:
        row = lax.dynamic_index_in_dim(both, k, keepdims=False, allow_negative_indices=False)
        pivot, floor = (
            lax.dynamic_index_in_dim(v, k, keepdims=False, allow_negative_indices=False)
            for v in (row, least)
        )
        row *= lax.rsqrt(jnp.where(jnp.abs(pivot) < floor, floor, pivot))
        rows = jnp.arange(size)[:, None]
        return jnp.where(rows == k, row, both - jnp.where(rows > k, row[:size, None], 0.0) * row)

    both = lax.concatenate([matrix, np.eye(size) if basis is None else basis.T], 1)
    return lax.fori_loop(0, size, eliminate, both)[:, size:].T


def generalized_inverse(matrix: jax.Array, tolerance: float = tolerances.REDUNDANT) -> jax.Array:
    """The inverse on the columns that earlier ones don't explain, and zero on the others."""
    unit = _unit(matrix)
    return _sweep(matrix * unit, tolerance) * unit


def invert_any(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse of a matrix that need not be symmetric, and whether it is far from singular."""
    inverse = _pivoted_inverse(matrix)
    # Like the variance inflation factors, these don't depend on the units of rows or columns.
    inflation = jnp.abs(inverse * matrix.T).sum(1)
    return inverse, (inflation < 1 / tolerances.SINGULAR).all()


@jax.custom_jvp
def _pivoted_inverse(matrix: jax.Array) -> jax.Array:
    """Gauss-Jordan elimination with row exchanges, once the rows and columns are of one size."""
    size = len(matrix)
    columns = 1 / where_positive(jnp.abs(matrix).max(0))
    scale = 1 / where_positive(jnp.abs(matrix * columns).max(1))
    rows = jnp.arange(size)[:, None]

    def eliminate(k: jax.Array, both: jax.Array) -> jax.Array:
        column = lax.dynamic_index_in_dim(both, k, 1, allow_negative_indices=False)
        best = jnp.where(rows >= k, jnp.abs(column), -1.0).argmax()
        pivot = both[best] / column[best]
        rest = both - column * pivot
        return jnp.where(rows == k, pivot, jnp.where(rows == best, rest[k], rest))

    both = scale[:, None] * jnp.hstack([matrix, jnp.eye(size)])
    return lax.fori_loop(0, size, eliminate, both)[:, size:]


@_pivoted_inverse.defjvp
def _pivoted_inverse_jvp(matrix: tuple[Array], change: tuple[Array]) -> tuple[Array, Array]:
    inverse = _pivoted_inverse(*matrix)
    return inverse, -inverse @ change[0] @ inverse


def is_indefinite(matrix: jax.Array, margin: Array = 0.0) -> jax.Array:
    """Whether some direction has negative curvature, beyond rounding and each column's `margin`."""
    ridge = (tolerances.INDEFINITE + margin) * jnp.eye(len(matrix))
    return ~invert(matrix * _unit(matrix) + ridge)[1]


def _unit(matrix: jax.Array) -> jax.Array:
    """The elementwise factor that gives a unit diagonal."""
    scale = lax.rsqrt(where_positive(jnp.abs(lax.stop_gradient(jnp.diagonal(matrix)))))
    return scale[:, None] * scale


def _sweep(matrix: jax.Array, tolerance: float) -> jax.Array:
    """Gauss-Jordan elimination in place. A pivot under `tolerance` drops its column."""

    def eliminate(k: jax.Array, a: jax.Array) -> jax.Array:
        row = lax.dynamic_index_in_dim(a, k, keepdims=False, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(row, k, keepdims=False, allow_negative_indices=False)
        reciprocal = (pivot > tolerance) / jnp.where(pivot > tolerance, pivot, 1.0)
        at_k = jnp.arange(len(a)) == k
        row = jnp.where(at_k, -1.0, row)
        return jnp.where(at_k[:, None] | at_k, 0.0, a) - reciprocal * (row[:, None] * row)

    return -lax.fori_loop(0, len(matrix), eliminate, matrix)
