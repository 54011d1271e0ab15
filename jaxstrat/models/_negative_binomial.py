"""Counts that are more spread than Poisson's."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.types import Array
from jaxstrat.models._model import Domain, Model, Structure, built_in
from jaxstrat.models._regression import COLUMNS, negative_counts, scalar_labels, softplus

# Stirling's series is used from this argument up, where these terms give it 12 digits.
_SHIFT = 8
_STIRLING = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_POISSON = (
    "The counts are no more spread than Poisson counts, so the best dispersion is 0 and its "
    "logarithm has no estimate. Fit the Poisson model, whose intervals hold whatever the spread."
)


def negative_binomial() -> Model:
    """Counts with the mean μ = exp(coef·x) and the variance μ + αμ², where log α is a parameter.

    `params` holds `coef` and `log_dispersion`. The log-likelihood leaves out log y!.
    """
    labels = Domain(scalar_labels, negative_counts)
    return built_in(
        _log_prob, _start, Structure(built_in=True, linear=True, boundary=_POISSON), COLUMNS, labels
    )


def _start(x: Array, y: Array) -> dict[str, np.ndarray]:
    return {"coef": np.zeros(x.shape[1]), "log_dispersion": np.zeros(())}


def _log_prob(params: dict[str, jax.Array], x: jax.Array, y: jax.Array) -> jax.Array:
    z, log_alpha = params["coef"] @ x, params["log_dispersion"]
    r = jnp.exp(-log_alpha)
    return _log_rising(y, r) + y * z - (y + r) * softplus(z + log_alpha)


def _log_rising(y: jax.Array, r: jax.Array) -> jax.Array:
    """log Γ(y + r) − log Γ(r) − y log r, which keeps its digits as r grows and it tends to 0."""
    s = r + _SHIFT
    shifted = (y + s - 0.5) * jnp.log1p(y / s) - y + _remainder(y + s) - _remainder(s)
    return shifted + y * jnp.log1p(_SHIFT / r) - jnp.log1p(y / (r + np.arange(_SHIFT))).sum()


def _remainder(t: jax.Array) -> jax.Array:
    """What Stirling's formula leaves of log Γ(t)."""
    reciprocal, series = 1 / t, jnp.zeros(())
    for term in _STIRLING:
        series = series * reciprocal**2 + term
    return series * reciprocal
