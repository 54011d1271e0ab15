"""How far to go along a Newton step."""

import numpy as np

from jaxstrat._base.types import Array, Carry
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import while_loop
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


def as_predicted(slopes: tuple[Array, Array], curvatures: tuple[Array, Array]) -> Array:
    """Whether a step's far end is much as the quadratic model says, so that no search is needed.

    Each argument is a pair: along the step at its start, and at its end.
    """
    (slope, slope_there), (curvature, there) = slopes, curvatures
    return (xp.abs(slope_there) <= -slope / 2) & (there >= curvature / 5) & (there <= 2 * curvature)


def backtrack(
    objective: Objective,
    theta: Array,
    step: Array,
    slope: Array,
    longest: Array,
    needed: Array,
    convex: Array,
) -> Array:
    """The first of `longest`, half of it, … at which the loss falls enough, or 0. 1 if not needed.

    Where the loss is `convex`, a whole step passes even if rounding hides its gain.
    The first turn of the loop finds the loss at the start, so that the loss is compiled once.
    """

    def attempt(state: Carry) -> Carry:
        length, start, _ = state
        value = objective.value(theta + length * step)
        unseen = _ROUNDING * xp.abs(start)
        wanted = start + _ENOUGH * length * slope + xp.where(convex & (length == 1), unseen, 0.0)
        believable = value > start + _TOO_MUCH * length * slope - unseen
        enough = (length > 0) & (value < wanted) & believable
        shorter = xp.where(length == 0, longest, length / xp.where(length > _SHORT, 2, 8))
        exhausted = (shorter < _SHORTEST) | ~(-shorter * slope > unseen)
        return (
            xp.where(enough, length, xp.where(exhausted, 0.0, shorter)),
            xp.where(length == 0, value, start),
            ~enough & ~exhausted,
        )

    zero = np.float64(0)
    length, _, _ = while_loop(lambda state: state[2], attempt, (zero, zero, needed))
    return xp.where(needed, length, 1.0)
