"""Labels to try in place of a row's own, picked from the data so that any model can take them."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._arrays import PyTree
from jaxstrat._objective import Block, Loss

_MOST_COMPONENTS = 16


def end_labels(y: PyTree, mass: jax.Array) -> tuple[PyTree, jax.Array]:
    """For each component of the label, a label at its low end; then one at each high end.

    Also gives, for each of them, the share of the labels at either end of that component: 1 for
    a binary one, and nearly 0 for a continuous one.
    """
    y, mass = lax.stop_gradient((y, mass))
    table = _components(y)
    ends = jnp.stack([table[:_MOST_COMPONENTS].min(1), table[:_MOST_COMPONENTS].max(1)])
    at_end = table[:_MOST_COMPONENTS] == ends[..., None]
    share = jnp.tile((at_end[0] | at_end[1]) @ mass, 2)
    if len(table) == 1:
        return jax.tree.map(lambda a: ends.reshape(2, *a.shape[1:]).astype(a.dtype), y), share
    picked = jnp.argmax(jnp.where(at_end, _sort_key(table), -jnp.inf), axis=-1).ravel()
    return jax.tree.map(lambda a: a[picked], y), share


def two_labels(y: PyTree) -> PyTree:
    """Two labels, which differ unless all are the same."""
    key = _sort_key(_components(lax.stop_gradient(y)))
    return jax.tree.map(lambda a: a[jnp.stack([key.argmin(), key.argmax()])], y)


def scores_at(loss: Loss, theta: jax.Array, x: PyTree, labels: PyTree, rows: int) -> jax.Array:
    """The scores, of shape (labels, p, rows), if every row had each of the labels.

    A label that a row can't take, so that its score isn't finite, scores 0.
    """

    def at(label: PyTree) -> jax.Array:
        block: Block = x, jax.tree.map(lambda a: jnp.repeat(a[..., None], rows, -1), label)
        return loss.scores(theta, block)

    scores = jax.vmap(at)(labels)
    return scores if loss.structure.smooth else jnp.where(jnp.isfinite(scores), scores, 0.0)


def _components(y: PyTree) -> jax.Array:
    parts = [leaf.reshape(len(leaf), -1).T.astype(jnp.float64) for leaf in jax.tree.leaves(y)]
    return jnp.concatenate(parts)


def _sort_key(table: jax.Array) -> jax.Array:
    """A number that tells different labels apart, so that no choice depends on the row order."""
    return jnp.exp(-jnp.arange(len(table)) / len(table)) @ table
