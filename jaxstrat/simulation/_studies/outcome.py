"""What a study keeps of one estimator on one data set: a few numbers for each term."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.containers import as_floats, as_params
from jaxstrat._numerics.arrays import flatten, namespace, same_tree
from jaxstrat._results.fit import Fit
from jaxstrat.inference._intervals.delta import Estimate
from jaxstrat.inference._intervals.spread import ends, symmetric_margins
from jaxstrat.inference._intervals.student import two_sided_quantile
from jaxstrat.models._arguments import num_params, parameter_names

_OWN_KEYS = ("estimate", "se", "conf_int")
# Intervals that are this many times nearer their estimates when read the other way were so meant.
_BETTER_CENTRED = 3
# A term repeats the first two of these columns, and the rest are results.
_NO_KEYS = ("system", "metric", "rank", "best_rank", "worst_rank")
_UNNAMED = re.compile(r"theta(\[[\d,]+\]|\.\d+)?")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class TrialResult:
    """Flat arrays, with one entry for each of `names`. What an estimator doesn't give is None."""

    names: tuple[str, ...] = field(metadata={"static": True})
    truth: Array
    estimate: Array
    se: Array = None
    interval: Array = None
    status: Array = None
    flags: Array = None
    # By name: a number, or one for each term.
    measured: dict[str, Array] = field(default_factory=dict)


ARRAYS = ("truth", "estimate", "se", "interval", "status", "flags")


def read_outcome(result: Any, truth: PyTree, level: float, name: str) -> TrialResult:
    """From whatever the estimator called `name` returned. `truth` has been through `read_truth`."""
    if isinstance(getattr(result, "fit", None), Fit):  # a FormulaFit
        result = result.fit
    if isinstance(result, Fit):
        if result.coef.ndim != 1:
            raise InputError(f"The estimator {name!r} must return one fit, not a batch of them.")
        return replace(
            _of_fit(result, truth, level, name), status=result.status, flags=result.flags
        )

    terms: tuple[str, ...] = ()
    if {"estimate", "std_error", "lower", "upper"} <= set(getattr(result, "columns", ())):
        # A leaderboard's order changes with the data.
        table = result.sort_values("player") if "player" in result.columns else result
        given = {"estimate": table["estimate"].to_numpy(), "se": table["std_error"].to_numpy()}
        given["conf_int"], terms = table[["lower", "upper"]].to_numpy(), _row_names(table)
    elif isinstance(result, Estimate):
        given = {"estimate": result.value, "se": result.se, "conf_int": result.conf_int(level)}
    elif isinstance(result, Mapping) and "estimate" in result:
        given = dict(result)
    else:
        given = {"estimate": result}
    estimate, se, interval = _read_own(given, level, name)
    names = terms or _series_names(given["estimate"]) or parameter_names(estimate)
    return TrialResult(
        names, _flat_truth(truth, estimate, names, name), flatten(estimate), se, interval
    )


def _of_fit(fit: Fit, truth: PyTree, level: float, name: str) -> TrialResult:
    if fit.quantities is not None:
        return read_outcome(fit.quantities, truth, level, name)
    flat = _flat_truth(truth, fit._free, fit.names, name)
    if fit.cov is None:
        return TrialResult(fit.names, flat, fit.coef)
    # Estimating equations have no loss, and so no risk.
    error, unit = fit.coef - flat, 0.5 + 0 * fit.loss
    risk = {"excess_risk": unit * error @ fit.J @ error}
    return TrialResult(fit.names, flat, fit.coef, fit.se, fit.conf_int(level), measured=risk)


def read_measured(value: Any, terms: int, measure: str) -> Array:
    values = as_floats(value, f"measures[{measure!r}]")
    if values.shape not in ((), (terms,)):
        raise InputError(
            f"The measure {measure!r} gave shape {values.shape}. It must give a number, or one for "
            f"each of the {terms} terms."
        )
    return values


def joined(name: str, parts: Sequence[TrialResult]) -> TrialResult:
    """Runs of replicates, end to end. A fit that raised told nothing, so others speak for it."""
    told = [part for part in parts if np.isfinite(part.estimate).all(1).any()] or parts
    names = told[0].names
    if other := next((part.names for part in told if part.names != names), None):
        raise InputError(
            f"The estimator {name!r} gave the terms {list(names)} for one data set, and "
            f"{list(other)} for another. It must give the same ones every time."
        )

    def in_order(part: TrialResult) -> TrialResult:
        if part.names == names or set(part.names) != set(names):
            return part
        return replace(part, truth=part.truth[:, list(map(part.names.index, names))])

    def join(values: list[Array]) -> Array:
        known = next((value for value in values if value is not None), None)
        if known is None:
            return None
        if len({value.shape[1:] for value in values if value is not None}) > 1:
            raise InputError(f"A result or measure of the estimator {name!r} changed its shape.")
        blank = np.full_like(known[:1], np.nan if known.dtype.kind == "f" else 0)
        pairs = zip(values, parts, strict=True)
        return np.concatenate([blank.repeat(len(p.truth), 0) if v is None else v for v, p in pairs])

    parts = list(map(in_order, parts))
    arrays = {array: join([getattr(part, array) for part in parts]) for array in ARRAYS}
    measures = dict.fromkeys(measure for part in parts for measure in part.measured)
    measured = {m: join([part.measured.get(m) for part in parts]) for m in measures}
    return TrialResult(names, **arrays, measured=measured)


def read_truth(truth: Any) -> PyTree:
    """A pytree of floats. A Series becomes a dict if it is indexed by names."""
    if _series_names(truth):
        truth = dict(truth)
    truth = as_params(truth, "truth")
    if not num_params(truth):
        raise InputError("`truth` holds no numbers. Give the value that each estimate aims at.")
    return truth


