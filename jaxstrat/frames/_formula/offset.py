"""A built-in model whose x has one more column, with a coefficient that is fixed at 1.

The offset so travels with x: into the pool, to a learner, and through `predict`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax.tree_util import Partial

from jaxstrat._base.types import Array, PyTree
from jaxstrat.models._model import Model, as_pytree, built_in


def with_offset(model: Model) -> Model:
    """`model` must see x through one vector: its parameters, or their `coef`."""
    log_prob = Partial(_with_unit_coefficient, as_pytree(model.log_prob))
    start = partial(_start, model.init_fn)
    return built_in(
        log_prob, start, model._structure._replace(means=False, linear=False), model._x, model._y
    )


def linear_predictor(params: PyTree, x: Array) -> Array:
    """θ·x, plus the offset if x has one. `x` is one row or several."""
    coef = params["coef"] if isinstance(params, dict) else params
    return x[..., : len(coef)] @ coef + x[..., len(coef) :].sum(-1)


def _with_unit_coefficient(log_prob: Callable[..., Any], params: PyTree, *data: PyTree) -> Any:
    if isinstance(params, dict):
        return log_prob(params | {"coef": jnp.append(params["coef"], 1.0)}, *data)
    return log_prob(jnp.append(params, 1.0), *data)


def _start(init_fn: Any, x: Array, y: PyTree) -> PyTree:
    return init_fn(x[:, :-1], y)
