"""L-BFGS, in units taken from the loss, with Newton steps at the end to judge where it stopped."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, Block, Carry
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.control import while_loop
from jaxstrat._numerics.linalg import where_positive
from jaxstrat.models._loss import RowLoss
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._curvature import curvature_scale
from jaxstrat.solvers._matrix_free import newton_cg, squared_scores
from jaxstrat.solvers._newton import Newton
from jaxstrat.solvers._protocol import Solution, Solver, check_limits

# The relative gradient at which Newton steps take over. Much lower, and the line search would
# compare rounding errors, and a separated loss would be too flat to be told from a minimum.
_HANDOVER = 1e-5
# A parameter's squared scores over its curvature are taken to be at most this many times the loss.
_MOST_NOISE = 10.0
# A row with under this share of the mean curvature is too flat for conjugate gradients to see.
_SPENT = 1e-8


@dataclass(frozen=True)
class LBFGS(Solver):
    """Limited-memory BFGS, from optax: for models with many parameters.

    A small gradient doesn't prove a minimum, so the last steps are Newton's. With a covariance
    they use J, and failures are reported as by `Newton`. With `covariance=None` they use
    conjugate gradients and nothing of size p × p is formed; separation is still reported, but a
    singular J or a saddle point is not.

    Args:
        max_steps: The most steps of L-BFGS, and of each stage after it.
        tolerance: As for `Newton`.
    """

    needs_hessian = False

    max_steps: int = 2000
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        check_limits(self.max_steps, self.tolerance)

    def minimize(self, objective: Objective, start: Array) -> Solution:
        scale = curvature_scale(partial(objective.times_J, start), xp.ones_like(start))
        near, steps = _descend(objective, start, scale, self.max_steps)
        newton = Newton(min(self.max_steps, Newton.max_steps), self.tolerance)
        if objective.hessian_allowed:
            finish, doubt = partial(newton.minimize, objective), _has_failed
        else:
            finish = partial(newton_cg, objective, scale, newton, self.max_steps)
            doubt = partial(_is_on_a_plateau, objective)
        solution = _finish(finish, doubt, near, start)
        return solution._replace(steps=steps + solution.steps)


def _descend(
    objective: Objective, start: Array, scale: Array, max_steps: int
) -> tuple[Array, Array]:
    """Step until the gradient is small or the loss stops falling. Gives θ and the steps taken."""
    import optax

    # optax's constants assume that the curvature is about 1 and the first gradient at most 1.
    value, gradient = objective.value_and_gradient(start)
    squares = squared_scores(objective, start)
    # Far from its minimum a robust loss has no curvature, and the scores must give the units.
    scale = xp.maximum(scale, squares / where_positive(_MOST_NOISE * xp.abs(value), np.inf))
    unit = where_positive(((squares + gradient**2) / scale).sum())
    stretch = xp.sqrt(unit / scale)

    def loss(u: Array) -> Array:
        # Its tangent at u, so that optax gets the gradient that was summed block by block.
        at = stop_gradient(u)
        value, gradient = objective.value_and_gradient(start + stretch * at)
        return (value + (gradient * stretch) @ (u - at)) / unit

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        u, value, gradient, state, steps, _ = carry
        update, state = solver.update(gradient, state, u, value=value, grad=gradient, value_fn=loss)
        lower, gradient = optax.tree.get(state, "value"), optax.tree.get(state, "grad")
        fell = (lower < value) & xp.isfinite(lower + gradient @ gradient)
        return xp.where(fell, u + update, u), lower, gradient, state, steps + 1, fell

    def unfinished(carry: tuple[Any, ...]) -> Array:
        _, _, gradient, _, steps, fell = carry
        return fell & (gradient @ gradient > _HANDOVER**2) & (steps < max_steps)

    solver, u = optax.lbfgs(), xp.zeros_like(start)
    first = u, value / unit, gradient * stretch / unit, solver.init(u), np.int32(0), True
    u, *_, steps, _ = while_loop(unfinished, step, first)
    return xp.where(u == 0, start, start + stretch * u), steps


def _finish(
    finish: Callable[[Array], Solution],
    doubt: Callable[[Solution], Array],
    near: Array,
    start: Array,
) -> Solution:
    """Newton steps from `near`. If their end is in doubt, their verdict from `start`.

    L-BFGS can leap to where separation has left no curvature, whereas Newton steps watch it fade.
    The two runs are turns of one loop, so that they are compiled once.
    """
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
    """Whether an unpenalized single index has left some row with no slope and no curvature."""
    loss, like = objective.loss, objective.rows.like_a_block
    indexed = loss.indexed(like)
    if indexed is None or indexed.size > 1:
        return np.False_
    assert isinstance(loss, RowLoss)

    def of_block(block: Block) -> list[Array]:
        found = indexed.derivatives(
            indexed.point(solution.theta, block, loss.kernel(like).constants)
        )
        return [part.ravel() for part in jax.tree.leaves(found)]

    slope, curvature = objective.rows.map(of_block)
    spent = xp.abs(slope) + xp.abs(curvature) <= _SPENT * (curvature @ objective.mass)
    unexplained = solution.status != int(Status.SEPARATED)
    return (spent & (objective.mass > 0)).any() & ~objective.penalty.any() & unexplained
