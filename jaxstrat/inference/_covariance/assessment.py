"""The whole covariance of an estimate, and whether its intervals can be trusted."""

from typing import NamedTuple

from jaxstrat._base.errors import InputError
from jaxstrat._base.status import Flag, when
from jaxstrat._base.types import Array
from jaxstrat._input.survey import Survey
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import is_indefinite, symmetric
from jaxstrat._problems.firth import Penalized
from jaxstrat.inference._covariance.pool import PoolShares, pool_noise
from jaxstrat.inference._covariance.protocol import Covariance, Groups, Uncertainty
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._covariance.survey import by_design
from jaxstrat.inference._diagnostics.kinks import is_kinked
from jaxstrat.inference._intervals.profile import by_rise, by_slope

FEW_GROUPS = 10
# A fit is flagged if guesses that no label has tested move it by over √2 standard errors.
_UNTESTED = 2.0
# A row of more leverage than this fixes a parameter by itself.
_HIGH_LEVERAGE = 0.99
# The solver's last error can leave scores of up to this many gradients, but never more than this
# share of J·θ.
_GRADIENTS, _MOST_ERROR = 1e3, 1e-8


class Assessment(NamedTuple):
    uncertainty: Uncertainty  # with the pool's part, and every flag
    no_interval: Array  # per coefficient
    degenerate: Array  # no coefficient has one


def assess(
    sandwich: Sandwich,
    covariance: Covariance,
    groups: Groups | None,
    pool: PoolShares,
    survey: Survey | None,
) -> Assessment:
    n, p = sandwich.count.sum(), len(sandwich.theta)
    found = (
        covariance.of_rows(sandwich) if groups is None else covariance.of_groups(sandwich, groups)
    )
    if xp.shape(found.cov) != (p, p):
        name = type(covariance).__name__
        raise InputError(f"{name} gave a `cov` of shape {xp.shape(found.cov)}, not {p, p}.")
    found = _with_pairs(sandwich, found)
    of_labels, untested = found.cov, xp.zeros((p, p))
    if sandwich.pool_size is not None:
        found, untested = _with_pool(sandwich, found, groups, pool, covariance.cautious)
    no_scores, no_variance = _vanishing(sandwich, xp.fmin(xp.diagonal(found.cov), found.alone))
    if survey is not None:
        parts = of_labels, found.cov - of_labels if survey.pool_strata is None else untested
        found = by_design(sandwich, survey, found, groups, pool, parts, covariance.cautious)

    cov, guard, flags = found.cov, found.guard, found.flags | when(n < 2 * p, Flag.FEW_LABELS)
    if isinstance(whole := sandwich.local.whole, Penalized):
        implied, floor = whole.implied_labels(sandwich.theta, sandwich.root)
        added = sandwich.around(implied)
        cov, found = cov + added, found._replace(alone=found.alone + xp.diagonal(added))
        no_scores, no_variance = (a & (xp.diagonal(added) == 0) for a in (no_scores, no_variance))
        if guard is not None:
            profile = by_rise(whole, sandwich.theta, sandwich.J_inverse, cov, floor)
            guard = guard.with_profile(profile)
    elif guard is not None and whole.loss.structure.form == "quantile":
        # However far a label moves, its score only changes sign, so none can be missed.
        guard = guard._replace(variance=0 * guard.variance, reach=0 * guard.reach)
        guard = guard.with_profile(by_slope(whole, sandwich.theta, sandwich.J_inverse, cov))
    no_interval, degenerate = no_scores | no_variance, no_scores.all()
    flags |= when(no_interval.any(), Flag.NO_INTERVAL)
    if found.leverage is not None:
        flags |= when(found.leverage.max() > _HIGH_LEVERAGE, Flag.HIGH_LEVERAGE)
    if guard is not None and guard.design_dof is not None:
        # A row of high leverage is already named, and so is a coefficient with no interval.
        thin = (guard.thin & ~no_interval).any() & (flags & Flag.HIGH_LEVERAGE == 0)
        flags |= when(thin, Flag.THIN_DESIGN)
        flags |= when((guard.long_tailed & ~no_interval).any(), Flag.LONG_TAIL)
    if found.dof is not None:
        flags |= when(found.dof + 1 < max(FEW_GROUPS, p + 1), Flag.FEW_GROUPS)
        degenerate = degenerate | (found.dof < 1)
    if not sandwich.local.loss.structure.built_in:
        flags |= when(is_kinked(sandwich, cov), Flag.KINKED)
    found = found._replace(cov=symmetric(cov), guard=guard, flags=flags)
    return Assessment(found, no_interval, degenerate)


def _with_pairs(sandwich: Sandwich, found: Uncertainty) -> Uncertainty:
    if sandwich.guess.paired is None:
        return found
    # Where this is negative it is small, and it is left out if no covariance would remain.
    paired, guard = sandwich.J_inverse @ sandwich.guess.paired @ sandwich.J_inverse, found.guard
    paired = paired * ~is_indefinite(found.cov + paired)
    guard = guard and guard._replace(variance=guard.variance + xp.diagonal(paired))
    return found._replace(cov=found.cov + paired, guard=guard)


def _with_pool(
    sandwich: Sandwich, found: Uncertainty, groups: Groups | None, pool: PoolShares, cautious: bool
) -> tuple[Uncertainty, Array]:
    """The second result is the part that was added for guesses that no label has tested."""
    cov, guard, flags = found.cov, found.guard, found.flags
    own, shared, untested, third = pool_noise(sandwich, pool)
    added = for_untested = cautious * xp.outer(untested, untested)
    if groups is None or groups.pool_effects is None:
        # Only a pool too small to hold the labeled rows can make the sum indefinite.
        basis = sandwich.J @ sandwich.root  # in which collinear columns can't make it seem so
        added = added + (own + ~is_indefinite(basis.T @ (cov + own + shared) @ basis) * shared)
        flags |= when(groups is not None, Flag.UNGROUPED_POOL)
        guard = guard and guard._replace(third=guard.third + third)
    rest = xp.diagonal(cov + added - for_untested)
    flags |= when((untested**2 > _UNTESTED * xp.abs(rest)).any(), Flag.WILD_POOL)
    guard = guard and guard._replace(variance=xp.abs(guard.variance + xp.diagonal(added)))
    return found._replace(cov=cov + added, guard=guard, flags=flags), for_untested


def _vanishing(sandwich: Sandwich, variance: Array) -> tuple[Array, Array]:
    """Which coefficients have no variance in their scores, and which none in their estimate.

    None means no more than rounding and the solver's last error would leave.
    """
    gradient, J, squares = sandwich.derivatives
    size = xp.abs(J) @ xp.abs(sandwich.theta)
    noise = tolerances.SINGULAR * size
    noise = noise + xp.minimum(_GRADIENTS * xp.abs(gradient), _MOST_ERROR * size)
    deviation = xp.sqrt(xp.maximum(squares - (1 + tolerances.SUM) * sandwich.mean_score**2, 0.0))
    inflation = xp.diagonal(sandwich.J_inverse) / xp.diagonal(J)
    amplified = inflation * (noise + tolerances.REDUNDANT * deviation) ** 2
    return deviation <= noise, variance * sandwich.count.sum() <= amplified
