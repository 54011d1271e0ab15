"""Find the largest part of the target that has hardly any label.

It is sought along the most unbalanced columns, and along the estimated ratio itself: at either
end, with up to two labels, or as a gap between two labels.

With k labels it is flagged if its share exceeds (k + 1) · 0.9 / √m, for m effective labels or at
least 100, and chance can't explain it. Along the ratio, the share must be 2.5 times that.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import vmap
from jaxstrat._numerics.sums import look_up, sum_by
from jaxstrat.weighting._features import as_table
from jaxstrat.weighting._shift.ratio import Ratio
from jaxstrat.weighting._shift.sides import Sides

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
    beyond: Array  # whichever this part is: the most that lies past the last label in one column


def no_part() -> Part:
    zero = np.float64(0)
    return Part(zero, zero, zero, np.int64(0), zero, zero, zero)


def least_covered(sides: Sides, ratio: Ratio) -> Part:
    count, w, columns = sides.count, ratio.weights, ratio.terms.slopes[: len(ratio.terms.knots)]

    def along(table: Array) -> Array:
        return xp.concatenate(
            [look_up(table, columns), (ratio.beta @ ratio.on(sides, table))[None]]
        )

    own = along(sides.table)
    order = xp.argsort(own, axis=1, stable=True)
    own, counts, weights = (
        xp.take_along_axis(own, order, 1),
        look_up(count, order),
        look_up(w, order),
    )
    below, up_to = _shares_of_pool(sides, along, own)
    before, endless = xp.cumsum(counts, axis=1) - counts, xp.full_like(own, np.inf)

    # The parts below each label, above it, and between it and the next.
    share = xp.stack([below, 1 - up_to, xp.roll(below, -1, 1) - up_to])
    labels = xp.stack([before, count.sum() - before - counts, xp.zeros_like(own)])
    low, high = xp.stack([-endless, own, own]), xp.stack([own, endless, xp.roll(own, -1, 1)])
    column = xp.broadcast_to(xp.append(columns, -1)[:, None], share.shape)

    at_an_end = xp.full_like(own, _DUE_AT_AN_END / count.sum())
    in_a_gap = _DUE_IN_A_GAP * xp.maximum(weights, xp.roll(weights, -1, 1))
    matters = _MATTERS / xp.sqrt(xp.maximum(1 / (w**2 @ count), _FEWEST))
    least = xp.maximum(xp.stack([at_an_end, at_an_end, in_a_gap]), matters) * (1 + labels)
    least = least + xp.sqrt(least * sides.pool_noise)  # a small pool's shares are rough
    size = (labels <= _MOST_LABELS) * share / xp.where(column < 0, _FITTED, 1.0)
    worst = xp.where(size >= least, 1 + size / (1 + labels), size / least).argmax()
    found = (a.ravel()[worst] for a in (size / least, share, labels, column, low, high))
    return Part._make([*found, xp.maximum(below[:-1, 0], 1 - up_to[:-1, -1]).max()])


def _shares_of_pool(sides: Sides, along: Callable[[Array], Array], own: Array) -> Array:
    """Below each of the sorted values `own`, and up to it."""
    slack, bins = _SAME * abs(own), own.shape[1] + 1

    def of_block(block: PyTree, q: Array) -> Array:
        def shares(lower: Array, upper: Array, values: Array) -> Array:
            places = xp.searchsorted(lower, values, "right"), xp.searchsorted(upper, values, "left")
            return xp.stack([sum_by(place, q, bins) for place in places])

        return vmap(shares)(own - slack, own + slack, along(as_table(block)))

    return xp.cumsum(sides.pool.sum(of_block, sides.pool_mass), axis=-1)[..., :-1].swapaxes(0, 1)
