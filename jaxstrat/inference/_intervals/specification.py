"""White's (1982) test of a likelihood: if it is right, m = ggᵀ − ∇²ℓ has a mean of 0, so I = J.

The usual form inverts the covariance of m, and rejects a right model far too often. This one takes
the squared length of the mean where J is the identity, and refers it to a weighted sum of χ².
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.arrays import flatten, returned, to_host
from jaxstrat._numerics.backend import arithmetic, xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.control import vmap
from jaxstrat._numerics.linalg import generalized_inverse, where_positive, whiten
from jaxstrat._numerics.sums import gram, sum_by
from jaxstrat.inference._intervals.student import f_tail
from jaxstrat.inference._intervals.wald import WaldTest
from jaxstrat.models._loss import RowLoss
from jaxstrat.models._model import Structure
from jaxstrat.models._other_labels import other_labels

# With more parameters than this, I and J are compared in so many random directions.
_DIRECTIONS = 12
# The chances of a row's labels add up to 1, and its loss is the fit's, to this share.
_SAME = 1e-6
_MOST_LEVERAGE = 0.9


class FittedRows(NamedTuple):
    """They may be padded."""

    function: Callable[..., Any]
    structure: Structure
    x: PyTree
    y: PyTree
    count: Array
    groups: Array | None


def information_test(given: FittedRows, params: PyTree, weights: Array, risk: Array) -> WaldTest:
    theta, structure, count = flatten(params), given.structure, given.count
    if structure.squared and len(theta) == 1:
        raise InputError("A lone mean can't be wrong, so there is nothing to test.")
    with arithmetic():
        loss, p = RowLoss(given.function, structure, params), len(theta)
        rows = Rows(jax.tree.map(to_host, (given.x, given.y)), p * min(p, _DIRECTIONS))
        w = xp.pad(weights, (0, len(count) - len(weights)))
        mass, values = w * count, rows.map(lambda block: loss.values(theta, block))
        if not tracing() and abs(values @ mass - risk) > _SAME * abs(values) @ abs(mass):
            raise InputError("The model or its rows have changed since the fit. Fit it again.")
        J = rows.sum(lambda block, m: loss.derivatives(theta, block, m).J, mass)
        mix = np.eye(p)
        if p > _DIRECTIONS:
            mix = np.linalg.qr(np.random.default_rng(0).normal(size=(p, _DIRECTIONS)))[0]
        root = whiten(J)
        basis, (j, k) = root @ mix, np.triu_indices(mix.shape[1])
        twice = np.where(j == k, 1.0, 2**0.5)[:, None]

        def parts(block: Block) -> tuple[Array, Array, Array]:
            """Each row's score, and the distinct entries of its ggᵀ and of its ∇²ℓ."""
            here = loss.at(theta, block, 2)
            g = here.scores()
            h = vmap(lambda v: basis.T @ here.hessian_times(v[:, None] + 0 * g))(basis.T)
            u = basis.T @ g
            return root.T @ g, twice * u[j] * u[k], twice * h[j, k]

        g, outer, h = rows.map(parts)
        if structure.squared:  # the noise has no parameter, so only its being constant is tested
            m = (values / (values @ mass) - 1) * (h - (h @ mass)[:, None])
            return returned(_against_noise(m @ mass, _seen(m, w, count, given.groups)))

        # Fitting θ takes from m its regression on the scores.
        both = xp.concatenate([outer - h, g])
        expected, known = _by_the_model(loss, theta, rows, parts, mass, w)
        moments = xp.where(known, expected[0], gram(both, mass))
        inverse = generalized_inverse(moments[-p:, -p:])
        less = xp.concatenate([xp.eye(len(j)), -moments[:-p, -p:] @ inverse], 1)
        m, implied = less @ both, less @ expected[1] @ less.T
        # A regression on the rows themselves leaves too little of those with large scores.
        leverage = ~known * w * (g * (inverse @ g)).sum(0)
        seen = _seen(m / xp.sqrt(1 - leverage.clip(0, _MOST_LEVERAGE)), w, count, given.groups)
        # Weights and groups can add to what the model implies. Without them, what is added comes
        # from rows that the model finds unlikely, and is partly evidence against it.
        is_even = w.max() * count.sum() < 1 + _SAME
        more = xp.maximum(xp.trace(seen) / where_positive(xp.trace(implied)), 1.0)
        more = more if given.groups is not None else xp.where(is_even, xp.sqrt(more), more)
        return returned(_against_noise(m @ mass, xp.where(known, more * implied, seen)))


def _by_the_model(
    loss: RowLoss, theta: Array, rows: Rows, parts: Callable[..., Any], mass: Array, w: Array
) -> tuple[Array, Array]:
    """The products of m and g as the model expects them, under w and under w², if it lists them.

    It does for Poisson counts, and if the chances of the classes, or of the labels' two ends, add
    up to 1.
    """
    others = other_labels(loss.structure.classes, rows.data[1], mass)
    if others is None:
        raise InputError("This test needs labels, but `y` is None.")

    def of_block(block: Block, mass: Array, w: Array) -> tuple[Array, Array]:
        def at(labels: PyTree, chance: Array) -> Array:
            g, outer, h = parts((block[0], labels))
            both = xp.concatenate([outer - h, g])
            return xp.stack([gram(both, chance * mass), gram(both, chance * mass * w)])

        if loss.structure.poisson:
            labels, chances = _like_poisson(loss.values(theta, (block[0], 0 * block[1])))
        else:
            labels = jax.tree.map(lambda a: xp.repeat(a[..., None], len(w), -1), others.labels)
            chances = vmap(lambda each: xp.exp(-loss.values(theta, (block[0], each))))(labels)
        return vmap(at)(labels, chances).sum(0), abs(chances.sum(0) - 1) @ abs(mass)

    expected, lacking = rows.sum(of_block, mass, w)
    listed = loss.structure.poisson | (others.share.min() > 1 - tolerances.SHARE)
    return xp.nan_to_num(expected), (lacking < _SAME) & listed


def _like_poisson(mean: Array) -> tuple[Array, Array]:
    """Three labels for each row, with chances that give Poisson's moments up to the fifth.

    They are Gauss's quadrature, from the recurrence of Charlier's polynomials.
    """
    mean, steps = mean[:, None, None], np.diag([1, 2**0.5], 1)
    recurrence = mean * np.eye(3) + np.diag([0, 1, 2]) + xp.sqrt(mean) * (steps + steps.T)
    labels, vectors = xp.linalg.eigh(recurrence)
    return labels.T, vectors[:, 0].T ** 2


def _seen(m: Array, w: Array, count: Array, groups: Array | None) -> Array:
    """The covariance of the mean of m, were that mean 0."""
    if groups is None:
        return gram(m, w * w * count)
    totals = sum_by(xp.searchsorted(xp.sort(groups), groups), (m * w * count).T, len(w))
    return totals.T @ totals


def _against_noise(mean: Array, cov: Array) -> WaldTest:
    """By the χ² that has the same three moments (Imhof, 1961)."""
    first, second, third = xp.trace(cov), (cov * cov).sum(), (cov @ cov * cov).sum()
    df = second**3 / third**2
    statistic = xp.maximum(df + (mean @ mean - first) * xp.sqrt(df / second), 0.0)
    return WaldTest(statistic, df, f_tail(statistic / df, df, None))
