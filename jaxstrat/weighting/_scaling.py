"""Put features on one scale, and find those that add nothing to the others."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._numerics import tolerances
from jaxstrat._numerics.linalg import generalized_inverse, where_positive
from jaxstrat._numerics.sums import gram


class Scaling(NamedTuple):
    """Takes features to mean 0 and variance 1, and the redundant ones to 0. Rows are last."""

    centre: jax.Array
    deviation: jax.Array
    factor: jax.Array

    def __call__(self, features: jax.Array) -> jax.Array:
        return (features - self.centre[:, None]) * self.factor[:, None]


def standardize(features: jax.Array, mass: jax.Array) -> Scaling:
    centre = features @ mass
    covariance = gram(features - centre[:, None], mass)
    deviation = jnp.sqrt(jnp.maximum(jnp.diagonal(covariance), 0.0))
    varies = deviation > tolerances.SUM * jnp.abs(centre)
    kept = jnp.diagonal(generalized_inverse(covariance * varies * varies[:, None])) > 0
    return Scaling(centre, deviation, kept / where_positive(deviation))
