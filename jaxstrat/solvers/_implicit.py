"""Derivatives of a minimizer, through its optimality condition and not through the loop."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.conjugate_gradients import Linear, conjugate_gradients
from jaxstrat._base.linalg import invert
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._protocol import Solution, Solver

# The share of its right-hand side that an iterative solve for a derivative may leave.
_RESIDUAL = 1e-10


def minimize(
    solver: Solver, objective: Objective, start: jax.Array, differentiable: bool
) -> Solution:
    """Run the solver. An ordinary call can't be differentiated, and saves tracing the rule."""
    if not differentiable:
        return solver.minimize(objective, start)

    def solve(_: Linear, start: jax.Array) -> tuple[jax.Array, Solution]:
        solution = solver.minimize(objective, start)
        # custom_root can't carry integers.
        return solution.theta, jax.tree.map(lambda a: jnp.asarray(a, jnp.float64), solution)

    theta, solution = lax.custom_root(
        objective.gradient,
        lax.stop_gradient(start),
        solve,
        _solve_dense if objective.hessian_allowed else _solve_iteratively,
        has_aux=True,
    )
    return solution._replace(
        theta=theta,
        status=solution.status.astype(jnp.int32),
        steps=solution.steps.astype(jnp.int32),
    )


def _solve_dense(times_J: Linear, b: jax.Array) -> jax.Array:
    return invert(jax.vmap(times_J)(jnp.eye(len(b))))[0] @ b


def _solve_iteratively(times_J: Linear, b: jax.Array) -> jax.Array:
    def solve(times: Linear, b: jax.Array) -> jax.Array:
        limits: dict[str, Any] = {"tolerance": _RESIDUAL, "flat": 0.0, "max_steps": 10 * len(b)}
        return conjugate_gradients(times, lambda v: v, b, **limits)

    # The loop takes its tolerance from b, which isn't linear and so can't be transposed.
    return lax.custom_linear_solve(times_J, b, solve, symmetric=True)
