"""The entry points: check, run the compiled program, then raise or warn."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
from numpy.typing import ArrayLike

from jaxstrat._base.arrays import PyTree, float64, returned, tracing
from jaxstrat._base.errors import InputError, warn
from jaxstrat._base.status import Flag, Status
from jaxstrat._fitting.arguments import Options, Prepared, prepare
from jaxstrat._fitting.compiling import run
from jaxstrat._fitting.failures import explain
from jaxstrat._input.checks import RowName, plain_row
from jaxstrat._results.fit import Fit
from jaxstrat._results.notes import caveats
from jaxstrat.inference._protocol import Covariance
from jaxstrat.models._model import Model
from jaxstrat.solvers._newton import Newton
from jaxstrat.solvers._protocol import Solver
from jaxstrat.weighting._protocol import Weighting

_NEWTON = Newton()


def fit(
    model: Model,
    x: Any,
    y: Any,
    weighting: Weighting | None = None,
    *,
    penalty: PyTree = 0.0,
    covariance: str | Covariance | None = "jackknife",
    counts: ArrayLike | None = None,
    groups: Any = None,
    pool_groups: Any = None,
    influence: bool = False,
    throw: bool = True,
    init: PyTree = None,
    solver: Solver = _NEWTON,
    names: Sequence[str] | None = None,
) -> Fit:
    """Minimize Σ wᵢℓᵢ + λ‖θ‖²/2 over the labeled rows, and give the estimate's covariance.

    The same call works plainly and under `jit`, `vmap` and `grad`.

    Args:
        model: A `Model`, or a built-in one such as `js.models.logistic()`.
        x: The features: an array or a pytree of arrays with rows first, or None.
        y: The labels, likewise.
        weighting: What is known of the target population. None gives the supervised fit.
        penalty: λ: a number, or a pytree like the parameters. The weights sum to 1.
        covariance: "jackknife", "plugin" for the textbook sandwich, None to skip it, or your own.
        counts: Row i stands for `counts[i]` identical observations. 0 leaves it out.
        groups: Rows that aren't independent share a group.
        pool_groups: The same variable, for the rows of the weighting's pool.
        influence: Keep each row's effect on the estimate, as `Fit.influence`.
        throw: Raise if the fit fails. If False, and under a transformation, return the failed fit.
        init: Parameters to start from, in place of the model's.
        solver: `js.Newton()`, `js.LBFGS()` or your own.
        names: A name for each entry of `coef`, for the summary and for messages.
    """
    options = Options(
        penalty, covariance, counts, groups, pool_groups, influence, throw, init, solver, names
    )
    return _run(model, x, y, weighting, options)


def fit_at(
    model: Model,
    params: PyTree,
    x: Any,
    y: Any,
    weighting: Weighting | None = None,
    *,
    penalty: PyTree = 0.0,
    covariance: str | Covariance | None = "jackknife",
    counts: ArrayLike | None = None,
    groups: Any = None,
    pool_groups: Any = None,
    influence: bool = False,
    throw: bool = True,
    names: Sequence[str] | None = None,
) -> Fit:
    """J, H, I and the covariance at given `params`, with no solve. The rest is as in `fit`."""
    if params is None:
        raise InputError("`params` is None. Give the parameters to evaluate at, or call js.fit.")
    options = Options(
        penalty, covariance, counts, groups, pool_groups, influence, throw, params, _NEWTON, names
    )
    return _run(model, x, y, weighting, options._replace(solve=False))


def fit_named_rows(
    row_name: RowName, model: Model, x: Any, y: Any, weighting: Weighting | None, **options: Any
) -> Fit:
    """`fit`, for a caller whose rows go by other names than their positions."""
    return _run(model, x, y, weighting, Options(**(fit.__kwdefaults__ or {}) | options), row_name)


def _run(
    model: Model,
    x: Any,
    y: Any,
    weighting: Weighting | None,
    options: Options,
    row_name: RowName = plain_row,
) -> Fit:
    with float64():
        prepared = prepare(model, x, y, weighting, options, row_name)
        result, evidence = run(prepared.arrays, prepared.settings)
        result = _unpadded(returned(result), prepared, weighting)
        if tracing():
            return result
        result = replace(result, status=Status(int(result.status)), flags=Flag(int(result.flags)))
        if not result.ok and options.throw:
            raise explain(result, returned(evidence), prepared, weighting, row_name)
    if result.ok:
        for message in caveats(result, row_name):
            warn(message)
    return result


def _unpadded(result: Fit, prepared: Prepared, weighting: Weighting | None) -> Fit:
    """The result for the user's own rows, under their names."""
    weights, influence = jax.tree.map(
        lambda a: a[: prepared.rows], (result.weights, result.influence)
    )
    report = result.report
    if report is not None and weighting is not None:
        report = weighting.finish_report(report)
    result = replace(result, _description=prepared.description)
    return replace(result, weights=weights, influence=influence, report=report)
