"""The covariance under a survey's design. docs/method.md has the formulas."""

from dataclasses import replace

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._input.design import Design
from jaxstrat._input.survey import Survey
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import gram, sum_by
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
        N = sandwich.pool_size
        fixed = 1.0 if N is None else xp.maximum(1 - count.sum() / N, 0.0)
        cov = scale * variance([units], survey, fixed)
    elif groups is None and design.pool_count is not None:
        q = labeled_shares(sandwich, design, survey.rows.sum())
        cov = _with_pool_rows(sandwich, design, survey, rows, q, scale)
    else:
        cov = scale * variance([units], survey)

    # That has the share 1 − f of each row's noise, and a row that had the chance π has 1 − π.
    fraction = survey.fraction[survey.strata]
    if groups is None:
        chance = _chance_in_population(sandwich, design, survey)
        lacking = count * (fraction - chance)
        exact = cov + gram(rows.d.T, lacking)
        cov = xp.where(sandwich.is_indefinite(exact), cov + gram(rows.d.T, lacking.clip(0)), exact)
    elif survey.pool_strata is None:
        chance = fraction
    else:
        of_label = _chance_in_sample(sandwich, design, survey, groups)
        cov, chance = cov + _of_labeling(survey, rows, units, groups, of_label), fraction * of_label

    unseen = 1 - sandwich.objective.mass @ chance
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


def _sampling_weights(sandwich: Sandwich, design: Design, survey: Survey) -> tuple[Array, Array]:
    """The labeled rows' weights as a safe divisor, and each stratum's share of the target."""
    w = sandwich.weights if sandwich.guess.base is None else sandwich.guess.base
    strata, mass = survey.strata, w * sandwich.count
    if survey.pool_strata is not None and design.pool_count is not None:
        strata, mass = survey.pool_strata, design.pool_count / design.pool_count.sum()
    return where_positive(w), sum_by(strata, mass, len(survey.units))


def _chance_in_population(sandwich: Sandwich, design: Design, survey: Survey) -> Array:
    """One over the number of the population's rows that a labeled row stands for."""
    w, share = _sampling_weights(sandwich, design, survey)
    chance = xp.minimum((share / survey.population)[survey.strata] / w, 1.0)
    return xp.where((survey.labeled_units >= survey.population)[survey.strata], 1.0, chance)


def _chance_in_sample(sandwich: Sandwich, design: Design, survey: Survey, groups: Groups) -> Array:
    """A labeled row's share q of the sample over its weight. An item's ratings divide its q."""
    w, share = _sampling_weights(sandwich, design, survey)
    labels = sum_by(groups.labeled, sandwich.count, groups.size)[groups.labeled]
    portion = survey.group_rows / where_positive(xp.maximum(labels, survey.group_rows))
    if design.own_shares is not None:
        q = design.own_shares
    elif design.pool_count is None:
        q = (share / where_positive(survey.rows))[survey.strata] * portion
    else:
        pool = design.pool_count / design.pool_count.sum()
        of_group = sum_by(design.pool_groups, pool, design.num_pool_groups)[groups.labeled]
        q = of_group / where_positive(survey.group_rows) * portion
    labeled = sum_by(survey.strata, sandwich.count * portion, len(survey.units))
    complete = labeled >= survey.rows * (1 - tolerances.SHARE)
    return xp.where(complete[survey.strata], 1.0, (q / w).clip(tolerances.SHARE, 1.0))


def _of_labeling(
    survey: Survey, rows: EffectTable, units: EffectTable, groups: Groups, chance: Array
) -> Array:
    """Σ f L, where a group has L = (1 − r) Σ ttᵀ + r (Σ t)(Σ t)ᵀ, with t = √(1 − π) d."""
    group, count, size = groups.labeled, rows.times, groups.size
    labels = sum_by(group, count, size)
    usual = labels / where_positive(sum_by(group, count / chance, size))
    r = _togetherness(survey, groups, count, chance, usual, labels)
    t = rows.d * _root(1 - chance)[:, None]
    # Where groups are labeled as wholes, it counts what leaving out a whole one does.
    whole = units.d[:size] - (0.0 if groups.pool_effects is None else groups.pool_effects[:size])
    more = whole - sum_by(group, rows.d * count[:, None], size)
    sums = sum_by(group, t * count[:, None], size) + (r.clip(0) * _root(1 - usual))[:, None] * more
    within = gram(t.T, count * survey.fraction[rows.stratum] * (1 - r[group]))
    return within + gram(sums.T, survey.fraction[units.stratum[:size]] * r)


def _togetherness(
    survey: Survey, groups: Groups, count: Array, chance: Array, usual: Array, labels: Array
) -> Array:
    """r, for each group: 1 if groups were labeled whole, 0 if rows were picked one by one, and
    −1/(n − 1) if each group was given its n `labels`. `usual` is its rows' harmonic mean chance.

    It follows from κ, the correlation between two rows of a group in being labeled. A labeled row's
    mates with labels, each counted 1/π times, then outnumber all its mates by κ(1/π − 1) for each.
    """
    group = groups.labeled
    mates = xp.maximum(survey.group_rows, labels[group]) - 1
    odds = count * (1 / chance - 1) * (mates > 0)
    excess = count @ ((labels / where_positive(usual))[group] - 1 / chance - mates)
    # The least that κ can be is −1 over the mates, so a negative one is shared in that proportion.
    of_group = sum_by(group, count * mates, groups.size) / where_positive(labels)
    spread = xp.where(excess > 0, odds @ mates, odds.sum() * of_group)
    kappa = xp.minimum(excess / where_positive(spread), 1.0)
    r = kappa / xp.maximum(usual + kappa * (1 - usual), tolerances.SHARE)
    return xp.maximum(r, -1 / xp.maximum(labels - 1, 1))


def _root(share: Array) -> Array:
    """The square root, with a finite derivative at 0."""
    return (share > tolerances.SHARE) * xp.sqrt(where_positive(share))
