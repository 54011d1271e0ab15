"""Regression whose noise grows with a feature: both the mean and the log spread are linear."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxstrat as js


def log_prob(params: dict[str, jax.Array], x: jax.Array, y: jax.Array) -> jax.Array:
    log_sd = params["log_sd"] @ x
    return -log_sd - ((y - params["mean"] @ x) * jnp.exp(-log_sd)) ** 2 / 2


model = js.Model(log_prob, init={"mean": np.zeros(2), "log_sd": np.zeros(2)})


def draw(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Simulated rows. Their mean is curved, so the model is wrong."""
    t = rng.uniform(-2, 2, n)
    y = 1 + t + 0.5 * t**2 + np.exp(0.3 * t - 0.5) * rng.normal(size=n)
    return np.column_stack([np.ones(n), t]), y


def strata(x: np.ndarray) -> np.ndarray:
    return np.digitize(x[:, 1], np.linspace(-1.5, 1.5, 7))


def main() -> None:
    pool_x, pool_y = draw(np.random.default_rng(0), 20_000)
    x, y = pool_x[:500], pool_y[:500]
    fit = js.fit(model, x, y, js.post_stratify(strata(x), pool=strata(pool_x)))
    print(fit.summary())
    spread = fit.estimate(lambda params: jnp.exp(params["log_sd"][1]))
    print(f"A unit of t multiplies the spread by {spread.value:.2f}", spread.conf_int().round(2))


if __name__ == "__main__":
    main()
