"""The weights nearest to given ones under which some features have given means."""

from functools import partial

import numpy as np

from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, Block
from jaxstrat._jax.fusion import once
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat.models._expansions import ByIndex, Expansion
from jaxstrat.models._indices.columns import Dense, Slots
from jaxstrat.models._loss import Loss
from jaxstrat.models._model import Structure
from jaxstrat.models._objective import Objective
from jaxstrat.models._penalty import Penalty
from jaxstrat.solvers._implicit import minimize
from jaxstrat.solvers._newton import Newton
from jaxstrat.weighting._scaling import standardize

# A mean has reached its target within this much of its standard deviation, plus this much of its
# size. That admits targets that were rounded to single precision.
_SLACK_OF_DEVIATION, _SLACK_OF_SIZE = 1e-4, 1e-6


def rake(
    features: Array, target: Array, base: Array, count: Array, differentiable: bool
) -> tuple[Array, Array]:
    """w ∝ base · exp(λᵀφ) with Σ wφ = target, for features φ of shape (k, n).

    λ minimizes Σ base · exp(λᵀ(φ − target)), so a target out of reach shows up as separation.
    The weights are then the base ones, and the second result marks the features at fault.
    """
    mass = base * count
    scaling = stop_gradient(standardize(features, mass))
    kept = scaling.factor > 0
    gaps = (features - target[:, None]) * scaling.factor[:, None]
    loss = _Exponential(len(target))
    # A dropped feature is zero, and the penalty holds its multiplier there.
    objective = Objective(loss, Rows((gaps.T, None), len(target)), mass, Penalty(1.0 - kept))
    search = partial(Newton().minimize, objective)
    solution = minimize(search, objective, xp.zeros_like(target), differentiable)
    solved = solution.status == Status.OK
    weights = base * xp.exp(xp.where(solved, solution.theta, 0.0) @ gaps)
    weights = weights / (weights @ count)

    # A dropped feature reaches its target only if that agrees with the others' targets.
    slack = _SLACK_OF_DEVIATION * scaling.deviation + _SLACK_OF_SIZE * xp.abs(scaling.centre)
    missed = ~(xp.abs(features @ (weights * count) - target) <= slack)
    pull = xp.abs(solution.last_step)
    missed = xp.where(solved, missed, ~(pull < 0.2 * pull.max()))
    return xp.where(missed.any(), base, weights), missed


class _Exponential(Loss):
    """A row's loss is exp(λᵀx). Its derivatives need no kernel."""

    structure, convex = Structure(built_in=True), True

    def __init__(self, size: int) -> None:
        self._slots = Slots([np.arange(1, size + 1)[None]], size)

    def at(self, theta: Array, block: Block, order: int) -> Expansion:
        value = once(xp.exp(theta @ block[0]))
        return ByIndex(Dense(self._slots, [block[0]]), value, [value[None]], [[value[None, None]]])
