"""A control variate for a model that is too large for weights to carry it.

No weights on n rows can correct more than n scores, so the objective is corrected instead:

    Σ w [ℓ(y) − γ ℓ(ŷ)] + γ · pool mean of ℓ(ŷ) + penalty

Any γ leaves its mean as it is (Angelopoulos, Duchi and Zrnic, 2023). With many parameters γ also
changes J a good deal, which a regression of the scores can't see. So it is cross-validated.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, Carry, PyTree
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.blocks import Rows, rows_first
from jaxstrat._numerics.control import in_turn, scan
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._problems.plain import Problem
from jaxstrat.models._loss import Loss
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._estimator import Local
from jaxstrat.solvers._newton import Newton
from jaxstrat.weighting._control import GuessedLabels
from jaxstrat.weighting._protocol import Weights

_GAMMAS, _FOLDS = np.array([0.0, 0.5, 0.8, 1.0]), 4
# For the trials, and for the few steps by which a fit forgets a fold.
_ROUGHLY, _BRIEFLY = Newton(tolerance=1e-2), Newton(max_steps=2)


@dataclass(frozen=True)
class Corrected(Problem):
    """In `both` the pool follows the labeled rows. Each row there has labels and their shares."""

    guessed: GuessedLabels
    mixed: Loss
    both: PyTree
    gamma: Array

    def objective(self, weights: Array, tuning: PyTree = None) -> Objective:
        x, (labels, shares) = self.both
        shares = shares * xp.where(np.arange(shares.shape[1]) == 0, 1.0, self.gamma)
        rows = Rows((x, (labels, shares)), None if self.rows.at_once else 1)
        mass = xp.concatenate([weights * self.count, self.guessed.pool_mass])
        return Objective(self.mixed, rows, mass, self.penalty, hessian_allowed=False)

    def local(self, weights: Array, theta: Array, tuning: PyTree) -> Local:
        return Local(self._sum_of(self.loss, weights), self.objective(weights), self.loss)


def corrected(
    problem: Problem, weighed: Weights, mixed: Callable[..., Loss], pool_x: PyTree, groups: Array
) -> tuple[Corrected, Weights]:
    """The problem at its best γ. `mixed` makes a loss of both sides' rows from a function."""
    guessed, w = weighed.guessed, weighed.weights
    assert guessed is not None
    pilot = stop_gradient(replace(problem, differentiable=False).solve(w, problem.start))
    theta = xp.where(pilot.status == Status.OK, pilot.theta, problem.start)
    loss = mixed(Partial(of_mix, problem.loss.function))  # type: ignore[attr-defined]
    both = _possible(loss, theta, _both_sides(problem, guessed, pool_x), problem.rows.at_once)
    whole = Corrected(**vars(problem), guessed=guessed, mixed=loss, both=both, gamma=0.0)

    def trial(last: Array, gamma: Array) -> Carry:
        at = replace(whole, gamma=gamma)
        found = _ROUGHLY.minimize(at.objective(w), last)
        losses, penalty = by_folds(at, w, found.theta, groups, _FOLDS)
        risk = losses @ (w * problem.count) + penalty
        usable = (found.status == Status.OK) & xp.isfinite(risk)
        theta = xp.where(usable, found.theta, last)
        return theta, (theta, xp.where(usable, risk, np.inf))

    thetas, risks = stop_gradient(scan(trial, theta, _GAMMAS)[1])
    best = risks.argmin()
    gamma = xp.asarray(_GAMMAS)[best]
    return replace(whole, gamma=gamma), weighed._replace(
        start=thetas[best], report=guessed.report(gamma)
    )


def by_folds(
    problem: Problem, weights: Array, theta: Array, groups: Array | None, folds: int
) -> tuple[Array, Array]:
    """Each row's loss under a fit without its fold, and those fits' mean penalty."""
    fold = (xp.arange(len(weights)) if groups is None else groups) % folds
    plain = problem.local(weights, theta, None).by_row

    def held_out(k: Array) -> tuple[Array, Array]:
        kept = weights * (fold != k)
        kept = kept / where_positive(kept @ problem.count)
        there = _BRIEFLY.minimize(problem.objective(kept), theta).theta
        losses = plain.rows.map(lambda block: plain.at(there, block, 0).values())
        return xp.where(fold == k, losses, 0.0), plain.penalty.value(there)

    losses, penalties = in_turn(held_out, np.arange(folds))
    return losses.sum(0), penalties.mean()


def of_mix(log_prob: Callable[..., Any], params: PyTree, x: PyTree, mix: PyTree) -> Any:
    """The mean `log_prob` of one row, over some labels with their shares."""
    labels, shares = mix
    return shares @ jax.vmap(lambda y: log_prob(params, x, y))(labels).reshape(len(shares))


def _both_sides(problem: Problem, guessed: GuessedLabels, pool_x: PyTree) -> PyTree:
    """A row's first label is its own, for which the pool has none."""

    def side(x: PyTree, y: PyTree, mix: PyTree, own: float, sign: float) -> PyTree:
        labels, shares = rows_first(mix)
        y = jax.tree.map(lambda a: a[:, 0], labels) if y is None else y
        labels = jax.tree.map(lambda a, b: xp.concatenate([a[:, None], b], 1), y, labels)
        return x, (labels, xp.concatenate([own + 0 * shares[:, :1], sign * shares], 1))

    labeled = side(problem.x, problem.y, guessed.labeled, 1.0, -1.0)
    pool = side(pool_x, None, guessed.pool, 0.0, 1.0)
    return jax.tree.map(lambda *parts: xp.concatenate(parts), labeled, pool)


def _possible(loss: Loss, theta: Array, both: PyTree, at_once: bool) -> PyTree:
    """Where a user's model can't take a guessed label, the row has none."""
    if loss.structure.built_in:
        return both
    x, (labels, shares) = both
    values = Rows(both, None if at_once else 1).map(lambda b: loss.products(theta, b).values())
    kept = xp.isfinite(values)[:, None] | (np.arange(shares.shape[1]) == 0) & (shares > 0)

    def mended(a: Array) -> Array:
        own = xp.where((shares[:, :1] > 0).reshape(-1, *[1] * (a.ndim - 1)), a[:, :1], a[:1, :1])
        return xp.where(kept.reshape(*kept.shape, *[1] * (a.ndim - 2)), a, own)

    return x, (jax.tree.map(mended, labels), shares * kept)
