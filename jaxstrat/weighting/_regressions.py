"""The regression of the scores on z, the variables whose weighted means a weighting has fixed.

Both forms of z offer it in the same terms, with A = Σ mass · zzᵀ. `rows` holds z for every
labeled row, with the row axis last.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base import tolerances
from jaxstrat._base.linalg import generalized_inverse, where_positive
from jaxstrat._base.sums import look_up, sum_by


class Indicators(NamedTuple):
    """z marks a row's stratum. `rows` holds the strata, and `share` is the diagonal of A."""

    rows: jax.Array
    mass: jax.Array
    share: jax.Array

    def moments(self, rows: jax.Array, values: jax.Array) -> jax.Array:
        """Σᵢ zᵢvᵢᵀ, of shape (K, m), from values of shape (m, rows)."""
        return sum_by(rows, values.T, len(self.share))

    def solve(self, moments: jax.Array) -> jax.Array:
        """A⁺ times the moments: the regression's coefficients."""
        return moments / where_positive(self.share)[:, None]

    def fitted(self, rows: jax.Array, coefficients: jax.Array) -> jax.Array:
        """The fitted values, of shape (m, rows)."""
        return look_up(coefficients, rows).T

    def leave_out(self, group: jax.Array, size: int, fit: jax.Array) -> tuple[jax.Array, jax.Array]:
        """v_g = (A − A_g)⁺ Σ wz for every group, and zᵢᵀv_g for each row's own group.

        `fit` is the rows' mass in the fit. zᵢᵀv_g is 0 in a stratum that one group has to itself.
        """
        rest = self.share - jnp.zeros((size, len(self.share))).at[group, self.rows].add(self.mass)
        target = sum_by(self.rows, fit, len(self.share))
        v = jnp.where(rest > tolerances.SHARE * self.share, target / where_positive(rest), 0.0)
        return v, v[group, self.rows]


class Regressors(NamedTuple):
    """z is a vector whose first entry is 1. `inverse` is A⁺. The methods are as above."""

    rows: jax.Array
    mass: jax.Array
    A: jax.Array
    inverse: jax.Array

    def moments(self, rows: jax.Array, values: jax.Array) -> jax.Array:
        return jnp.einsum("kb,mb->km", rows, values)

    def solve(self, moments: jax.Array) -> jax.Array:
        return self.inverse @ moments

    def fitted(self, rows: jax.Array, coefficients: jax.Array) -> jax.Array:
        return coefficients.T @ rows if len(rows) > 1 else coefficients.T * rows

    def leave_out(self, group: jax.Array, size: int, fit: jax.Array) -> tuple[jax.Array, jax.Array]:
        z, A, target = self.rows, self.A, self.rows @ fit
        within = lax.map(lambda column: sum_by(group, (z * column * self.mass).T, size), z)
        v = jax.vmap(lambda A_g: generalized_inverse(A - A_g) @ target, in_axes=1)(within)
        return v, (v[group].T * z).sum(0)
