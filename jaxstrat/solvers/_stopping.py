"""When Newton steps have reached a minimum.

The rule compares the decrement gᵀJ⁻¹g with the same for one row's score, the noise. Both are in
the units of the loss, whatever the units of the parameters.

A small decrement is not enough, since it also vanishes where a parameter runs off to infinity.
So the last step must also have changed no entry of the diagonal of J⁻¹ by more than 2%.
`_separation.py` watches for the runs themselves.
"""

from typing import NamedTuple

from jaxstrat._base.types import Array
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import is_indefinite, where_positive
from jaxstrat.models._kernel.derivatives import Derivatives

# The decrement that the last few bits of θ leave, relative to θᵀ diag(J) θ.
_ROUNDING = 1e-29
# A decrement under this much of the noise, or this many roundings, doesn't show in the loss.
_UNSEEN, _ROUNDINGS = 1e-10, 1e6
# A gradient is level if its square is under this share of the squared scores.
_LEVEL = 1e-7
# The curvature has settled if a step changes it by no more than this share.
_SETTLED = 0.02
# The most negative curvature that a relative gradient of 1 is taken to explain.
_BEND = 1e3


class Progress(NamedTuple):
    decrement: Array
    noise: Array
    size: Array  # θᵀ diag(J) θ
    first_decrement: Array = 1.0  # at most 1

    @property
    def rounding(self) -> Array:
        """The decrement that the last few bits of θ leave."""
        return _ROUNDING * self.size

    @property
    def negligible(self) -> Array:
        """Whether the step's gain is too small for the loss to show."""
        # Rounding θ moves each row's loss in proportion to its score.
        of_rows = xp.sqrt(self.rounding) * xp.sqrt(self.noise)
        unseen = _UNSEEN * self.noise + _ROUNDINGS * self.rounding + of_rows
        return (self.decrement <= unseen) & xp.isfinite(unseen)

    def has_vanished(self, share: float, most: Array) -> Array:
        """Whether the decrement is under `most`, and unseen or under that `share` of the first."""
        unseen = _UNSEEN * xp.minimum(self.noise, 1.0) + share * self.first_decrement
        return self.decrement <= xp.minimum(unseen, most) + _ROUNDINGS * self.rounding

    def within(self, tolerance: float) -> Array:
        limit = tolerance**2 * self.noise + self.rounding
        return (self.decrement <= limit) & xp.isfinite(limit)


def scores_cancel(gradient: Array, squares: Array, share: float = _LEVEL) -> Array:
    """For each parameter. This needs no J, so it holds on a plateau too."""
    return gradient**2 <= share * squares


def is_level(gradient: Array, squares: Array, diagonal: Array, size: Array) -> Array:
    """Whether the scores cancel in every parameter, as far as rounding lets them."""
    rounding = gradient**2 <= _ROUNDINGS * _ROUNDING * size * diagonal
    return (scores_cancel(gradient, squares) | rounding).all()


def is_saddle(derivatives: Derivatives, solved: bool) -> Array:
    """Whether the loss curves downwards, by more than a solver's leftover gradient explains.

    If rescaling two parameters leaves the loss unchanged, as in a ReLU network, the valley of
    equal minima is bent, and a point beside it has a negative curvature as small as its gradient.
    """
    gradient, J, squares = derivatives
    spread = squares + (tolerances.SUM * xp.diagonal(J)) ** 2
    leftover = xp.abs(gradient) / xp.sqrt(where_positive(spread))
    return is_indefinite(J, solved * _BEND * leftover)


def is_settled(curvature: Array, curvature_there: Array) -> Array:
    return xp.abs(curvature_there - curvature) <= _SETTLED * curvature
