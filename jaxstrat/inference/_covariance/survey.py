"""The covariance under a survey's design. docs/method.md has the formulas."""

from typing import NamedTuple

from jaxstrat._base.errors import InputError
from jaxstrat._base.status import Flag, when
from jaxstrat._base.types import Array
from jaxstrat._input.survey import Survey
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import set_at, xp
from jaxstrat._numerics.linalg import is_indefinite, where_positive
from jaxstrat._numerics.sums import gram, sum_by
from jaxstrat.inference._covariance.pool import PoolShares, labeled_effects, pool_row_effects
from jaxstrat.inference._covariance.protocol import Groups, Uncertainty
from jaxstrat.inference._covariance.sandwich import Sandwich


class _Units(NamedTuple):
    """Effects on the estimate. Each counts as a unit so many `times`, which may be negative."""

    effects: Array
    strata: Array
    times: Array

    def squares(self, factor: Array) -> Array:
        """With a `factor` for each stratum."""
        return gram(self.effects.T, factor[self.strata] * self.times)

    def totals(self, size: int) -> Array:
        return sum_by(self.strata, self.effects * self.times[:, None], size)


def by_design(
    sandwich: Sandwich,
    survey: Survey,
    found: Uncertainty,
    groups: Groups | None,
    pool: PoolShares,
    parts: tuple[Array, Array],
    jackknifed: bool,
) -> Uncertainty:
    """`found` is the whole of it, were the units independent draws from an endless population.

    Its `parts` are the labeled rows' covariance, and what the design has no bearing on.
    """
    if found.influence is None or (groups is not None and found.group_effects is None):
        raise InputError(
            "A survey's design needs a covariance that gives each row's `influence`, and with "
            "groups their `group_effects`."
        )
    size, count, w = len(survey.units), sandwich.count, sandwich.weights
    rows, sample = _Units(found.influence, survey.strata, count), survey.units.sum()
    labeled = rows if groups is None else _groups(found.group_effects, groups, survey, pool)
    units = [labeled]
    if groups is None and survey.pool_strata is not None and pool.mass is not None:
        # A labeled row is one unit, with its effects as a label and as a row of the pool.
        in_pool, mean = pool_row_effects(sandwich, pool.mass)
        own = labeled_effects(sandwich, mean) * pool.of_labeled(sandwich, survey)[:, None]
        units = [
            _Units(in_pool, survey.pool_strata, xp.ones(len(in_pool))),
            rows._replace(effects=rows.effects + own),
            _Units(own, survey.strata, -count),
        ]

    # The jackknife has allowed for one mean already.
    scale = (sample - 1) / sample if jackknifed else 1.0
    centring, chance = survey.centring, xp.ones_like(w)
    if survey.pool_strata is not None:
        base = w if sandwich.guess.base is None else sandwich.guess.base
        chance = xp.minimum(pool.of_labeled(sandwich, survey) / where_positive(base), 1.0)
        whole = sum_by(survey.strata, count, size) >= survey.rows
        chance = xp.where(whole[survey.strata], 1.0, chance)
    elif sandwich.pool_size is not None:
        # The labels may have been picked from the pool, whose own strata are then random in size.
        centring = centring * xp.maximum(1 - count.sum() / sandwich.pool_size, 0.0)
    totals = xp.stack([part.totals(size) for part in units]).sum(0)
    cov = scale * (sum(part.squares(survey.factor) for part in units) - gram(totals.T, centring))
    if len(units) > 1:
        # Only a pool that doesn't hold the labeled rows can make it so.
        apart = units[0].squares(survey.factor) + rows.squares(survey.factor)
        basis = sandwich.J @ sandwich.root
        cov = xp.where(is_indefinite(basis.T @ cov @ basis), apart, cov)
    if survey.pool_strata is not None:
        cov = cov + _of_labeling(survey, rows, labeled, groups, chance)

    unseen = 1 - (sandwich.objective.mass * chance) @ survey.fraction[survey.strata]
    unseen = xp.where(unseen > tolerances.SHARE, unseen, 0.0)
    of_labels, unaffected = parts
    cov = cov + (unseen * (of_labels - labeled.squares(xp.ones(size))) + unaffected)
    lone = ((survey.units == 1) & (survey.population > 1)).any()
    found = found._replace(flags=found.flags | when(lone, Flag.LONE_UNIT))
    if found.dof is not None:
        free = survey.labeled_units @ xp.where(survey.units > 1, 1 - 1 / survey.units, 1.0)
        found = found._replace(dof=xp.minimum(found.dof, xp.round(free).astype(found.dof.dtype)))
    return _rescaled(found, cov, unseen)


def _groups(effects: Array, groups: Groups, survey: Survey, pool: PoolShares) -> _Units:
    strata = set_at(xp.zeros(len(effects), int), groups.labeled, survey.strata)
    if pool.groups is not None:
        strata = set_at(strata, pool.groups, survey.pool_strata)
    return _Units(effects, strata, xp.ones(len(effects)))


def _of_labeling(
    survey: Survey, rows: _Units, units: _Units, groups: Groups | None, chance: Array
) -> Array:
    """The correction for a finite population took this part of the labeling's own noise with it.

    Labeling is taken to reach some of a stratum's groups, and then some of their rows.
    """
    fraction, reached = survey.fraction, xp.ones(len(survey.units))
    between: Array = 0.0
    if groups is not None:
        reached = survey.labeled_units / where_positive(survey.units)
        if groups.pool_effects is not None:
            units = units._replace(effects=units.effects - groups.pool_effects)
        between = units.squares(fraction * (1 - reached))
    within = xp.maximum(reached[rows.strata] - chance, 0.0)
    within = within * (within > tolerances.SHARE)
    return between + rows._replace(times=rows.times * within).squares(fraction)


def _rescaled(found: Uncertainty, cov: Array, unseen: Array) -> Uncertainty:
    """The guard keeps its proportions. Only the `unseen` part of a population can surprise."""
    ratio = xp.maximum(xp.diagonal(cov), 0.0) / where_positive(xp.diagonal(found.cov))
    if (guard := found.guard) is not None:
        third, reach = guard.third * ratio**1.5, guard.reach * xp.sqrt(unseen)
        guard = guard._replace(variance=guard.variance * ratio, third=third, reach=reach)
    return found._replace(cov=cov, alone=found.alone * unseen, guard=guard)
