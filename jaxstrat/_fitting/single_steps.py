"""Two parts of a fit that are useful alone: the scores, and the weights."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.arrays import Array, PyTree, flatten, float64, returned, tracing
from jaxstrat._base.blocks import Rows
from jaxstrat._base.errors import InputError, warn
from jaxstrat._fitting.failures import unreachable
from jaxstrat._input.checks import Check, any_per_row, run_checks
from jaxstrat._input.padding import Padding
from jaxstrat._results.notes import weighting_caveats
from jaxstrat.models._arguments import (
    example_checks,
    nonfinite_params,
    num_params,
    read_examples,
    read_params,
)
from jaxstrat.models._model import Model, Structure, as_pytree
from jaxstrat.models._objective import Block, Loss
from jaxstrat.weighting._protocol import Labeled, Sample, Weighting, check_weighting


def scores(model: Model, params: PyTree, x: Any, y: Any) -> Array:
    """The per-sample gradients of ℓ = −log_prob at `params`, of shape (n, p).

    Under a transformation, bad input gives NaN.
    """
    if params is None:
        raise InputError("`params` is None. Give the parameters to evaluate at.")
    with float64():
        x, y, n = read_examples(model, x, y)
        bad = run_checks(example_checks(model, x, y), None, throw=not tracing())
        params = read_params(model, params, "params", x, y)
        bad |= run_checks([nonfinite_params(params, "params")], None, throw=not tracing())
        data = Padding.of(n, num_params(params), like=(x, y))((x, y))
        g = returned(_scores(as_pytree(model.log_prob), params, data, bad, model._structure))[:n]
    if not tracing():
        run_checks([Check(any_per_row(~np.isfinite(g)), _no_score)], None, throw=True)
    return g


def sample_weights(weighting: Weighting) -> Array:
    """The labeled rows' weights alone, with mean 1, for scikit-learn and the like.

    Standard errors computed elsewhere from these weights don't know that they were fitted.
    Under a transformation, bad input gives NaN.
    """
    check_weighting(weighting)
    with float64():
        names, n = weighting._names(), weighting._rows()[1]
        if not n:
            raise InputError(f"`{weighting._rows()[0]}` has no rows.")
        weighting, checks = weighting._read(Labeled(None, None, None, None, None))
        bad = run_checks(checks, None, throw=not tracing())
        padding = Padding.of(n, 1)
        weights, resolved = returned(
            _weights(weighting._padded(padding, False), padding.counts(), bad, tracing())
        )
    if not tracing():
        status, flags, strata, pool_size, missed = resolved
        if status:
            raise unreachable(missed, names or ())
        strata = None if strata is None else replace(strata, names=names)
        for message in weighting_caveats(int(flags), strata, pool_size, n):
            warn(message)
    return weights[:n] * n


def _no_score(_: int, row: str) -> str:
    return (
        f"`log_prob` or its gradient is not finite at `params` in {row}. Give parameters at "
        "which every row is possible."
    )


@partial(jax.jit, static_argnames="structure")
def _scores(
    log_prob: PyTree, params: PyTree, data: PyTree, bad: Array, structure: Structure
) -> Array:
    loss, theta = Loss(log_prob, structure, params), flatten(params)

    def of_block(block: Block) -> jax.Array:
        g = loss.scores(theta, block)
        # The logarithm of a negative number is NaN, but its derivative isn't.
        return (
            g
            if structure.smooth
            else jnp.where(jnp.isfinite(loss.values(theta, block)), g, jnp.nan)
        )

    return jnp.where(bad, jnp.nan, Rows(data, len(theta)).map(of_block).T)


@partial(jax.jit, static_argnames="differentiable")
def _weights(weighting: Weighting, count: Array, bad: Array, differentiable: bool) -> PyTree:
    made = weighting._resolve(Sample(count, None, differentiable))
    weights = jnp.where(bad | (made.status != 0), jnp.nan, made.weights)
    return weights, (made.status, made.flags, made.strata, made.pool_size, made.missed)
