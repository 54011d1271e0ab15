"""The entry points: check, take the four steps, then raise or warn."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxstrat._base.errors import InputError, is_silent, warn
from jaxstrat._base.status import Flag, Status, when
from jaxstrat._base.types import PyTree
from jaxstrat._fitting.arguments import Caller, Prepared, prepare
from jaxstrat._fitting.failures import explain
from jaxstrat._fitting.records import NEWTON, Options
from jaxstrat._fitting.routes import run
from jaxstrat._input.design import DesignArguments
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.arrays import returned
from jaxstrat._results.fit import Fit
from jaxstrat._results.notes import caveats
from jaxstrat.inference._covariance.protocol import Covariance
from jaxstrat.inference._intervals.specification import FittedRows
from jaxstrat.models._model import Model
from jaxstrat.solvers._protocol import Solver
from jaxstrat.weighting._protocol import Weighting
from jaxstrat.weighting._shift.report import ShiftReport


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
    solver: Solver | Any = NEWTON,
    names: Sequence[str] | None = None,
    design_strata: Any = None,
    pool_design_strata: Any = None,
    population_size: ArrayLike | None = None,
    quantities: Callable[[PyTree], PyTree] | None = None,
) -> Fit:
    """Minimize Σ wᵢℓᵢ + λ‖θ‖²/2 over the labeled rows, and give the estimate's covariance.

    The same call works plainly and under `jit`, `vmap` and `grad`.

    Args:
        model: A `Model`, or a built-in one such as `js.models.logistic()`.
        x: The features: an array or a pytree of arrays with rows first, or None.
        y: The labels, likewise.
        weighting: What is known of the target population. None gives the supervised fit.
        penalty: λ: a number, or a pytree like the parameters. The weights sum to 1. Or any smooth
            function of the parameters, which takes the place of λ‖θ‖²/2. "auto" picks the λ of
            least estimated risk on the target, and "firth" is Firth's penalty.
        covariance: "jackknife", "plugin" for the textbook sandwich, None to skip it, or your own.
        counts: Row i stands for `counts[i]` identical observations. 0 leaves it out.
        groups: Rows that aren't independent share a group. Two columns, such as items and raters,
            cluster both ways.
        pool_groups: The same for the rows of the weighting's pool, or False if those are
            independent. With `population_size` and no such pool, for all the rows that the labeled
            ones were picked from.
        influence: Keep each row's effect on the estimate, as `Fit.influence`.
        throw: Raise if the fit fails. If False, and under a transformation, return the failed fit.
        init: Parameters to start from, in place of the model's.
        solver: `js.Newton()`, `js.LBFGS()`, an optax optimizer, `js.solvers.Optax` or your own.
        names: A name for each entry of `coef`, for the summary and for messages.
        design_strata: The strata in which a survey drew its units, which are the `groups` or else
            the rows. Groups are taken to be nested in them.
        pool_design_strata: The same variable for the pool, if the survey drew that, and the labeled
            rows were picked from it.
        population_size: The number of units in the population, if the intervals are to be for
            that finite one. With `design_strata`, it is the size of each row's stratum, for the
            pool's rows if they have strata. It then gives the sampling weights, if there are none.
        quantities: A function of the parameters, whose `Estimate` becomes `Fit.quantities`. With
            over 1,000 parameters it takes the place of the covariance, and no J is formed.
    """
    strata = design_strata, pool_design_strata
    design = DesignArguments(groups, pool_groups, *strata, population_size)
    options = Options(design, counts, penalty, covariance, influence, throw, names, init, solver)
    return _run(model, x, y, weighting, options._replace(quantities=quantities), Caller())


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
    design_strata: Any = None,
    pool_design_strata: Any = None,
    population_size: ArrayLike | None = None,
    quantities: Callable[[PyTree], PyTree] | None = None,
) -> Fit:
    """J, H, I and the covariance at given `params`, with no solve. The rest is as in `fit`."""
    if params is None:
        raise InputError("`params` is None. Give the parameters to evaluate at, or call js.fit.")
    strata = design_strata, pool_design_strata
    design = DesignArguments(groups, pool_groups, *strata, population_size)
    options = Options(design, counts, penalty, covariance, influence, throw, names, init=params)
    options = options._replace(solve=False, quantities=quantities)
    return _run(model, x, y, weighting, options, Caller())


def fit_for(
    caller: Caller, model: Model, x: Any, y: Any, weighting: Weighting | None, **options: Any
) -> Fit:
    """`fit`, for a caller that knows more of its rows. The `options` are those of `Options`."""
    return _run(model, x, y, weighting, Options(**options), caller)


def _run(
    model: Model, x: Any, y: Any, weighting: Weighting | None, options: Options, caller: Caller
) -> Fit:
    options = options._replace(throw=options.throw and not is_silent())
    with float64(), np.errstate(all="ignore"):  # bad input or a failed fit may leave NaN anywhere
        prepared = prepare(model, x, y, weighting, options, caller)
        result, evidence = run(prepared.arrays, prepared.settings)
        result = finished(result, prepared, caller)
        if options.quantities is not None and result.cov is not None:
            result = replace(result, quantities=result.estimate(options.quantities))
        if not tracing():
            result = replace(
                result, status=Status(int(result.status)), flags=Flag(int(result.flags))
            )
        # It is no part of the pytree, so that a batch doesn't return its data.
        object.__setattr__(result, "_rows", _rows_of(prepared))
        if tracing():
            return result
        if not result.ok and options.throw:
            raise explain(result, returned(evidence), prepared, caller.row_name)
    if result.ok:
        for message in caveats(result, caller.row_name):
            warn(message)
    return result


def _rows_of(prepared: Prepared) -> FittedRows | None:
    arrays, structure = prepared.arrays, prepared.settings.structure
    if structure.form != "rows" or arrays.large is not None:
        return None
    function: Any = getattr(arrays.log_prob, "function", arrays.log_prob)
    return FittedRows(function, structure, arrays.x, arrays.y, arrays.count, arrays.design.groups)


def finished(result: Fit, prepared: Prepared, caller: Caller) -> Fit:
    return _with_balance(_unpadded(returned(result), prepared), prepared, caller)


def _unpadded(result: Fit, prepared: Prepared) -> Fit:
    """The result for the user's own rows, under their names."""
    weights, influence = jax.tree.map(
        lambda a: a[: prepared.arrays.rows], (result.weights, result.influence)
    )
    report, weighting = result.report, prepared.sampled.weighting
    if report is not None and weighting is not None:
        report = weighting.finish_report(report)
    if isinstance(report, ShiftReport):
        ratio = report.ratio[: prepared.arrays.rows]
        report = replace(report, ratio=ratio, columns=prepared.known_columns)
    named = {"_description": prepared.description, "_design": returned(prepared.sampled.facts())}
    named["_fixed"] = returned(prepared.fixed)
    copied = np.False_ if (given := prepared.arrays.design.copied) is None else np.True_ & given
    named["_diagnostics"] = result._diagnostics._replace(copied=returned(copied))
    return replace(result, weights=weights, influence=influence, report=report, **named)


def _with_balance(result: Fit, prepared: Prepared, caller: Caller) -> Fit:
    """In an ordinary call NumPy does this, so that it adds nothing to compile."""
    covariates, sampled, flags = prepared.covariates, prepared.sampled, result.flags
    if caller.balance is not None:
        balance = caller.balance(result.weights)
    elif covariates is not None and covariates.names:
        balance = returned(sampled.balance(covariates, result.weights, result.report))
        if sampled.weighting is not None and sampled.weighting.needs_pilot:
            count = prepared.arrays.count[: prepared.arrays.rows]
            guard = result._with_intervals()._guard
            open_ended = 1.0 if guard is None else guard.open_ended
            unseen = covariates.has_unseen(count, sampled.pool_shares, open_ended)
            unseen = unseen & (flags & Flag.NO_OVERLAP == 0)
            flags = flags | when(result.ok & unseen, Flag.WILD_POOL)
    else:
        return result
    balance = jax.lax.stop_gradient(balance) if tracing() else balance
    unfair = result.ok & (abs(balance.z) > balance.limit).any() & (flags & Flag.NO_OVERLAP == 0)
    return replace(result, balance=balance, flags=flags | when(unfair, Flag.UNBALANCED))
