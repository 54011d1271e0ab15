"""Inverses of matrices that don't depend on the units of the parameters."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxstrat._base.types import Array
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import stop_gradient, with_jvp, xp
from jaxstrat._numerics.branches import rarely
from jaxstrat._numerics.control import fori_loop

# Up to this size an elementwise sweep, which vectorizes over a batch, beats a LAPACK call.
_SMALL = 100
# A pivot within this share of its diagonal entry may be what rounding made of a tiny positive one.
_LEAST_PIVOT = 1e-11


def where_positive(values: Array, otherwise: Array | float = 1.0) -> Array:
    """`values` where they are positive: a safe divisor, under `grad` too."""
    return xp.where(values > 0, values, otherwise)


def symmetric(matrix: Array) -> Array:
    """A matrix that is symmetric but for rounding, made exactly so."""
    return (matrix + matrix.T) / 2


def invert(matrix: Array) -> tuple[Array, Array]:
    """The inverse, and whether the matrix is positive definite to working precision."""
    unit = _unit(matrix)
    scaled = matrix * unit
    if len(matrix) <= _SMALL:
        inverse = _sweep(scaled, tolerances.SINGULAR)
    else:
        root = inverse_root(scaled)
        inverse = root.T @ root
    # On this scale the diagonal holds the variance inflation factors.
    inflation = xp.diagonal(inverse)
    return inverse * unit, xp.all((inflation > 0) & (inflation < 1 / tolerances.SINGULAR))


def _inverse_root_jvp(matrix: tuple[Array], change: tuple[Array]) -> tuple[Array, Array]:
    root = inverse_root(*matrix)
    return root, change_in_root(root.T, *change).T


@with_jvp(_inverse_root_jvp)
def inverse_root(matrix: Array) -> Array:
    """The inverse of the lower Cholesky factor, or NaN if the matrix is not positive definite."""

    def of_one(matrix: Array) -> Array:
        lower, identity = xp.linalg.cholesky(matrix), xp.eye(len(matrix))
        return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)

    if tracing():
        return _one_at_a_time(of_one)(matrix)
    try:
        return _inverse_of_lower(np.linalg.cholesky(matrix))
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def _inverse_of_lower(lower: np.ndarray) -> np.ndarray:
    """By halves, since NumPy has no triangular solve, and SciPy's is slow to import."""
    if len(lower) <= _SMALL // 4:
        return np.linalg.inv(lower.T).T  # an upper triangle needs no row exchanges
    half = len(lower) // 2
    inverse = np.zeros_like(lower)
    inverse[:half, :half] = first = _inverse_of_lower(lower[:half, :half])
    inverse[half:, half:] = second = _inverse_of_lower(lower[half:, half:])
    inverse[half:, :half] = -second @ lower[half:, :half] @ first
    return inverse


def change_in_root(root: Array, change: Array) -> Array:
    """How an upper triangular R with RRᵀ = J⁻¹ follows a small `change` in J."""
    inner = xp.triu(symmetric(root.T @ change @ root))
    return root @ (xp.diag(xp.diagonal(inner)) / 2 - inner)


