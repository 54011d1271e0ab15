"""Whether J describes how the gradient changes over a standard error."""

import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._problems.firth import Penalized
from jaxstrat.inference._covariance.sandwich import Sandwich

# Equations jump if their change moves a coefficient by this many standard errors more than their
# Jacobians account for.
_JUMP = 0.15


def is_kinked(sandwich: Sandwich, cov: Array) -> Array:
    """Along one standard error, a smooth loss's slope changes by about its mean curvature.

    A kink adds a jump to the slope that no Hessian shows, so the change then clearly exceeds the
    curvature at both ends.
    """
    # Irregular weights, so that the direction moves every parameter.
    pull = (2 + np.cos(np.arange(len(cov)))) / xp.sqrt(where_positive(xp.diagonal(cov), np.inf))
    direction = cov @ pull / xp.sqrt(where_positive(pull @ cov @ pull))
    if sandwich.local.mixing is not None:
        return _equations_jump(sandwich, direction, cov)

    whole, (gradient, J, _) = sandwich.local.whole, sandwich.derivatives
    objective = whole.plain if isinstance(whole, Penalized) else whole
    gradient = gradient - sandwich.local.pull
    end, curvature = (v @ direction for v in objective.along(sandwich.theta + direction, direction))
    return end - gradient @ direction > 1.25 * xp.maximum(curvature, direction @ J @ direction)


def _equations_jump(sandwich: Sandwich, direction: Array, cov: Array) -> Array:
    """An indicator in ψ has no derivative, and may move its equation either way."""
    gradient, J, _ = sandwich.derivatives
    end, slope = sandwich.objective.along(sandwich.theta + direction, direction)
    left, bend = (
        xp.abs(sandwich.J_inverse @ v)
        for v in (end - gradient - (slope + J @ direction) / 2, slope - J @ direction)
    )
    return (left > bend + _JUMP * xp.sqrt(where_positive(xp.diagonal(cov), np.inf))).any()