def with_shared_names(outcomes: list[TrialResult]) -> list[TrialResult]:
    """Of estimators that aim at one truth, those that don't name its terms take another's names."""

    def named(outcome: TrialResult) -> bool:
        return not all(map(_UNNAMED.fullmatch, outcome.names))

    names = next(filter(named, outcomes), outcomes[0]).names
    return [outcome if named(outcome) else replace(outcome, names=names) for outcome in outcomes]


def _row_names(table: Any) -> tuple[str, ...]:
    """From the columns before `estimate`, as in "mean, topic=chat", if they tell the rows apart."""
    keys = list(table.columns[: table.columns.get_loc("estimate")])
    first = [key for key in ("player", "term") if key in keys][:1]
    others = [key for key in keys if key not in (*first, *_NO_KEYS)]
    names = tuple(
        ", ".join([*(str(row[key]) for key in first), *(f"{key}={row[key]}" for key in others)])
        for row in table.to_dict("records")
    )
    return names if len(set(names) - {""}) == len(names) else ()


def _series_names(value: Any) -> tuple[str, ...]:
    """The index of a pandas Series, if it is text."""
    index = tuple(value.index) if hasattr(value, "iloc") and value.ndim == 1 else ()
    return index if all(isinstance(name, str) for name in index) else ()


def _read_own(given: dict[str, Any], level: float, name: str) -> tuple[PyTree, Array, Array]:
    """The estimate, and flat standard errors and intervals, from a dict with `_OWN_KEYS`."""
    if unknown := [key for key in given if key not in _OWN_KEYS]:
        raise InputError(
            f'The estimator {name!r} returned a dict with the keys "estimate" and {unknown[0]!r}. '
            'Beside "estimate" it may hold only "se" and "conf_int".'
        )
    try:
        estimate = as_params(given["estimate"], "estimate")
        p = num_params(estimate)
    except InputError:
        p = 0
    if not p:
        raise InputError(
            f"The estimator {name!r} returned {type(given['estimate']).__name__}, which is not an "
            "estimate. Return a js.Fit, a js.Estimate, numbers in an array or a pytree, or a dict "
            'with the keys "estimate", "se" and "conf_int".'
        )
    se, interval = given.get("se"), given.get("conf_int")
    if se is not None:
        se = _flat_like(as_params(se, "se"), estimate, f'The "se" of the estimator {name!r}')
    if interval is not None:
        interval = as_floats(_ends_last(interval), "conf_int")
        if interval.shape[-1:] != (2,) or interval.size != 2 * p:
            raise InputError(
                f'The "conf_int" of the estimator {name!r} has shape {interval.shape}, but needs '
                f"{(p, 2)}: the lower and upper end for each entry of the estimate. A tuple "
                "(lower, upper) of arrays will do too."
            )
        interval = interval.reshape(p, 2)
    elif se is not None:
        interval = ends(flatten(estimate), symmetric_margins(se, two_sided_quantile(level, None)))
    return estimate, se, interval


def _ends_last(interval: Any) -> Any:
    """A tuple of two arrays is (lower, upper), as in SciPy and ppi_py."""
    pair = isinstance(interval, tuple) and len(interval) == 2
    if pair and all(hasattr(end, "shape") for end in interval):
        lower, upper = (as_floats(end, "conf_int") for end in interval)
        if lower.shape == upper.shape:
            return namespace(lower, upper).stack([lower, upper], -1)
    return interval


def check_ends(outcomes: TrialResult, name: str) -> None:
    """For all replicates. With two terms, the shape can't tell which axis holds the ends."""
    given, is_a_fit = outcomes.interval, outcomes.flags is not None
    if given is None or len(outcomes.names) != 2 or is_a_fit:
        return
    with np.errstate(invalid="ignore"):
        centres = np.stack([given.mean(2), given.mean(1)])
        as_given, as_turned = np.abs(centres - outcomes.estimate).sum(-1)
    known = np.isfinite(as_given + as_turned)
    # Most replicates must agree, since a few intervals may be very lopsided.
    if 2 * np.sum(known & (as_given > _BETTER_CENTRED * as_turned)) > known.sum():
        raise InputError(
            f'The "conf_int" of the estimator {name!r} fits its estimates only with the axes '
            "swapped. Give an array with a row for each term, or a tuple (lower, upper) of arrays."
        )


def _flat_truth(truth: PyTree, estimate: PyTree, names: tuple[str, ...], name: str) -> Array:
    if isinstance(truth, dict) and set(truth) == set(names) and num_params(truth) == len(names):
        return flatten([truth[term] for term in names])
    hint = " A dict's keys may also name all the terms, or all the estimators."
    subject = f"For the estimator {name!r}, `truth`"
    return _flat_like(truth, estimate, subject, hint * isinstance(truth, dict))


def _flat_like(values: PyTree, estimate: PyTree, subject: str, hint: str = "") -> Array:
    """`values` in the order of the flat estimate. Nothing is broadcast, which could hide a slip."""
    p, shapes = num_params(estimate), [leaf.shape for leaf in jax.tree.leaves(values)]
    alike = same_tree(values, estimate) and shapes == [a.shape for a in jax.tree.leaves(estimate)]
    vector = hasattr(values, "shape") and values.ndim <= 1 and values.size == p
    numbers = type(values) is tuple and shapes == [()] * p
    if alike or vector or numbers:
        return flatten(values)
    raise InputError(
        f"{subject} has shape {_shapes(values)}. It must be shaped like the estimate, "
        f"{_shapes(estimate)}, or be a vector of length {p}.{hint}"
    )


def _shapes(tree: PyTree) -> str:
    return str(jax.tree.map(lambda leaf: leaf.shape, tree))
