"""A weighting: linear calibration, which survey statisticians call GREG."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

import jaxstrat as js


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LinearCalibration(js.Weighting):
    """w = b (1 + λᵀz), with λ such that the features have the target's means.

    The target is a `pool` of the same features, or else their exact `means`.
    """

    name = "linearly calibrated"

    features: jax.Array = js.weighting.per_label()
    base_weights: jax.Array | None = js.weighting.per_label(weights=True, default=None)
    pool: jax.Array | None = js.weighting.per_pool_row(default=None)
    means: jax.Array | None = None

    def weigh(self, sample: js.weighting.Sample) -> js.weighting.Weights:
        means = self.means
        if self.pool is not None:
            means = sample.pool_count @ self.pool / sample.pool_size

        base = sample.normalized(self.base_weights)
        mass = base * sample.count
        centre = mass @ self.features
        z = self.features - centre
        multiplier = jnp.linalg.solve((z.T * mass) @ z, means - centre)

        # These weights remove the part of each score that a regression on the features explains.
        guess = js.weighting.Guess.linear(self.features, base, sample.count, self.pool)
        return js.weighting.Weights(base * (1 + z @ multiplier), guess)
