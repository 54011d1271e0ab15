"""Newton's method from products J·v alone, in memory that grows with p and not with p²."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.linalg import RANK_TOLERANCE, where_positive
from jaxstrat._base.status import Status, first_failure, when
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._newton import Newton, _backtrack
from jaxstrat.solvers._protocol import Solution

_PROBES = 8
# The share of the gradient that one run of conjugate gradients may leave.
_RESIDUAL = 1e-4


def curvature_scale(
    objective: Objective, theta: jax.Array, scale: jax.Array, rounds: int
) -> jax.Array:
    """A stand-in for J's diagonal: the d that gives J / √(ddᵀ) rows of length about 1.

    The lengths are estimated from products with random signs. Each round halves the logarithm of
    the error in `scale`, so eight of them undo any units that a column is likely to have.
    """

    def refine(scale: jax.Array, _: None) -> tuple[jax.Array, None]:
        root = jnp.sqrt(scale)
        products = jax.vmap(lambda v: _along(objective, theta, v / root)[1] / root)(signs)
        length = jnp.sqrt((products**2).mean(0))
        return scale * jnp.where(jnp.isfinite(length), where_positive(length), 1.0), None

    signs = _signs(len(theta))
    return lax.scan(refine, scale, length=rounds)[0]


def gradient_noise(objective: Objective, theta: jax.Array, scale: jax.Array) -> jax.Array:
    """An estimate of Σᵢ wᵢ gᵢᵀ(gᵢ / scale), from gradients whose rows have random signs."""

    def probe(signs: jax.Array) -> jax.Array:
        mass, none = signs * jnp.sqrt(objective.mass), jnp.zeros_like(theta)
        return (replace(objective, mass=mass, penalty=none).gradient(theta) ** 2 / scale).sum()

    return lax.map(probe, _signs(len(objective.mass))).mean()


class _State(NamedTuple):
    theta: jax.Array
    step: jax.Array
    scale: jax.Array
    collapses: jax.Array  # how many steps have lost much of their curvature
    done: jax.Array
    status: jax.Array
    steps: jax.Array


def newton_cg(
    objective: Objective, start: jax.Array, scale: jax.Array, limits: Newton, max_products: int
) -> Solution:
    """Newton steps from a point near the minimum, which end as those of `Newton` do."""

    def iterate(last: _State) -> _State:
        theta, gradient = last.theta, objective.gradient(last.theta)
        scale = curvature_scale(objective, theta, last.scale, rounds=1)
        step, solved = _conjugate_gradients(objective, theta, gradient, scale, max_products)
        # A step of conjugate gradients has the curvature that it descends by.
        decrement = -gradient @ step
        slope_there, curvature_there = (v @ step for v in _along(objective, theta + step, step))
        noise, rounding = gradient_noise(objective, theta, scale), 1e-29 * (scale @ theta**2)

        negligible = decrement <= 1e-10 * noise + 1e6 * rounding
        as_predicted = (jnp.abs(slope_there) <= decrement / 2) & (
            jnp.abs(curvature_there - decrement) <= 0.8 * decrement
        )
        search = ~(negligible | as_predicted)
        length = _backtrack(objective, theta, step, -decrement, jnp.float64(1), search)

        # Under separation the gradient vanishes too, but every step flattens the loss further.
        collapsing = solved & (curvature_there < 0.75 * decrement) & (decrement > rounding)
        collapses = last.collapses + collapsing
        separated = collapsing & (collapses >= 8) & (decrement <= 1e-10 * noise + 1e-14)
        converged = ~collapsing & (decrement <= limits.tolerance**2 * noise + rounding)
        status = first_failure(
            when((last.steps == 0) & ~jnp.isfinite(gradient).all(), Status.NONFINITE_START),
            when(separated, Status.SEPARATED),
            when(~converged, Status.NOT_CONVERGED),
        )
        done = separated | converged | (length == 0)
        theta = jnp.where(length > 0, theta + length * step, theta)
        return _State(theta, step, scale, collapses, done, status, last.steps + 1)

    none = jnp.int32(0)
    end = lax.while_loop(
        lambda state: ~state.done & (state.steps < limits.max_steps),
        iterate,
        _State(start, jnp.zeros_like(start), scale, none, jnp.array(False), none, none),
    )
    return Solution(end.theta, end.status, end.steps, end.step, None)


def _conjugate_gradients(
    objective: Objective, theta: jax.Array, gradient: jax.Array, scale: jax.Array, most: int
) -> tuple[jax.Array, jax.Array]:
    """−J⁻¹ gradient, as far as J is positive definite, and whether that gave any step.

    If not, the step is down the gradient. JAX's `cg` would go on through negative curvature.
    """

    def iterate(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        step, residual, direction, size, count, _ = state
        product = _along(objective, theta, direction)[1]
        curvature = direction @ product
        curved = curvature > RANK_TOLERANCE * (scale @ direction**2)
        length = jnp.where(curved, size / curvature, 0.0)
        residual -= length * product
        smaller = residual @ (residual / scale)
        turned = residual / scale + smaller / size * direction
        going = curved & (smaller > _RESIDUAL**2 * first) & (count + 1 < most)
        return step + length * direction, residual, turned, smaller, count + curved, going

    downhill = -gradient / scale
    first = -gradient @ downhill
    zero, none = jnp.zeros_like(theta), jnp.int32(0)
    state: tuple[jax.Array, ...] = zero, -gradient, downhill, first, none, first > 0
    step, *_, count, _ = lax.while_loop(lambda state: state[-1], iterate, state)
    return jnp.where(count > 0, step, downhill), count > 0


def _along(objective: Objective, theta: jax.Array, v: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The gradient, and J·v."""
    return jax.jvp(objective.gradient, (theta,), (v,))


def _signs(size: int) -> jax.Array:
    return jax.random.rademacher(jax.random.key(0, impl="rbg"), (_PROBES, size), jnp.float64)
