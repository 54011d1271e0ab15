"""Huber regression, which outliers in y barely move. A `log_prob` may be minus any smooth loss."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import jaxstrat as js


def log_prob(delta: float, z: jax.Array, y: jax.Array) -> jax.Array:
    """Quadratic in a residual up to `delta`, which is in the units of y, and linear beyond it."""
    residual = y - z
    tail = delta * (jnp.abs(residual) - delta / 2)
    return -jnp.where(jnp.abs(residual) <= delta, residual**2 / 2, tail)


# As an argument of a Partial, delta can change without a new compilation.
model = js.models.linear_predictor(Partial(log_prob, 1.345))


def draw(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Simulated rows with heavy-tailed noise. Their mean is curved, so the model is wrong."""
    t = rng.uniform(-2, 2, n)
    y = 1 + t + 0.7 * t**2 + 0.5 * rng.standard_t(2, n)
    return np.column_stack([np.ones(n), t]), y


def strata(x: np.ndarray) -> np.ndarray:
    return np.digitize(x[:, 1], np.linspace(-1.5, 1.5, 7))


def main() -> None:
    pool_x, pool_y = draw(np.random.default_rng(0), 20_000)
    x, y = pool_x[:500], pool_y[:500]
    weighting = js.post_stratify(strata(x), pool=strata(pool_x))
    print(js.fit(model, x, y, weighting, names=["intercept", "t"]).summary())


if __name__ == "__main__":
    main()
