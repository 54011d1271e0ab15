"""Look for a shift: do the labeled rows differ from the pool in the mean of any term?

The terms are each column, its square, its bins, and the products of two columns.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.linalg import inverse_root, where_positive
from jaxstrat._numerics.sums import gram, look_up, sum_by, take
from jaxstrat.weighting._features import Scales, as_table

# The chance that a fair sample fails each of the four kinds of test, were they exactly normal.
_FALSE_ALARM = 0.005
# This many columns are tested in pairs and all together. Any others are tested alone.
_MOST_TOGETHER = 128
# No simple fractions, so that rounding never decides a bin.
_EDGES = np.array([-1.501, -0.751, 0.001, 0.751, 1.501])
# Added to the correlations in the joint test, which columns that are collinear would break.
_RIDGE = 0.1
# A term that is this many standard errors off may be a shift that is too slight to be seen.
_SUSPECT = 1.5
# Predictions are too bold if the test of their spread, squared, is this many times any mean's.
_BOLDER = 2.5
# A column's one value among the labels is also the pool's if they agree to single precision.
_SAME = 1e-6
# Rows whose keys are this near are the same. However many have labels, this share counts as not.
_SAME_KEY, _LEAST_UNLABELED = 1e-11, 0.02


class Sides(NamedTuple):
    """What is known of every row, with the labeled rows as a table of shape (columns, n)."""

    table: Array
    base: Array  # Σ count · base = 1
    count: Array
    groups: Array | None  # numbered below the number of rows, as are the pool's
    pool: Rows
    pool_mass: Array
    pool_groups: Array | None
    pool_noise: Array  # a mean's variance over a row's, which is 0 for an exact target
    scales: Scales
    inside: Array = False  # whether the labeled rows are in the pool

    def noise(self, own: Array, pool: Array = 1.0) -> Array:
        """The variance of a labeled mean less the pool's, from the first one's and a row's."""
        shared = self.pool_noise / (self.base**2 @ self.count)
        return xp.where(
            self.inside,
            own * xp.maximum(1 - shared, _LEAST_UNLABELED),
            own + pool * self.pool_noise,
        )

    def standard(self, table: Array) -> Array:
        """The columns on one scale. One that never varies among the labels gives a sign."""
        low, high = self.scales.low, self.scales.high
        elsewhere = xp.sign(table - low) * (abs(table - low) > _SAME * abs(low))
        return xp.where(high > low, self.scales.tame(table), elsewhere)


class Findings(NamedTuple):
    """The terms' differences are in standard errors, and squared."""

    seen: Array
    slopes: Array  # by column
    curves: Array  # by column, that of its square or of its worst bin
    products: Array  # of the columns in `pairs`
    evidence: Array  # by column, that of its worst term
    difference: (
        Array  # by column, in the pool's standard deviations, or 0 if its shape differs more
    )
    design_effect: Array  # by column: how many times its groups multiply the variance of a mean
    # The change in the rows' masses that would balance the worst term, as far as that is suspect.
    doubt: Array


