"""Intervals for a mean of labels that are 0 or 1: Wilson's (1927), under any weighting.

A rate's variance depends on the rate. Moving it by m changes some labels, each by δ, and adds about
κm − m²/n to the variance. In a plain sample κ = (1 − 2p)/n, which is the third moment over the
second. Here half a label that the sample didn't see is added to both.
"""

import numpy as np

from jaxstrat._base.types import Array, Block
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import where_positive
from jaxstrat.inference._covariance.assessment import Assessment
from jaxstrat.inference._covariance.sandwich import Sandwich

# Shares of κ, on the side where the variance grows and on the other. By exact binomial sums they
# keep Wilson's mean width, and from 17 labels up raise his least coverage from 84% to 91%.
_GROWING, _SHRINKING = 0.9, 0.7


def with_rates(sandwich: Sandwich, assessed: Assessment) -> Assessment:
    """For a model of means."""
    return as_rates(assessed, _are_rates(sandwich), sandwich.theta)


def as_rates(assessed: Assessment, is_rate: Array, values: Array) -> Assessment:
    """A rate has an interval even if all its labels agree."""
    found, no_scores, agreed, unseen = assessed
    if (guard := found.guard) is None:
        return assessed
    rate = values.clip(0, 1)
    agreed, units = agreed & is_rate, guard.design_dof + 1
    room = xp.stack([rate, 1 - rate], axis=-1)
    room = xp.where(agreed[:, None], xp.round(room, 12), room)

    # The jackknife has inflated the variance by a⁴ for leverage, which Wilson's interval has not.
    variance = xp.maximum(guard.variance, xp.diagonal(found.cov) / guard.overstated**2) * ~agreed
    delta = xp.where(agreed[:, None], xp.sqrt(unseen) / units[:, None], guard.reach)
    sign = (1 - 2 * variance[:, None] / where_positive(delta * room)).clip(-1, 1)
    third = xp.stack([-guard.third, guard.third], axis=-1) + sign * delta**3 / 2
    tilt = third / where_positive(variance[:, None] + delta**2 / 2)
    # The more of Wilson's variance a weighting removes, the more the rest hangs on a single label.
    removed = (1 - variance * units / where_positive(rate * (1 - rate))).clip(0, 1) * ~agreed
    guard = guard._replace(
        variance=xp.where(is_rate, variance, guard.variance),
        tilt=tilt * xp.where(tilt > 0, _GROWING, _SHRINKING),
        curl=-1 / units,
        missed=removed[:, None] * delta**2,
        room=xp.where(is_rate[:, None], room, np.nan),
    )
    half = agreed * unseen / units**2 / 2
    found = found._replace(cov=found.cov + xp.diag(half), alone=found.alone + half, guard=guard)
    return Assessment(found, no_scores & ~is_rate, assessed.no_interval & ~is_rate, unseen)


def _are_rates(sandwich: Sandwich) -> Array:
    """Each coefficient is one if its labels are 0 or 1, and any x marks one subgroup in a row."""
    objective = sandwich.objective

    def exceptions(block: Block) -> Array:
        x, y = block
        classes = objective.loss.structure.classes
        found = np.zeros(1) if classes else ((y != 0) & (y != 1)).sum(-1)
        return found if x is None else found + ((x != 0) & (x != 1)).sum() + (x.sum(0) != 1).sum()

    free = (objective.penalty.ridge == 0) & (objective.penalty.function is None)
    return (objective.rows.sum(exceptions) == 0) & free
