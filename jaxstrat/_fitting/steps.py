"""The four steps of every fit: weigh, solve, sandwich, report."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.status import Flag, Status, first_failure, when
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.survey import Survey
from jaxstrat._numerics.arrays import flatten, unflattener
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows, rows_last
from jaxstrat._numerics.branches import rarely
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._problems.choose import ESTIMATORS, make_loss
from jaxstrat._problems.firth import Firth
from jaxstrat._results.fit import Fit
from jaxstrat._results.record import Diagnostics
from jaxstrat.inference._covariance.assessment import Assessment, assess
from jaxstrat.inference._covariance.pool import PoolShares, pool_effects
from jaxstrat.inference._covariance.protocol import Covariance, Groups
from jaxstrat.inference._covariance.sandwich import Sandwich, make_sandwich
from jaxstrat.inference._diagnostics.penalty import held_by_penalty
from jaxstrat.models._loss import Loss, RowLoss
from jaxstrat.models._model import Structure
from jaxstrat.solvers._estimator import Estimator
from jaxstrat.solvers._protocol import Solution, Solver
from jaxstrat.solvers._stopping import is_saddle
from jaxstrat.weighting._fields import Padded
from jaxstrat.weighting._guess import mean_guess
from jaxstrat.weighting._protocol import Sample, Weights

# A fit is flagged beyond this many standard errors from the optimum.
_FAR = 0.25
# The members that are NaN in a failed fit.
_ESTIMATES = ("params", "coef", "loss", "J", "H", "I", "cov", "gain", "support", "influence")


class Arrays(NamedTuple):
    """A fit's arguments, checked."""

    log_prob: PyTree
    start: PyTree
    x: PyTree
    y: PyTree
    count: Array
    rows: Array  # how many there are without the padding
    penalty: Array
    weighting: Padded | None
    groups: Array | None
    pool_groups: Array | None
    survey: Survey | None
    own_shares: Array | None  # the labeled rows' in the pool, if the caller knows them
    bad_input: Array
    crossed_groups: Array


class Settings(NamedTuple):
    """The choices that a program would be compiled for. `fit_at` doesn't `solve`."""

    structure: Structure
    solver: Solver
    solve: bool
    firth: bool
    covariance: Covariance | None
    influence: bool
    one_program: bool
    differentiable: bool
    shards: int
    num_groups: int
    num_pool_groups: int
    weighted_pool: bool


class Evidence(NamedTuple):
    """What an ordinary call needs to explain a failure."""

    solution: Solution
    start_row: Array  # the first row whose loss isn't finite at the start, or −1
    missed: Array


def estimate(arrays: Arrays, settings: Settings) -> tuple[Fit, Evidence]:
    estimator = _estimator(arrays, settings)
    weighed = weigh(
        arrays.weighting,
        arrays.count,
        estimator,
        settings.differentiable,
        arrays.groups,
        arrays.pool_groups,
    )
    weights = weighed.weights
    start = weighed.start if settings.solve and weighed.start is not None else estimator.start
    solution, tuning = estimator.tune_and_solve(weights, start, settings.solve)
    local = estimator.local(weights, solution.theta, tuning)

    _, pool_count, N = arrays.weighting or (None, None, None)
    fit = Fit(
        params=unflattener(arrays.start)(solution.theta),
        coef=solution.theta,
        weights=weights,
        loss=local.whole.risk(solution.theta),
        n=arrays.count.sum(),
        status=solution.status,
        flags=weighed.flags | when(arrays.crossed_groups, Flag.CROSSED_GROUPS),
        steps=solution.steps,
        report=weighed.report,
        _diagnostics=Diagnostics(arrays.penalty.any(), N, weighed.guess is not None),
    )
    if settings.covariance is not None:
        guess = weighed.guess or mean_guess(weights * arrays.count)
        sandwich = make_sandwich(solution.theta, local, weights, arrays.count, guess, N)
        sandwich = replace(
            sandwich, keeps_influence=settings.influence or arrays.survey is not None
        )
        groups = _groups(sandwich, arrays, settings)
        pool = PoolShares(pool_count, settings.weighted_pool, arrays.pool_groups, arrays.own_shares)
        assessed = assess(sandwich, settings.covariance, groups, pool, arrays.survey)
        fit = _with_covariance(fit, sandwich, assessed, arrays, settings)
        solution = solution._replace(derivatives=sandwich.derivatives)

    failed = (fit.status != Status.OK) | ~xp.isfinite(fit.loss)
    evidence = Evidence(solution, _impossible_row(estimator, failed), weighed.missed)
    fit = _concluded(fit, weighed, evidence, arrays.bad_input, settings.solve)
    return (fit if local.mixing is None else replace(fit, loss=xp.nan * fit.loss)), evidence


def weigh(
    padded: Padded | None,
    count: Array,
    estimator: Estimator | None,
    differentiable: bool,
    *groups: Array | None,
) -> Weights:
    """The weighting's result, with weights that sum to 1. Any that aren't finite have `missed`."""
    weighting, pool_count, N = padded or (None, None, None)
    sample = Sample(count, pool_count, N, estimator, differentiable, *groups)
    weighed = Weights(sample.normalized()) if weighting is None else weighting.weigh(sample)
    weights = sample.normalized(weighed.weights)
    missed = ~xp.isfinite(weights.sum()) | weighed.missed
    flags = weighed.flags | when(N is not None and count.sum() - 0.5 > N, Flag.SMALL_POOL)
    return weighed._replace(weights=weights, missed=missed, flags=flags)


