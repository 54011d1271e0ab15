"""Whether the estimate is at the optimum, and the loss is smooth enough there for intervals."""

import numpy as np

from jaxstrat._base.status import Flag
from jaxstrat._base.types import Array
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.conjugate_gradients import Linear
from jaxstrat._numerics.control import in_turn
from jaxstrat._numerics.linalg import where_positive
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._diagnostics.caveat import Caveat
from jaxstrat.models._objective import Objective

# A fit is flagged beyond this many standard errors from the optimum.
_FAR = 0.25
# A step has left the valley if the loss has risen this many times as far as a quadratic.
_STEEPER = 3.0

NOT_OPTIMUM = Caveat(
    Flag.NOT_OPTIMUM,
    "`params` is about {distance:.3g} standard errors from the optimum, so intervals around it "
    "won't cover as stated. js.fit finds the optimum by default.",
)
KINKED = Caveat(
    Flag.KINKED,
    "The loss seems to have kinks: over one standard error its gradient changes more than "
    "J accounts for. The intervals need a smooth loss, such as Huber's.",
)


def nearness(
    step: Array, variance: Array, no_interval: Array, stopped_by_kinks: Array
) -> tuple[Array, Array, Array]:
    """The length of a Newton `step` in standard errors, whether at a kink, and the flag."""
    distance = xp.where(no_interval, 0.0, xp.abs(step) / xp.sqrt(variance)).max()
    # At a kink the gradient never vanishes, and near enough is all that a solver can get.
    at_kink = stopped_by_kinks & (distance < 1)
    return distance, at_kink, NOT_OPTIMUM.when((distance > _FAR) & ~at_kink)


def one_standard_error(cov: Array) -> Array:
    """A step of that length. Its weights are irregular, so that it moves every parameter."""
    pull = (2 + np.cos(np.arange(len(cov)))) / xp.sqrt(where_positive(xp.diagonal(cov), np.inf))
    return cov @ pull / xp.sqrt(where_positive(pull @ cov @ pull))


def slope_jumps(
    objective: Objective, theta: Array, gradient: Array, step: Array, times_J: Linear
) -> Array:
    """Along one standard error, a smooth loss's slope changes by about its mean curvature.

    A kink adds a jump to the slope that no Hessian shows, so the change then clearly exceeds the
    curvature at both ends of the `step`. `times_J` and `gradient` are for θ.
    """
    end, curvature = (v @ step for v in objective.along(theta + step, step))
    return end - gradient @ step > 1.25 * xp.maximum(curvature, step @ times_J(step))


def is_near_quadratic(sandwich: Sandwich, cov: Array) -> Array:
    """Whether the loss rises as J says, two standard errors out in every direction at once.

    Such a step leaves the bent valley of a network's loss, which rises hundreds of times more.
    """
    p, expected = len(cov), 2 * xp.nan_to_num(sandwich.J * cov).sum()
    signs = np.random.default_rng(0).choice([-1.0, 1.0], p)
    steps = np.outer([0, 1, -1], signs) @ sandwich.root.T * xp.sqrt(2 * expected / p)
    here, *ends = in_turn(sandwich.local.whole.value, sandwich.theta + steps)
    return ~(xp.minimum(*ends) - here > _STEEPER * expected)
