"""The model on the labeled rows, ready to be solved under any weights.

`Estimator` serves a loss that is a sum over the rows. Every other kind of problem, in
`_problems/`, says how it becomes an objective for the solver and rows for the sandwich.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, Carry, PyTree
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.backend import stop_gradient, traced_once, xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.control import while_loop
from jaxstrat.models._loss import Loss
from jaxstrat.models._objective import Objective
from jaxstrat.models._penalty import Penalty
from jaxstrat.solvers._implicit import minimize
from jaxstrat.solvers._protocol import Solution, Solver


class Local(NamedTuple):
    """A problem as it looks from one point θ."""

    by_row: Objective  # a sum over independent rows, with the right scores and a symmetric J at θ
    whole: Objective  # this has the right gradient away from θ too
    loss: Loss  # the scores of any rows, as a weighting guesses them
    mixing: Array = None  # for equations: the matrix that turns those into the scores of `by_row`
    jacobian: Array = None  # for equations: J as the user knows it
    pull: Array = 0.0  # the gradient of Firth's penalty
    flags: Array = 0
    symmetric_rows: bool = True  # whether each row's part in J is symmetric, as the sum is


@dataclass(frozen=True)
class Estimator:
    """`start` is flat, and `x` and `y` have rows first. Weights have Σ count · weight = 1.

    An objective may have a *tuning*, such as a bandwidth, that is best chosen at its own minimum.
    """

    loss: Loss
    rows: Rows
    x: PyTree
    y: PyTree
    count: Array
    penalty: Penalty
    start: Array
    solver: Solver
    hessian_allowed: bool
    differentiable: bool

    def objective(self, weights: Array, tuning: PyTree = None) -> Objective:
        return self._sum_of(self.loss, weights)

    def first_tuning(self, weights: Array, theta: Array) -> PyTree:
        return None

    def retune(
        self, weights: Array, tuning: PyTree, solution: Solution, rounds: Array
    ) -> tuple[PyTree, Array]:
        """The tuning that suits the `solution`, and whether it is worth solving again with it."""
        raise NotImplementedError

    def local(self, weights: Array, theta: Array, tuning: PyTree) -> Local:
        objective = self.objective(weights)
        return Local(objective, objective, self.loss)

    def solve(self, weights: Array, start: Array) -> Solution:
        return self.tune_and_solve(weights, start)[0]

    def _sum_of(self, loss: Loss, weights: Array) -> Objective:
        return Objective(loss, self.rows, weights * self.count, self.penalty, self.hessian_allowed)

    def tune_and_solve(
        self, weights: Array, start: Array, move: bool = True
    ) -> tuple[Solution, PyTree]:
        """The solution, or `start` itself unless it may `move`, and the tuning that it has."""

        def search(tuning: PyTree, theta: Array) -> Solution:
            if not move:
                return Solution(theta, np.int32(Status.OK), np.int32(0))
            return self.solver.minimize(self.objective(weights, tuning), theta)

        tuning = self.first_tuning(weights, start)
        run = partial(search, tuning)
        if tuning is not None:
            once = traced_once(search)  # for its shapes, and for the loop

            def round_(state: Carry) -> Carry:
                last, _, tuning, _, rounds = state
                found = once(tuning, last.theta)
                found = found._replace(steps=last.steps + found.steps)
                return found, tuning, *self.retune(weights, tuning, found, rounds + 1), rounds + 1

            blank = Solution(start, 0, 0)
            if tracing():
                blank = jax.tree.map(xp.zeros_like, jax.eval_shape(once, tuning, start))
            first = blank._replace(theta=start), tuning, tuning, np.True_, np.int32(0)
            last = stop_gradient(while_loop(lambda state: state[3], round_, first)[:2])
            run, tuning = (lambda _: last[0]), last[1]  # type: ignore[assignment]
        if not move:
            return search(tuning, start), tuning
        return minimize(run, self.objective(weights, tuning), start, self.differentiable), tuning
