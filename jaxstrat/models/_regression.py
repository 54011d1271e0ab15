"""Models of a linear predictor z = θ·x, and the mean."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.checks import Check, outside
from jaxstrat._input.containers import as_matrix, one_per_row, to_float
from jaxstrat.models._model import Domain, Model, Structure, as_pytree, built_in

COLUMNS = Domain(as_matrix)


def linear_predictor(log_prob: Callable[[jax.Array, PyTree], Any]) -> Model:
    """A model whose `log_prob(z, y)` sees the parameters only through z = θ·x.

    There is one coefficient per column of `x`, starting at 0.
    """
    if not callable(log_prob):
        raise InputError(f"`log_prob` must be a function of (z, y), not {log_prob!r}.")
    return _of_predictor(log_prob, Domain(), own=False)


def logistic() -> Model:
    """P(y = 1|x) = 1 / (1 + exp(−θ·x)). Labels are 0 or 1, or fractions between."""
    return _of_predictor(bernoulli, Domain(scalar_labels, not_fractions))


def probit() -> Model:
    """P(y = 1|x) = Φ(θ·x). Labels are 0 or 1, or fractions between."""
    return _of_predictor(_probit, Domain(scalar_labels, not_fractions))


def poisson() -> Model:
    """E(y|x) = exp(θ·x). Labels are counts, or any numbers that aren't negative.

    The log-likelihood leaves out log y!, which doesn't depend on θ.
    """
    return _of_predictor(_poisson, Domain(scalar_labels, negative_counts), poisson=True)


def linear() -> Model:
    """Least squares, ℓ = (y − θ·x)²/2. There is no noise parameter."""
    return _of_predictor(_linear, Domain(scalar_labels), squared=True, means=True)


def mean() -> Model:
    """The mean of `y`, with `x=None`. `y` has shape (n,), or (n, k) for k means."""
    return built_in(
        _mean,
        _zero_mean,
        Structure(built_in=True, squared=True, means=True),
        Domain(_no_x),
        COLUMNS,
    )


def softplus(z: jax.Array) -> jax.Array:
    """log(1 + exp z), in a form whose automatic derivatives need one exp and no log.

    Both `where`s take the same branch at 0, which keeps the derivatives right there.
    """
    return jnp.where(z > 0, z, 0.0) + jnp.log1p(jnp.exp(jnp.where(z > 0, -z, z)))


def bernoulli(z: jax.Array, y: jax.Array) -> jax.Array:
    """y z − softplus(z), in a form whose slope keeps its digits however well z predicts y."""
    return jnp.where(z > 0, y - 1, y) * z - jnp.log1p(jnp.exp(jnp.where(z > 0, -z, z)))


def scalar_labels(y: PyTree, name: str) -> Array:
    if not hasattr(y, "ndim"):
        raise InputError(f"`{name}` must be an array with one label per row, not {type(y)}.")
    return to_float(one_per_row(y, name))


def not_fractions(y: Array, name: str) -> Iterator[Check]:
    yield outside(y, (y < 0) | (y > 1), name, "0 or 1, or a fraction between them")


def negative_counts(y: Array, name: str) -> Iterator[Check]:
    yield outside(y, y < 0, name, "counts of 0 or more, not negative ones")


def _no_x(x: PyTree, name: str) -> None:
    if x is not None:
        raise InputError(f"js.models.mean() has no features: pass {name}=None.")


def _of_predictor(
    log_prob: Callable[..., Any], y: Domain, own: bool = True, **traits: Any
) -> Model:
    whole = Partial(_through_predictor, as_pytree(log_prob))
    structure = Structure(built_in=own, linear=True, by_column=True, **traits)
    return built_in(whole, zero_per_column, structure, COLUMNS, y)


def _through_predictor(log_prob: Callable[..., Any], theta: Any, x: Any, y: Any) -> Any:
    return log_prob(theta @ x, y)


def zero_per_column(x: Array | None, y: PyTree) -> np.ndarray:
    return np.zeros(1 if x is None else x.shape[1:] or 1)


def _zero_mean(x: None, y: Array) -> np.ndarray:
    return zero_per_column(y, None)


def _probit(z: jax.Array, y: jax.Array) -> jax.Array:
    from jax.scipy.special import log_ndtr

    return y * log_ndtr(z) + (1 - y) * log_ndtr(-z)


def _poisson(z: jax.Array, y: jax.Array) -> jax.Array:
    return y * z - jnp.exp(z)


def _linear(z: jax.Array, y: jax.Array) -> jax.Array:
    return -((y - z) ** 2) / 2


def _mean(theta: jax.Array, x: None, y: jax.Array) -> jax.Array:
    return -((y - theta) ** 2).sum() / 2
