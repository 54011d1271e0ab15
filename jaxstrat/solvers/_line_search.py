"""How far to go along a Newton step."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.types import Array, Carry
from jaxstrat.models._objective import Objective

# Armijo's condition: the share of the fall that the slope predicts, which the loss must achieve.
# It is far above the usual share, which lets a step overshoot the minimum onto a plateau.
_ENOUGH = 0.1
# A fall of this many times the prediction is more likely a formula that has lost its digits.
_TOO_MUCH = 4.0
# Lengths are halved down to the first of these, and then cut by 8. At the second, none is left.
_SHORT, _SHORTEST = 1e-3, 1e-150
# A change in the loss under this share of it may be rounding.
_ROUNDING = 1e-15


def as_predicted(slopes: tuple[Array, Array], curvatures: tuple[Array, Array]) -> jax.Array:
    """Whether a step's far end is much as the quadratic model says, so that no search is needed.

    Each argument is a pair: along the step at its start, and at its end.
    """
    (slope, slope_there), (curvature, there) = slopes, curvatures
    return (
        (jnp.abs(slope_there) <= -slope / 2) & (there >= curvature / 5) & (there <= 2 * curvature)
    )


def backtrack(
    objective: Objective,
    theta: jax.Array,
    step: jax.Array,
    slope: jax.Array,
    longest: jax.Array,
    needed: jax.Array,
    convex: jax.Array,
) -> jax.Array:
    """The first of `longest`, half of it, … at which the loss falls enough, or 0. 1 if not needed.

    Where the loss is `convex`, a whole step passes even if rounding hides its gain.
    The first turn of the loop finds the loss at the start, so that the loss is compiled once.
    """

    def attempt(state: Carry) -> Carry:
        length, start, _ = state
        value = objective.value(theta + length * step)
        unseen = _ROUNDING * jnp.abs(start)
        wanted = start + _ENOUGH * length * slope + jnp.where(convex & (length == 1), unseen, 0.0)
        believable = value > start + _TOO_MUCH * length * slope - unseen
        enough = (length > 0) & (value < wanted) & believable
        shorter = jnp.where(length == 0, longest, length / jnp.where(length > _SHORT, 2, 8))
        exhausted = (shorter < _SHORTEST) | ~(-shorter * slope > unseen)
        return (
            jnp.where(enough, length, jnp.where(exhausted, 0.0, shorter)),
            jnp.where(length == 0, value, start),
            ~enough & ~exhausted,
        )

    zero = jnp.float64(0)
    length, _, _ = lax.while_loop(lambda state: state[2], attempt, (zero, zero, needed))
    return jnp.where(needed, length, 1.0)
