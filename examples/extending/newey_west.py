"""A covariance: Newey and West's, for rows in time order whose neighbours are correlated."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

import jaxstrat as js


@dataclass(frozen=True)
class NeweyWest(js.inference.Covariance):
    """Rows up to `lags` apart may be correlated. Each row is one observation, or none."""

    name = "Newey–West"

    lags: int

    def of_rows(self, sandwich: js.inference.Sandwich) -> js.inference.Uncertainty:
        residuals, centred_scores = sandwich.residuals()
        # Rows of padding have a count of 0, and so drop out of every sum.
        mass = sandwich.weights * sandwich.count

        def covariance(terms: jax.Array) -> jax.Array:
            effects = terms @ sandwich.J_inverse
            total = effects.T @ effects
            for lag in range(1, self.lags + 1):
                lagged = effects[lag:].T @ effects[:-lag]
                total += (1 - lag / (self.lags + 1)) * (lagged + lagged.T)
            return total

        # The same estimator without the weighting's guess is what the gain is measured against.
        unweighted = jnp.sqrt(mass / sandwich.count.sum())
        return js.inference.Uncertainty(
            cov=covariance(mass[:, None] * residuals),
            alone=jnp.diagonal(covariance(unweighted[:, None] * centred_scores)),
        )
