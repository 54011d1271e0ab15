"""Derivatives of a minimizer, through its optimality condition and not through the loop."""

from collections.abc import Callable

import jax
import numpy as np
from jax import lax

from jaxstrat._base.types import Array
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.conditioning import hessian_root
from jaxstrat._numerics.conjugate_gradients import Linear
from jaxstrat._numerics.control import vmap
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._curvature import curvature_scale, solve_J
from jaxstrat.solvers._protocol import Solution

# The share of its right-hand side that an iterative solve aims to leave, and that it may leave.
_AIM, _RESIDUAL = 1e-12, 1e-9
# Rounding leaves this share of the solution as well, which is excused up to the second share.
_ROUNDING, _MOST_RESIDUAL = 1e-14, 1e-4


def minimize(
    search: Callable[[Array], Solution],
    objective: Objective,
    start: Array,
    differentiable: bool,
) -> Solution:
    """Run the `search` for the objective's minimum, and give the result a derivative.

    An ordinary call can't be differentiated, and saves tracing the rule.
    """
    if not differentiable:
        return search(start)

    def solve(_: Linear, start: Array) -> tuple[Array, Solution]:
        solution = search(start)
        # custom_root can't carry integers.
        return solution.theta, jax.tree.map(lambda a: xp.asarray(a, np.float64), solution)

    theta, solution = lax.custom_root(
        objective.gradient,
        stop_gradient(start),
        solve,
        _solve_dense if objective.hessian_allowed else _solve_iteratively,
        has_aux=True,
    )
    return solution._replace(
        theta=theta,
        status=solution.status.astype(np.int32),
        steps=solution.steps.astype(np.int32),
    )


def _solve_dense(times_J: Linear, b: Array) -> Array:
    root, _ = hessian_root(vmap(times_J)(xp.eye(len(b))), times_J)
    return root @ (b @ root)


def _solve_iteratively(times_J: Linear, b: Array) -> Array:
    """J⁻¹b by conjugate gradients, or NaN if they don't get there."""

    def solve(times: Linear, b: Array) -> Array:
        scale = curvature_scale(times, xp.ones_like(b))
        x = solve_J(times, scale, b, _AIM)
        root = xp.sqrt(scale)
        left, given, found = map(xp.linalg.norm, ((b - times(x)) / root, b / root, x * root))
        allowed = xp.minimum(_RESIDUAL * given + _ROUNDING * found, _MOST_RESIDUAL * given)
        return xp.where(left <= allowed, x, np.nan)

    # The loop takes its tolerance from b, which isn't linear and so can't be transposed.
    return lax.custom_linear_solve(times_J, b, solve, symmetric=True)
