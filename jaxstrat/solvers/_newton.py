"""Newton's method, with a line search and damping that cost nothing until they are needed."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.arrays import Carry
from jaxstrat._base.linalg import invert, where_positive
from jaxstrat._base.status import Status, first_failure, when
from jaxstrat.models._objective import Derivatives, Objective
from jaxstrat.solvers._protocol import Solution, check_limits

# With many rows, the first steps are taken on one row in this many, or in more.
_THIN = 12


@dataclass(frozen=True)
class Newton:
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

    def _forms_hessian(self) -> bool:
        return True

    def _minimize(self, objective: Objective, start: jax.Array, hessian: bool = True) -> Solution:
        least = max(2**14, 100 * len(start))
        every = max(_THIN, len(objective.mass) // (4 * least))
        if len(objective.mass) >= every * least:
            start = _warm_start(objective, every, start, self.max_steps)
        zero, no, none = jnp.zeros_like(start), jnp.array(False), jnp.int32(0)
        point = _Point(
            theta=start,
            derivatives=Derivatives(zero, jnp.zeros(2 * start.shape), zero),
            step=zero,
            scale=zero,
            damping=jnp.float64(1e-2),
            definite=no,
            negligible=no,
            unit=jnp.float64(0),
            collapses=none,
            done=no,
            status=none,
        )
        point, _, steps = lax.while_loop(
            lambda state: ~state[0].done & (state[2] < self.max_steps),
            lambda state: (*_iterate(objective, self.tolerance, *state), state[2] + 1),
            (point, jnp.array(True), none),
        )
        status = first_failure(point.status, when(~point.done, Status.NOT_CONVERGED))
        flat = ~point.definite & ((status == Status.OK) | (status == Status.NOT_CONVERGED))
        # Only where the solver came to rest does a Hessian that isn't definite say anything.
        flat &= point.done | jnp.any(jnp.diagonal(point.derivatives.J) == 0)
        theta = jnp.where(status == Status.OK, point.theta + point.step, point.theta)
        status = first_failure(when(flat, Status.SINGULAR), status)
        return Solution(theta, status, steps, point.step, point.derivatives)


def _warm_start(objective: Objective, every: int, start: jax.Array, max_steps: int) -> jax.Array:
    """The optimum on a subsample, then a few steps that take only the gradient from all rows."""
    rough = Newton(max_steps, 1e-2)._minimize(objective.thinned(every), start)
    assert rough.derivatives is not None
    inverse, _ = invert(rough.derivatives.J)

    def improve(state: Carry, _: None) -> tuple[Carry, None]:
        theta, before, last_decrement = state
        gradient = objective.gradient(theta)
        decrement = gradient @ inverse @ gradient
        better = decrement < last_decrement / 4
        onward = jnp.where(better, theta - inverse @ gradient, before)
        return (onward, jnp.where(better, theta, before), jnp.where(better, decrement, 0.0)), None

    theta = lax.scan(improve, (rough.theta, rough.theta, jnp.float64(jnp.inf)), length=3)[0][0]
    return jnp.where(rough.status == Status.OK, theta, start)


class _Point(NamedTuple):
    """The best point so far, and the step proposed from it."""

    theta: jax.Array
    derivatives: Derivatives
    step: jax.Array
    scale: jax.Array  # the diagonal that damping adds a multiple of
    damping: jax.Array  # the multiple to try next
    definite: jax.Array
    negligible: jax.Array  # the step is too small for the loss to show its gain
    unit: jax.Array  # the first decrement, at most 1
    collapses: jax.Array  # how many steps have lost much of their curvature
    done: jax.Array
    status: jax.Array


def _iterate(
    objective: Objective, tolerance: float, here: _Point, vetted: jax.Array, steps: jax.Array
) -> tuple[_Point, jax.Array]:
    """Take the proposed step, or shorten it. `vetted` says that the loss is known to fall."""
    step = here.step
    there = objective.derivatives(here.theta + step)
    slope, slope_there = here.derivatives.gradient @ step, there.gradient @ step
    curvature, curvature_there = step @ here.derivatives.J @ step, step @ there.J @ step
    # A NaN or an infinity anywhere in the derivatives reaches these two products.
    finite = jnp.isfinite(slope_there + curvature_there)

    # Where the far end is much as the quadratic model predicted, the loss isn't evaluated.
    as_predicted = (
        here.definite
        & (jnp.abs(slope_there) <= -0.5 * slope)
        & (curvature_there >= 0.2 * curvature)
        & (curvature_there <= 2.0 * curvature)
    )
    search = (steps > 0) & ~(finite & (vetted | as_predicted | here.negligible))
    length = _backtrack(objective, here.theta, step, slope, jnp.where(finite, 1.0, 0.5), search)

    collapsing = curvature_there < 0.75 * curvature
    moved = _propose(here, there, collapsing, tolerance)
    stuck = (length == 0) | (steps == 0)
    stayed = here._replace(
        step=length * step,
        damping=jnp.minimum(here.damping * 8 / where_positive(length), 1e6),
        done=stuck,
        status=first_failure(
            when(steps == 0, Status.NONFINITE_START), when(stuck, Status.NOT_CONVERGED)
        ),
    )
    accept = finite & (length == 1)
    return jax.tree.map(lambda a, b: lax.select(accept, a, b), moved, stayed), ~accept


def _propose(last: _Point, derivatives: Derivatives, collapsing: jax.Array, tol: float) -> _Point:
    """The next step from where `last.step` leads, and whether to stop there."""
    theta = last.theta + last.step
    gradient, J, spread = derivatives
    diagonal = jnp.abs(jnp.diagonal(J))
    scale = where_positive(jnp.maximum(diagonal, last.scale / 2), where_positive(spread))
    inverse, damping = _damped_inverse(J, scale, last.damping)
    step, definite = -inverse @ gradient, damping == 0

    # Each of these is in the units of the loss, whatever the units of the parameters.
    decrement = -gradient @ step
    noise = (spread / where_positive(diagonal, scale)).sum()
    rounding = 1e-29 * (diagonal @ theta**2)
    unit = where_positive(last.unit, jnp.minimum(decrement, 1.0))

    # Under separation the gradient vanishes too, but every step flattens the loss further.
    collapses = last.collapses + collapsing
    vanished = decrement <= jnp.where(definite, 1e-10 * noise + 1e-14 * unit, 1e-6 * (noise + unit))
    separated = collapsing & (collapses >= 8) & vanished
    converged = ~collapsing & (decrement <= tol**2 * noise + rounding)
    return _Point(
        theta=theta,
        derivatives=derivatives,
        step=jnp.where(separated, last.step, step),
        scale=scale,
        damping=jnp.where(definite, last.damping, jnp.maximum(damping / 8, 1e-10)),
        definite=definite,
        negligible=decrement <= 1e-10 * noise + 1e6 * rounding,
        unit=unit,
        collapses=collapses,
        done=separated | converged,
        status=when(separated, Status.SEPARATED),
    )


def _damped_inverse(
    J: jax.Array, scale: jax.Array, first: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """(J + τ diag(scale))⁻¹ and τ, the first of 0, `first`, 4 `first`, … that makes it definite."""

    def attempt(state: Carry) -> Carry:
        tau = jnp.where(state[0] < 0, 0.0, jnp.maximum(4 * state[0], first))
        return tau, *invert(J + jnp.diag(tau * scale))

    tau, inverse, _ = lax.while_loop(
        lambda state: ~state[2] & (state[0] < 1e30), attempt, (jnp.float64(-1), J, jnp.array(False))
    )
    return jnp.where(jnp.isfinite(inverse), inverse, 0.0), tau


def _backtrack(
    objective: Objective,
    theta: jax.Array,
    step: jax.Array,
    slope: jax.Array,
    longest: jax.Array,
    needed: jax.Array,
) -> jax.Array:
    """The first of `longest`, half of it, … at which the loss falls enough, or 0. 1 if not needed.

    The first turn of the loop finds the loss at the start, so that the loss is compiled once.
    """

    def attempt(state: Carry) -> Carry:
        length, start, _ = state
        value = objective.value(theta + length * step)
        enough = (length > 0) & (value < start + 1e-4 * length * slope) & jnp.isfinite(value)
        shorter = jnp.where(length == 0, longest, length / jnp.where(length > 1e-3, 2, 8))
        exhausted = shorter < 1e-20
        return (
            jnp.where(enough, length, jnp.where(exhausted, 0.0, shorter)),
            jnp.where(length == 0, value, start),
            ~enough & ~exhausted,
        )

    zero = jnp.float64(0)
    length, _, _ = lax.while_loop(lambda state: state[2], attempt, (zero, zero, needed))
    return jnp.where(needed, length, 1.0)
