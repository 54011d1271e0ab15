"""The whole numbers of labels per stratum that give the least variance."""

from typing import NamedTuple

from jaxstrat._base.types import Array
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import fori_loop, vmap
from jaxstrat._numerics.linalg import where_positive


class PlannedVariance(NamedTuple):
    """Σ share² spread² / n(s) + pool + floor / n², as a function of the counts n(s)."""

    share: Array
    spread: Array
    pool: Array
    floor: Array

    def at(self, counts: Array) -> Array:
        n = xp.where(counts.sum() > 0, 1.0 * counts.sum(), xp.nan)
        return (
            ((self.share * self.spread) ** 2 / where_positive(counts)).sum()
            + self.pool
            + self.floor / n**2
        )


def allocate(
    variance: PlannedVariance, least: Array, se: Array, budget: Array, neyman: bool
) -> Array:
    """The best counts of at least `least` for a budget or a standard error; 0s if there are none.

    A stratum's k-th label lowers the variance by (share · spread)² / (k (k − 1)). The best counts
    take every label whose gain passes a threshold, which bisection finds.
    """
    priority = variance.share * (variance.spread if neyman else 1.0)
    priority = priority / priority.sum()

    def counts_at(log_scale: Array) -> Array:
        return xp.maximum(
            least, xp.floor(0.5 + xp.hypot(0.5, priority * xp.exp(log_scale))) * (least > 0)
        )

    def enough(counts: Array) -> Array:
        return counts.sum() >= budget if se is None else variance.at(counts) <= se**2

    def halve(_: int, ends: Array) -> Array:
        middle = ends.mean()
        return xp.where(enough(counts_at(middle)) == xp.array([False, True]), middle, ends)

    fewer, more = vmap(counts_at)(fori_loop(64, halve, xp.array([-5.0, 35.0])))
    if budget is not None:
        # Labels that tie at the threshold go to the first strata.
        more = fewer + xp.diff(xp.minimum(xp.cumsum(more - fewer), budget - fewer.sum()), prepend=0)
    possible = enough(more) & (budget is None or least.sum() <= budget)
    return xp.where(possible, more, 0).astype(xp.int64)
