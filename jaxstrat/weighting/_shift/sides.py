"""The labeled rows beside the pool, and how far chance alone sets their means apart."""

from typing import NamedTuple

from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import sum_by
from jaxstrat.weighting._features import Scales, as_table

# A column's one value among the labels is also the pool's if they agree to single precision.
_SAME = 1e-6
# Rows whose keys are this near are the same. However many have labels, this share counts as not.
_SAME_KEY, _LEAST_UNLABELED = 1e-11, 0.02
# The pool's design effect is found for this many columns. Any others get their mean.
_MOST_GROUPED = 128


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


def is_inside(sides: Sides) -> Array:
    """Whether the labeled rows were picked from the pool, as three of them show."""
    keys = sides.scales.keys(sides.table, 0)
    middle = keys[abs(keys - keys @ (sides.base * sides.count)).argmin()]
    probes = xp.stack([keys.min(), middle, keys.max()])[:, None]

    def matches(block: PyTree, q: Array) -> Array:
        return (abs(sides.scales.keys(as_table(block), 0) - probes) < _SAME_KEY) @ q

    fewer = sides.base**2 @ sides.count > sides.pool_noise * (1 - _SAME)
    return fewer & (sides.pool.sum(matches, sides.pool_mass) > 0).all()


def design_effects(z: Array, sides: Sides) -> tuple[Array, Array]:
    """By column, on the difference of the two sides. Also the degrees of freedom."""
    own = sides.base**2 @ sides.count
    effect, dof = _design_effect(z, sides.base, sides.count, sides.groups)
    if sides.pool_groups is None:
        return sides.noise(own * effect) / sides.noise(own), dof
    z = sides.pool.map(lambda block: sides.standard(as_table(block))[:_MOST_GROUPED])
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
