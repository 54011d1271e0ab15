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
from jaxstrat._base.linalg import invert, whiten

# Beyond this variance inflation factor, the plain inverse keeps under six digits.
_DOUBTFUL = 1e10
# The share of its diagonal that makes J definite if only rounding keeps it from being so.
_RIDGE = 1e-11


def invert_hessian(J: jax.Array, times_J: Linear) -> tuple[jax.Array, jax.Array]:
    """J⁻¹, and whether J is positive definite. `times_J` must sum J·v over the rows."""
    fixed = lax.stop_gradient(J)
    plain = invert(fixed)

    def refine(_: Carry) -> Carry:
        root, definite = root_from_rows(fixed, times_J)
        return jnp.where(definite, root @ root.T, plain[0]), definite

    inverse, definite = only_if(is_doubtful(fixed, *plain), refine, plain)
    return _as_inverse_of(J, lax.stop_gradient(inverse)), definite


def is_doubtful(J: jax.Array, inverse: jax.Array, definite: jax.Array) -> jax.Array:
    """Whether rounding may have spoiled what `invert` made of J."""
    diagonal = jnp.diagonal(J)
    return (diagonal > 0).all() & (~definite | (jnp.diagonal(inverse) * diagonal > _DOUBTFUL).any())


def root_from_rows(J: jax.Array, times_J: Linear) -> tuple[jax.Array, jax.Array]:
    """R with RRᵀ = J⁻¹, and whether J is positive definite."""
    diagonal = jnp.diagonal(J)

    def turn(number: jax.Array, state: Carry) -> Carry:
        root = whiten(*state)
        # A J that is clearly indefinite has no root, and needs no pass over the rows.
        needed = (number == 0) & jnp.isfinite(root).all()
        return only_if(needed, lambda R: jax.vmap(times_J)(R.T) @ R, root), root

    first = J + jnp.diag(_RIDGE * diagonal), jnp.zeros_like(J) + jnp.eye(len(J))
    root = lax.fori_loop(0, 2, turn, first)[1]
    return root, ((root**2).sum(1) * diagonal < tolerances.MOST_INFLATION).all()


@jax.custom_jvp
def _as_inverse_of(matrix: jax.Array, inverse: jax.Array) -> jax.Array:
    """`inverse`, with the derivative that the inverse of `matrix` has."""
    return inverse


@_as_inverse_of.defjvp
def _inverse_jvp(values: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    inverse = _as_inverse_of(*values)
    return inverse, -inverse @ changes[0] @ inverse
