"""The fit to the labels alone, at which a weighting can take its first scores."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._base.status import Status
from jaxstrat._numerics.conditioning import hessian_root, untangling_basis
from jaxstrat._numerics.linalg import invert, symmetric
from jaxstrat.models._objective import Loss
from jaxstrat.solvers._estimator import Estimator, Local


class Pilot(NamedTuple):
    """If it isn't `usable`, give the fit proper the same weights: it fails alike, and says why."""

    usable: jax.Array
    theta: jax.Array
    local: Local
    J: jax.Array
    J_inverse: jax.Array  # 0 if the pilot isn't usable, so that no step leaves the start

    @property
    def loss(self) -> Loss:
        return self.local.loss

    @property
    def metric(self) -> jax.Array:
        """The matrix that measures a score by what its effect on θ costs."""
        return self._mixed(self._mixed(self.J_inverse, back=True).T, back=True)

    @property
    def basis(self) -> jax.Array:
        """Combinations of the scores that are far from collinear, as columns."""
        return self._mixed(untangling_basis(self.J, self.J_inverse), back=True)

    def step(
        self, theta: jax.Array, mean_score: jax.Array, shift: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Where a Newton step leads, and its decrement, if the curvature has that `shift`."""
        inverse, definite = invert(self.J + symmetric(self._mixed(shift)))
        inverse = jnp.where(definite & self.usable, inverse, self.J_inverse)
        pull = self.local.by_row.penalty * theta + jnp.where(self.usable, self.local.pull, 0.0)
        gradient = self._mixed(mean_score) + pull
        return theta - inverse @ gradient, gradient @ inverse @ gradient

    def _mixed(self, values: jax.Array, back: bool = False) -> jax.Array:
        mixing = self.local.mixing
        return values if mixing is None else (mixing.T if back else mixing) @ values


def fit_pilot(estimator: Estimator, weights: jax.Array) -> Pilot:
    solution, tuning = estimator.tune_and_solve(weights, estimator.start)
    usable = solution.status == Status.OK
    theta = jnp.where(usable, solution.theta, estimator.start)
    local = estimator.local(weights, theta, tuning)
    J = local.by_row.derivatives(theta).J
    root, _ = hessian_root(J, partial(local.by_row.times_J, theta))
    return Pilot(usable, theta, local, J, jnp.where(usable, root @ root.T, 0.0))
