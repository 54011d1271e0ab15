"""Find the largest part of the target that has hardly any label.

It is sought along the most unbalanced columns, and along the estimated ratio itself: at either
end, with up to two labels, or as a gap between two labels.
"""

from typing import NamedTuple

import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import vmap
from jaxstrat._numerics.sums import look_up, sum_by
from jaxstrat.weighting._features import as_table
from jaxstrat.weighting._shift.ratio import Ratio
from jaxstrat.weighting._shift.search import Sides

_MOST_LABELS = 2
# A part matters if labels there that were one standard deviation off would move a mean by this
# many standard errors, for each label that it has and one more. Too few labels can't excuse it.
_MATTERS, _FEWEST = 0.9, 100
# It is no chance if this many labels were due at an end, or this many neighbours' weights in a gap.
_DUE_AT_AN_END, _DUE_IN_A_GAP = 7.0, 12.0
# The ratio was fitted to be high where labels are few, so a part along it must be this much larger.
_FITTED = 2.5
# Values this near, for their size, are the same but for single precision.
_SAME = 1e-6


class Part(NamedTuple):
    """The rows whose `column` lies strictly between `low` and `high`. The ratio is column −1."""

    severity: Array  # from 1 on the fit is flagged
    share: Array
    labels: Array
    column: Array
    low: Array
    high: Array


def least_covered(sides: Sides, ratio: Ratio) -> Part:
    count, w, columns = sides.count, ratio.weights, ratio.terms.slopes[: len(ratio.terms.knots)]
    n, effective = len(count), 1 / (w**2 @ count)

    def along(table: Array) -> Array:
        index = ratio.beta @ ratio.on(sides, table)
        return xp.concatenate([look_up(table, columns), index[None]])

    own = along(sides.table)
    order = xp.argsort(own, axis=1)
    own = xp.take_along_axis(own, order, 1)
    slack = _SAME * xp.minimum(
        abs(own), own[:, -1:] - own[:, :1] + abs(own) * (own[:, -1:] == own[:, :1])
    )

    def of_pool(block: PyTree, q: Array) -> Array:
        def shares(edges: Array, values: Array) -> Array:
            return sum_by(xp.searchsorted(edges, values, side="right"), q, n + 1)

        values = along(as_table(block))
        return xp.stack(
            [vmap(shares)(edges, values) for edges in (own - slack, own + slack + 1e-300)]
        )

    below, up_to = xp.cumsum(sides.pool.sum(of_pool, sides.pool_mass), axis=-1)[..., :-1]
    counts, weights = look_up(count, order), look_up(w, order)
    before = xp.cumsum(counts, axis=1) - counts
    after, endless = count.sum() - before - counts, xp.full_like(own, np.inf)

    # Below each label, above it, and between it and the next.
    share = xp.stack([below, 1 - up_to, xp.roll(below, -1, 1) - up_to])
    labels = xp.stack([before, after, xp.zeros_like(own)])
    low, high = xp.stack([-endless, own, own]), xp.stack([own, endless, xp.roll(own, -1, 1)])
    at_an_end = xp.full_like(own, _DUE_AT_AN_END / count.sum())
    in_a_gap = _DUE_IN_A_GAP * xp.maximum(weights, xp.roll(weights, -1, 1))
    least = xp.maximum(
        xp.stack([at_an_end, at_an_end, in_a_gap]),
        _MATTERS / xp.sqrt(xp.maximum(effective, _FEWEST)),
    )
    column = xp.broadcast_to(xp.append(columns, -1)[:, None], share.shape)
    handicap = xp.where(column < 0, _FITTED, 1.0)
    severity = (labels <= _MOST_LABELS) * share / (1 + labels) / least / handicap
    worst = xp.where(severity >= 1, 1 + share / handicap, severity).argmax()
    return Part(*(a.ravel()[worst] for a in (severity, share, labels, column, low, high)))
