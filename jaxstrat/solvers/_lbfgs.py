"""L-BFGS, with Newton steps at the end to judge where it stopped.

Each parameter's scale comes from products of the Hessian with random signs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, Carry
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import while_loop
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._newton import Newton
from jaxstrat.solvers._protocol import Solution, Solver, check_limits
from jaxstrat.solvers._quasi_newton import descend

# A row with under this share of the mean curvature is too flat for conjugate gradients to see.
_SPENT = 1e-8


@dataclass(frozen=True)
class LBFGS(Solver):
    """Limited-memory BFGS, for models with many parameters.

    A small gradient doesn't prove a minimum, so the last steps are Newton's. With a covariance
    they use J, and failures are reported as by `Newton`. With `covariance=None` they use
    conjugate gradients and nothing of size p × p is formed; separation is still reported, but a
    singular J or a saddle point is not.

    Args:
        max_steps: The most steps of L-BFGS, and of Newton's method after it.
        tolerance: As for `Newton`.
    """

    needs_hessian = False

    max_steps: int = 2000
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        check_limits(self.max_steps, self.tolerance)

    def minimize(self, objective: Objective, start: Array) -> Solution:
        near, steps = descend(objective, start, self.max_steps)
        newton = Newton(min(self.max_steps, Newton.max_steps), self.tolerance)
        doubt = _has_failed if objective.hessian_allowed else partial(_is_on_a_plateau, objective)
        solution = _finish(partial(newton.minimize, objective), doubt, near, start)
        return solution._replace(steps=steps + solution.steps)


def _finish(
    finish: Callable[[Array], Solution],
    doubt: Callable[[Solution], Array],
    near: Array,
    start: Array,
) -> Solution:
    """Newton steps from `near`. If their end is in doubt, their verdict from `start`.

    L-BFGS can leap to where separation has left no curvature, whereas Newton steps watch it fade.
    In a program the two runs are turns of one loop, so that they are compiled once.
    """
    if not tracing():
        found = finish(near)
        again = finish(start) if doubt(found) else found
        return found if again.status == Status.NOT_CONVERGED else again
    solve = jax.jit(finish)

    def run(state: Carry) -> Carry:
        first, _, last = state
        found = solve(xp.where(first, near, start))
        keep = ~first & (found.status == int(Status.NOT_CONVERGED))
        found = jax.tree.map(lambda a, b: xp.where(keep, a, b), last, found)
        return np.False_, first & doubt(found), found

    blank = jax.tree.map(xp.zeros_like, jax.eval_shape(solve, start))
    return while_loop(lambda state: state[1], run, (np.True_, np.True_, blank))[2]


def _has_failed(solution: Solution) -> Array:
    return solution.status != int(Status.OK)


def _is_on_a_plateau(objective: Objective, solution: Solution) -> Array:
    """Whether, with no penalty, some row of a linear model is left with no slope or curvature."""
    loss = objective.loss
    indexed = loss.indexed(objective.rows.like_a_block)
    if not (loss.structure.linear or (indexed is not None and indexed.size == 1)):
        return np.False_
    theta = solution.theta
    slope, curvature = objective.rows.map(lambda block: loss.products(theta, block).along(theta))
    size = xp.abs(slope) + xp.abs(curvature)
    spent = (size <= _SPENT * (xp.abs(curvature) @ objective.mass)) & (objective.mass > 0)
    return spent.any() & ~objective.penalty.present & (solution.status != int(Status.SEPARATED))
