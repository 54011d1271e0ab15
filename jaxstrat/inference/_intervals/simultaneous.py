"""The quantile c of max |Tⱼ|, at which k intervals hold all at once.

Write T = r·Lu, where LLᵀ is the correlation, u is a uniform direction in d dimensions, and r²/d has
the F distribution. With G(t) = P(r > t), and the cosines |Lⱼu|,

    P(max |Tⱼ| > c) = κ(c) · P(|T₁| > c),      κ(c) = E G(c / maxⱼ |Lⱼu|) / E meanⱼ G(c / |Lⱼu|).

κ runs from 1 for copies of one estimate to nearly k for independent ones. The means are taken over
fixed Sobol points, which lean towards the rows of L, where the tail's mass lies.
"""

from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxstrat._base.types import Array
from jaxstrat._jax.tracing import float64
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.arrays import over_batch, returned
from jaxstrat._numerics.linalg import where_positive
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
        bounds = (jnp.broadcast_to(bound, batch) for bound in (least, most))
        of_one = partial(_quantile, 1 - level, _points(min(k, p)))
        return returned(over_batch(of_one, batch)(rows, cov, dof, *bounds))


@lru_cache(4)
def _points(dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """In blocks: a uniform number that picks the row to lean towards, and a normal vector."""
    from scipy.special import ndtri
    from scipy.stats.qmc import Sobol

    points = Sobol(dimensions + 1, seed=0, bits=53).random(_BLOCKS * _BLOCK)
    points = points.reshape(_BLOCKS, _BLOCK, -1)
    return points[..., 0], ndtri(points[..., 1:])


@jax.jit
def _quantile(
    alpha: Array, points: Array, rows: Array, cov: Array, dof: Array, least: Array, most: Array
) -> jax.Array:
    L, varies = _correlation_root(rows, jnp.nan_to_num(cov))
    d = L.shape[1]
    nodes = jnp.linspace(0, min(1, _MOST_DEVIATIONS / d**0.5), _NODES)
    largest, each = _cosines(L, varies, points, nodes[1])
    c = least * (most / least) ** jnp.linspace(0, 1, _TRIALS)
    beyond = f_tail((c[:, None] / nodes[1:]) ** 2 / d, d, dof)
    kappa = (beyond @ largest[1:] / where_positive(beyond @ each[1:])).clip(1, len(L))
    log_tail = jnp.log(kappa * f_tail(c**2, 1, dof))
    return jnp.exp(jnp.interp(-jnp.log(alpha), -log_tail, jnp.log(c)))


def _correlation_root(rows: jax.Array, cov: jax.Array) -> tuple[jax.Array, jax.Array]:
    """L, by Cholesky's method with pivots, which takes a singular matrix and never forms it."""
    variance = (rows @ cov * rows).sum(1)
    varies = variance > 0
    rows *= (varies / jnp.sqrt(where_positive(variance)))[:, None]
    spread = rows @ cov

    def add_column(j: jax.Array, L: jax.Array) -> jax.Array:
        left = varies - (L**2).sum(1)
        pivot = left.argmax()
        scale = lax.rsqrt(jnp.where(left[pivot] > tolerances.REDUNDANT, left[pivot], jnp.inf))
        return L.at[:, j].set((spread @ rows[pivot] - L @ L[pivot]) * scale)

    d = min(rows.shape)
    L = lax.fori_loop(0, d, add_column, jnp.zeros((len(rows), d)))
    return L / where_positive(jnp.linalg.norm(L, axis=1, keepdims=True)), varies


def _cosines(L: jax.Array, varies: jax.Array, points: Array, gap: jax.Array) -> jax.Array:
    """The distributions of the largest cosine and of any one, as masses on the nodes."""
    k, d = jnp.maximum(varies.sum(), 1), L.shape[1]

    def counted(cosines: jax.Array, mass: jax.Array) -> jax.Array:
        place = jnp.minimum(cosines / gap, _NODES - 1)
        below = jnp.minimum(place.astype(int), _NODES - 2)
        upper = mass * (place - below)
        return jnp.zeros(_NODES).at[below].add(mass - upper).at[below + 1].add(upper)

    def add_block(masses: jax.Array, block: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        pick, z = block
        leader = L[(jnp.cumsum(varies) > pick[:, None] * k).argmax(1)]
        z += (_STRETCH - 1) * (z * leader).sum(1, keepdims=True) * leader
        cosines = jnp.abs(z @ L.T) / jnp.linalg.norm(z, axis=1, keepdims=True)
        # Up to a constant, the density of these directions over that of uniform ones.
        density = (1 - (1 - _STRETCH**-2) * cosines**2) ** (-d / 2) @ varies
        weight = 1 / where_positive(density)
        found = counted(cosines.max(1), weight), counted(cosines, weight[:, None] * varies / k)
        return masses + jnp.stack(found), None

    return lax.scan(add_block, jnp.zeros((2, _NODES)), points)[0]
