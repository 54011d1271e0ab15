"""Whether J describes how the gradient changes over a standard error."""

import jax
import jax.numpy as jnp

from jaxstrat._linalg import positive
from jaxstrat._objective import Objective


def is_kinked(objective: Objective, theta: jax.Array, cov: jax.Array) -> jax.Array:
    """Along one standard error, a smooth loss's slope changes by about its mean curvature.

    A kink adds a jump to the slope that no Hessian shows, so the change then clearly exceeds the
    curvature at the middle and at both ends.
    """
    # Irregular weights, so that the direction moves every parameter.
    pull = (2 + jnp.cos(jnp.arange(len(theta)))) / jnp.sqrt(positive(jnp.diagonal(cov), jnp.inf))
    direction = cov @ pull / jnp.sqrt(positive(pull @ cov @ pull))

    def slope(t: jax.Array) -> jax.Array:
        return jax.jvp(objective.value, (theta + t * direction,), (direction,))[1]

    at = jnp.array([-1.0, 0.0, 1.0])
    slopes, curvatures = jax.lax.map(lambda t: jax.jvp(slope, (t,), (1.0,)), at)
    return (slopes[2] - slopes[0]) / 2 > 1.25 * curvatures.max()