def _estimator(arrays: Arrays, settings: Settings) -> Estimator:
    x, y, start = arrays.x, arrays.y, flatten(arrays.start)
    structure = settings.structure
    hessian = settings.covariance is not None or settings.solver.needs_hessian
    rows = Rows((x, y), len(start) if hessian else 1, settings.shards)
    loss = make_loss(arrays.log_prob, structure, arrays.start, (x, y), arrays.count)
    given = loss, rows, x, y, arrays.count, arrays.penalty, start, settings.solver, hessian
    plain = ESTIMATORS[structure.form](*given, settings.differentiable)
    weighted = arrays.weighting is not None
    return Firth(*given, settings.differentiable, plain, weighted) if settings.firth else plain


def _impossible_row(estimator: Estimator, failed: Array) -> Array:
    def search(none: Array) -> Array:
        values = estimator.rows.map(partial(estimator.loss.values, estimator.start))
        rows = ~xp.isfinite(values) & (estimator.count > 0)
        return xp.where(rows.any(), rows.argmax(), none)

    none = np.int64(-1)
    return none if estimator.loss.structure.built_in else rarely(failed, search, none)


def _reads_every_row(loss: Loss, arrays: Arrays) -> Array:
    if loss.structure.built_in or not isinstance(loss, RowLoss):
        return False
    lengths = loss.kernel(rows_last((arrays.x, arrays.y))).analysis.summed_lengths
    return (arrays.rows == np.array(lengths, int)).any() if lengths else False


def _groups(sandwich: Sandwich, arrays: Arrays, settings: Settings) -> Groups | None:
    if arrays.groups is None:
        return None
    effects = None
    if arrays.pool_groups is not None and arrays.weighting is not None:
        count, size = arrays.weighting.pool_count, settings.num_pool_groups
        effects = pool_effects(sandwich, count, arrays.pool_groups, size)
    return Groups(arrays.groups, settings.num_groups, effects)


def _with_covariance(
    fit: Fit, sandwich: Sandwich, assessed: Assessment, arrays: Arrays, settings: Settings
) -> Fit:
    found, none, degenerate = assessed
    if settings.influence and found.influence is None:
        raise InputError("`influence=True` needs a covariance that gives each row's influence.")
    variance = where_positive(xp.diagonal(found.cov))
    step = sandwich.J_inverse @ sandwich.derivatives.gradient
    distance = xp.where(none, 0.0, xp.abs(step) / xp.sqrt(variance)).max()
    # At a kink the gradient never vanishes, and near enough is all that a solver can get.
    at_kink = settings.solve & (found.flags & Flag.KINKED > 0) & (distance < 1)
    gain = 1.0 if arrays.weighting is None else found.alone / variance
    lever_row = None if found.leverage is None else found.leverage.argmax()
    held = held_by_penalty(sandwich)
    flags = fit.flags | found.flags | sandwich.local.flags | when(held.any(), Flag.HELD_BY_PENALTY)
    flags |= when(_reads_every_row(sandwich.local.loss, arrays), Flag.COUPLED_ROWS)
    J, I, H = sandwich.as_stated()
    return replace(
        fit,
        status=first_failure(
            xp.where(at_kink & (fit.status == Status.NOT_CONVERGED), 0, fit.status),
            when(~sandwich.definite, Status.SINGULAR),
            when(degenerate, Status.DEGENERATE),
        ),
        flags=flags | when((distance > _FAR) & ~at_kink, Flag.NOT_OPTIMUM),
        J=J,
        H=H,
        I=I,
        cov=xp.where(none | none[:, None], np.nan, found.cov),
        gain=xp.where(none, np.nan, gain),
        support=xp.broadcast_to(found.support, none.shape),
        influence=found.influence if settings.influence else None,
        dof=found.dof,
        _guard=found.guard,
        _diagnostics=fit._diagnostics._replace(lever_row=lever_row, distance=distance, held=held),
    )


def _concluded(
    fit: Fit, weighed: Weights, evidence: Evidence, bad_input: Array, solved: bool
) -> Fit:
    """Settle the status, and leave no number in a failed fit that could pass for an estimate."""
    status = first_failure(
        when(bad_input, Status.BAD_INPUT),
        when(evidence.start_row >= 0, Status.NONFINITE_START),
        when(evidence.missed.any(), Status.UNREACHABLE),
        fit.status,
        when(~xp.isfinite(fit.loss), Status.NOT_CONVERGED),
    )
    if (derivatives := evidence.solution.derivatives) is not None:
        singular = status == Status.SINGULAR
        saddle = rarely(singular, lambda _: is_saddle(derivatives, solved), singular)
        status = first_failure(when(saddle, Status.SADDLE), status)
    ok = status == Status.OK
    hidden = {
        name: jax.tree.map(lambda a: xp.where(ok, a, np.nan), getattr(fit, name))
        for name in (*_ESTIMATES, "_guard")
    }
    return replace(fit, status=status, flags=xp.where(ok, fit.flags, weighed.flags), **hidden)
