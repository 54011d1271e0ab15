"""Derivatives of a minimizer, through its optimality condition and not through the loop."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.linalg import invert
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._protocol import Solution, Solver

Linear = Callable[[jax.Array], jax.Array]


def minimize(
    solver: Solver, objective: Objective, start: jax.Array, *, hessian: bool, differentiable: bool
) -> Solution:
    """Run the solver. `hessian` says whether a p × p matrix may be formed.

    An ordinary call can't be differentiated, and saves the time of tracing the rule.
    """
    if not differentiable:
        return solver._minimize(objective, start, hessian)

    def solve(_: Linear, start: jax.Array) -> tuple[jax.Array, Solution]:
        solution = solver._minimize(objective, start, hessian)
        # custom_root can't carry integers.
        return solution.theta, jax.tree.map(lambda a: a.astype(jnp.float64), solution)

    theta, solution = lax.custom_root(
        objective.gradient,
        lax.stop_gradient(start),
        solve,
        _solve_dense if hessian else _solve_iteratively,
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
    from jax.scipy.sparse.linalg import cg

    def solve(times: Linear, b: jax.Array) -> jax.Array:
        return cg(times, b, tol=1e-10)[0]

    # `cg` alone takes its tolerance from b, which isn't linear and so can't be transposed.
    return lax.custom_linear_solve(times_J, b, solve, symmetric=True)
