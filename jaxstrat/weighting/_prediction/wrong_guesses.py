"""What a wrong guess at `x` would do to the estimate, had the labels shown one more of them.

A formula tries each dear column at each of its values, or at its quartiles if it is a measurement.
If the outcome isn't dear, the guessed score follows it, so the effect of another label is scaled by
the larger of n/N and |1 − γ|, where γ is that score's coefficient. Arrays don't say what is dear,
so each row tries the whole x of one other row, which is more cautious. So does a formula with over
64 values to try, or 2²⁴ numbers in their x.
"""

import jax
import numpy as np

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.blocks import rows_last
from jaxstrat._numerics.control import scan
from jaxstrat.models._other_labels import label_key
from jaxstrat.weighting._pilot import Pilot


def of_other_rows(x: PyTree, y: PyTree, count: Array) -> PyTree:
    """For each row, the x of the one half-way round a ranking of them, on a new second axis.

    That takes all of x for dear, which is the cautious choice when it isn't known which part is.
    """
    active, key = count > 0, label_key(stop_gradient((x, y)), len(count))
    order, n = xp.argsort(xp.where(active, key, np.inf), stable=True), active.sum()
    donor = order[(xp.argsort(order) + n // 2) % xp.maximum(n, 1)]
    return jax.tree.map(lambda a: a[donor, None], x)


def furthest_moves(
    pilot: Pilot, theta: Array, gamma: Array, others: PyTree, J_inverse: Array
) -> tuple[Array, Array]:
    """How far down and up a row of weight 1 would move each coefficient, were another x
    guessed for it. Its own x and y stay as they are.

    `others` lists those on its second axis, and `gamma` is the coefficient of the guessed score.
    Both results have shape (p, n).
    """

    def of_block(block: Block, others: PyTree) -> tuple[Array, Array]:
        g = pilot.loss.scores(theta, block)

        def widen(ends: tuple[Array, Array], x: PyTree) -> tuple[PyTree, None]:
            change = gamma * (pilot.loss.scores(theta, (x, block[1])) - g)
            move = J_inverse @ xp.where(xp.isfinite(change), change, 0.0)
            return (xp.minimum(ends[0], move), xp.maximum(ends[1], move)), None

        return scan(widen, (xp.zeros_like(g),) * 2, others)[0]

    return pilot.estimator.rows.map(of_block, rows_last(others))
