"""What a wrong guess at `x` would do to the estimate, had the labels shown one more of them."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.types import PyTree
from jaxstrat.models._objective import Block
from jaxstrat.models._other_labels import label_key
from jaxstrat.solvers._estimator import Estimator


def of_other_rows(x: PyTree, y: PyTree, count: jax.Array) -> PyTree:
    """For each row, the x of the one half-way round a ranking of them, on a new second axis.

    That takes all of x for dear, which is the cautious choice when it isn't known which part is.
    """
    active, key = count > 0, label_key(lax.stop_gradient((x, y)), len(count))
    order, n = jnp.argsort(jnp.where(active, key, jnp.inf)), active.sum()
    donor = order[(jnp.argsort(order) + n // 2) % jnp.maximum(n, 1)]
    return jax.tree.map(lambda a: a[donor, None], x)


def furthest_moves(
    estimator: Estimator, theta: jax.Array, gamma: jax.Array, others: PyTree, J_inverse: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """How far down and up a row of weight 1 would move each coefficient, were another x
    guessed for it. Its own x and y stay as they are.

    `others` lists those on its second axis, and `gamma` is the coefficient of the guessed score.
    Both results have shape (p, n).
    """

    def of_block(block: Block, others: PyTree) -> tuple[jax.Array, jax.Array]:
        g = estimator.loss.scores(theta, block)

        def widen(ends: tuple[jax.Array, jax.Array], x: PyTree) -> tuple[PyTree, None]:
            change = gamma * (estimator.loss.scores(theta, (x, block[1])) - g)
            move = J_inverse @ jnp.where(jnp.isfinite(change), change, 0.0)
            return (jnp.minimum(ends[0], move), jnp.maximum(ends[1], move)), None

        return lax.scan(widen, (jnp.zeros_like(g),) * 2, others)[0]

    return estimator.rows.map(of_block, jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1), others))
