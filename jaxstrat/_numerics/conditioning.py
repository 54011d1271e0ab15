"""The inverse of a Hessian whose columns are nearly collinear, as a year and its square are.

Summing J over the rows squares the condition number κ of the data, so J's inverse has a relative
error of κ²ε. In a basis R that nearly whitens it, RᵀJR can be summed again from the rows, and
J⁻¹ = R (RᵀJR)⁻¹ Rᵀ then has an error of κε, like that of a QR decomposition.
"""

from functools import partial

import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import stop_gradient, with_jvp, xp
from jaxstrat._numerics.branches import rarely
from jaxstrat._numerics.conjugate_gradients import Linear
from jaxstrat._numerics.control import vmap
from jaxstrat._numerics.linalg import change_in_root, whiten

# Beyond this variance inflation factor, the plain inverse keeps under seven digits.
_DOUBTFUL = 1e9


def hessian_root(J: Array, times_J: Linear | None) -> tuple[Array, Array]:
    """R with RRᵀ = J⁻¹, and whether J is positive definite. If it isn't, R is 0.

    `times_J` must sum J·v over the rows. Without it, R is not refined, and compiles sooner.
    """
    fixed = stop_gradient(J)
    root = whiten(fixed)
    if times_J is not None:
        doubtful = _is_doubtful(_inflation(fixed, root))
        root = rarely(doubtful, lambda R: whiten(vmap(times_J)(R.T) @ R, R), root)
        root = stop_gradient(root)
    definite = (_inflation(fixed, root) < tolerances.MOST_INFLATION).all()
    return _as_root_of(J, xp.where(definite, root, 0.0)), definite


def untangling_basis(J: Array, J_inverse: Array) -> Array:
    """A basis in which J is far from singular: the identity, unless it is nearly so."""
    J, identity = stop_gradient(J), xp.eye(len(J))
    doubtful = _is_doubtful(xp.diagonal(J) * xp.diagonal(J_inverse))
    return rarely(doubtful, partial(whiten, J), 0 * J + identity)


def _inflation(J: Array, root: Array) -> Array:
    """The variance inflation factors."""
    return (root**2).sum(1) * xp.diagonal(J)


def _is_doubtful(inflation: Array) -> Array:
    return (inflation.sum() > _DOUBTFUL) & (inflation.sum() < np.inf)


def _root_jvp(values: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    root = _as_root_of(*values)
    return root, change_in_root(root, changes[0])


@with_jvp(_root_jvp)
def _as_root_of(J: Array, root: Array) -> Array:
    """`root`, with a derivative that keeps RRᵀ = J⁻¹, and R triangular."""
    return root
