"""The regression of the scores on z, the variables whose weighted means a weighting has fixed.

Both forms of z offer it in the same terms, with A = Σ mass · zzᵀ. `rows` holds z for every
labeled row, with the row axis last.
"""

from typing import NamedTuple

import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import fast_memory
from jaxstrat._numerics.control import in_turn, scan
from jaxstrat._numerics.linalg import generalized_inverse, where_positive
from jaxstrat._numerics.sums import look_up, look_up_columns, sum_by


class DenseRefits(NamedTuple):
    """v_g for every group, of shape (groups, K). Without group g, a row's mass scales by zᵀv_g."""

    v: Array

    def times(self, T: Array, d: Array) -> Array:
        """Σₖ v_gk d_g Tₖ for every group, from T of shape (K, p, p) and d of shape (groups, p)."""

        def add(total: Array, k: tuple[Array, Array]) -> tuple[Array, None]:
            return total + k[0][:, None] * (d @ k[1]), None

        return scan(add, xp.zeros_like(d), (self.v.T, T))[0]


class SparseRefits(NamedTuple):
    """The same for strata, where v_g is `usual` except in those that hold a row of group g.

    The rows of a group in a stratum share the `change` from that equally.
    """

    usual: Array
    group: Array
    strata: Array
    change: Array

    def times(self, T: Array, d: Array) -> Array:
        def add(total: Array, j: tuple[Array, Array]) -> tuple[Array, None]:
            return total + look_up(j[0], self.group)[:, None] * look_up(j[1], self.strata), None

        zero = xp.zeros((len(self.group), d.shape[1]))
        own = scan(add, zero, (d.T, T.swapaxes(0, 1)))[0] * self.change[:, None]
        return d @ xp.tensordot(self.usual, T, 1) + sum_by(self.group, own, len(d))


Refits = DenseRefits | SparseRefits


class Indicators(NamedTuple):
    """z marks a row's stratum. `rows` holds the strata, and `share` is the diagonal of A."""

    rows: Array
    mass: Array
    share: Array

    def moments(self, rows: Array, values: Array) -> Array:
        """Σᵢ zᵢvᵢᵀ, of shape (K, m), from values of shape (m, rows)."""
        return sum_by(rows, values.T, len(self.share))

    def solve(self, moments: Array) -> Array:
        """A⁺ times the moments: the regression's coefficients."""
        return moments / where_positive(self.share)[:, None]

    def fitted(self, rows: Array, coefficients: Array) -> Array:
        """The fitted values, of shape (m, rows)."""
        return look_up_columns(coefficients, rows)

    def leave_out(self, group: Array, size: int, fit: Array) -> tuple[Refits, Array]:
        """v_g = (A − A_g)⁺ Σ wz for every group, and zᵢᵀv_g for each row's own group.

        `fit` is the rows' mass in the fit. zᵢᵀv_g is 0 in a stratum that one group has to itself.
        """
        strata, n, K = self.rows, len(self.rows), len(self.share)
        target = sum_by(strata, fit, K)
        if size * K <= max(n, fast_memory()):
            v = _refit(
                target, self.share, sum_by(group * K + strata, self.mass, size * K).reshape(size, K)
            )
            return DenseRefits(v), v[group, strata]
        # Number the pairs of a group and a stratum that occur, of which there are n at most.
        key = group.astype(np.int64) * K + strata
        pair = xp.searchsorted(xp.sort(key), key)
        mass, rows = sum_by(pair, xp.stack([self.mass, xp.ones(n)], axis=1), n)[pair].T
        usual, own = (
            _refit(target, self.share, 0.0),
            _refit(target[strata], self.share[strata], mass),
        )
        return SparseRefits(usual, group, strata, (own - usual[strata]) / rows), own


class Regressors(NamedTuple):
    """z is a vector whose first entry is 1. `inverse` is A⁺. The methods are as above."""

    rows: Array
    mass: Array
    A: Array
    inverse: Array

    def moments(self, rows: Array, values: Array) -> Array:
        return xp.inner(rows, values)

    def solve(self, moments: Array) -> Array:
        return self.inverse @ moments

    def fitted(self, rows: Array, coefficients: Array) -> Array:
        return coefficients.T @ rows if len(rows) > 1 else coefficients.T * rows

    def leave_out(self, group: Array, size: int, fit: Array) -> tuple[Refits, Array]:
        z, A, target = self.rows, self.A, self.rows @ fit
        within = in_turn(lambda column: sum_by(group, (z * column * self.mass).T, size), z)
        v = xp.tensordot(target, generalized_inverse(A[..., None] - within.swapaxes(1, 2)), 1).T
        return DenseRefits(v), (v[group].T * z).sum(0)


def _refit(target: Array, share: Array, removed: Array | float) -> Array:
    """The factor that brings what is left of a stratum's `share` to its `target`."""
    rest = share - removed
    return xp.where(rest > tolerances.SHARE * share, target / where_positive(rest), 0.0)
