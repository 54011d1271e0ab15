"""The last step of a fit: its flags, its status, and the numbers that it may show."""

from dataclasses import replace

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.status import Flag, Status, first_failure, when
from jaxstrat._base.types import Array, Block
from jaxstrat._fitting.records import Arrays, Evidence, Settings
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.branches import rarely
from jaxstrat._numerics.linalg import symmetric, where_positive
from jaxstrat._problems.plain import Problem
from jaxstrat._results.fit import Fit
from jaxstrat.inference._covariance.assessment import Assessment
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._diagnostics.optimum import nearness
from jaxstrat.inference._diagnostics.penalty import HELD_BY_PENALTY, held_by_penalty
from jaxstrat.inference._diagnostics.sample import sample_flags
from jaxstrat.inference._diagnostics.support import support_flags
from jaxstrat.solvers._protocol import Solution
from jaxstrat.solvers._stopping import is_saddle
from jaxstrat.weighting._protocol import Weights

_UNFELT = 1e-8
# The members that are NaN in a failed fit.
_ESTIMATES = ("_free", "coef", "loss", "J", "H", "I", "cov", "gain", "support", "influence")


def with_intervals(
    fit: Fit,
    problem: Problem,
    sandwich: Sandwich,
    assessed: Assessment,
    arrays: Arrays,
    settings: Settings,
) -> Fit:
    found, no_scores, no_interval, _ = assessed
    if settings.influence and found.influence is None:
        raise InputError("`influence=True` needs a covariance that gives each row's influence.")
    cov, variance = symmetric(found.cov), where_positive(xp.diagonal(found.cov))

    held = held_by_penalty(sandwich) if problem.takes_ridge else xp.zeros(len(cov), bool)
    flags = fit.flags | found.flags | sandwich.local.flags | HELD_BY_PENALTY.when(held.any())
    flags |= sample_flags(arrays.count, len(cov), arrays.design, found.dof) | support_flags(
        found, no_interval
    )
    flags |= problem.function_flags(sandwich, cov, arrays.rows)
    stopped_by_kinks = settings.solve & (flags & Flag.KINKED > 0)
    step = sandwich.J_inverse @ sandwich.derivatives.gradient
    distance, at_kink, not_optimum = nearness(
        step, variance + _unfelt(sandwich, cov), no_interval, stopped_by_kinks
    )

    degenerate = no_scores.all() if found.dof is None else no_scores.all() | (found.dof < 1)
    lever_row = None if found.leverage is None else found.leverage.argmax()
    J, I, H = problem.as_stated(sandwich)
    return replace(
        fit,
        status=first_failure(
            xp.where(at_kink & (fit.status == Status.NOT_CONVERGED), 0, fit.status),
            when(~sandwich.definite, Status.SINGULAR),
            when(degenerate, Status.DEGENERATE),
        ),
        flags=flags | not_optimum,
        J=J,
        H=H,
        I=I,
        cov=xp.where(no_interval | no_interval[:, None], np.nan, cov),
        gain=xp.where(no_interval, np.nan, found.alone / variance if arrays.weighting else 1.0),
        support=xp.broadcast_to(found.support, no_interval.shape),
        influence=found.influence if settings.influence else None,
        dof=found.dof,
        _guard=found.guard,
        _diagnostics=fit._diagnostics._replace(lever_row=lever_row, distance=distance, held=held),
    )


def _unfelt(sandwich: Sandwich, cov: Array) -> Array:
    """A variance too small to matter. The penalty leaves an idle unit's weights none at all."""
    usual = xp.diagonal(sandwich.J_inverse) * xp.nan_to_num(sandwich.J * cov).sum() / len(cov)
    return _UNFELT * usual * sandwich.objective.penalty.present


def concluded(
    fit: Fit, problem: Problem, weighed: Weights, solution: Solution, bad_input: Array, solved: bool
) -> tuple[Fit, Evidence]:
    """Settle the status, and leave no number in a failed fit that could pass for an estimate."""
    no_loss = ~xp.isfinite(fit.loss)
    start_row = _impossible_row(problem, (fit.status != Status.OK) | no_loss)
    status = first_failure(
        when(bad_input, Status.BAD_INPUT),
        when(start_row >= 0, Status.NONFINITE_START),
        when(weighed.missed.any(), Status.UNREACHABLE),
        fit.status,
        when(no_loss, Status.NOT_CONVERGED),
    )
    if (derivatives := solution.derivatives) is not None:
        singular = status == Status.SINGULAR
        saddle = rarely(singular, lambda _: is_saddle(derivatives, solved), singular)
        status = first_failure(when(saddle, Status.SADDLE), status)
    ok = status == Status.OK

    def shown_if_ok(a: Array) -> Array:
        return xp.where(ok, a, np.nan) if np.result_type(a) == np.float64 else a

    shown = {
        name: jax.tree.map(shown_if_ok, getattr(fit, name))
        for name in (*_ESTIMATES, "_guard", "quantities")
    }
    if not problem.has_loss:
        shown["loss"] = np.nan * shown["loss"]
    fit = replace(fit, status=status, flags=xp.where(ok, fit.flags, weighed.flags), **shown)
    return fit, Evidence(solution, start_row, weighed.missed)


def _impossible_row(problem: Problem, failed: Array) -> Array:
    def values_of(block: Block) -> Array:
        if problem.hessian_allowed:
            return problem.loss.values(problem.start, block)
        return problem.loss.products(problem.start, block).values()

    def search(none: Array) -> Array:
        values = problem.rows.map(values_of)
        rows = ~xp.isfinite(values) & (problem.count > 0)
        return xp.where(rows.any(), rows.argmax(), none)

    none = np.int64(-1)
    return none if problem.loss.structure.built_in else rarely(failed, search, none)