def pairs(columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Squares are among them."""
    return np.triu_indices(min(columns, _MOST_TOGETHER))


def search(sides: Sides, predictions: int) -> Findings:
    """The first so many columns are `predictions`.

    If they differ mostly by being bolder among the labels, they may well have been trained on
    those. That is no shift, and is left to the test of balance to flag.
    """
    z, count, base = sides.standard(sides.table), sides.count, sides.base
    d, m, mass, omega = len(z), min(len(z), _MOST_TOGETHER), base * count, base**2 * count
    first, second = pairs(d)

    def on_pool(block: PyTree, q: Array) -> Array:
        return _sums(sides.standard(as_table(block)), q)

    (mean, square), own = sides.pool.sum(on_pool, sides.pool_mass), _sums(z, mass)
    spread, gap = xp.maximum(square - mean**2, 0.0) + tolerances.SUM, own[0] - mean
    # A sample can miss the rows that make its own estimate of the variance large.
    weighted = _sums(z, omega)
    shown = weighted[1] - 2 * mean * weighted[0] + mean**2 * omega.sum()
    variance, effect = xp.maximum(shown, spread * omega.sum()), xp.ones(d)
    squares, ends = gap**2 / sides.noise(variance, spread), (d, d + len(first))
    if sides.groups is not None or sides.pool_groups is not None:
        effect, dof = _design_effects(z, sides)
        of_pairs = xp.maximum(effect[first], effect[second])
        squares = squares / xp.concatenate([effect, of_pairs, xp.tile(effect, len(_EDGES) + 2)])
        squares = (dof - 0.5) * xp.log1p(squares / dof)  # from Student's t to a normal
    slopes, products, curves = xp.split(squares, ends)

    place = np.zeros((m, m), int)
    place[first, second] = place[second, first] = d + np.arange(len(first))
    deviation = xp.sqrt(spread[:m])
    correlation = (
        (take(mean, place) - xp.outer(mean[:m], mean[:m])) / deviation / deviation[:, None]
    )
    signed = xp.sign(gap[:m]) * xp.sqrt(slopes[:m])
    seen = _differ_together(signed, correlation, _RIDGE + m * sides.pool_noise)
    for kind in slopes, products, curves:
        seen = seen | (kind.max() > NormalDist().inv_cdf(_FALSE_ALARM / 2 / len(kind)) ** 2)

    if predictions:
        bolder = (curves * (gap[ends[1] :] > 0))[:predictions].max()
        seen = seen & (bolder < _BOLDER * xp.maximum(slopes.max(), 4.0))

    worst = xp.concatenate([slopes, products / 2]).argmax()
    factors = np.c_[[np.zeros(d, int), 1 + np.arange(d)], [1 + first, 1 + second]].T
    term = look_up(xp.concatenate([xp.ones_like(z[:1]), z]), xp.asarray(factors)[worst]).prod(0)
    term = term - term @ mass
    suspect = (xp.sqrt(squares[worst] / xp.where(worst < d, 1, 2)) - _SUSPECT).clip(0, 0.5) * 2
    doubt = -suspect * gap[worst] / xp.maximum(term**2 @ mass, spread[worst] / 2) * mass * term
    curves = curves.reshape(-1, d).max(0)
    evidence = xp.maximum(slopes, curves)
    evidence = xp.maximum(evidence, xp.pad(take(squares, place).max(0) / 2, (0, d - m)))
    difference = gap[:d] / xp.sqrt(spread[:d]) * (3 * slopes > evidence)
    return Findings(seen, slopes, curves, products, evidence, difference, effect, doubt)


def _sums(z: Array, mass: Array) -> Array:
    """Of the terms and of their squares: first the columns, then the products, then the curves."""
    m, z2 = min(len(z), _MOST_TOGETHER), z * z
    flat = np.ravel_multi_index(pairs(m), (m, m))
    above = [
        mass.sum() + xp.zeros(len(z)),
        *((z > edge) @ mass for edge in _EDGES),
        xp.zeros(len(z)),
    ]
    bins, squares = -xp.diff(xp.stack(above), axis=0).ravel(), z2 @ mass
    products = [take(gram(a[:m], mass).ravel(), flat) for a in (z, z2)]
    terms = [z @ mass, products[0], squares, bins, squares, products[1], z2**2 @ mass, bins]
    return xp.concatenate(terms).reshape(2, -1)


def is_inside(sides: Sides) -> Array:
    """Whether the labeled rows were picked from the pool, as three of them show."""
    keys = sides.scales.keys(sides.table, 0)
    middle = keys[abs(keys - keys @ (sides.base * sides.count)).argmin()]
    probes = xp.stack([keys.min(), middle, keys.max()])[:, None]

    def matches(block: PyTree, q: Array) -> Array:
        return (abs(sides.scales.keys(as_table(block), 0) - probes) < _SAME_KEY) @ q

    fewer = sides.base**2 @ sides.count > sides.pool_noise * (1 - _SAME)
    return fewer & (sides.pool.sum(matches, sides.pool_mass) > 0).all()


def _design_effects(z: Array, sides: Sides) -> tuple[Array, Array]:
    """By column, on the difference of the two sides. Also the degrees of freedom."""
    own = sides.base**2 @ sides.count
    effect, dof = _design_effect(z, sides.base, sides.count, sides.groups)
    if sides.pool_groups is None:
        return sides.noise(own * effect) / sides.noise(own), dof
    z = sides.pool.map(lambda block: sides.standard(as_table(block))[:_MOST_TOGETHER])
    of_pool, pool_dof = _design_effect(z, sides.pool_mass, xp.ones(z.shape[1]), sides.pool_groups)
    of_pool = xp.concatenate([of_pool, xp.full(len(effect) - len(z), of_pool.mean())])
    return sides.noise(own * effect, of_pool) / sides.noise(own), xp.minimum(dof, pool_dof)


def _design_effect(z: Array, w: Array, count: Array, groups: Array | None) -> tuple[Array, Array]:
    """Of one side: for each column, the greater of its own and its square's."""
    n, mass = len(count), w * count
    if groups is None:
        return xp.ones(len(z)), count.sum()
    sizes, both = sum_by(groups, mass, n), xp.concatenate([z, z * z])
    dof, effects = xp.maximum((sizes > 0).sum() - 1.0, 1.0), (both - (both @ mass)[:, None]) * w
    between = (sum_by(groups, (effects * count).T, n) ** 2).sum(0) * (1 + 1 / dof)
    within = effects**2 @ count
    # A column that doesn't vary here may well be one that is the same within a group.
    varies = within > tolerances.SUM * (w @ mass)
    effect = xp.where(varies, between / where_positive(within), sizes @ sizes / (w @ mass))
    return xp.maximum(effect.reshape(2, -1).max(0), 1.0), dof


def _differ_together(z: Array, correlation: Array, ridge: Array) -> Array:
    """Hotelling's test, against the χ² with its mean and variance, after Wilson and Hilferty."""
    root = inverse_root(correlation + ridge * xp.eye(len(z)))
    kept = root @ correlation @ root.T
    mean = where_positive(xp.trace(kept))
    v = 2 * (kept**2).sum() / (3 * mean) ** 2
    limit = mean * (1 - v - NormalDist().inv_cdf(_FALSE_ALARM) * xp.sqrt(v)) ** 3
    return ((root @ z) ** 2).sum() > limit
