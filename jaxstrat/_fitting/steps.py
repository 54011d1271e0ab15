"""The four steps of every fit: weigh, solve, sandwich, report."""

from dataclasses import replace
from functools import partial

from jaxstrat._base.types import Array, PyTree
from jaxstrat._fitting.quantities import with_quantities
from jaxstrat._fitting.records import Arrays, Evidence, Settings
from jaxstrat._fitting.report import concluded, with_intervals
from jaxstrat._fitting.risk import best_ridge, curvatures, left_out, with_ridge
from jaxstrat._numerics.arrays import flatten, unflattener
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._problems.choose import PROBLEMS, make_loss
from jaxstrat._problems.corrected import corrected
from jaxstrat._problems.firth import Firth
from jaxstrat._problems.plain import Problem
from jaxstrat._results.fit import Fit
from jaxstrat._results.record import Diagnostics
from jaxstrat.inference._covariance.assessment import assess
from jaxstrat.inference._covariance.sandwich import make_sandwich
from jaxstrat.inference._diagnostics.sample import small_pool
from jaxstrat.models._loss import Loss
from jaxstrat.models._matrix import MatrixLoss
from jaxstrat.weighting._fields import Padded
from jaxstrat.weighting._guess import mean_guess
from jaxstrat.weighting._protocol import Sample, Weights


def estimate(arrays: Arrays, settings: Settings) -> tuple[Fit, Evidence]:
    problem, count, design, large = (
        make_problem(arrays, settings),
        arrays.count,
        arrays.design,
        arrays.large,
    )
    N, ridge = None if arrays.weighting is None else arrays.weighting.pool_size, None
    if settings.auto:
        ridge = _least_risky(problem, arrays, N)
        problem = with_ridge(problem, ridge)

    # 1. Weights w that make the labeled rows like the target.
    weighed = weigh_for(problem, arrays)
    w = weighed.weights

    # 2. The θ that minimizes Σ wℓ + λ‖θ‖²/2.
    if large is not None and weighed.guessed is not None:
        mixed = partial(_loss, arrays, settings)
        problem, weighed = corrected(problem, weighed, mixed, large.pool_x, design.groups)
    start = problem.start
    if settings.solve and weighed.start is not None:
        start, problem = weighed.start, replace(problem, solver=problem.solver._from_nearby())
    solution, tuning = problem.tune_and_solve(w, start, settings.solve)
    theta = solution.theta
    local = problem.local(w, theta, tuning)
    fit = Fit(
        _free=unflattener(arrays.start)(theta),
        coef=theta,
        weights=w,
        loss=local.whole.risk(theta),
        n=count.sum(),
        status=solution.status,
        flags=weighed.flags,
        steps=solution.steps,
        report=weighed.report,
        _diagnostics=Diagnostics(arrays.penalty.present, N, weighed.guess is not None, ridge=ridge),
    )
    if settings.judged:
        fit = replace(fit, _left_out=left_out(problem, local, theta, w, weighed.guess, design, N))

    # 3. J, I and H, and from them the covariance of θ.
    if settings.covariance is not None and large is not None:
        fit = with_quantities(fit, problem, local, weighed.guess, arrays, settings.covariance)
        fit = fit if settings.influence else replace(fit, influence=None)
    elif settings.covariance is not None:
        guess = weighed.guess or mean_guess(w * count)
        sandwich = make_sandwich(theta, local, w, count, guess, N)
        each_row = settings.influence or design.survey is not None
        sandwich = replace(sandwich, keeps_influence=each_row)
        assessed = assess(sandwich, settings.covariance, design)
        assessed = problem.completed(sandwich, assessed, design)
        fit = with_intervals(fit, problem, sandwich, assessed, arrays, settings)
        solution = solution._replace(derivatives=sandwich.derivatives)

    # 4. Whether the fit can be used, and if not, why.
    return concluded(fit, problem, weighed, solution, arrays.bad_input, settings.solve)


def _least_risky(problem: Problem, arrays: Arrays, N: Array | None) -> Array:
    """A pilot fit gets the penalty that would be best if signal and noise were even."""
    sizes, rough = curvatures(problem), replace(problem, differentiable=False)
    weighed = weigh_for(with_ridge(rough, sizes.sum() / arrays.count.sum()), arrays)
    return best_ridge(problem, sizes, weighed.weights, weighed.guess, arrays.design, N)


def weigh_for(problem: Problem, arrays: Arrays) -> Weights:
    large, groups = arrays.large, (arrays.design.groups, arrays.design.pool_groups)
    seen = problem if large is None or large.known is None else replace(problem, x=large.known)
    return weigh(arrays.weighting, arrays.count, seen, problem.differentiable, *groups)


def weigh(
    padded: Padded | None,
    count: Array,
    problem: Problem | None,
    differentiable: bool,
    *groups: Array | None,
) -> Weights:
    """The weighting's result, with weights that sum to 1. Any that aren't finite have `missed`."""
    weighting, pool_count, N = padded or (None, None, None)
    sample = Sample(count, pool_count, N, problem, differentiable, *groups)
    weighed = Weights(sample.normalized()) if weighting is None else weighting.weigh(sample)
    weights = sample.normalized(weighed.weights)
    missed = ~xp.isfinite(weights.sum()) | weighed.missed
    # After a shift, the labeled rows have no place in the pool.
    flags = weighed.flags | small_pool(count, N) * ~weighed.shifted
    return weighed._replace(weights=weights, missed=missed, flags=flags)


def make_problem(arrays: Arrays, settings: Settings) -> Problem:
    x, y, start = arrays.x, arrays.y, flatten(arrays.start)
    large, hessian = arrays.large, arrays.large is None
    # Without J no array is wide, so blocks would only cost time, unless a program holds them all.
    at_once = large is not None and (large.matrices is not None or not settings.one_program)
    plain = PROBLEMS[settings.structure.form](
        loss=_loss(arrays, settings, arrays.log_prob, pool=False),
        rows=Rows((x, y), None if at_once else len(start) if hessian else 1, settings.shards),
        x=x,
        y=y,
        count=arrays.count,
        penalty=arrays.penalty,
        start=start,
        solver=settings.solver,
        hessian_allowed=hessian,
        differentiable=settings.differentiable,
        survey=arrays.design.survey,
    )
    if settings.firth:
        return Firth(**vars(plain), plain=plain, weighted=arrays.weighting is not None)
    return plain


def _loss(arrays: Arrays, settings: Settings, function: PyTree, pool: bool = True) -> Loss:
    structure, large = settings.structure, arrays.large
    if large is None or large.matrices is None:
        return make_loss(function, structure, arrays.start, (arrays.x, arrays.y), arrays.count)
    return MatrixLoss(function, structure, arrays.start, large.matrices[: 1 + pool])
