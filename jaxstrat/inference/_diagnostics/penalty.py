"""Whether a coefficient is finite only because of a penalty too small to be meant as a prior."""

from jaxstrat._base.status import Flag
from jaxstrat._base.types import Array
from jaxstrat._numerics.backend import stop_gradient
from jaxstrat._numerics.branches import rarely
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._diagnostics.caveat import Caveat

# A coefficient depends on the penalty if dropping it would move it outwards by this share.
_DEPENDS = 0.02
# The penalty is tiny if it does the work of fewer contrary labels than this.
_LABELS = 2.0
# The loss is flattening if this share of its slope is left where a quadratic would have none.
_LEFT = 0.2

HELD_BY_PENALTY = Caveat(
    Flag.HELD_BY_PENALTY,
    "Separation: only a tiny penalty keeps {held} from diverging, so the size of the estimate "
    "comes from the penalty and not from the labels. Merge rare levels, label more rows, or choose "
    "a penalty that you mean, such as 1/n = {one_label:.2g} for standardized columns.",
)


def held_by_penalty(sandwich: Sandwich) -> Array:
    """For each coefficient, whether it is separated and held by a tiny penalty.

    Without the penalty's pull λθ, a Newton step would go on by d = J⁻¹λθ. Under separation the
    loss flattens along d, so a good part of its slope is left at θ + d. Under an ordinary ridge it
    is nearly quadratic. n dᵀλθ is about the number of contrary labels that would pull as hard.
    """
    objective, theta = sandwich.local.whole, sandwich.theta
    pull = objective.penalty.gradient(theta)
    d = stop_gradient(sandwich.J_inverse @ pull)
    depends = (d * theta > _DEPENDS * theta**2) & (pull != 0)
    tiny = sandwich.count.sum() * (d @ pull) < _LABELS

    def flattening(depends: Array) -> Array:
        change = objective.gradient(theta + d) - sandwich.derivatives.gradient
        return depends & ((pull - change) @ d > _LEFT * (pull @ d))

    return tiny & rarely(tiny & depends.any(), flattening, depends)
