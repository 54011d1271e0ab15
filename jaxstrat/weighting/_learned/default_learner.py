"""The default learner of E[y | features], in fixed shapes. In every array the rows come last.

It takes three ridge regressions. The first is linear, and shows which few features matter most.
The second adds curves, products and radial bumps in those. The third bends the second's
prediction, as a link function would. All of it is done anew for each fold.

The penalties maximize the marginal likelihood. The curves are in the top six features and the
products in the top four, and the bumps' distance is scaled by the features' relevance. The third
regression is on the second's leave-one-out predictions. Wild features and predictions are pulled in
to the labeled range. Predictions never pass an end of the labels' range if many labels lie on it,
or if holding the leave-one-out predictions to it improves them.
"""

from statistics import NormalDist
from typing import NamedTuple

import jax
import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import scan, vmap
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import gram, look_up, look_up_columns
from jaxstrat.weighting._features import Scaled
from jaxstrat.weighting._learned.folds import FOLDS
from jaxstrat.weighting._learned.labels import limits
from jaxstrat.weighting._limits import Limits
from jaxstrat.weighting._ridge import Ridge, fit_ridge

# Its time grows with the cube of the number of features, to about a minute at this many.
MAX_FEATURES = 2_000
# How many features get curves and radial bumps, and how many of those are multiplied in pairs.
_CHOSEN, _MULTIPLIED = 6, 4
_KNOTS = np.linspace(-1.6, 1.6, 5)
_BENDS = np.linspace(-1.5, 1.5, 7)
# The radial bumps' centres: 24 points spread evenly over a normal distribution.
_EVENLY = (0.5 + np.arange(24)[:, None] * np.sqrt([2, 3, 5, 7, 11, 13])) % 1
_CENTRES = np.vectorize(NormalDist().inv_cdf)(_EVENLY).clip(-2, 2)
# Every feature is given this much relevance, so that they can be ranked when none has any.
_LEAST_RELEVANCE = 1e-4
# The terms besides the features themselves, at most.
EXTRA_TERMS = _CHOSEN * (1 + len(_KNOTS)) + _MULTIPLIED**2 + 2 * len(_CENTRES)


class Learners(NamedTuple):
    """One learner for each fold, on the first axis of every member."""

    chosen: Array  # the positions of the features that matter most
    relevance: Array  # their shares in a squared distance
    ridge: Ridge
    leading: Array  # the direction in which the targets' predictions vary most
    link: Ridge
    centre: Array  # these three describe each target
    scale: Array
    limits: Limits

    def predict(self, z: Scaled, fold: Array) -> Array:
        """Each row's targets, from the learner that didn't see its fold."""

        def own(values: Array) -> Array:
            return look_up_columns(values, fold)

        def pick(by_fold: Array) -> Array:
            return xp.where(xp.arange(FOLDS)[:, None, None] == fold, by_fold, 0.0).sum(0)

        terms = _terms(z.plain, pick(z.tame[self.chosen]), own(self.relevance))[0]
        u = pick(self.ridge(terms))
        u = u + pick(self.link(_bends(u, (own(self.leading) * u).sum(0))[0])[:, :, 0])
        return jax.tree.map(own, self.limits).tame(own(self.centre) + own(self.scale) * u)


def train(z: Scaled, targets: Array, mass: Array) -> tuple[Learners, Array]:
    """One fold's learner, and its predictions for these rows. Those it holds out have mass 0."""
    share = mass / where_positive(mass.sum())
    centre = targets @ share
    scale = xp.sqrt(where_positive((targets - centre[:, None]) ** 2 @ share))
    # A target that is constant would be left with its rounding errors, magnified.
    varies = ((targets != targets[:, mass.argmax(), None]) & (mass > 0)).any(1)
    y = xp.where(varies[:, None] & (mass > 0), (targets - centre[:, None]) / scale[:, None], 0.0)

    relevance = _relevance(z, y, mass)
    chosen = xp.argsort(-relevance, stable=True)[:_CHOSEN]
    relevance = relevance[chosen] / relevance[chosen].sum()
    terms, sizes = _terms(z.plain, z.tame[chosen], relevance[:, None])
    ridge, left_out, _ = fit_ridge(terms, sizes, y, mass, rounds=4)
    leading = _leading(gram(left_out, mass))
    bends, parts = _bends(left_out, leading @ left_out)
    link = vmap(lambda own, r: fit_ridge(own, parts, r[None], mass, 3)[0])(bends, y - left_out)
    believed = limits(targets, mass, centre[:, None] + scale[:, None] * left_out)

    u = ridge(terms)
    u = u + link(_bends(u, leading @ u)[0])[:, 0]
    predicted = believed.tame(centre + scale * u.T).T
    return Learners(chosen, relevance, ridge, leading, link, centre, scale, believed), predicted


