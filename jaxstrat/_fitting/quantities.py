"""The third step of a fit with no J: the intervals of a few functions of its parameters.

For the leverages, the rows or groups are dealt out to 64 probes, or 12 with over 2,000 independent
rows, each J⁻¹ times a sum of their scores with random signs. A row's own probe gives its h, and the
others give the noise in that, whose bias is taken out. The second-order bias uses the same probes.
"""

from dataclasses import replace

import numpy as np

from jaxstrat._base.status import Flag, Status, first_failure, when
from jaxstrat._base.types import Array
from jaxstrat._fitting.records import Arrays
from jaxstrat._jax.traces import Traced
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import in_turn
from jaxstrat._numerics.linalg import symmetric, where_positive
from jaxstrat._numerics.threads import side_by_side
from jaxstrat._problems.corrected import Corrected
from jaxstrat._problems.plain import Problem
from jaxstrat._results.fit import Fit
from jaxstrat.inference._covariance.assessment import assess
from jaxstrat.inference._covariance.leverage import PROBE_TOLERANCE, Leverage, by_probes
from jaxstrat.inference._covariance.projected import by_other_labels, projected_sandwich
from jaxstrat.inference._covariance.protocol import Covariance
from jaxstrat.inference._diagnostics.optimum import KINKED, nearness, slope_jumps
from jaxstrat.inference._diagnostics.sample import sample_flags
from jaxstrat.inference._diagnostics.support import support_flags
from jaxstrat.inference._intervals.curve import LEVELS, along_lines
from jaxstrat.inference._intervals.delta import Estimate, from_tangent
from jaxstrat.inference._intervals.function import is_linear, tangent
from jaxstrat.inference._intervals.spread import Spread
from jaxstrat.models._kernel.running import on_all
from jaxstrat.solvers._curvature import scales, solve_J
from jaxstrat.solvers._estimator import Local
from jaxstrat.weighting._guess import Guess, mean_guess

# The share of a gradient that its solve aims to leave, and that it may leave.
_AIM, _RESIDUAL = 1e-7, 1e-6
# A parameter counts as so many here, since a penalty that does much of the work adds to the bias.
# The large models' study shows intervals failing from about three labels for each.
_DEARER = 1.5


def with_quantities(
    fit: Fit,
    problem: Problem,
    local: Local,
    guess: Guess | None,
    arrays: Arrays,
    covariance: Covariance,
) -> Fit:
    assert arrays.large is not None
    assert arrays.large.quantities is not None
    f, theta, w, count = arrays.large.quantities, fit.coef, fit.weights, arrays.count
    n, whole, plain = len(w), local.whole, local.by_row
    value, jacobian = on_all(tangent, f, theta)
    times_J, scale = whole.J_at(theta), scales(whole, theta)[0]

    def solved(b: Array) -> tuple[Array, Array]:
        v = solve_J(times_J, scale, b, _AIM)
        return v, ((b - times_J(v)) ** 2 / scale).sum() <= _RESIDUAL**2 * (b**2 / scale).sum()

    known = xp.isfinite(jacobian).all(1)
    V, converged = side_by_side(solved, xp.where(known[:, None], jacobian, 0.0))

    # The scores, and what a guess leaves of them when each row or group is left out.
    g, curvatures = in_turn(plain.slopes_at(theta), V)
    both = g if whole is plain else in_turn(whole.slopes_at(theta), V)[0]
    e, lever = both[:, :n], Leverage(1.0, 1.0, xp.zeros_like(theta))
    if covariance.cautious:

        def roughly(b: Array) -> Array:
            return solve_J(times_J, scale, b, PROBE_TOLERANCE)

        lever = by_probes(local, theta, roughly, scale, count, arrays.design.groups)
    more = e * (lever.inflation - 1)
    if isinstance(problem, Corrected):
        guess = problem.guessed.guess(g - e, e + more, both[:, n:], count)
    low, high, open_ended = by_other_labels(plain, theta, V)
    # The scores have their leverage in them already, so the covariance is to add none.
    guess = replace(guess or mean_guess(w * count), moves=lambda _: (low, high), pool_curvature=1.0)

    N = fit._diagnostics.pool_size
    sandwich = projected_sandwich(g + more, curvatures, guess, w, count, N)
    assessed = assess(replace(sandwich, keeps_influence=True), covariance, arrays.design)
    found, no_interval = assessed.uncertainty, assessed.no_interval | ~known
    if (guard := found.guard) is not None:
        bias = assessed.unseen * (more @ plain.mass) - V @ lever.bend / 2
        bias = xp.nan_to_num(bias) + (0.0 if guess.bias is None else guess.bias)
        open_ended = np.float64(1) * (open_ended | (arrays.design.groups is not None))
        found = found._replace(guard=guard._replace(bias=bias, open_ended=open_ended))
    cov = xp.where(no_interval | no_interval[:, None], np.nan, symmetric(found.cov))
    spread = Spread(cov, found.guard, found.dof)
    # Along one of these lines, its quantity moves by 1.
    lines = V / where_positive((V * xp.nan_to_num(jacobian)).sum(1))[:, None]
    estimate = _estimate(f, theta, value, lines, spread, _is_straight(problem))

    flags = fit.flags | found.flags | support_flags(found, no_interval)
    flags |= sample_flags(count, _DEARER * lever.parameters, arrays.design, found.dof)
    gradient, variance = whole.gradient(theta), where_positive(xp.diagonal(found.cov))
    if not problem.loss.structure.built_in or problem.penalty.function is not None:
        step = xp.sqrt(variance / len(V)) * ~no_interval @ lines
        flags |= KINKED.when(slope_jumps(whole, theta, gradient, step, times_J))
    distance, at_kink, not_optimum = nearness(
        V @ gradient, variance, no_interval, flags & Flag.KINKED > 0
    )
    status = first_failure(
        xp.where(at_kink & (fit.status == Status.NOT_CONVERGED), 0, fit.status),
        when(~converged.all(), Status.SINGULAR),
        0 if found.dof is None else when(found.dof < 1, Status.DEGENERATE),
    )
    lever_row = None if found.leverage is None else found.leverage.argmax()
    facts = fit._diagnostics._replace(
        lever_row=lever_row, distance=distance, parameters=lever.parameters
    )
    fit = replace(fit, quantities=estimate, influence=found.influence, dof=found.dof)
    return replace(fit, status=status, flags=flags | not_optimum, _diagnostics=facts)


def _is_straight(problem: Problem) -> bool:
    """Whether the loss stays low along a straight line, as a network's doesn't."""
    loss = problem.loss
    return loss.structure.linear or loss.indexed(problem.rows.like_a_block) is not None


def _estimate(
    f: Traced, theta: Array, value: Array, lines: Array, spread: Spread, bends: bool
) -> Estimate:
    identity = xp.eye(len(lines))
    estimate = from_tangent(value, identity, spread, identity)
    if spread.guard is None or not bends or is_linear(f, len(theta)):
        return estimate
    quantiles = xp.stack([spread.quantile(level) for level in LEVELS])
    margins = xp.moveaxis(in_turn(estimate._margins, quantiles), 0, -1)
    return replace(estimate, _curve=along_lines(f, theta, value.ravel(), lines, margins))
