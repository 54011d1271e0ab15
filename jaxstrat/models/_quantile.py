"""Quantiles and quantile regression. `_problems/smoothed.py` fits them."""

import numbers

import jax
import numpy as np
from jax.tree_util import Partial

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.containers import as_matrix
from jaxstrat._numerics.arrays import is_traced
from jaxstrat._numerics.backend import xp
from jaxstrat.models._model import Domain, Model, Structure, built_in
from jaxstrat.models._regression import scalar_labels, zero_per_column


def quantile(tau: float = 0.5) -> Model:
    """The `tau` quantile of y given x is θ·x. With `x=None`, it is a plain quantile of y.

    The loss is the check loss, which a fit smooths over a fraction of a standard error.
    """
    if not is_traced(tau) and not (np.ndim(tau) == 0 and _is_a_share(np.asarray(tau).item())):
        raise InputError(f"`tau` must be one number between 0 and 1, such as 0.5, not {tau!r}.")
    structure = Structure(built_in=True, form="quantile", by_column=True)
    log_prob = Partial(_minus_check_loss, tau if is_traced(tau) else float(tau))
    return built_in(log_prob, zero_per_column, structure, Domain(_read_x), Domain(scalar_labels))


def features(x: jax.Array | None, y: jax.Array) -> jax.Array:
    """The x of one row or of a block, with a constant in place of None."""
    return xp.ones((1, *y.shape)) if x is None else x


def _is_a_share(tau: object) -> bool:
    return isinstance(tau, numbers.Real) and 0 < float(tau) < 1


def _read_x(x: PyTree, name: str) -> Array | None:
    return None if x is None else as_matrix(x, name)


def _minus_check_loss(tau: Array, theta: jax.Array, x: jax.Array | None, y: jax.Array) -> jax.Array:
    residual = y - theta @ features(x, y)
    return ((residual < 0) - tau) * residual
