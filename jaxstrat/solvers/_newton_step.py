"""The step −J⁻¹g, and a restrained one for where J isn't definite or can't be trusted that far."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.types import Carry
from jaxstrat._numerics.conditioning import hessian_root
from jaxstrat._numerics.linalg import invert, where_positive
from jaxstrat.models._objective import Derivatives, Objective

# Past this damping, J isn't finite.
_HOPELESS_DAMPING = 1e30
# A curvature under this share of the squared scores counts as none: a step by it would overflow.
_NO_CURVATURE = 1e-100
# A damped step moves a parameter by no more than this many times its size, or this far.
_RADIUS = 2.0
# No line search comes back from a step this long.
_TOO_FAR = 1e120


class Step(NamedTuple):
    step: jax.Array
    variance: jax.Array  # the diagonal of J⁻¹, with a 0 if J isn't positive definite


class Restraint(NamedTuple):
    """What earlier steps have shown of how far to go."""

    reach: jax.Array  # the most gain in the loss that a step may aim for
    damping: jax.Array  # the multiple of `scale` to try first
    scale: jax.Array  # a diagonal, in the units of J


def usable_diagonal(derivatives: Derivatives) -> jax.Array:
    """The size of J's diagonal, or 0 where that is nothing beside the slope."""
    diagonal, squares = jnp.abs(jnp.diagonal(derivatives.J)), derivatives.squared_scores
    return jnp.where(diagonal < _NO_CURVATURE * jnp.minimum(squares, 1.0), 0.0, diagonal)


def newton_step(objective: Objective, theta: jax.Array, derivatives: Derivatives) -> Step:
    gradient, J, _ = derivatives
    root, _ = hessian_root(J, partial(objective.times_J, theta))
    return Step(-root @ (gradient @ root), (root**2).sum(1) * (usable_diagonal(derivatives) > 0))


def restrained_step(
    objective: Objective, theta: jax.Array, derivatives: Derivatives, restraint: Restraint
) -> tuple[jax.Array, jax.Array]:
    """−(J + σM + τ diag(scale))⁻¹g and τ, where M = Σ wggᵀ over the rows.

    Far from its minimum a robust loss has no curvature, but M still knows the units of the columns
    and how they are correlated. σ keeps the gain within reach. τ is the first of 0, `damping`,
    4 `damping`, … that makes the matrix definite.
    """
    gradient, J, squares = derivatives
    reach, first, scale = restraint
    M = objective.score_products(theta)
    sigma = jnp.minimum((gradient**2 / where_positive(squares)).sum(), 1.0) / reach
    matrix = J + jnp.where(jnp.isfinite(sigma * M).all(), sigma * M, 0.0)
    # Without this, a parameter that has little curvature rides far on the gains of the others.
    radius = _RADIUS * jnp.maximum(jnp.abs(theta), 1.0)
    leash = jnp.abs(gradient) / radius

    def attempt(state: Carry) -> Carry:
        tau = jnp.where(state[0] < 0, 0.0, jnp.maximum(4 * state[0], first))
        inverse, definite = invert(matrix + jnp.diag(tau * (scale + leash) + (tau > 0) * leash))
        step = -inverse @ gradient
        return tau, step, definite & (jnp.abs(step) <= jnp.where(tau > 0, radius, _TOO_FAR)).all()

    tau, step, _ = lax.while_loop(
        lambda state: ~state[2] & (state[0] < _HOPELESS_DAMPING),
        attempt,
        (jnp.float64(-1), gradient, jnp.array(False)),
    )
    return step, tau
