"""What a study keeps of one estimator on one data set: a few numbers for each term."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.containers import as_floats, as_params
from jaxstrat._numerics.arrays import flatten, namespace
from jaxstrat._results.columns import is_leaderboard
from jaxstrat._results.fit import Fit
from jaxstrat.inference._intervals.delta import Estimate
from jaxstrat.inference._intervals.spread import ends, symmetric_margins
from jaxstrat.inference._intervals.student import two_sided_quantile
from jaxstrat.models._arguments import num_params, parameter_names
from jaxstrat.simulation._studies.terms import (
    Names,
    are_named,
    flat_like,
    flat_truth,
    in_order,
    is_by_name,
    labels_of,
    listed,
    row_names,
    series_names,
    truth_names,
)

_OWN_KEYS = ("estimate", "se", "conf_int")
# Intervals that are this many times nearer their estimates when read the other way were so meant.
_BETTER_CENTRED = 3


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class TrialResult:
    """Flat arrays, with one entry for each of `names`. What an estimator doesn't give is None."""

    names: Names = field(metadata={"static": True})
    truth: Array
    estimate: Array
    se: Array = None
    interval: Array = None
    status: Array = None
    flags: Array = None
    # By name: a number, or one for each term.
    measured: dict[str, Array] = field(default_factory=dict)
    # Whether the truth was given by the terms' names, so that their order doesn't matter.
    by_name: bool = field(default=False, metadata={"static": True})

    def ordered(self, names: Names) -> "TrialResult":
        """With the replicates on the first axis."""
        order = list(map(self.names.index, names))
        moved = jax.tree.map(lambda a: a[:, order] if a.ndim > 1 else a, self)
        return replace(moved, names=names)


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

    terms: Names = ()
    if {"estimate", "std_error", "lower", "upper"} <= set(getattr(result, "columns", ())):
        given = {"estimate": result["estimate"].to_numpy(), "se": result["std_error"].to_numpy()}
        given["conf_int"], terms = result[["lower", "upper"]].to_numpy(), row_names(result)
        if is_leaderboard(result) and len(terms) > 1 and not set(terms) & set(truth_names(truth)):
            raise InputError(
                f"The order of a leaderboard changes with the data, so for the estimator {name!r}, "
                f"`truth` must be a dict or a Series by the players' names, {listed(terms)}."
            )
    elif isinstance(result, Estimate):
        given = {"estimate": result.value, "se": result.se, "conf_int": result.conf_int(level)}
    elif isinstance(result, Mapping) and "estimate" in result:
        given = dict(result)
    else:
        given = {"estimate": result}
    estimate, se, interval = _read_own(given, level, name)
    names = terms or series_names(given["estimate"], truth) or parameter_names(estimate)
    flat, by_name = flat_truth(truth, estimate, names, name), is_by_name(truth, names)
    return TrialResult(names, flat, flatten(estimate), se, interval, by_name=by_name)


def failure(truth: PyTree, status: int) -> TrialResult:
    """Of a fit that raised, and so told nothing."""
    keys = truth_names(truth)
    flat = flatten(list(truth.values()) if keys else truth)
    by_name = bool(keys) and list(truth) != list(range(len(keys)))
    names = keys if by_name else parameter_names(flat if keys else truth)
    return TrialResult(names, flat, np.full(flat.shape, np.nan), status=status, by_name=by_name)


def _of_fit(fit: Fit, truth: PyTree, level: float, name: str) -> TrialResult:
    if fit.quantities is not None:
        return read_outcome(fit.quantities, truth, level, name)
    flat = flat_truth(truth, fit._free, fit.names, name)
    bare = TrialResult(fit.names, flat, fit.coef, by_name=is_by_name(truth, fit.names))
    if fit.cov is None:
        return bare
    # Estimating equations have no loss, and so no risk.
    error, unit = fit.coef - flat, 0.5 + 0 * fit.loss
    risk = {"excess_risk": unit * error @ fit.J @ error}
    return replace(bare, se=fit.se, interval=fit.conf_int(level), measured=risk)


def read_measured(value: Any, result: Any, names: Names, measure: str) -> Array:
    value = in_order(value, [names, labels_of(result)], f"The measure {measure!r}")
    values = as_floats(value, f"measures[{measure!r}]")
    if values.shape not in ((), (len(names),)):
        raise InputError(
            f"The measure {measure!r} gave shape {values.shape}. It must give a number, or one for "
            f"each of the {len(names)} terms."
        )
    return values


def joined(name: str, parts: Sequence[TrialResult]) -> TrialResult:
    """Runs of replicates, end to end. A fit that raised told nothing, so others speak for it."""
    names = next(filter(_has_told, parts), parts[0]).names
    parts = [
        part.ordered(names) if part.by_name and _is_shuffled(part.names, names) else part
        for part in parts
    ]
    for other in (part.names for part in parts if _has_told(part) and part.names != names):
        shuffled = _is_shuffled(other, names)
        raise InputError(
            f"The estimator {name!r} gave the terms {listed(names)} for one data set, and "
            f"{listed(other)} for another. It must give the same ones every time"
            f"{', and in the same order unless `truth` goes by their names' * shuffled}."
        )

    def join(values: list[Array]) -> Array:
        known = next((value for value in values if value is not None), None)
        if known is None:
            return None
        if len({value.shape[1:] for value in values if value is not None}) > 1:
            raise InputError(f"A result or measure of the estimator {name!r} changed its shape.")
        blank = np.full_like(known[:1], np.nan if known.dtype.kind == "f" else 0)
        pairs = zip(values, parts, strict=True)
        return np.concatenate([blank.repeat(len(p.truth), 0) if v is None else v for v, p in pairs])

    arrays = {array: join([getattr(part, array) for part in parts]) for array in ARRAYS}
    measures = dict.fromkeys(measure for part in parts for measure in part.measured)
    measured = {m: join([part.measured.get(m) for part in parts]) for m in measures}
    by_name = all(part.by_name for part in parts)
    return TrialResult(names, **arrays, measured=measured, by_name=by_name)


def _has_told(part: TrialResult) -> bool:
    return bool(np.isfinite(part.estimate).all(1).any())


def _is_shuffled(first: Names, second: Names) -> bool:
    return first != second and sorted(first) == sorted(second)


def with_shared_names(outcomes: list[TrialResult]) -> list[TrialResult]:
    """Of estimators that aim at one truth, those that don't name its terms take another's names."""
    by_place = [each for each in outcomes if not each.by_name]
    named = [each for each in by_place if are_named(each.names)]
    places: dict[str, int] = {}
    for outcome in named:
        for at, term in enumerate(outcome.names):
            first = places.setdefault(term, at)
            if not np.array_equal(outcome.truth[:, first], outcome.truth[:, at], equal_nan=True):
                raise InputError(
                    f"The estimators have the term {term!r} in different places, so `truth` gives "
                    "it two values. Give `truth` by the terms' names, or each estimator its own."
                )
    names = (named or by_place or outcomes)[0].names
    return [o if o.by_name or are_named(o.names) else replace(o, names=names) for o in outcomes]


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

    def aligned(values: Any, key: str) -> Any:
        if isinstance(values, tuple) and any(map(labels_of, values)):
            return tuple(aligned(each, key) for each in values)
        order = labels_of(given["estimate"])
        return in_order(values, [order], f'The "{key}" of the estimator {name!r}')

    se, interval = (aligned(given.get(key), key) for key in ("se", "conf_int"))
    if se is not None:
        se = flat_like(as_params(se, "se"), estimate, f'The "se" of the estimator {name!r}')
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
