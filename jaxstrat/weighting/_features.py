"""Put features on one scale, and give each row a key. No label is used here.

The arrays may be NumPy's or JAX's, and have the row axis last.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics.arrays import namespace
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import fori_loop
from jaxstrat.weighting._limits import Limits

# A robust scale comes from pulling in, this many times over, what lies more than this many mean
# absolute deviations out. That ignores wild values of up to about 100,000 times the others' size.
_ROUNDS, _FAR = 5, 5.0
# A tame feature is cut off at this many of its robust standard deviations.
_TAME = 3.0


def as_table(tree: PyTree) -> Array:
    """A pytree of arrays with rows last, as one table of floats of shape (columns, rows)."""
    parts = [leaf.reshape(-1, leaf.shape[-1]) for leaf in jax.tree.leaves(tree)]
    return namespace(parts).concatenate([part.astype(np.float64) for part in parts])


class Scaled(NamedTuple):
    """Two versions of the features: `plain` keeps their tails, and `tame` resists wild values."""

    plain: Array
    tame: Array


class Scales(NamedTuple):
    """What the labeled rows show of each feature. Each member is a column."""

    low: Array
    high: Array
    mean: Array
    factor: Array
    robust_mean: Array
    robust_factor: Array

    @classmethod
    def of(cls, table: Array, count: Array) -> "Scales":
        share = count / count.sum()
        low = xp.where(count > 0, table, np.inf).min(1, keepdims=True)
        high = xp.where(count > 0, table, -np.inf).max(1, keepdims=True)

        def mean(values: Array) -> Array:
            return (values @ share)[:, None]

        def standard(values: Array) -> tuple[Array, Array]:
            variance = mean((values - mean(values)) ** 2)
            varies = (high > low) & (variance > 0)
            return mean(values), varies / xp.sqrt(xp.where(varies, variance, 1.0))

        def pull_in(_: Array, values: Array) -> Array:
            centre = mean(values)
            reach = _FAR * mean(abs(values - centre))
            return table.clip(centre - reach, centre + reach)

        table = xp.where(count > 0, table, low)
        return cls(low, high, *standard(table), *standard(fori_loop(_ROUNDS, pull_in, table)))

    def __call__(self, table: Array) -> Scaled:
        table = Limits.around(self.low, self.high).tame(table)
        return Scaled((table - self.mean) * self.factor, self.tame(table))

    def tame(self, table: Array) -> Array:
        return self._robust(table).clip(-_TAME, _TAME)

    def keys(self, table: Array, seed: int) -> Array:
        """A number for each row that is the same where the features are, in whatever units."""
        z = self._robust(table)
        return np.random.default_rng(seed).uniform(1, 2, len(z)) @ (z / (1 + abs(z)))

    def _robust(self, table: Array) -> Array:
        return (table - self.robust_mean) * self.robust_factor
