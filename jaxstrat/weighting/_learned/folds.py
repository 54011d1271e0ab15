"""Which rows are held out together. The arrays may be NumPy's or JAX's.

A row's fold follows from its features, or from its group. So it doesn't depend on the order of
the rows, and a labeled row that is also in the pool is held out there too, without being named.
"""

from typing import NamedTuple

import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._numerics.arrays import namespace

FOLDS = 5
# The fold of a row whose group has no label. Every fold's learner predicts it, and they average.
UNSEEN = FOLDS
# The folds take turns this often along one unit of a key: enough for them to look random, and
# few enough that rounding the features to single precision seldom moves a row.
_TURNS = 257


class Folds(NamedTuple):
    labeled: Array
    pool: Array
    by_group: bool

    @classmethod
    def by_keys(cls, keys: Array, pool_keys: Array, seed: int) -> "Folds":
        return cls(_of_key(keys, seed), _of_key(pool_keys, seed), False)

    @classmethod
    def by_groups(
        cls, groups: Array, pool_groups: Array | None, count: Array, pool_rows: int, seed: int
    ) -> "Folds":
        pool_groups = np.full(pool_rows, -1) if pool_groups is None else pool_groups
        labeled, pool = (_of_group(g, groups, count, seed) for g in (groups, pool_groups))
        return cls(labeled, pool, True)


def _of_key(key: Array, seed: int) -> Array:
    shifted = key * _TURNS + np.random.default_rng(seed).random()
    return (shifted % 1 * FOLDS).astype(np.int32).clip(0, FOLDS - 1)


def _of_group(groups: Array, labeled_groups: Array, count: Array, seed: int) -> Array:
    """The groups that have labels are dealt out evenly."""
    xp, n = namespace(groups, labeled_groups, count), len(labeled_groups)
    in_order = xp.sort(xp.where(count > 0, labeled_groups, np.iinfo(np.int32).max))
    rank = xp.cumsum(xp.diff(in_order, prepend=in_order[:1]) > 0)
    deal = np.random.default_rng(seed).random((n // FOLDS + 1, FOLDS)).argsort(1).ravel()
    place = xp.minimum(xp.searchsorted(in_order, groups), n - 1)
    return xp.where(in_order[place] == groups, xp.asarray(deal)[rank[place]], UNSEEN)
