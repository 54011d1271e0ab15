"""Where rows of features repeat, the other labels of the same row say most about a label.

Such rows share a fold, so the learner never saw them. Their residuals' mean, shrunk towards 0 and
without the row's own, is added to its guess. With enough labels that is post-stratification.
"""

from dataclasses import dataclass

import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import gram, look_up, sum_by

# How many labels of 0 a mean is shrunk with. The first choice makes no use of repeats.
SHRINKAGES = np.array([np.inf, 30.0, 10.0, 3.0, 1.0, 0.3])
# Keys this near are those of the same features, but for rounding.
_SAME = 1e-11


def find_repeats(keys: Array, labeled_keys: Array) -> Array:
    """A number below n for each row that repeats a labeled one, the same if they are. Else n."""
    in_order, n = xp.sort(labeled_keys), len(labeled_keys)
    place = xp.searchsorted(in_order, keys - _SAME)
    return xp.where(in_order[xp.minimum(place, n - 1)] <= keys + _SAME, place, n)


@dataclass(frozen=True)
class Repeats:
    """Values have shape (m, rows). Tables have a row for each kind, and one for no kind."""

    kind: Array  # of each labeled row, from `find_repeats`
    weight: Array  # of one observation, about 1
    count: Array
    total: Array  # the weight of each kind
    rest: Array  # the weight of the other observations of each row's kind
    labeled: Array  # by kind, the share of the pool's rows that may be labeled ones

    @classmethod
    def of(cls, kind: Array, weight: Array, count: Array, in_pool: Array | None) -> "Repeats":
        """`in_pool` counts the pool's rows of each kind. It is None if the target is exact."""
        labels = sum_by(kind, count, len(kind) + 1)
        labeled = 0 * labels
        if in_pool is not None:
            # A row that repeats among the labels but not in the pool was copied, as by a bootstrap.
            copied = look_up(labels >= in_pool, kind)
            weight, labeled = weight * ~copied, labels / where_positive(in_pool)
        total = sum_by(kind, weight * count, len(labels))
        rest = look_up(total, kind) - weight * xp.minimum(count, 1.0)
        return cls(kind, weight, count, total, rest, labeled)

    def of_others(self, values: Array, shrinkage: Array) -> Array:
        """The shrunk mean of the other observations of each row's kind."""
        return self.others(values) / (self.rest + shrinkage)

    def others(self, values: Array) -> Array:
        """The weighted sum of those observations."""
        own = self.weight * xp.minimum(self.count, 1.0)
        return look_up(self._sums(values), self.kind).T - own * values

    def on_pool(self, values: Array, shrinkage: Array) -> Array:
        """The table of the same for a row of the pool. The labeled rows get there what they got."""
        sums, total = self._sums(values), self.total
        left_out = self._sums(self.of_others(values, shrinkage)).T / where_positive(total)
        return (self.labeled * left_out + (1 - self.labeled) * sums.T / (total + shrinkage)).T

    def between_pairs(self, values: Array, shrinkage: Array, base: Array) -> Array:
        """Σ bᵢbⱼ Cov(eᵢ, eⱼ) over the pairs of one kind, each of which is in the other's guess.

        A pair's part is the product of what each adds to the other's guess. In a kind of k labels,
        that sums to multiples of their squared mean and of their scatter about it.
        """
        sums, total = self._sums(values), self.total
        count, size = self.count * (self.weight > 0), len(self.labeled)
        k, mean = sum_by(self.kind, count, size), sums.T / where_positive(total)
        used = (k >= 2) & xp.isfinite(shrinkage)
        k = xp.where(used, k, 2.0)
        s = xp.where(xp.isfinite(shrinkage), shrinkage, 1.0) * k / where_positive(total)
        factor = used * (sum_by(self.kind, base * count, size) / k / (k - 1 + s)) ** 2
        beta = 1 / (k - 2 + s)
        of_scatter = factor * (2 * (k - 2) * beta * (1 + beta) - 1)
        deviations = values - look_up(mean.T, self.kind).T
        return gram(mean, factor * k * (k - 1) * (s * beta) ** 2) + gram(
            deviations, count * look_up(of_scatter, self.kind)
        )

    def _sums(self, values: Array) -> Array:
        return sum_by(self.kind, (values * (self.weight * self.count)).T, len(self.total))
