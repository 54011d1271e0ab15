"""Labels to try in place of a row's own, picked from the data so that any model can take them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.control import vmap
from jaxstrat._numerics.sums import sum_by
from jaxstrat.models._loss import Loss

_MOST_COMPONENTS = 16


class Others(NamedTuple):
    """Some labels, and how far each is to be taken as a label that any row might have had."""

    labels: PyTree
    share: Array


def other_labels(classes: int | None, y: PyTree, mass: Array) -> Others | None:
    """Every class if they are known. If not, a label at each end of each component of `y`.

    An end's share is that of the labels at either end: 1 for a binary label, and nearly 0 for a
    continuous one, whose extremes are no evidence of more like them.
    """
    if classes is not None:
        return Others(xp.arange(classes), xp.ones(classes))
    if not jax.tree.leaves(y):
        return None
    y, mass = stop_gradient((y, mass))
    table = _components(y)
    ends = xp.stack([table[:_MOST_COMPONENTS].min(1), table[:_MOST_COMPONENTS].max(1)])
    at_end = table[:_MOST_COMPONENTS] == ends[..., None]
    share = xp.tile((at_end[0] | at_end[1]) @ mass, 2)
    if len(table) == 1:
        return Others(
            jax.tree.map(lambda a: ends.reshape(2, *a.shape[1:]).astype(a.dtype), y), share
        )
    picked = xp.argmax(xp.where(at_end, _sort_key(table), -np.inf), axis=-1).ravel()
    return Others(jax.tree.map(lambda a: a[picked], y), share)


def label_key(y: PyTree, n: int) -> Array:
    """A number for each row that is equal where the labels are. Without labels, none are equal."""
    return _sort_key(_components(y)) if jax.tree.leaves(y) else xp.arange(n)


def two_labels(y: PyTree) -> PyTree:
    """Two labels, which differ unless all are the same."""
    key = _sort_key(_components(stop_gradient(y)))
    return jax.tree.map(lambda a: a[xp.stack([key.argmin(), key.argmax()])], y)


def commonest_labels(y: Array, mass: Array, losses: Array) -> Array:
    """The two whole-number labels of most mass, whatever their numbers. A tie goes by the loss."""
    labels = xp.sort(y.ravel())
    kind = xp.searchsorted(labels, y.ravel())  # where a label first comes in that order
    share, loss = (sum_by(kind, stop_gradient(a), len(y)) for a in (mass, mass * losses))
    left = share > 0

    def take(left: Array) -> Array:
        tied = left & (share >= xp.where(left, share, 0.0).max() - tolerances.SHARE)
        return xp.where(tied, loss, -np.inf).argmax()

    first = take(left)
    return labels[xp.stack([first, take(left & (xp.arange(len(y)) != first))])].reshape(
        2, *y.shape[1:]
    )


def at_labels(f: Callable[[Block], PyTree], x: PyTree, labels: PyTree, rows: int) -> PyTree:
    """f of a block if every row had each of the labels, on a new first axis.

    Where a row can't take a label, so that f isn't finite, the result is 0.
    """

    def at(label: PyTree) -> PyTree:
        return f((x, jax.tree.map(lambda a: xp.repeat(a[..., None], rows, -1), label)))

    return jax.tree.map(lambda a: xp.where(xp.isfinite(a), a, 0.0), vmap(at)(labels))


def scores_at(loss: Loss, theta: Array, x: PyTree, labels: PyTree, rows: int) -> Array:
    """The scores at each of the labels, of shape (labels, p, rows)."""
    return at_labels(lambda block: loss.scores(theta, block), x, labels, rows)


def _components(y: PyTree) -> Array:
    parts = [leaf.reshape(len(leaf), -1).T.astype(np.float64) for leaf in jax.tree.leaves(y)]
    return xp.concatenate(parts)


def _sort_key(table: Array) -> Array:
    """A number that tells different labels apart, so that no choice depends on the row order."""
    return xp.exp(-xp.arange(len(table)) / len(table)) @ table
