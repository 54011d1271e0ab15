"""The model on the labeled rows, ready to be solved under any weights."""

from dataclasses import dataclass

import jax

from jaxstrat._base.arrays import PyTree
from jaxstrat._base.blocks import Rows
from jaxstrat.models._objective import Loss, Objective
from jaxstrat.solvers._implicit import minimize
from jaxstrat.solvers._protocol import Solution, Solver


@dataclass(frozen=True)
class Estimator:
    """`start` is flat, and `x` and `y` have rows first. Weights have Σ count · weight = 1."""

    loss: Loss
    rows: Rows
    x: PyTree
    y: PyTree
    count: jax.Array
    penalty: jax.Array
    start: jax.Array
    solver: Solver
    hessian_allowed: bool
    differentiable: bool

    def objective(self, weights: jax.Array) -> Objective:
        mass = weights * self.count
        return Objective(self.loss, self.rows, mass, self.penalty, self.hessian_allowed)

    def solve(self, weights: jax.Array, start: jax.Array) -> Solution:
        return minimize(self.solver, self.objective(weights), start, self.differentiable)
