"""The peer of a first fit: Newton's method and a sandwich in bare JAX, with no check of any kind.

The models and data of first_fit.py are here too, so that the peer's process needs no jaxstrat.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from experiments.performance import _log_probs as own
from experiments.performance._timing import timed

LABELS, POOL = 400, 10_000
# Each model, its start and its labels. Newton's full steps converge from these starts.
MODELS = {
    "logistic": (own.logistic, own.line(), own.events),
    "negative binomial": (
        own.negative_binomial,
        {"mean": {"b": 1.0, "w": own.SLOPES}, "size": 0.5},
        own.counts,
    ),
    "three classes": (own.classes, own.line(2), own.some_class(3)),
    "Hill's curve": (own.saturation, {"half": 1.0, "steepness": 1.8, "top": 2.0}, own.responses),
}


@partial(jax.jit, static_argnums=0)
def bare_fit(log_prob: Callable, init: Any, x: Any, y: Any, w: Any) -> tuple[jax.Array, jax.Array]:
    start, unravel = ravel_pytree(init)

    def losses(theta: jax.Array) -> jax.Array:
        return -jax.vmap(log_prob, (None, 0, 0))(unravel(theta), x, y)

    gradient = jax.grad(lambda theta: w @ losses(theta))
    J = jax.jacfwd(gradient)
    theta = jax.lax.fori_loop(0, 12, lambda _, t: t - jnp.linalg.solve(J(t), gradient(t)), start)
    effects = jnp.linalg.solve(J(theta), w * jax.jacfwd(losses)(theta).T)
    return theta, jnp.sqrt((effects**2).sum(1))


def pool(model: str) -> tuple[np.ndarray, ...]:
    """Features, labels, five strata, and a guess that is the label nine times in ten."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(POOL, own.D))
    y = MODELS[model][2](rng, x)
    guess = np.where(rng.random(POOL) < 0.9, y, rng.permutation(y))
    return x, y, np.digitize(x[:, 0], [-0.8, -0.25, 0.25, 0.8]), guess


def edited(log_prob: Callable) -> Callable:
    """The model with its features transformed: a change to its operations, not to a constant."""
    return lambda params, x, y: log_prob(params, jnp.arcsinh(2 * x) / 1.5, y)


def time_bare_fits(model: str) -> dict[str, Any]:
    jax.config.update("jax_enable_x64", True)
    (log_prob, init, _), (x, y, strata, _) = MODELS[model], pool(model)
    w = (np.bincount(strata) / POOL / np.bincount(strata[:LABELS]))[strata[:LABELS]]

    def fit(log_prob: Callable) -> list[float]:
        return jax.device_get(bare_fit(log_prob, init, x[:LABELS], y[:LABELS], w))[0].tolist()

    first, coef = timed(lambda: fit(log_prob))
    edit, edited_coef = timed(lambda: fit(edited(log_prob)))
    return {"first": first, "edit": edit, "coef": coef + edited_coef}
