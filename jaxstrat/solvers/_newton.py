"""Newton's method, with a line search and damping that cost nothing until they are needed."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.status import Status, first_failure, when
from jaxstrat._base.types import Array, Carry
from jaxstrat._numerics.branches import either, loop, only_if
from jaxstrat._numerics.linalg import invert, where_positive
from jaxstrat.models._objective import Derivatives, Objective
from jaxstrat.solvers._line_search import as_predicted, backtrack
from jaxstrat.solvers._newton_step import Restraint, newton_step, restrained_step, usable_diagonal
from jaxstrat.solvers._protocol import Solution, Solver, check_limits
from jaxstrat.solvers._stopping import Progress, is_collapsing, is_level, lightest_row
from jaxstrat.solvers._watching import Seen, Watch

# With many rows, the first steps are taken on one row in this many, or in more, to this tolerance.
_THIN, _ROUGH = 16, 1e-2
# Multiples of its diagonal to add to a J that isn't definite. The first to be tried stays between
# the least and the most.
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-2, 1e-10, 1e6
# After a step is cut short, the next may aim for this many times its gain, and so on. Newton's own
# step is believed up to the second multiple.
_GROWTH, _BELIEVED = 3.0, 100.0
# Where a curvature has faded, what is left of it may be rounding. A minimum there must survive a
# nudge of θ by up to this share, outwards and then inwards, which changes how the loss rounds.
_NUDGE = 1e-7


@dataclass(frozen=True)
class Newton(Solver):
    """Newton's method: the default solver.

    Args:
        max_steps: The most Hessians to evaluate.
        tolerance: Stop at a step this small, relative to the spread of one row's influence. That
            step is still taken, so the error left is about the square of `tolerance`.
    """

    max_steps: int = 200
    tolerance: float = 1e-5

    def __post_init__(self) -> None:
        check_limits(self.max_steps, self.tolerance)

    def minimize(self, objective: Objective, start: jax.Array) -> Solution:
        least, has_minimum = max(3 * 2**12, 100 * len(start)), jnp.array(False)
        # A power of 2 leaves padded rows in whole blocks, and a part of one is compiled apart.
        every = max(_THIN, 1 << (len(objective.mass) // (8 * least)).bit_length())
        if len(objective.mass) >= every * least and (thinned := objective.thinned(every)):
            start, has_minimum = _warm_start(objective, thinned, start, self.max_steps)
        zero, no, none = jnp.zeros_like(start), jnp.array(False), jnp.int32(0)
        point = _Point(
            theta=start,
            derivatives=Derivatives(zero, jnp.zeros(2 * start.shape), zero),
            step=zero,
            restraint=Restraint(jnp.float64(jnp.inf), jnp.float64(_FIRST_DAMPING), zero),
            definite=no,
            negligible=no,
            first_decrement=jnp.float64(0),
            watch=Watch.blank(start),
            nudges=none,
            done=no,
            status=none,
        )
        limits = _Limits(self.tolerance, lightest_row(objective.mass), has_minimum)
        point, _, steps = loop(
            lambda state: ~state[0].done & (state[2] < self.max_steps),
            lambda state: (*_iterate(objective, limits, *state), state[2] + 1),
            (point, jnp.array(True), none),
        )
        status = first_failure(point.status, when(~point.done, Status.NOT_CONVERGED))
        flat = ~point.definite & ((status == Status.OK) | (status == Status.NOT_CONVERGED))
        # Only where the solver came to rest does a Hessian that isn't definite say anything.
        flat &= point.done | jnp.any(jnp.diagonal(point.derivatives.J) == 0)
        theta = jnp.where(status == Status.OK, point.theta + point.step, point.theta)
        adrift = point.watch.runs.adrift & (flat | (status != Status.OK))
        status = first_failure(when(adrift, Status.SEPARATED), when(flat, Status.SINGULAR), status)
        last_step = jnp.where(adrift, point.watch.runs.heading, point.step)
        return Solution(theta, status, steps, last_step, point.derivatives)


def _warm_start(
    objective: Objective, thinned: Objective, start: jax.Array, max_steps: int
) -> tuple[jax.Array, jax.Array]:
    """The optimum on a subsample, then a few steps that take only the gradient from all rows.

    The second result says whether each of those was better than the last, as near a minimum.
    """
    rough = Newton(max_steps, _ROUGH).minimize(thinned, start)
    assert rough.derivatives is not None
    inverse, _ = invert(rough.derivatives.J)

    def improve(state: Carry, _: None) -> tuple[Carry, None]:
        theta, before, last_decrement = state
        gradient = objective.gradient(theta)
        decrement = gradient @ inverse @ gradient
        better = decrement < last_decrement / 4
        onward = jnp.where(better, theta - inverse @ gradient, before)
        return (onward, jnp.where(better, theta, before), jnp.where(better, decrement, 0.0)), None

    first = rough.theta, rough.theta, jnp.float64(jnp.inf)
    (theta, _, decrement), _ = lax.scan(improve, first, length=3)
    found = rough.status == Status.OK
    return jnp.where(found, theta, start), found & (decrement > 0)


class _Limits(NamedTuple):
    tolerance: float
    lightest: jax.Array  # the least mass of a row
    has_minimum: Array  # a subsample has shown one at the start, so the curvature needn't settle


class _Point(NamedTuple):
    """The best point so far, and the step proposed from it."""

    theta: jax.Array
    derivatives: Derivatives
    step: jax.Array
    restraint: Restraint
    definite: jax.Array
    negligible: jax.Array  # the step is too small for the loss to show its gain
    first_decrement: jax.Array
    watch: Watch
    nudges: jax.Array  # how many steps in a row, this one included, only test a minimum
    done: jax.Array
    status: jax.Array


def _iterate(
    objective: Objective, limits: _Limits, here: _Point, vetted: jax.Array, steps: jax.Array
) -> tuple[_Point, jax.Array]:
    """Take the proposed step, or shorten it. `vetted` says that the loss is known to fall."""
    step = here.step
    there = objective.derivatives(here.theta + step)
    slope, slope_there = here.derivatives.gradient @ step, there.gradient @ step
    curvature, curvature_there = step @ here.derivatives.J @ step, step @ there.J @ step
    # A NaN or an infinity anywhere in the derivatives reaches these two products.
    finite = jnp.isfinite(slope_there + curvature_there)

    predicted = here.definite & as_predicted((slope, slope_there), (curvature, curvature_there))
    search = (steps > 0) & ~(finite & (vetted | predicted | here.negligible))
    longest = jnp.where(finite, 1.0, 0.5)
    length = backtrack(objective, here.theta, step, slope, longest, search, here.definite)

    moved = _propose(objective, limits, here, there, is_collapsing(curvature, curvature_there))
    stuck = (length == 0) | (steps == 0)
    stayed = here._replace(
        step=length * step,
        restraint=here.restraint._replace(
            reach=-length * slope,
            damping=jnp.minimum(here.restraint.damping * 8, _MOST_DAMPING),
        ),
        done=stuck,
        status=first_failure(
            when(steps == 0, Status.NONFINITE_START), when(stuck, Status.NOT_CONVERGED)
        ),
    )
    accept = finite & (length == 1)
    return either(accept, moved, stayed), ~accept


def _propose(
    objective: Objective,
    limits: _Limits,
    last: _Point,
    derivatives: Derivatives,
    collapsing: jax.Array,
) -> _Point:
    """The next step from where `last.step` leads, and whether to stop there."""
    theta = last.theta + last.step
    gradient, _, squares = derivatives
    diagonal = usable_diagonal(derivatives)
    reach, damping, scale = last.restraint
    scale = where_positive(jnp.maximum(diagonal, scale / 2), where_positive(squares))
    restraint = Restraint(_GROWTH * reach, damping, scale)
    step, variance = newton_step(objective, theta, derivatives)
    definite = (variance > 0).all()
    believed = definite & (-gradient @ step < _BELIEVED * reach)
    step, tau = only_if(
        ~believed,
        lambda _: restrained_step(objective, theta, derivatives, restraint),
        (step, jnp.float64(0)),
    )
    damping = jnp.where(tau > 0, jnp.maximum(tau / 8, _LEAST_DAMPING), damping)

    decrement, noise = -gradient @ step, (squares / where_positive(diagonal, scale)).sum()
    first = where_positive(last.first_decrement, jnp.minimum(decrement, 1.0))
    progress = Progress(decrement, noise, diagonal @ theta**2, first)
    step = step * last.watch.runs.stride(decrement)
    seen = Seen(theta, gradient, squares, diagonal, variance, step)
    watch = last.watch.after(last.step, usable_diagonal(last.derivatives), seen, progress)
    separated = watch.runs.endless(progress, limits.lightest, objective.penalty)

    level = is_level(gradient, squares, diagonal, progress.size)
    settled = last.watch.has_settled(seen) | limits.has_minimum & (last.first_decrement == 0)
    at_rest = jnp.where(definite, believed & settled, level & ~collapsing)
    converged = progress.within(limits.tolerance) & at_rest
    nudged = jnp.array(False)
    if not objective.loss.structure.smooth:
        nudged = converged & (last.nudges < 2) & (watch.faded(seen).any() | watch.runs.adrift)
    share = jnp.minimum(_NUDGE, limits.tolerance / 4 * jnp.sqrt(noise / progress.size))
    return _Point(
        theta=theta,
        derivatives=derivatives,
        step=jnp.where(nudged, step + (1 - 2 * last.nudges) * share * theta, step),
        restraint=restraint._replace(damping=damping),
        definite=definite,
        negligible=progress.negligible & level | nudged,
        first_decrement=first,
        watch=watch,
        nudges=(last.nudges + 1) * nudged,
        done=separated | converged & ~nudged,
        status=when(separated, Status.SEPARATED),
    )
