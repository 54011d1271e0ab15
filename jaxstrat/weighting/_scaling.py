"""Put features on one scale, and find those that add nothing to the others."""

from typing import NamedTuple

from jaxstrat._base.types import Array
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import generalized_inverse, where_positive
from jaxstrat._numerics.sums import gram


class Scaling(NamedTuple):
    """Takes features to mean 0 and variance 1, and the redundant ones to 0. Rows are last."""

    centre: Array
    deviation: Array
    factor: Array

    def __call__(self, features: Array) -> Array:
        return (features - self.centre[:, None]) * self.factor[:, None]


def standardize(features: Array, mass: Array) -> Scaling:
    centre = features @ mass
    covariance = gram(features - centre[:, None], mass)
    deviation = xp.sqrt(xp.maximum(xp.diagonal(covariance), 0.0))
    varies = deviation > tolerances.SUM * xp.abs(centre)
    kept = xp.diagonal(generalized_inverse(covariance * varies * varies[:, None])) > 0
    return Scaling(centre, deviation, kept / where_positive(deviation))
