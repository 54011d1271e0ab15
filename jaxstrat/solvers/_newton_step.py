"""The step −J⁻¹g, and a restrained one for where J isn't definite or can't be trusted that far."""

from functools import partial
from typing import NamedTuple

import numpy as np

from jaxstrat._base.types import Array, Carry
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.branches import only_if, rarely
from jaxstrat._numerics.conditioning import hessian_root
from jaxstrat._numerics.control import while_loop
from jaxstrat._numerics.linalg import invert, where_positive
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._objective import Objective

# Multiples of its diagonal to add to a J that isn't definite. The first to be tried stays between
# the least and the most.
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-2, 1e-10, 1e6
# After a step is cut short, the next may aim for this many times its gain, and so on. Newton's own
# step is believed up to the second multiple.
_GROWTH, _BELIEVED = 3.0, 100.0
# Past this damping, J isn't finite.
_HOPELESS_DAMPING = 1e30
# A curvature under this share of the squared scores counts as none: a step by it would overflow.
_NO_CURVATURE = 1e-100
# A damped step moves a parameter by no more than this many times its size, or this far.
_RADIUS = 2.0
# No line search comes back from a step this long.
_TOO_FAR = 1e120


class Step(NamedTuple):
    step: Array
    variance: Array  # the diagonal of J⁻¹, with a 0 if J isn't positive definite
    believed: Array  # whether it is Newton's own step
    restraint: "Restraint"


class Restraint(NamedTuple):
    """What earlier steps have shown of how far to go."""

    reach: Array  # the most gain in the loss that a step may aim for
    damping: Array  # the multiple of `scale` to try first
    scale: Array  # a diagonal, in the units of J

    @classmethod
    def none(cls, theta: Array) -> "Restraint":
        return cls(np.float64(np.inf), np.float64(_FIRST_DAMPING), xp.zeros_like(theta))

    def after_shortening(self, gain: Array) -> "Restraint":
        return Restraint(gain, xp.minimum(self.damping * 8, _MOST_DAMPING), self.scale)


def usable_diagonal(derivatives: Derivatives) -> Array:
    """The size of J's diagonal, or 0 where that is nothing beside the slope."""
    diagonal, squares = xp.abs(xp.diagonal(derivatives.J)), derivatives.squared_scores
    return xp.where(diagonal < _NO_CURVATURE * xp.minimum(squares, 1.0), 0.0, diagonal)


def next_step(
    objective: Objective, theta: Array, derivatives: Derivatives, diagonal: Array, last: Restraint
) -> Step:
    """Newton's step, unless J isn't definite or it aims for far more than earlier ones gained."""
    gradient, J, squares = derivatives
    scale = where_positive(xp.maximum(diagonal, last.scale / 2), where_positive(squares))
    restraint = Restraint(_GROWTH * last.reach, last.damping, scale)
    root, _ = hessian_root(J, partial(objective.times_J, theta))
    step, variance = -root @ (gradient @ root), (root**2).sum(1) * (diagonal > 0)
    believed = (variance > 0).all() & (-gradient @ step < _BELIEVED * last.reach)

    def restrained(_: object) -> tuple[Array, Array]:
        step, tau = _restrained_step(objective, theta, derivatives, restraint)
        return step, xp.where(tau > 0, xp.maximum(tau / 8, _LEAST_DAMPING), last.damping)

    when_needed = rarely if objective.likely_convex else only_if
    step, damping = when_needed(~believed, restrained, (step, last.damping))
    return Step(step, variance, believed, restraint._replace(damping=damping))


def _restrained_step(
    objective: Objective, theta: Array, derivatives: Derivatives, restraint: Restraint
) -> tuple[Array, Array]:
    """−(J + σM + τ diag(scale))⁻¹g and τ, where M = Σ wggᵀ over the rows.

    Far from its minimum a robust loss has no curvature, but M still knows the units of the columns
    and how they are correlated. σ keeps the gain within reach. τ is the first of 0, `damping`,
    4 `damping`, … that makes the matrix definite. The `scale` keeps each parameter from moving by
    more than twice its size, or 2.
    """
    gradient, J, squares = derivatives
    reach, first, scale = restraint
    M = objective.score_products(theta)
    sigma = xp.minimum((gradient**2 / where_positive(squares)).sum(), 1.0) / reach
    matrix = J + xp.where(xp.isfinite(sigma * M).all(), sigma * M, 0.0)
    # Without this, a parameter that has little curvature rides far on the gains of the others.
    radius = _RADIUS * xp.maximum(xp.abs(theta), 1.0)
    leash = xp.abs(gradient) / radius

    def attempt(state: Carry) -> Carry:
        tau = xp.where(state[0] < 0, 0.0, xp.maximum(4 * state[0], first))
        inverse, definite = invert(matrix + xp.diag(tau * (scale + leash) + (tau > 0) * leash))
        step = -inverse @ gradient
        return tau, step, definite & (xp.abs(step) <= xp.where(tau > 0, radius, _TOO_FAR)).all()

    tau, step, _ = while_loop(
        lambda state: ~state[2] & (state[0] < _HOPELESS_DAMPING),
        attempt,
        (np.float64(-1), gradient, np.False_),
    )
    return step, tau
