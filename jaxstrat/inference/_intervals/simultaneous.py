"""The quantile c of max |Tⱼ|, at which k intervals hold all at once.

Write T = r·Lu, where LLᵀ is the correlation, u is a uniform direction in d dimensions, and r²/d has
the F distribution. With G(t) = P(r > t), and the cosines |Lⱼu|,

    P(max |Tⱼ| > c) = κ(c) · P(|T₁| > c),      κ(c) = E G(c / maxⱼ |Lⱼu|) / E meanⱼ G(c / |Lⱼu|).

κ runs from 1 for copies of one estimate to nearly k for independent ones. The means are taken over
fixed Sobol points, which lean towards the rows of L, where the tail's mass lies.
"""

from functools import lru_cache

import numpy as np
from jax.tree_util import Partial

from jaxstrat._base.types import Array
from jaxstrat._jax.tracing import float64
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.arrays import namespace
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import fori_loop, scan
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import sum_by
from jaxstrat.inference._intervals.batches import for_each_fit
from jaxstrat.inference._intervals.spread import read_level
from jaxstrat.inference._intervals.student import f_tail, two_sided_quantile

_BLOCKS, _BLOCK = 32, 256  # of directions
# A direction is that of a normal vector, stretched by this factor along one row of L.
_STRETCH = 3.0
# The cosines are counted on this many nodes, up to this many of their standard deviations.
_NODES, _MOST_DEVIATIONS = 128, 12.0
# κ is found at this many values of c, from the quantile of one interval to Bonferroni's.
_TRIALS = 17


def simultaneous_quantile(level: float, rows: Array, cov: Array, dof: Array | None) -> Array:
    """For the estimates `rows @ θ`, or with None for θ itself, whose covariance is `cov`.

    An estimate that has no variance, or whose row is 0, takes no part.
    """
    rows = np.broadcast_to(np.eye(cov.shape[-1]), cov.shape) if rows is None else rows
    level, (*batch, k, p) = read_level(level), rows.shape
    with float64():
        least = two_sided_quantile(level, dof)
        if k == 1:
            return least
        most = two_sided_quantile(1 - (1 - level) / k, dof)
        bounds = (namespace(bound).broadcast_to(bound, batch) for bound in (least, most))
        of_one = Partial(_quantile, 1 - level, _points(min(k, p)))
        return for_each_fit(of_one, batch, rows, cov, dof, *bounds)


@lru_cache(4)
def _points(dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """In blocks: a uniform number that picks the row to lean towards, and a normal vector."""
    from scipy.special import ndtri
    from scipy.stats.qmc import Sobol

    points = Sobol(dimensions + 1, seed=0, bits=53).random(_BLOCKS * _BLOCK)
    points = points.reshape(_BLOCKS, _BLOCK, -1)
    return points[..., 0], ndtri(points[..., 1:])


def _quantile(
    alpha: Array, points: Array, rows: Array, cov: Array, dof: Array, least: Array, most: Array
) -> Array:
    L, varies = _correlation_root(rows, xp.nan_to_num(cov))
    d = L.shape[1]
    nodes = xp.linspace(0, min(1, _MOST_DEVIATIONS / d**0.5), _NODES)
    largest, each = _cosines(L, varies, points, nodes[1])
    c = least * (most / least) ** xp.linspace(0, 1, _TRIALS)
    beyond = f_tail((c[:, None] / nodes[1:]) ** 2 / d, d, dof)
    kappa = (beyond @ largest[1:] / where_positive(beyond @ each[1:])).clip(1, len(L))
    log_tail = xp.log(kappa * f_tail(c**2, 1, dof))
    return xp.exp(xp.interp(-xp.log(alpha), -log_tail, xp.log(c)))


def _correlation_root(rows: Array, cov: Array) -> tuple[Array, Array]:
    """L, by Cholesky's method with pivots, which takes a singular matrix and never forms it."""
    variance = (rows @ cov * rows).sum(1)
    varies = variance > 0
    rows = rows * (varies / xp.sqrt(where_positive(variance)))[:, None]
    spread, d = rows @ cov, min(rows.shape)

    def add_column(j: Array, L: Array) -> Array:
        left = varies - (L**2).sum(1)
        pivot = left.argmax()
        scale = 1 / xp.sqrt(xp.where(left[pivot] > tolerances.REDUNDANT, left[pivot], xp.inf))
        column = (spread @ rows[pivot] - L @ L[pivot]) * scale
        return xp.where(xp.arange(d) == j, column[:, None], L)

    L = fori_loop(d, add_column, xp.zeros((len(rows), d)))
    return L / where_positive(xp.linalg.norm(L, axis=1, keepdims=True)), varies


def _cosines(L: Array, varies: Array, points: Array, gap: Array) -> Array:
    """The distributions of the largest cosine and of any one, as masses on the nodes."""
    k, d = xp.maximum(varies.sum(), 1), L.shape[1]

    def counted(cosines: Array, mass: Array) -> Array:
        place = xp.fmin(cosines / gap, _NODES - 1)
        below = xp.minimum(place.astype(int), _NODES - 2)
        upper = mass * (place - below)
        lower, upper, below = (mass - upper).ravel(), upper.ravel(), below.ravel()
        return sum_by(below, lower, _NODES) + sum_by(below + 1, upper, _NODES)

    def add_block(masses: Array, block: tuple[Array, ...]) -> tuple[Array, None]:
        pick, z = block
        leader = L[(xp.cumsum(varies) > pick[:, None] * k).argmax(1)]
        z = z + (_STRETCH - 1) * (z * leader).sum(1, keepdims=True) * leader
        cosines = xp.abs(z @ L.T) / xp.linalg.norm(z, axis=1, keepdims=True)
        # Up to a constant, the density of these directions over that of uniform ones.
        density = (1 - (1 - _STRETCH**-2) * cosines**2) ** (-d / 2) @ varies
        weight = 1 / where_positive(density)
        found = counted(cosines.max(1), weight), counted(cosines, weight[:, None] * varies / k)
        return masses + xp.stack(found), None

    return scan(add_block, xp.zeros((2, _NODES)), points)[0]
