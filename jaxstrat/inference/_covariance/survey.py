"""The covariance under a survey's design. docs/method.md has the formulas."""

from dataclasses import replace

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._input.design import Design
from jaxstrat._input.survey import Survey
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import sum_by
from jaxstrat.inference._covariance.pool import labeled_effects, labeled_shares, pool_row_effects
from jaxstrat.inference._covariance.protocol import Groups, Uncertainty
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._covariance.variance import EffectTable, variance


def by_design(
    sandwich: Sandwich, design: Design, labels: Uncertainty, groups: Groups | None, jackknifed: bool
) -> tuple[Array, Array]:
    """The covariance, and the share of the population that has no label.

    `labels` is the labeled rows' part, were the units independent draws from an endless population.
    """
    if labels.influence is None or (groups is not None and labels.group_effects is None):
        raise InputError(
            "A survey's design needs a covariance that gives each row's `influence`, and with "
            "groups their `group_effects`."
        )
    survey, count = design.survey, sandwich.count
    assert survey is not None
    rows = EffectTable(labels.influence, survey.strata, count)
    units = rows if groups is None else EffectTable.of_groups(labels.group_effects, design)
    # The jackknife has allowed for one mean already.
    scale = 1 - 1 / survey.units.sum() if jackknifed else 1.0

    if survey.pool_strata is None:
        # The labels may have been picked from a pool, whose own strata are then random in size.
        N, chance = sandwich.pool_size, 1.0
        fixed = 1.0 if N is None else xp.maximum(1 - count.sum() / N, 0.0)
        cov = scale * variance([units], survey, fixed)
    else:
        q = labeled_shares(sandwich, design, survey.rows.sum())
        if groups is None and design.pool_count is not None:
            cov = _with_pool_rows(sandwich, design, survey, rows, q, scale)
        else:
            cov = scale * variance([units], survey)
        chance = _chance_of_label(sandwich, survey, q)
        cov = cov + _of_labeling(survey, rows, units, groups, chance)

    unseen = 1 - (sandwich.objective.mass * chance) @ survey.fraction[survey.strata]
    unseen = xp.where(unseen > tolerances.SHARE, unseen, 0.0)
    # What the labels' covariance has beyond their effects, such as the floor.
    beyond = labels.cov - units.squares(xp.ones(len(survey.units)))
    return cov + unseen * beyond, unseen


def _with_pool_rows(
    sandwich: Sandwich, design: Design, survey: Survey, rows: EffectTable, q: Array, scale: Array
) -> Array:
    """A labeled row is one unit, with its effects as a label and as a row of the pool."""
    d, mean = pool_row_effects(sandwich, design.pool_count)
    pool = EffectTable(d, survey.pool_strata, xp.ones(len(d)))
    own = labeled_effects(sandwich, mean) * q[:, None]
    parts = pool, replace(rows, d=rows.d + own), replace(rows, d=own, times=-rows.times)
    cov = scale * variance(parts, survey)
    # Only a pool that doesn't hold the labeled rows can make it indefinite.
    apart = pool.squares(survey.factor) + rows.squares(survey.factor)
    return xp.where(sandwich.is_indefinite(cov), apart, cov)


def _chance_of_label(sandwich: Sandwich, survey: Survey, q: Array) -> Array:
    base = sandwich.weights if sandwich.guess.base is None else sandwich.guess.base
    all_labeled = sum_by(survey.strata, sandwich.count, len(survey.units)) >= survey.rows
    return xp.where(all_labeled[survey.strata], 1.0, xp.minimum(q / where_positive(base), 1.0))


def _of_labeling(
    survey: Survey, rows: EffectTable, units: EffectTable, groups: Groups | None, chance: Array
) -> Array:
    """The correction for a finite population took this part of the labeling's own noise with it.

    Labeling is taken to reach some of a stratum's groups, and then some of their rows.
    """
    fraction, reached = survey.fraction, xp.ones(len(survey.units))
    between: Array = 0.0
    if groups is not None:
        reached = survey.labeled_units / where_positive(survey.units)
        if groups.pool_effects is not None:
            units = replace(units, d=units.d - groups.pool_effects)
        between = units.squares(fraction * (1 - reached))
    within = reached[rows.stratum] - chance
    within = within * (within > tolerances.SHARE)
    return between + replace(rows, times=rows.times * within).squares(fraction)
