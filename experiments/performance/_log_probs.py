"""Models as a researcher writes them, in JAX alone, and ways to draw their labels."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

D = 4
SLOPES, OTHER = np.array([0.5, -0.5, 0.25, 0.0]), np.array([-0.5, 0.0, 0.5, 0.25])
Generator = np.random.Generator


def line(*shape: int, at: Any = 0.0) -> dict[str, np.ndarray]:
    return {"b": np.zeros(shape) + at, "w": np.zeros((*shape, D))}


def index(params: dict[str, Any], x: Any) -> Any:
    return params["w"] @ x + params["b"]


def logistic(params: Any, x: Any, y: Any) -> Any:
    z = index(params, x)
    return y * z - jax.nn.softplus(z)


def negative_binomial(params: Any, x: Any, y: Any) -> Any:
    mean, r = jnp.exp(index(params["mean"], x)), jnp.exp(params["size"])
    ways = gammaln(y + r) - gammaln(r) - gammaln(y + 1)
    return ways + r * jnp.log(r / (r + mean)) + y * jnp.log(mean / (r + mean))


def classes(params: Any, x: Any, y: Any) -> Any:
    return jax.nn.log_softmax(jnp.concatenate([jnp.zeros(1), index(params, x)]))[y]


def zero_inflated(params: Any, x: Any, y: Any) -> Any:
    z, gate = index(params["rate"], x), params["gate"]
    count = jax.nn.log_sigmoid(-gate) + y * z - jnp.exp(z) - gammaln(y + 1)
    return jnp.where(y == 0, jnp.logaddexp(jax.nn.log_sigmoid(gate), count), count)


def weibull(params: Any, x: Any, y: Any, xp: Any = jnp) -> Any:
    z = xp.exp(params["shape"]) * (xp.log(y[0]) - index(params["scale"], x))
    return y[1] * (params["shape"] + z) - xp.exp(z)


def mixture(params: Any, x: Any, y: Any, xp: Any = jnp) -> Any:
    high, low = ((y - index(params[k], x)) / xp.exp(params["sd"]) for k in ("high", "low"))
    both = xp.logaddexp(params["odds"] - high**2 / 2, -(low**2) / 2)
    return both - xp.logaddexp(0.0, params["odds"]) - params["sd"]


def network(params: Any, x: Any, y: Any, xp: Any = jnp) -> Any:
    hidden = xp.tanh(params["in"] @ x)
    return -((y - params["out"] @ hidden) ** 2) / 2


def saturation(params: Any, x: Any, y: Any) -> Any:
    """Hill's curve in a dose. No two of its parameters meet in a linear index."""
    ratio = (jnp.exp(x[0]) / params["half"]) ** params["steepness"]
    return -((y - params["top"] * ratio / (1 + ratio)) ** 2) / 2


def events(rng: Generator, x: np.ndarray) -> np.ndarray:
    return 1.0 * (rng.logistic(size=len(x)) < x @ SLOPES)


def responses(rng: Generator, x: np.ndarray) -> np.ndarray:
    return rng.normal(2 / (1 + np.exp(-2 * x[:, 0])), 0.3)


def counts(rng: Generator, x: np.ndarray) -> np.ndarray:
    return rng.poisson(rng.gamma(2, np.exp(1 + x @ SLOPES) / 2))


def lifetimes(rng: Generator, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    life, end = rng.weibull(1.5, len(x)) * np.exp(x @ SLOPES), rng.exponential(2, len(x))
    return np.minimum(life, end), 1.0 * (life < end)


def some_class(k: int) -> Callable[[Generator, np.ndarray], np.ndarray]:
    slopes = np.random.default_rng(k).normal(size=(D, k)) / 3
    return lambda rng, x: (x @ slopes + rng.gumbel(size=(len(x), k))).argmax(1)
