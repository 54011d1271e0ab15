"""A fit's risk, by leaving out each row or group, and the ridge penalty that makes it least."""

from dataclasses import replace

import numpy as np

from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, Block, Carry
from jaxstrat._input.design import Design
from jaxstrat._numerics.backend import set_at, stop_gradient, xp
from jaxstrat._numerics.control import while_loop
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import look_up
from jaxstrat._problems.corrected import by_folds
from jaxstrat._problems.plain import Problem
from jaxstrat._results.record import LeftOut
from jaxstrat.inference._covariance.assessment import assess
from jaxstrat.inference._covariance.covariances import Jackknife
from jaxstrat.inference._covariance.sandwich import make_sandwich
from jaxstrat.models._kernel.kernel import Kernel
from jaxstrat.models._kernel.running import block_length, on_rows
from jaxstrat.models._loss import RowLoss
from jaxstrat.models._penalty import Penalty
from jaxstrat.solvers._curvature import scales
from jaxstrat.solvers._estimator import Local
from jaxstrat.weighting._guess import Guess, mean_guess

_FOLDS = 10
# The path of penalties starts at this many times the greatest curvature, and falls by this factor.
_FIRST, _FACTOR, _MOST_STEPS = 10.0, 10**0.5, 64
# It ends at this share of the least curvature over n, or when the risk keeps rising below that
# curvature. Above it, a column in small units has yet to show what it is worth.
_LAST, _RISES = 0.003, 3


def left_out(
    problem: Problem,
    local: Local,
    theta: Array,
    weights: Array,
    guess: Guess | None,
    design: Design,
    N: Array | None,
) -> LeftOut:
    """By the jackknife's one step, or without J by folds."""
    count, groups, loss = problem.count, design.groups, problem.loss
    if not problem.hessian_allowed:
        return LeftOut(by_folds(problem, weights, theta, groups, _FOLDS)[0], None)
    sandwich = make_sandwich(theta, local, weights, count, guess or mean_guess(weights * count), N)
    found = assess(replace(sandwich, keeps_influence=True), Jackknife(), design).uncertainty
    optimism = (sandwich.J * found.cov).sum()
    if not isinstance(loss, RowLoss):  # its rows have no losses, so Takeuchi's criterion must do
        return LeftOut(local.whole.risk(theta) + optimism + 0 * count, None)

    def without(block: Block, d: Array) -> Array:
        rows, length = (theta[:, None] - d, block), block_length(d.shape[1], len(theta))
        return on_rows(Kernel.values_at_each, (loss.kernel(block),), rows, length)

    units: Array = found.influence if groups is None else found.group_effects
    losses = problem.rows.map(without, (units if groups is None else look_up(units, groups)).T)
    white = units @ sandwich.J @ sandwich.root
    white = white * xp.sqrt(count)[:, None] if groups is None else white
    # The pool's noise flatters the fit too, and a finite population's labels less.
    of_labels = (white**2).sum()
    white = white * xp.sqrt(xp.maximum(optimism, 0.0) / where_positive(of_labels))
    return LeftOut(losses + optimism - of_labels, white)


def with_ridge(problem: Problem, strength: Array) -> Problem:
    """The ridge that the `problem` came with says which parameters are penalized."""
    return replace(problem, penalty=Penalty(strength * problem.penalty.ridge))


def curvatures(problem: Problem) -> Array:
    """Of each penalized parameter at the start, under equal weights. The others get 0."""
    plain, equal = with_ridge(problem, 0.0), xp.ones_like(problem.count) / problem.count.sum()
    objective = plain.objective(equal, plain.first_tuning(equal, problem.start))
    if problem.hessian_allowed:
        found = xp.abs(xp.diagonal(objective.derivatives(problem.start).J))
    else:
        found = (objective.diagonals(problem.start) or scales(objective, problem.start))[0]
    return stop_gradient(found) * (problem.penalty.ridge > 0)


def best_ridge(
    problem: Problem, sizes: Array, weights: Array, guess: Guess | None, design: Design, N: Array
) -> Array:
    """From a path of fits under fixed `weights`. `sizes` are the `curvatures`."""
    problem, mass = replace(problem, differentiable=False), weights * problem.count
    first = _FIRST * where_positive(sizes.max())
    least = xp.where(sizes > 0, sizes, first).min()
    last = _LAST * least / problem.count.sum()
    structure = problem.loss.structure

    def step(state: Carry) -> Carry:
        k, theta, risks, rises = state
        at = with_ridge(problem, first / _FACTOR**k)
        # A strong penalty leaves a network at a point that a weaker one wouldn't move it from.
        start = theta if structure.built_in or structure.linear else problem.start
        solution, tuning = at.tune_and_solve(weights, start)
        local = at.local(weights, solution.theta, tuning)
        risk = left_out(at, local, solution.theta, weights, guess, design, N).losses @ mass
        risk = xp.where((solution.status == Status.OK) & xp.isfinite(risk), risk, np.inf)
        telling = (first / _FACTOR**k < least) | (risk == np.inf)
        rises = xp.where(telling & (risk >= risks[k - 1]) & (risk > risks.min()), rises + 1, 0)
        return k + 1, xp.where(risk < np.inf, solution.theta, theta), set_at(risks, k, risk), rises

    def unfinished(state: Carry) -> Array:
        k, _, _, rises = state
        return (k < _MOST_STEPS) & (first / _FACTOR**k > last) & (rises < _RISES)

    blank = np.int64(0), problem.start, xp.full(_MOST_STEPS + 1, np.inf), np.int64(0)
    risks = stop_gradient(while_loop(unfinished, step, blank)[2])
    # The lowest point of a parabola through the best three.
    best = risks.argmin()
    before, here, after = risks[best - 1], risks[best], risks[best + 1]
    offset = (before - after) / 2 / where_positive(before + after - 2 * here, np.inf)
    return first / _FACTOR ** (best + xp.where(xp.isfinite(offset), offset, 0.0))
