"""Look for a shift: do the labeled rows differ from the pool in the mean of any term?

The terms are each column, its square, six bins of it, and the products of two columns, all clipped
to ±3 robust standard deviations. Each gets the z of the test of balance, over the root of any
groups' design effect. If three labeled rows are found in the pool, the variance is that of rows
picked from it. The columns, the curves and the products are each tested at 0.5% by Bonferroni's
rule, and the columns together by Hotelling's test.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import inverse_root, where_positive
from jaxstrat._numerics.sums import gram, look_up, take
from jaxstrat.weighting._features import as_table
from jaxstrat.weighting._shift.sides import Sides, design_effects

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
# Predictions are too bold if the squared test of their spread is this many times that of any
# column's mean or spread, and of what chance gives.
_BOLDER, _BY_CHANCE = 2.5, 4.0


class Findings(NamedTuple):
    """The terms' differences are in standard errors, and squared."""

    seen: Array
    slopes: Array  # by column
    curves: Array  # by column, that of its square or of its worst bin
    products: Array  # of the columns in `pairs`
    evidence: Array  # by column, that of its worst term
    difference: Array  # by column, as in `ShiftReport`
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
        effect, dof = design_effects(z, sides)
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
        others = xp.concatenate([slopes, curves[predictions:d]]).max()
        seen = seen & (bolder < _BOLDER * xp.maximum(others, _BY_CHANCE))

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


def _differ_together(z: Array, correlation: Array, ridge: Array) -> Array:
    """Hotelling's test, against the χ² with its mean and variance, after Wilson and Hilferty."""
    root = inverse_root(correlation + ridge * xp.eye(len(z)))
    kept = root @ correlation @ root.T
    mean = where_positive(xp.trace(kept))
    v = 2 * (kept**2).sum() / (3 * mean) ** 2
    limit = mean * (1 - v - NormalDist().inv_cdf(_FALSE_ALARM) * xp.sqrt(v)) ** 3
    return ((root @ z) ** 2).sum() > limit
