"""Intervals for equations whose Jacobian is a small difference of large terms.

Row i's effect on a coefficient is aᵢ at the estimate, and would be aᵢ + m tᵢ if the true value were
m further up. The tᵢ sum to 1. Testing each m by its own variance gives Anderson and Rubin's (1949)
interval, which has no ends if the instrument may be unrelated to its variable.
"""

from jaxstrat._base.types import Array, Block
from jaxstrat._input.design import Design
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import in_turn
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import sum_by
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._intervals.guard import Guard
from jaxstrat.weighting._guess import Known

# The terms cancel if the negative ones sum to more than this.
_CANCELS = 0.2


def with_noisy_jacobian(guard: Guard, sandwich: Sandwich, cov: Array, design: Design) -> Guard:
    objective, guess, w = sandwich.objective, sandwich.guess, sandwich.weights

    def of_coefficient(given: tuple[Array, Array]) -> tuple[Array, Array]:
        row, along = given

        def of_block(block: Block, known: Known) -> Array:
            here = objective.at(sandwich.theta, block, 2)
            e = here.scores() - guess.at(known, sandwich.coefficients)
            return row @ xp.stack([e, here.hessian_times(along[:, None] + xp.zeros_like(e))])

        (a, t), count = objective.rows.map(of_block, guess.known) * w, sandwich.count
        cancels, t = count @ xp.maximum(-t, 0.0) > _CANCELS, t - w
        if design.groups is not None:
            a, t = (sum_by(design.groups, v * count, design.num_groups) for v in (a, t))
            count = xp.ones_like(a)
        return cancels * 2 * count @ (a * t), cancels * count @ t**2

    # The other coefficients follow as they do from sample to sample.
    along = cov / where_positive(xp.diagonal(cov))[:, None]
    tilt, curl = in_turn(of_coefficient, (sandwich.J_inverse, along))
    return guard._replace(tilt=xp.stack([-tilt, tilt], axis=-1), curl=curl)
