"""The fit to the labels alone, at which a weighting can take its first scores."""

from functools import partial
from typing import NamedTuple

from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, Block
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.conditioning import hessian_root, untangling_basis
from jaxstrat._numerics.linalg import invert, symmetric
from jaxstrat.models._loss import Loss
from jaxstrat.solvers._estimator import Estimator, Local


class Pilot(NamedTuple):
    """If it isn't `usable`, give the fit proper the same weights: it fails alike, and says why."""

    estimator: Estimator
    weights: Array
    usable: Array
    theta: Array
    local: Local
    J: Array
    J_inverse: Array  # 0 if the pilot isn't usable, so that no step leaves the start

    @property
    def loss(self) -> Loss:
        return self.local.loss

    @property
    def mass(self) -> Array:
        return self.weights * self.estimator.count

    @property
    def metric(self) -> Array:
        """The matrix that measures a score by what its effect on θ costs."""
        return self._mixed(self._mixed(self.J_inverse, back=True).T, back=True)

    @property
    def basis(self) -> Array:
        """Combinations of the scores that are far from collinear, as columns."""
        return self._mixed(untangling_basis(self.J, self.J_inverse), back=True)

    def scores_at_guess(self, theta: Array, block: Block) -> Array:
        """The scores at labels that were guessed, or 0 where a user's model can't take one."""
        g = self.loss.scores(theta, block)
        return g if self.loss.structure.built_in else xp.where(xp.isfinite(g), g, 0.0)

    def step(self, theta: Array, mean_score: Array, shift: Array) -> tuple[Array, Array]:
        """Where a Newton step leads, and its decrement, if the curvature has that `shift`."""
        inverse, definite = invert(self.J + symmetric(self._mixed(shift)))
        inverse = xp.where(definite & self.usable, inverse, self.J_inverse)
        pull = self.local.by_row.penalty.gradient(theta) + xp.where(
            self.usable, self.local.pull, 0.0
        )
        gradient = self._mixed(mean_score) + pull
        return theta - inverse @ gradient, gradient @ inverse @ gradient

    def _mixed(self, values: Array, back: bool = False) -> Array:
        mixing = self.local.mixing
        return values if mixing is None else (mixing.T if back else mixing) @ values


def fit_pilot(estimator: Estimator, weights: Array) -> Pilot:
    solution, tuning = estimator.tune_and_solve(weights, estimator.start)
    usable = solution.status == Status.OK
    theta = xp.where(usable, solution.theta, estimator.start)
    local = estimator.local(weights, theta, tuning)
    J = local.by_row.derivatives(theta).J
    root, _ = hessian_root(J, partial(local.by_row.times_J, theta))
    return Pilot(estimator, weights, usable, theta, local, J, xp.where(usable, root @ root.T, 0.0))
