"""A loss of all the rows at once, as a problem. Its sandwich is the infinitesimal jackknife."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import numpy as np
from jax.tree_util import Partial

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.control import in_turn
from jaxstrat._numerics.linalg import invert, where_positive
from jaxstrat._numerics.sums import gram
from jaxstrat._problems.joint_loss import JointLoss, OfData
from jaxstrat._problems.plain import COUPLED_ROWS, Problem
from jaxstrat._problems.quadratic import Quadratic
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._model import Structure
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._estimator import Local

# A row of weight 0 still plays a part if changing it moves the gradient by this share of a score.
_PLAYS_A_PART = 1e-6
# A squared score under this share of the mean one is what the solver has left of 0, and points
# nowhere. Cox's model has one in a row that is censored before any event.
_NO_SCORE = 1e-14


@dataclass
class _Whole(Objective):
    loss: JointLoss = field()

    def thinned(self, every: int) -> None:
        return None

    def risk(self, theta: Array) -> Array:
        if self.hessian_allowed and not tracing():  # this saves compiling a kernel
            return self.loss.at_data(theta).value
        return self.loss.own.run(OfData.value, theta)

    def gradient(self, theta: Array) -> Array:
        return self.loss.own.run(OfData.gradient, theta) + self.penalty.gradient(theta)

    def value_and_gradient(self, theta: Array) -> tuple[Array, Array]:
        return self.value(theta), self.gradient(theta)

    def derivatives(self, theta: Array) -> Derivatives:
        _, gradient, J, g = self.loss.at_data(theta)
        return self.penalized(Derivatives(gradient, J, g**2 @ self.mass), theta)

    def times_J(self, theta: Array, v: Array) -> Array:
        return self.loss.own.run(OfData.times_J, theta, v) + self.penalty.times(theta, v)

    def through_J(self, f: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        return self.loss.own.run(OfData.through_J, Partial(f), *arguments)

    def score_products(self, theta: Array) -> Array:
        return gram(self.loss.at_data(theta).scores, self.mass)


@dataclass(frozen=True)
class JointEstimator(Problem):
    loss: JointLoss

    @staticmethod
    def pads(structure: Structure, one_program: bool) -> bool:
        """Its kernel is always for all the rows. But a user's loss may count them."""
        return structure.built_in

    @staticmethod
    def own_scores(loss: JointLoss, theta: Array, data: Block) -> Array:
        return loss.at_data(theta).scores

    @staticmethod
    def why_unused(structure: Structure) -> str:
        if not structure.built_in:
            return Problem.why_unused(structure)
        return (
            "Either there are no events, or that column is constant among the rows that share a "
            "baseline. A Cox model has no intercept: remove it."
        )

    def objective(self, weights: Array, tuning: PyTree = None) -> _Whole:
        mass = weights * self.count
        return _Whole(self.loss.under(mass), self.rows, mass, self.penalty, self.hessian_allowed)

    def local(self, weights: Array, theta: Array, tuning: PyTree) -> Local:
        """Each row gets a quadratic loss that has its score, and its leverage along that score.

        What those curvatures leave of J is shared by all rows.
        """
        whole = self.objective(weights)
        loss, mass = whole.loss, whole.mass
        if not self.hessian_allowed:
            return Local(whole, whole, loss)
        *_, J, g = loss.at_data(theta)
        inverse, definite = invert(J + self.penalty.hessian(theta))
        inverse = xp.where(definite, inverse, 0.0)
        leverage = loss.own.run(OfData.leverage, theta, inverse)
        leverage = leverage + (inverse * J).sum() - leverage @ mass
        length = (g * (inverse @ g)).sum(0)
        has_score = length > _NO_SCORE * (length @ mass)
        g, curvature = g * has_score, leverage / where_positive(length * has_score, np.inf)
        quadratic = Quadratic(theta, J - gram(g, mass * curvature))
        by_row = Objective(
            quadratic, Rows(((g.T, curvature), None), len(theta)), mass, self.penalty
        )
        coupled = not loss.structure.built_in and _ignores_weights(loss.own, theta, g)
        return Local(by_row, whole, loss, flags=COUPLED_ROWS.when(coupled))


def _ignores_weights(own: OfData, theta: Array, g: Array) -> Array:
    """Whether rows of weight 0 still matter, so that a derivative in a weight misses something."""
    own, theta = stop_gradient((own, theta))
    mass = own.mass
    kept = (xp.cumsum(mass > 0) % 4 != 0) & (mass > 0)
    donor = xp.where(kept, xp.arange(len(mass)), kept.argmax())
    left = mass * kept / (mass @ kept)

    def gradient(data: Block) -> Array:
        return OfData(own.loss, data, left).run(OfData.gradient, theta)

    before, after = in_turn(gradient, jax.tree.map(lambda a: xp.stack([a, a[donor]]), own.data))
    return (xp.abs(after - before) > _PLAYS_A_PART * xp.sqrt(g**2 @ mass)).any()
