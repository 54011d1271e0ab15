"""Intervals that follow the objective itself, where it is far from a quadratic.

Each coefficient is pushed outwards while the others are refitted. The result says how far it got,
beside how far it would have got by then on a quadratic.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from jaxstrat._base.types import Array
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import traced_once, xp
from jaxstrat._numerics.branches import either
from jaxstrat._numerics.control import in_turn, scan, vmap
from jaxstrat._numerics.linalg import invert
from jaxstrat.inference._intervals.curve import Curve
from jaxstrat.models._objective import Objective

# The standard errors at which the profile is found, and the steps that are spent on each.
_DISTANCES, _STEPS = (0.5, 1.0, 1.5, 2.0, 2.6, 3.3, 4.2, 5.5), 4
# A step is cut short if the loss rises by more than this many times what was aimed for.
_OVERSHOOT = 3.0
# The standard errors that a slope is pushed to, and the share of a Newton step that refits the
# other coefficients after each.
_PUSHES = 0.4, 0.8, 1.2, 1.5, 1.75, 2.0, 2.25, 2.55, 3.0, 3.6, 4.5, 6.0, 9.0, 16.0, 40.0
_REFIT = 0.7
# Beyond the last label the slope stops growing. A margin is then this many symmetric ones.
_FLATTEST = 8.0


class Kinks(NamedTuple):
    """Where the slope of a loss steps up along some direction, and by how much, for each row.

    A row that lies behind has zeros.
    """

    distance: Array
    jump: Array
    last: Array  # how far it takes the row that moves fastest to pass the largest residual


class Penalized(Protocol):
    def value_gradient_and_J(self, theta: Array) -> tuple[Array, Array, Array]: ...


class _Point(NamedTuple):
    theta: Array
    rise: Array
    gradient: Array
    inverse: Array  # of the curvature
    trust: Array  # the share of the next step to take


def by_rise(
    objective: Penalized, theta: Array, J_inverse: Array, cov: Array, floor: Array
) -> Curve:
    """Under Firth's penalty, the loss is steep on one side and nearly flat on the other.

    The steps are Venzon and Moolgavkar's. `floor` stands in for the penalty's own curvature.
    """

    @traced_once
    def visit(theta: Array) -> _Point:
        value, gradient, J = objective.value_gradient_and_J(theta)
        return _Point(theta, value, gradient, invert(J + floor)[0], xp.ones(()))

    start = visit(theta)

    def follow(j: Array, sign: Array) -> Curve:
        se = xp.sqrt(cov[j, j])
        unit = se**2 / J_inverse[j, j] / 2  # the rise at one standard error

        def advance(here: _Point, distance: Array) -> tuple[_Point, Curve]:
            goal, back = unit * distance**2, here.inverse @ here.gradient
            room = xp.maximum(2 * (goal - here.rise) + here.gradient @ back, 0.0)
            step = sign * xp.sqrt(room / here.inverse[j, j]) * here.inverse[j] - back
            there = visit(here.theta + here.trust * step)
            there = there._replace(rise=there.rise - start.rise)
            good = (there.rise < _OVERSHOOT * goal) & xp.isfinite(
                there.inverse @ there.gradient
            ).all()
            stayed = here._replace(trust=here.trust / _OVERSHOOT)
            here = either(good, there, stayed)
            # What refitting the other coefficients would still gain.
            back = here.inverse @ here.gradient
            spare = (here.gradient @ back - back[j] ** 2 / here.inverse[j, j]) / 2
            reached = xp.sqrt(xp.maximum(here.rise - spare, 0.0) / unit)
            return here, Curve(reached * se, sign * (here.theta[j] - theta[j]))

        first = start._replace(rise=xp.zeros(()))
        found = scan(advance, first, xp.repeat(xp.array(_DISTANCES), _STEPS))[1]
        return Curve(*(_growing(a[_STEPS - 1 :: _STEPS], se) for a in found))

    return _each_side(follow, len(theta))


def by_slope(
    objective: Objective,
    theta: Array,
    J_inverse: Array,
    cov: Array,
    ahead: Callable[[Array], Kinks],
) -> Curve:
    """A quantile's J is a density, and noisy. It cancels out of a test of the slope.

    For a plain quantile, this gives Woodruff's interval. The kinks `ahead` say how far to push,
    since the next labels may lie beyond a gap of any width.
    """
    gradient = traced_once(objective.gradient)
    start = gradient(theta)

    def follow(j: Array, sign: Array) -> Curve:
        se, along = xp.sqrt(cov[j, j]), J_inverse[j] / J_inverse[j, j]

        def visit(aside: Array, distance: Array) -> tuple[Array, Array]:
            back = J_inverse @ gradient(theta + aside + sign * distance * along)
            return aside - _REFIT * (back - back[j] * along), sign * back[j]

        aims, kinks = se * xp.array(_PUSHES), ahead(sign * along)
        order = xp.argsort(kinks.distance)
        passed = sign * J_inverse[j] @ start + J_inverse[j, j] * xp.cumsum(kinks.jump[order])
        distances = xp.append(kinks.distance[order], xp.inf)[xp.searchsorted(passed, aims)]
        distances = xp.minimum(distances, xp.maximum(kinks.last, _FLATTEST * aims))
        reached = scan(visit, 0 * theta, distances)[1]
        least = xp.where(distances > kinks.last, aims, aims / _FLATTEST)
        return Curve(_growing(xp.maximum(reached, least), se), _growing(distances, se))

    return _each_side(follow, len(theta))


def _each_side(follow: Callable[[Array, Array], Curve], size: int) -> Curve:
    return in_turn(lambda j: vmap(partial(follow, j))(xp.array([-1.0, 1.0])), xp.arange(size))


def _growing(distances: Array, se: Array) -> Array:
    """Where a path has stalled, the curve goes on in proportion."""
    least = xp.maximum.accumulate(xp.maximum(distances, tolerances.SHARE * se))
    return least * (1 + tolerances.SHARE * xp.arange(len(distances)))
