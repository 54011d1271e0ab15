"""Two steps of a fit that are useful alone: the scores, and the weights."""

from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.errors import InputError, UnfittableInputError, warn
from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, PyTree
from jaxstrat._fitting.steps import weigh
from jaxstrat._input.checks import Check, any_per_row, run_checks
from jaxstrat._input.padding import Padding
from jaxstrat._jax.programs import Compiled
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.arrays import flatten, returned
from jaxstrat._numerics.blocks import Rows
from jaxstrat._problems.choose import make_loss
from jaxstrat._problems.joint import JointLoss
from jaxstrat._results.notes import weighting_caveats
from jaxstrat.models._arguments import (
    example_checks,
    nonfinite_params,
    num_params,
    read_examples,
    read_params,
)
from jaxstrat.models._model import Model, Structure, as_pytree
from jaxstrat.models._objective import Block
from jaxstrat.weighting._fields import Padded, count_rows, field_checks, pad_fields, read_fields
from jaxstrat.weighting._protocol import Weighting, Weights


def scores(model: Model, params: PyTree, x: Any, y: Any) -> Array:
    """The per-sample gradients of ℓ = −log_prob at `params`, of shape (n, p).

    For `Equations` they are ψ. For a `JointModel` they are ∂²loss/∂θ∂wᵢ, at equal weights.
    Under a transformation, bad input gives NaN.
    """
    if params is None:
        raise InputError("`params` is None. Give the parameters to evaluate at.")
    return weighted_scores(model, params, x, y, None)


def weighted_scores(model: Model, params: PyTree, x: Any, y: Any, weights: Array | None) -> Array:
    """`scores` as a fit with these `weights` has them. Only a `JointModel`'s depend on those."""
    with float64():
        x, y, n = read_examples(model, x, y)
        bad = run_checks(example_checks(model, x, y), None, throw=not tracing())
        params = read_params(model, params, "params", x, y)
        bad |= run_checks([nonfinite_params(params, "params")], None, throw=not tracing())
        joint = model._structure.form == "joint"
        data = (x, y) if joint else Padding.of(n, num_params(params), like=(x, y))((x, y))
        mass = (np.ones(n) if weights is None else weights) if joint else None
        log_prob = as_pytree(model.log_prob)
        found = _scores(log_prob, params, data, mass, bad, structure=model._structure)
        g = returned(found)[:n]
    if not tracing():
        run_checks([Check(any_per_row(~np.isfinite(g)), _no_score)], None, throw=True)
    return g


def sample_weights(weighting: Weighting) -> Array:
    """The labeled rows' weights alone, with mean 1, for scikit-learn and the like.

    Standard errors computed elsewhere from these weights don't know that they were fitted.
    Under a transformation, bad input gives NaN.
    """
    weighting = read_fields(weighting)
    n = count_rows(weighting, labeled=True)[0]
    if weighting.needs_pilot or n is None:
        raise InputError(
            f"The weights of a {weighting.name} fit depend on the model and the labels. "
            "Call js.fit, and take `fit.weights`."
        )
    with float64():
        bare, checks = weighting.prepare(None)
        bad = run_checks(chain(field_checks(weighting, None), checks), None, throw=not tracing())
        padding = Padding.of(n, 1)
        padded = pad_fields(bare, padding, whole_pool=False)
        weighed = returned(_weights(padded, padding.counts(), bad, differentiable=tracing()))
    if not tracing():
        if weighed.missed.any():
            raise UnfittableInputError(weighting.explain(weighed.missed, ()), Status.UNREACHABLE)
        report = weighed.report and weighting.finish_report(weighed.report)
        for message in weighting_caveats(int(weighed.flags), report, padded.pool_size, n):
            warn(message)
    return weighed.weights[:n] * n


def _no_score(_: int, row: str) -> str:
    return (
        f"The model's function or its gradient is not finite at `params` in {row}. Give "
        "parameters at which every row is possible."
    )


@Compiled
def _scores(
    log_prob: PyTree, params: PyTree, data: PyTree, mass: Array, bad: Array, *, structure: Structure
) -> Array:
    loss, theta = make_loss(log_prob, structure, params, data, mass), flatten(params)
    if isinstance(loss, JointLoss):
        return jnp.where(bad, jnp.nan, loss.own_derivatives(theta, loss.mass)[2].T)

    def of_block(block: Block) -> jax.Array:
        g = loss.scores(theta, block)
        # The logarithm of a negative number is NaN, but its derivative isn't.
        return (
            g
            if structure.smooth
            else jnp.where(jnp.isfinite(loss.values(theta, block)), g, jnp.nan)
        )

    return jnp.where(bad, jnp.nan, Rows(data, len(theta)).map(of_block).T)


@Compiled
def _weights(padded: Padded, count: Array, bad: Array, *, differentiable: bool) -> Weights:
    weighed = weigh(padded, count, None, differentiable)
    weights = jnp.where(bad | jnp.any(weighed.missed), jnp.nan, weighed.weights)
    return weighed._replace(weights=weights, guess=None)
