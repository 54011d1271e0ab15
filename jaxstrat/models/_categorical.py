"""Models of a label that is one of k classes, unordered or ordered."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.checks import whole_number
from jaxstrat.models._model import Model, Structure, built_in, class_labels
from jaxstrat.models._regression import COLUMNS, softplus


def softmax(k: int) -> Model:
    """Multinomial logistic regression: P(y = c|x) ∝ exp(θ[c − 1]·x), for labels 0 .. k − 1.

    Class 0 is the reference, with a score of 0, so `params` has shape (k − 1, columns of `x`).
    """
    return _of_classes(_softmax, _softmax_start, whole_number(k, "k", least=2))


def ordinal(k: int) -> Model:
    """Proportional odds: P(y ≤ c|x) = 1 / (1 + exp(coef·x − cut[c])), for labels 0 .. k − 1.

    The cut points stand in for an intercept, so `x` must have no constant column. `params` holds
    `coef`, `first_cut`, and the k − 2 `log_gaps` between one cut and the next, which keeps them
    ordered.
    """
    return _of_classes(_ordinal, _ordinal_start, whole_number(k, "k", least=2))


# Cached, so that two models of the same k are equal as arguments of `jit`.
@cache
def _of_classes(log_prob: Callable[..., Any], start: Callable[..., PyTree], k: int) -> Model:
    structure = Structure(built_in=True, classes=k, linear=True)
    return built_in(log_prob, partial(start, k), structure, COLUMNS, class_labels(k))


def _softmax_start(k: int, x: Array, y: Array) -> np.ndarray:
    return np.zeros((k - 1, x.shape[1]))


def _ordinal_start(k: int, x: Array, y: Array) -> dict[str, np.ndarray]:
    # The cuts at which the classes are equally likely.
    cuts = np.log(np.arange(1, k) / np.arange(k - 1, 0, -1))
    return {"coef": np.zeros(x.shape[1]), "first_cut": cuts[0], "log_gaps": np.log(np.diff(cuts))}


def _softmax(theta: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    z = jnp.append(0.0, theta @ x)
    return _entry(jax.nn.log_softmax(z), y)


def _ordinal(params: dict[str, jax.Array], x: jax.Array, y: jax.Array) -> jax.Array:
    # σ(b) − σ(a) = σ(b) σ(−a) (1 − exp(a − b)), which doesn't cancel in either tail.
    gaps = jnp.exp(params["log_gaps"])
    below = jnp.arange(len(gaps) + 1)[:, None] > jnp.arange(len(gaps))
    cuts, z = params["first_cut"] + below @ gaps, params["coef"] @ x
    return (
        _entry(jnp.log(-jnp.expm1(-gaps)), y - 1)
        - (y < len(cuts)) * softplus(z - _entry(cuts, y))
        - (y > 0) * softplus(_entry(cuts, y - 1) - z)
    )


def _entry(values: jax.Array, index: jax.Array) -> jax.Array:
    """`values[index]`, or 0 past either end. Its derivatives vectorize, where a gather's don't."""
    return jnp.where(jnp.arange(len(values)) == index, values, 0.0).sum()