def _terms(plain: Array, chosen: Array, relevance: Array) -> tuple[Array, list[int]]:
    """The terms of the second regression, and the sizes of their blocks."""
    curves = xp.concatenate([chosen[:, None], _bumps(chosen)], axis=1)
    first, second = np.triu_indices(min(len(chosen), _MULTIPLIED))
    centres, weighted = _CENTRES[:, : len(chosen)], relevance * chosen
    distance = (weighted * chosen).sum(0) - 2 * centres @ weighted + centres**2 @ relevance
    wide = xp.exp(-0.7 * distance)
    products, narrow = look_up(chosen, first) * look_up(chosen, second), (wide**2) ** 2
    terms = xp.concatenate([plain, curves.reshape(-1, plain.shape[1]), products, wide, narrow])
    sizes = [
        len(plain),
        *[curves.shape[1]] * len(chosen),
        *[1] * len(first),
        len(wide),
        len(narrow),
    ]
    return terms, sizes


def _bumps(z: Array) -> Array:
    return xp.exp(-((z[:, None] - _KNOTS[:, None]) ** 2))


def _bends(u: Array, index: Array) -> tuple[Array, list[int]]:
    """The same for each target's third regression: a line, and ramps that add up to a broken line.

    Among several targets, one may be a bent function of the others' common `index`, as the middle
    class of a scale is.
    """
    bent = [u, xp.broadcast_to(index, u.shape)][: len(u)]
    ramps = [v[:, None].clip(_BENDS[:, None] - 0.25, _BENDS[:, None] + 0.25) for v in bent]
    return xp.concatenate([u[:, None], *ramps], axis=1), [1, *[len(_BENDS)] * len(ramps)]


def _leading(matrix: Array) -> Array:
    """Nearly the first eigenvector of a matrix of sums of squares, from a high power of it."""
    for _ in range(4):
        matrix = matrix / where_positive(xp.trace(matrix))
        matrix = matrix @ matrix
    column = matrix[xp.diagonal(matrix).argmax()]
    return column / xp.sqrt(where_positive(column @ column))


def _relevance(z: Scaled, y: Array, mass: Array) -> Array:
    """The variance that each feature explains by a slope, by a curve, and together with another.

    The last two are read off the linear fit's residuals, less what the best of so many tries
    would show by chance.
    """
    n, d = where_positive(mass.sum()), len(z.plain)
    linear, left_out, _ = fit_ridge(z.plain, [d], y, mass, rounds=3)
    r, squares = (y - left_out) * mass, ((y - left_out) ** 2).sum(0) * mass

    def centred(terms: Array) -> Array:
        return terms - (terms @ mass / n)[..., None]

    def explained(sums: Array, by_chance: Array, size: Array, tries: int) -> Array:
        excess = sums - 1.6 * np.log(2 + tries) * by_chance
        return xp.maximum(excess, 0.0) / xp.maximum(n * size, 1.0)

    tame, bumps = centred(z.tame), centred(_bumps(z.tame))
    sums = scan(lambda total, r: (total + gram(tame, r) ** 2, None), xp.zeros((d, d)), r)[0]
    products = explained(sums, gram(tame**2, squares), gram(tame**2, mass), d * d)
    curves = explained(((bumps @ r.T) ** 2).sum(-1), bumps**2 @ squares, bumps**2 @ mass, d)
    slopes = (linear.coefficients**2).sum(0)
    slopes = xp.maximum(slopes - 2 * squares.sum() / n**2, slopes / 10)
    return slopes + products.sum(1) + curves.max(1) + _LEAST_RELEVANCE
