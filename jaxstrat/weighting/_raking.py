"""The weights nearest to given ones under which some features have given means."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial

from jaxstrat._base.blocks import Rows
from jaxstrat._base.linalg import generalized_inverse, where_positive
from jaxstrat._base.status import Status
from jaxstrat._base.sums import gram
from jaxstrat.models._model import Structure, through_predictor
from jaxstrat.models._objective import Loss, Objective
from jaxstrat.solvers._implicit import minimize
from jaxstrat.solvers._newton import Newton


class Scaling(NamedTuple):
    """Takes features to mean 0 and variance 1, and the redundant ones to 0. Rows are last."""

    centre: jax.Array
    factor: jax.Array

    def __call__(self, features: jax.Array) -> jax.Array:
        return (features - self.centre[:, None]) * self.factor[:, None]


class Raked(NamedTuple):
    """If no weights reach the target, `weights` are the base ones and `missed` marks the cause."""

    weights: jax.Array
    scaling: Scaling
    missed: jax.Array


def rake(
    features: jax.Array, target: jax.Array, base: jax.Array, count: jax.Array, differentiable: bool
) -> Raked:
    """w ∝ base · exp(λᵀφ) with Σ wφ = target, for features φ of shape (k, n).

    λ minimizes Σ base · exp(λᵀ(φ − target)), so a target out of reach shows up as separation.
    """
    mass = base * count
    scaling, slack = lax.stop_gradient(_standardize(features, mass))
    kept = scaling.factor > 0
    gaps = (features - target[:, None]) * scaling.factor[:, None]
    loss = Loss(Partial(through_predictor, Partial(_minus_exp)), Structure(True, True), target)
    # A dropped feature is zero, and the penalty holds its multiplier there.
    objective = Objective(loss, Rows((gaps.T, None), len(target)), mass, 1.0 - kept)
    solution = minimize(
        Newton(), objective, jnp.zeros_like(target), hessian=True, differentiable=differentiable
    )
    solved = solution.status == Status.OK
    weights = base * jnp.exp(jnp.where(solved, solution.theta, 0.0) @ gaps)
    weights /= weights @ count

    # A dropped feature reaches its target only if that agrees with the others' targets.
    missed = ~(jnp.abs(features @ (weights * count) - target) <= slack)
    pull = jnp.abs(solution.last_step)
    missed = jnp.where(solved, missed, ~(pull < 0.2 * pull.max()))
    return Raked(jnp.where(missed.any(), base, weights), scaling, missed)


def _standardize(features: jax.Array, mass: jax.Array) -> tuple[Scaling, jax.Array]:
    """The scaling, and how near to its target each feature's mean must come."""
    centre = features @ mass
    covariance = gram(features - centre[:, None], mass)
    spread = jnp.sqrt(jnp.diagonal(covariance))
    varies = spread > 1e-12 * jnp.abs(centre)
    kept = jnp.diagonal(generalized_inverse(covariance * varies * varies[:, None])) > 0
    # The slack admits targets that were rounded to single precision.
    slack = 1e-4 * spread + 1e-6 * jnp.abs(centre)
    return Scaling(centre, kept / where_positive(spread)), slack


def _minus_exp(z: jax.Array, _: None) -> jax.Array:
    return -jnp.exp(z)
