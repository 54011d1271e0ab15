"""The fit to the labels alone, at which a weighting can take its first scores."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._base.conditioning import hessian_root
from jaxstrat._base.status import Status
from jaxstrat.solvers._curvature import hessian_product
from jaxstrat.solvers._estimator import Estimator


class Pilot(NamedTuple):
    """If it isn't `usable`, give the fit proper the same weights: it fails alike, and says why."""

    usable: jax.Array
    theta: jax.Array
    J: jax.Array
    J_inverse: jax.Array  # 0 if the pilot isn't usable, so that no step leaves the start


def fit_pilot(estimator: Estimator, weights: jax.Array) -> Pilot:
    solution = estimator.solve(weights, estimator.start)
    usable = solution.status == Status.OK
    theta = jnp.where(usable, solution.theta, estimator.start)
    objective = estimator.objective(weights)
    J = objective.derivatives(theta).J
    root, _ = hessian_root(J, hessian_product(objective, theta))
    return Pilot(usable, theta, J, jnp.where(usable, root @ root.T, 0.0))
