"""Two steps of a fit that are useful alone: the scores, and the weights."""

from itertools import chain
from typing import Any

import jax
import numpy as np

from jaxstrat._base.errors import InputError, UnfittableInputError, warn
from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, PyTree
from jaxstrat._fitting.indices import index_checks
from jaxstrat._fitting.routes import needs_one_program
from jaxstrat._fitting.steps import weigh
from jaxstrat._input.checks import Check, any_per_row, run_checks
from jaxstrat._input.containers import dense
from jaxstrat._input.order import check_order, indexes_of
from jaxstrat._input.padding import Padding
from jaxstrat._jax.programs import Compiled
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.arrays import flatten, returned, to_host
from jaxstrat._numerics.backend import arithmetic, xp
from jaxstrat._problems.choose import PROBLEMS, make_loss
from jaxstrat._results.notes import weighting_caveats
from jaxstrat.models._arguments import example_checks, nonfinite_params, read_examples, read_params
from jaxstrat.models._model import Model, as_pytree
from jaxstrat.weighting._fields import Padded, count_rows, field_checks, pad_fields, read_fields
from jaxstrat.weighting._protocol import Weighting, Weights


def scores(model: Model, params: PyTree, x: Any, y: Any) -> Array:
    """The per-sample gradients of ℓ = −log_prob at `params`, of shape (n, p).

    For `Equations` they are ψ. For a `JointModel` they are ∂²loss/∂θ∂wᵢ, at equal weights.
    Under a transformation, bad input gives NaN.
    """
    if params is None:
        raise InputError("`params` is None. Give the parameters to evaluate at.")
    check_order(indexes_of({"x": x, "y": y}))
    return weighted_scores(model, params, x, y, None)


def weighted_scores(model: Model, params: PyTree, x: Any, y: Any, weights: Array | None) -> Array:
    """`scores` as a fit with these `weights` has them. Only a `JointModel`'s depend on those."""
    with float64():
        x, y, n = read_examples(model, x, y)
        x = dense(x, "x")
        bad = run_checks(example_checks(model, x, y), None, throw=not tracing())
        model, params, _ = read_params(model, params, "params", x, y)
        bad = bad | run_checks([nonfinite_params(params, "params")], None, throw=not tracing())
        data, mass = jax.tree.map(to_host, (x, y)), np.ones(n) if weights is None else weights
        kind = PROBLEMS[model._structure.form]
        loss = make_loss(as_pytree(model.log_prob), model._structure, params, data, mass)
        with arithmetic():
            bad |= run_checks(index_checks(loss, params, data), None, throw=not tracing())
            g = xp.where(bad, np.nan, kind.own_scores(loss, flatten(params), data).T)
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
        N = count_rows(weighting, labeled=False)[0] or 0
        padded = pad_fields(bare, Padding(n, n), Padding(N, N), whole_pool=False)
        run = _compiled_weights if needs_one_program(None, weighting) else _weights
        with arithmetic():
            weighed = returned(run(padded, np.ones(n), bad, differentiable=tracing()))
    if not tracing():
        if weighed.missed.any():
            raise UnfittableInputError(weighting.explain(weighed.missed, ()), Status.UNREACHABLE)
        report = weighed.report and weighting.finish_report(weighed.report)
        for message in weighting_caveats(int(weighed.flags), report, padded.pool_size, n):
            warn(message)
    return weighed.weights * n


def _no_score(_: int, row: str) -> str:
    return (
        f"The model's function or its gradient is not finite at `params` in {row}. Give "
        "parameters at which every row is possible."
    )


def _weights(padded: Padded, count: Array, bad: Array, *, differentiable: bool) -> Weights:
    weighed = weigh(padded, count, None, differentiable)
    weights = xp.where(bad | xp.any(weighed.missed), np.nan, weighed.weights)
    return weighed._replace(weights=weights, guess=None)


_compiled_weights = Compiled(_weights)
