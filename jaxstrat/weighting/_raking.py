"""The weights nearest to given ones under which some features have given means."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.status import Status
from jaxstrat._numerics.blocks import Rows
from jaxstrat.models._model import Structure
from jaxstrat.models._objective import Loss, Objective
from jaxstrat.solvers._implicit import minimize
from jaxstrat.solvers._newton import Newton
from jaxstrat.weighting._scaling import standardize

# A mean has reached its target within this much of its standard deviation, plus this much of its
# size. That admits targets that were rounded to single precision.
_SLACK_OF_DEVIATION, _SLACK_OF_SIZE = 1e-4, 1e-6


def rake(
    features: jax.Array, target: jax.Array, base: jax.Array, count: jax.Array, differentiable: bool
) -> tuple[jax.Array, jax.Array]:
    """w ∝ base · exp(λᵀφ) with Σ wφ = target, for features φ of shape (k, n).

    λ minimizes Σ base · exp(λᵀ(φ − target)), so a target out of reach shows up as separation.
    The weights are then the base ones, and the second result marks the features at fault.
    """
    mass = base * count
    scaling = lax.stop_gradient(standardize(features, mass))
    kept = scaling.factor > 0
    gaps = (features - target[:, None]) * scaling.factor[:, None]
    loss = Loss(_minus_exp, Structure(smooth=True), target)
    # A dropped feature is zero, and the penalty holds its multiplier there.
    objective = Objective(loss, Rows((gaps.T, None), len(target)), mass, 1.0 - kept)
    search = partial(Newton().minimize, objective)
    solution = minimize(search, objective, jnp.zeros_like(target), differentiable)
    solved = solution.status == Status.OK
    weights = base * jnp.exp(jnp.where(solved, solution.theta, 0.0) @ gaps)
    weights /= weights @ count

    # A dropped feature reaches its target only if that agrees with the others' targets.
    slack = _SLACK_OF_DEVIATION * scaling.deviation + _SLACK_OF_SIZE * jnp.abs(scaling.centre)
    missed = ~(jnp.abs(features @ (weights * count) - target) <= slack)
    pull = jnp.abs(solution.last_step)
    missed = jnp.where(solved, missed, ~(pull < 0.2 * pull.max()))
    return jnp.where(missed.any(), base, weights), missed


def _minus_exp(multipliers: jax.Array, gaps: jax.Array, _: None) -> jax.Array:
    return -jnp.exp(multipliers @ gaps)
