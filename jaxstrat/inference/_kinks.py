"""Whether J describes how the gradient changes over a standard error."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.linalg import where_positive
from jaxstrat.inference._sandwich import Sandwich


def is_kinked(sandwich: Sandwich, cov: jax.Array) -> jax.Array:
    """Along one standard error, a smooth loss's slope changes by about its mean curvature.

    A kink adds a jump to the slope that no Hessian shows, so the change then clearly exceeds the
    curvature at both ends.
    """
    # Irregular weights, so that the direction moves every parameter.
    pull = (2 + np.cos(np.arange(len(cov)))) / jnp.sqrt(where_positive(jnp.diagonal(cov), jnp.inf))
    direction = cov @ pull / jnp.sqrt(where_positive(pull @ cov @ pull))

    def slope(theta: jax.Array) -> jax.Array:
        return jax.jvp(sandwich.objective.value, (theta,), (direction,))[1]

    gradient, J, _ = sandwich.derivatives
    end, curvature = jax.jvp(slope, (sandwich.theta + direction,), (direction,))
    return end - gradient @ direction > 1.25 * jnp.maximum(curvature, direction @ J @ direction)