def eigen(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of a symmetric matrix, which is taken as a constant."""
    if tracing():
        return _one_at_a_time(lambda a: tuple(xp.linalg.eigh(a)))(stop_gradient(matrix))
    # NumPy raises where JAX gives NaN.
    return np.linalg.eigh(matrix) if np.isfinite(matrix).all() else (np.nan * matrix[0], matrix)


def _one_at_a_time(lapack: Callable[[Array], Any]) -> Callable[[Array], Any]:
    """On a CPU, a batched LAPACK call waits for a pool of threads that it runs in. With as many
    calls at once as there are cores, none ever returns.
    """
    return sequential_vmap(lapack) if jax.default_backend() == "cpu" else lapack


def whiten(matrix: Array, basis: Array | None = None) -> Array:
    """Combine the columns of `basis`, whose inner products are `matrix`, into orthonormal ones.

    The default basis is the identity. A matrix that is singular to working precision is taken to be
    barely definite. One that is clearly indefinite, or has a zero on its diagonal, gives a result
    that isn't finite.
    """
    size, rows = len(matrix), xp.arange(len(matrix))[:, None]
    least = _LEAST_PIVOT * xp.diagonal(matrix)
    if size <= _SMALL and not tracing():  # LAPACK gives the same, if no pivot needs its floor
        root = inverse_root(matrix)
        if (root.diagonal() ** 2 * least < 1).all():
            return root.T if basis is None else basis @ root.T
    if size > _SMALL:
        root = inverse_root(matrix)
        failed = ~xp.isfinite(root).all()
        root = rarely(failed, lambda _: inverse_root(matrix + xp.diag(least)), root)
        return root.T if basis is None else basis @ root.T

    def eliminate(k: Array, both: Array) -> Array:
        row = _at(both, k)
        pivot, floor = _at(row, k), _at(least, k)
        row = row / xp.sqrt(xp.where(xp.abs(pivot) < floor, floor, pivot))
        return xp.where(rows == k, row, both - xp.where(rows > k, row[:size, None], 0.0) * row)

    both = xp.concatenate([matrix, np.eye(size) if basis is None else basis.T], 1)
    return fori_loop(size, eliminate, both)[:, size:].T


def generalized_inverse(matrix: Array, tolerance: float = tolerances.REDUNDANT) -> Array:
    """The inverse on the columns that earlier ones don't explain, and zero on the others.

    Several matrices may be stacked on a last axis.
    """
    unit = _unit(matrix)
    return _sweep(matrix * unit, tolerance) * unit


def invert_any(matrix: Array) -> tuple[Array, Array]:
    """The inverse of a matrix that need not be symmetric, and whether it is far from singular."""
    inverse = _pivoted_inverse(matrix)
    # Like the variance inflation factors, these don't depend on the units of rows or columns.
    inflation = xp.abs(inverse * matrix.T).sum(1)
    return inverse, (inflation < 1 / tolerances.SINGULAR).all()


def _pivoted_inverse_jvp(matrix: tuple[Array], change: tuple[Array]) -> tuple[Array, Array]:
    inverse = _pivoted_inverse(*matrix)
    return inverse, -inverse @ change[0] @ inverse


@with_jvp(_pivoted_inverse_jvp)
def _pivoted_inverse(matrix: Array) -> Array:
    """Gauss-Jordan elimination with row exchanges, once the rows and columns are of one size."""
    size = len(matrix)
    columns = 1 / where_positive(xp.abs(matrix).max(0))
    scale = 1 / where_positive(xp.abs(matrix * columns).max(1))
    rows = xp.arange(size)[:, None]

    def eliminate(k: Array, both: Array) -> Array:
        column = _at(both.T, k)[:, None]
        best = xp.where(rows >= k, xp.abs(column), -1.0).argmax()
        pivot = both[best] / column[best]
        rest = both - column * pivot
        return xp.where(rows == k, pivot, xp.where(rows == best, rest[k], rest))

    both = scale[:, None] * xp.hstack([matrix, xp.eye(size)])
    return fori_loop(size, eliminate, both)[:, size:]


def is_indefinite(matrix: Array, margin: Array = 0.0) -> Array:
    """Whether some direction has negative curvature, beyond rounding and each column's `margin`."""
    ridge = (tolerances.INDEFINITE + margin) * xp.eye(len(matrix))
    return ~invert(matrix * _unit(matrix) + ridge)[1]


def _unit(matrix: Array) -> Array:
    """The elementwise factor that gives a unit diagonal."""
    scale = 1 / xp.sqrt(where_positive(xp.abs(stop_gradient(xp.diagonal(matrix).T))))
    return scale[:, None] * scale


def _sweep(matrix: Array, tolerance: float) -> Array:
    """Gauss-Jordan elimination in place. A pivot under `tolerance` drops its column."""

    def eliminate(k: Array, a: Array) -> Array:
        row = _at(a, k)
        pivot = _at(row, k)
        reciprocal = (pivot > tolerance) / xp.where(pivot > tolerance, pivot, 1.0)
        at_k = np.arange(len(a)).reshape(-1, *[1] * (a.ndim - 2)) == k
        row = xp.where(at_k, -1.0, row)
        return xp.where(at_k[:, None] | at_k, 0.0, a) - reciprocal * (row[:, None] * row)

    return -fori_loop(len(matrix), eliminate, matrix)


def _at(array: Array, k: Array) -> Array:
    """`array[k]`, with nothing traced for a negative k."""
    if not tracing():
        return array[k]
    return lax.dynamic_index_in_dim(array, k, keepdims=False, allow_negative_indices=False)
