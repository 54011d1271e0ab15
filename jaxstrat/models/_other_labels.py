"""Labels to try in place of a row's own, picked from the data so that any model can take them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.types import PyTree
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.sums import sum_by
from jaxstrat.models._objective import Block, Loss

_MOST_COMPONENTS = 16


class Others(NamedTuple):
    """Some labels, and how far each is to be taken as a label that any row might have had."""

    labels: PyTree
    share: jax.Array


def other_labels(classes: int | None, y: PyTree, mass: jax.Array) -> Others | None:
    """Every class if they are known. If not, a label at each end of each component of `y`.

    An end's share is that of the labels at either end: 1 for a binary label, and nearly 0 for a
    continuous one, whose extremes are no evidence of more like them.
    """
    if classes is not None:
        return Others(jnp.arange(classes), jnp.ones(classes))
    if not jax.tree.leaves(y):
        return None
    y, mass = lax.stop_gradient((y, mass))
    table = _components(y)
    ends = jnp.stack([table[:_MOST_COMPONENTS].min(1), table[:_MOST_COMPONENTS].max(1)])
    at_end = table[:_MOST_COMPONENTS] == ends[..., None]
    share = jnp.tile((at_end[0] | at_end[1]) @ mass, 2)
    if len(table) == 1:
        return Others(
            jax.tree.map(lambda a: ends.reshape(2, *a.shape[1:]).astype(a.dtype), y), share
        )
    picked = jnp.argmax(jnp.where(at_end, _sort_key(table), -jnp.inf), axis=-1).ravel()
    return Others(jax.tree.map(lambda a: a[picked], y), share)


def label_key(y: PyTree, n: int) -> jax.Array:
    """A number for each row that is equal where the labels are. Without labels, none are equal."""
    return _sort_key(_components(y)) if jax.tree.leaves(y) else jnp.arange(n)


def two_labels(y: PyTree) -> PyTree:
    """Two labels, which differ unless all are the same."""
    key = _sort_key(_components(lax.stop_gradient(y)))
    return jax.tree.map(lambda a: a[jnp.stack([key.argmin(), key.argmax()])], y)


def commonest_labels(y: jax.Array, mass: jax.Array, losses: jax.Array) -> jax.Array:
    """The two whole-number labels of most mass, whatever their numbers. A tie goes by the loss."""
    labels, kind = jnp.unique(y.ravel(), return_inverse=True, size=len(y))
    share, loss = (sum_by(kind, lax.stop_gradient(a), len(y)) for a in (mass, mass * losses))
    left = share > 0

    def take(left: jax.Array) -> jax.Array:
        tied = left & (share >= jnp.where(left, share, 0.0).max() - tolerances.SHARE)
        return jnp.where(tied, loss, -jnp.inf).argmax()

    first = take(left)
    return labels[jnp.stack([first, take(left.at[first].set(False))])].reshape(2, *y.shape[1:])


def at_labels(f: Callable[[Block], PyTree], x: PyTree, labels: PyTree, rows: int) -> PyTree:
    """f of a block if every row had each of the labels, on a new first axis.

    Where a row can't take a label, so that f isn't finite, the result is 0.
    """

    def at(label: PyTree) -> PyTree:
        return f((x, jax.tree.map(lambda a: jnp.repeat(a[..., None], rows, -1), label)))

    return jax.tree.map(lambda a: jnp.where(jnp.isfinite(a), a, 0.0), jax.vmap(at)(labels))


def scores_at(loss: Loss, theta: jax.Array, x: PyTree, labels: PyTree, rows: int) -> jax.Array:
    """The scores at each of the labels, of shape (labels, p, rows)."""
    return at_labels(lambda block: loss.scores(theta, block), x, labels, rows)


def _components(y: PyTree) -> jax.Array:
    parts = [leaf.reshape(len(leaf), -1).T.astype(jnp.float64) for leaf in jax.tree.leaves(y)]
    return jnp.concatenate(parts)


def _sort_key(table: jax.Array) -> jax.Array:
    """A number that tells different labels apart, so that no choice depends on the row order."""
    return jnp.exp(-jnp.arange(len(table)) / len(table)) @ table
