"""Estimate the ratio of the target's density to the labeled rows', as w ∝ base · exp(βᵀb).

β minimizes log Σ base · exp(βᵀ(b − b̄)), where b̄ is the pool's mean of the terms b, so that the
weights nearly balance them. Each block of terms has a normal prior, whose variance is found as in
the default learner, and a block whose imbalance could be chance falls away.

The blocks are the 200 most unbalanced columns, broken lines in the top six, and the top ten
products, whose factors level off at 1.5. One that was the best of k pays 0.3 log k degrees of
freedom.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jaxstrat._base.types import Array, Carry
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.control import scan
from jaxstrat._numerics.linalg import inverse_root, where_positive
from jaxstrat._numerics.sums import gram, look_up
from jaxstrat.weighting._features import as_table
from jaxstrat.weighting._shift.search import Findings, pairs
from jaxstrat.weighting._shift.sides import Sides

# How many columns get a slope, how many of those get a broken line too, and how many products.
_SLOPES, _CURVES, _PRODUCTS = 200, 6, 10
# The broken lines' knots, as shares of the labeled rows.
_KNOTS = np.vectorize(NormalDist().cdf)(np.linspace(-2.35, 2.35, 8))
_ROUNDS = 16
# Of two terms whose tests differ by less than this share, the earlier comes first.
_TIE = 1e-7
# A block that is the best of k pays this many times log k degrees of freedom.
_PRICE = 0.3
# A step changes no weight by more than this power of e.
_LONGEST_STEP = 2.0
# The prior variance of each coefficient at the start, and at most.
_FIRST_PRIOR, _MOST_PRIOR = 0.05, 2.0
# However slight the evidence, a prior variance is this many times that of a mean of the rows.
_LEAST_PRIOR = 0.5
# A product's factors level off here, or the few rows in its corners would get huge weights.
_LEVEL = 1.5


class Terms(NamedTuple):
    """The columns that make the terms, the most unbalanced first."""

    slopes: Array
    knots: Array  # (curves, knots), for the first few of those
    products: Array  # (2, products)

    @classmethod
    def of(cls, sides: Sides, found: Findings) -> "Terms":
        d = len(sides.table)
        slopes = _greatest(found.slopes + found.curves / 2, _SLOPES)
        products = look_up(np.c_[pairs(d)], _greatest(found.products, _PRODUCTS)).T
        columns = stop_gradient(look_up(sides.table, slopes[:_CURVES]))
        order = xp.argsort(columns, axis=1)
        below = xp.cumsum(look_up(sides.count, order), axis=1) / sides.count.sum()
        places = (below[:, None] < _KNOTS[:, None]).sum(-1)
        knots = xp.take_along_axis(columns, xp.take_along_axis(order, places, 1), 1)
        return cls(slopes, knots, products)

    def __call__(self, sides: Sides, table: Array) -> Array:
        z, curved = sides.standard(table), self.slopes[:_CURVES]
        low, width = self.knots[:, :-1, None], xp.diff(self.knots)[..., None]
        ramps = ((look_up(table, curved)[:, None] - low) / where_positive(width, np.inf)).clip(0, 1)
        t = _LEVEL * xp.tanh(z / _LEVEL)
        products = look_up(t, self.products[0]) * look_up(t, self.products[1])
        ramps = ramps.reshape(-1, table.shape[1])
        return xp.concatenate([look_up(z, self.slopes), look_up(z, curved), ramps, products])

    @property
    def sizes(self) -> list[int]:
        """Of the blocks."""
        curves, products = len(self.knots), self.products.shape[1]
        return [len(self.slopes), *[1] * curves, *[len(_KNOTS) - 1] * curves, *[1] * products]

    def costs(self, found: Findings) -> tuple[np.ndarray, Array]:
        """Each block's price in degrees of freedom, and its design effect.

        A block that was picked as the most unbalanced of many must show more.
        """
        curves, products, effect = len(self.knots), self.products.shape[1], found.design_effect
        tries = np.repeat([1, len(effect), len(found.products)], [1, 2 * curves, products])
        curved = look_up(effect, self.slopes[:curves])
        effects = [effect.mean()[None], curved, curved, look_up(effect, self.products).max(0)]
        return _PRICE * np.log(tries), xp.concatenate(effects)


class Ratio(NamedTuple):
    terms: Terms
    target: Array  # their mean over the pool
    b: Array  # those of the labeled rows, less that
    beta: Array
    root: Array  # RᵀR inverts the terms' covariance plus the penalty
    weights: Array

    def on(self, sides: Sides, table: Array) -> Array:
        """b for other rows."""
        return self.terms(sides, table) - self.target[:, None]


def fit_ratio(sides: Sides, found: Findings) -> Ratio:
    terms, base, count = Terms.of(sides, found), sides.base, sides.count
    target = sides.pool.sum(lambda block, q: terms(sides, as_table(block)) @ q, sides.pool_mass)
    b = (terms(sides, sides.table) - target[:, None]) * (count > 0)
    price, effect = terms.costs(found)
    block = np.repeat(np.arange(len(price)), terms.sizes)
    member, identity = 1.0 * (block == np.arange(len(price))[:, None]), xp.eye(len(b))

    def update(carry: Carry, _: None) -> tuple[Carry, None]:
        """A Newton step for β, and MacKay's for the priors."""
        beta, prior, *_ = carry
        index = beta @ b
        w = base * xp.exp(index - index.max())
        w = w / (w @ count)
        gap, noise = b @ (w * count), sides.noise(w**2 @ count)
        centred = b - gap[:, None]
        # In units of its deviation, the prior is a penalty of 1 beside a sum over 1 / noise rows.
        deviation = look_up(xp.sqrt(xp.minimum(prior, _MOST_PRIOR) / noise + _LEAST_PRIOR), block)
        inverse = inverse_root(identity + gram(centred * deviation[:, None], w * count))
        root = inverse * deviation
        step = root.T @ (root @ (gap + beta / deviation**2))
        step = step / xp.maximum(abs(step @ centred * (count > 0)).max() / _LONGEST_STEP, 1.0)
        used = member @ (1 - (inverse**2).sum(0))
        prior = member @ (beta - step) ** 2 / where_positive(effect * (used + price))
        return (beta - step, prior, root), None

    first = xp.zeros(len(b)), xp.full(len(price), _FIRST_PRIOR), identity
    beta, _, root = scan(update, first, length=_ROUNDS)[0]
    w = base * xp.exp(beta @ b - (beta @ b).max())
    w = w / (w @ count)
    return Ratio(terms, target, b, beta, root, w)


def _greatest(values: Array, most: int) -> Array:
    """Their positions, which rounding doesn't decide."""
    values = (stop_gradient(values) + 1e-3) * (1 - _TIE * np.arange(len(values)))
    return xp.argsort(-values, stable=True)[:most]
