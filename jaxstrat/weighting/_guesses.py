"""The variables z whose weighted means a weighting has fixed.

The part of a score that z explains adds no variance, so the covariance needs the weighted
regression of the scores on z. Both forms of z offer it in the same terms, with A = Σ wzzᵀ.
`rows` holds z for every row, with the row axis last.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.linalg import generalized_inverse, where_positive
from jaxstrat._base.sums import look_up, sum_by


class Indicators(NamedTuple):
    """z marks a row's stratum. `rows` holds the strata, and `share` is the diagonal of A."""

    rows: jax.Array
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

    def explained(self, coefficients: jax.Array, mean: jax.Array) -> jax.Array:
        """Σ w(f − mean)(f − mean)ᵀ over the fitted values f."""
        centred = coefficients - mean
        return (centred.T * self.share) @ centred

    def leave_out(
        self, group: jax.Array, size: int, mass: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """v_g = (A − A_g)⁺ Σ wz for every group, and κᵢ = zᵢᵀv_g for each row's own group.

        κ is 0 in a stratum whose labels all come from one group.
        """
        rest = self.share - jnp.zeros((size, len(self.share))).at[group, self.rows].add(mass)
        v = jnp.where(rest > 1e-9 * self.share, self.share / where_positive(rest), 0.0)
        return v, v[group, self.rows]


class Regressors(NamedTuple):
    """z is a vector whose first entry is 1. `inverse` is A⁺. The methods are as above."""

    rows: jax.Array
    A: jax.Array
    inverse: jax.Array

    @classmethod
    def constant(cls, n: int) -> "Regressors":
        return cls(jnp.ones((1, n)), jnp.ones((1, 1)), jnp.ones((1, 1)))

    def moments(self, rows: jax.Array, values: jax.Array) -> jax.Array:
        return jnp.einsum("kb,mb->km", rows, values)

    def solve(self, moments: jax.Array) -> jax.Array:
        return self.inverse @ moments

    def fitted(self, rows: jax.Array, coefficients: jax.Array) -> jax.Array:
        return coefficients.T @ rows if len(rows) > 1 else coefficients.T * rows

    def explained(self, coefficients: jax.Array, mean: jax.Array) -> jax.Array:
        centred = coefficients - jnp.eye(len(self.A), 1) * mean
        return centred.T @ self.A @ centred

    def leave_out(
        self, group: jax.Array, size: int, mass: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        z, A = self.rows, self.A
        within = lax.map(lambda column: sum_by(group, (z * column * mass).T, size), z)
        v = jax.vmap(lambda A_g: generalized_inverse(A - A_g) @ A[0], in_axes=1)(within)
        return v, (v[group].T * z).sum(0)


Design = Indicators | Regressors
