"""Intervals that hold when few labels disagree with their stratum or their prediction.

The estimate is then skewed, and its variance is least when it is furthest off, because the sample
happened to miss the labels that would have moved it. Each side of the interval therefore allows
for the skewness, and for such a label unseen: half of one in the variance, as Jeffreys' prior adds
to a count, and a whole one in the third moment.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._base.arrays import Array, namespace
from jaxstrat._base.linalg import where_positive


class Flips(NamedTuple):
    """Σ u² and Σ u³ over the rows, where u is the most that changing a row's label would move a
    coefficient. Each is a pair: downwards, then upwards.
    """

    squares: tuple[jax.Array, ...]
    cubes: tuple[jax.Array, ...]

    @classmethod
    def of(cls, moves: tuple[jax.Array, jax.Array], w: jax.Array, count: jax.Array) -> "Flips":
        """From each row's lowest and highest moves at weight 1."""
        sides = jnp.maximum(-moves[0], 0.0), jnp.maximum(moves[1], 0.0)
        return cls(
            tuple(u**2 @ (count * w**2) for u in sides), tuple(u**3 @ (count * w**3) for u in sides)
        )

    @property
    def reach(self) -> jax.Array:
        """δ: a typical effect among the rows that matter. The largest would guard too much."""
        return jnp.stack(self.cubes, -1) / where_positive(jnp.stack(self.squares, -1))


class Guard(NamedTuple):
    """Per coefficient: the plug-in variance, Σ d³, and δ downwards and upwards on a last axis."""

    variance: Array
    third: Array
    reach: Array

    def margins(self, z: Array) -> Array:
        """The distances from the estimate to the two ends, on a last axis."""
        xp = namespace(self, z)
        z, delta = z[..., None, None], self.reach
        v = self.variance[..., None] + delta**2 / 2
        third = xp.stack([-self.third, self.third], axis=-1) + delta**3
        return z * xp.sqrt(v) + (2 * z**2 + 1) / 12 * third / xp.where(v > 0, v, 1)
