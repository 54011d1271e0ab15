"""The inverse of a Hessian whose columns are nearly collinear, as a year and its square are.

Summing J over the rows squares the condition number κ of the data, so J's inverse has a relative
error of κ²ε. In a basis R that nearly whitens it, RᵀJR can be summed again from the rows, and
J⁻¹ = R (RᵀJR)⁻¹ Rᵀ then has an error of κε, like that of a QR decomposition.
"""

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base import tolerances
from jaxstrat._base.arrays import Array, Carry
from jaxstrat._base.branches import only_if
from jaxstrat._base.conjugate_gradients import Linear
from jaxstrat._base.linalg import symmetric, whiten

# Beyond this variance inflation factor, the plain inverse keeps under seven digits.
_DOUBTFUL = 1e9
# The share of its diagonal that makes J definite if only rounding keeps it from being so.
_RIDGE = 1e-11


def hessian_root(J: jax.Array, times_J: Linear) -> tuple[jax.Array, jax.Array]:
    """R with RRᵀ = J⁻¹, and whether J is positive definite. If it isn't, R is 0.

    `times_J` must sum J·v over the rows.
    """
    fixed = lax.stop_gradient(J)
    root = whiten(fixed, jnp.eye(len(J)))
    plain = root, _is_regular(fixed, root)
    doubtful = is_doubtful(fixed, (root**2).sum(1), plain[1])
    root, definite = only_if(doubtful, lambda _: root_from_rows(fixed, times_J), plain)
    return _as_root_of(J, lax.stop_gradient(jnp.where(definite, root, 0.0))), definite


def untangling_basis(J: jax.Array, J_inverse: jax.Array) -> jax.Array:
    """A basis in which J is far from singular: the identity, unless it is nearly so."""
    J, identity = lax.stop_gradient(J), jnp.eye(len(J))
    doubtful = is_doubtful(J, jnp.diagonal(J_inverse), jnp.array(True))
    return only_if(doubtful, lambda basis: whiten(_with_ridge(J), basis), 0 * J + identity)


def is_doubtful(J: jax.Array, variance: jax.Array, definite: jax.Array) -> jax.Array:
    """Whether rounding may have spoiled a plain inverse of J, whose diagonal is `variance`."""
    diagonal = jnp.diagonal(J)
    return (diagonal > 0).all() & (~definite | (variance * diagonal > _DOUBTFUL).any())


def root_from_rows(J: jax.Array, times_J: Linear) -> tuple[jax.Array, jax.Array]:
    """`hessian_root` for a doubtful J, with no derivative."""

    def turn(number: jax.Array, state: Carry) -> Carry:
        root = whiten(*state)
        # A J that is clearly indefinite has no root, and needs no pass over the rows.
        needed = (number == 0) & jnp.isfinite(root).all()
        return only_if(needed, lambda R: jax.vmap(times_J)(R.T) @ R, root), root

    root = lax.fori_loop(0, 2, turn, (_with_ridge(J), jnp.zeros_like(J) + jnp.eye(len(J))))[1]
    return root, _is_regular(J, root)


def _with_ridge(J: jax.Array) -> jax.Array:
    return J + jnp.diag(_RIDGE * jnp.diagonal(J))


def _is_regular(J: jax.Array, root: jax.Array) -> jax.Array:
    return ((root**2).sum(1) * jnp.diagonal(J) < tolerances.MOST_INFLATION).all()


@jax.custom_jvp
def _as_root_of(J: jax.Array, root: jax.Array) -> jax.Array:
    """`root`, with a derivative that keeps RRᵀ = J⁻¹."""
    return root


@_as_root_of.defjvp
def _root_jvp(values: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    root = _as_root_of(*values)
    return root, -root @ symmetric(root.T @ changes[0] @ root) / 2
