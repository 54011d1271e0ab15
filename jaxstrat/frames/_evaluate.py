"""Metrics of some systems, by slice, from a table in which only some rows have the truth."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from itertools import combinations
from numbers import Real
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat._fitting.averages import Target, stand_in, weighed_target
from jaxstrat._numerics.backend import arithmetic
from jaxstrat.frames._answers.estimates import crossed_keys
from jaxstrat.frames._entry import fit_formula, read_formula
from jaxstrat.frames._files.reading import load
from jaxstrat.frames._formula.models import Family
from jaxstrat.frames._metrics.columns import Truth, is_binary
from jaxstrat.frames._metrics.definitions import (
    OF_CHANCES,
    OF_CLASSES,
    OF_NUMBERS,
    Answers,
    Cases,
    Measured,
    Metric,
    UndefinedError,
    plain,
)
from jaxstrat.frames._metrics.own import OwnMetric
from jaxstrat.frames._metrics.slices import Interval, Labels, Slice
from jaxstrat.frames._options import column_names
from jaxstrat.frames._sampling.balance import against_table, covariates
from jaxstrat.frames._sampling.sampling import Sampling
from jaxstrat.frames._sampling.subgroups import Selection, Subgroups
from jaxstrat.frames._table.messages import listing, quote
from jaxstrat.frames._table.table import Table
from jaxstrat.frames._table.text import label
from jaxstrat.inference._intervals.p_values import coefficient_p_values
from jaxstrat.inference._intervals.spread import read_level

_BUILT_IN = OF_CLASSES | OF_CHANCES | OF_NUMBERS
_OF_A_MODEL = ("formula", "data", "model", "dear", "tau", "penalty", "influence")
_BLANK = Interval(np.nan, np.nan, np.nan, np.nan, np.nan)


def evaluate(
    data: Any,
    *,
    truth: str,
    systems: str | Sequence[str],
    metrics: Any = "accuracy",
    by: str | Sequence[str] | None = None,
    threshold: float = 0.5,
    level: float = 0.95,
    **options: Any,
) -> pd.DataFrame:
    """How good each system is on all the rows, though only some have the truth.

    The result has `system`, `metric`, any `by` columns, and the columns of `tidy`. With several
    systems, rows such as "a - b" hold their paired differences, with a `p_value`. A metric that is
    undefined in a slice is blank, and its `note` says why. `attrs["notes"]` has further remarks.

    Args:
        data: A table or a path, as for `fit_formula`.
        truth: The column that is empty in the unlabeled rows.
        systems: Columns of classes, of the event's chances or scores, or of numbers.
        metrics: Any of "accuracy", "precision", "recall", "f1", "kappa", "auc", "brier",
            "log_loss", "calibration", "mae" and "rmse", or your own functions, or a mapping from
            names to those. `f(truth, answers)` gives a number for each row, whose mean is taken.
            One that takes a `sample_weight`, as scikit-learn's do, gives the metric itself.
        by: Columns whose combinations of values are the slices.
        threshold: A score this high or more predicts the event.
        level: The intervals' confidence level.
        options: Those of `fit_formula` for the weighting and the design, and `event` and `levels`.
            Unless they name `strata` or `calibrate`, the truth is learned from the systems, the
            slices and any columns in `learn` or `predictions`, such as a judge's verdicts.
    """
    level, named, by = read_level(level), _read_metrics(metrics), column_names(by, "by")
    if not isinstance(threshold, Real) or not np.isfinite(threshold):
        raise InputError(f"`threshold` must be a number, not {threshold!r}.")
    table = load(data, "the table").snapshot()
    if not (names := column_names(systems, "systems")) or len(column_names(truth, "truth")) != 1:
        raise InputError("`truth` must name one column, and `systems` one or more.")
    sampling, known = _read_table(table, truth, [*names, *by], named, options)
    source = sampling.source

    family = Family("mean", stand_in(known.learned), [], [])
    y, weighting = sampling.labels(family), sampling.weighting(family, lambda *_: np.empty(0))
    learns, sides = sampling.learn is not None, [Selection(source.table, source.labeled)]
    sides += [Selection.all_of(source.pool)] if learns and source.pool is not None else []
    said = {name: known.answers(name, sides, threshold, source.notes) for name in names}
    slices = Subgroups.among(sides[1] if len(sides) > 1 else Selection.all_of(source.table), by)
    codes = np.concatenate([slices.codes(side) for side in sides])
    notes = sampling.tell()

    with arithmetic():
        caller, design = sampling.caller(family, weighting)
        target, _, told = weighed_target(caller, family.model, None, y, weighting, **design)
        labels, complete = known.labels(y, target), bool(source.labeled.all()) and not learns
        in_order = np.argsort(codes, kind="stable")
        ends = np.searchsorted(codes[in_order], np.arange(len(slices.keys) + 1))
        found = [
            list(_of_slice(target, labels, rows, known, said, named, level, complete))
            for rows in np.split(in_order, ends)[1:-1]
        ]
        frame = _as_frame(found, slices)
    frame.attrs["notes"] = [*_heading(sampling, known), *notes, *told]
    return frame


def _read_metrics(metrics: Any) -> dict[str, Metric]:
    if not isinstance(metrics, Mapping):
        given = list(metrics) if isinstance(metrics, list | tuple) else [metrics]
        metrics = {getattr(one, "__name__", str(one)): one for one in given}
        if len(metrics) < len(given):
            raise InputError("Two of the `metrics` have one name. Give a mapping from names.")
    for one in metrics.values() or [None]:
        if not callable(one) and not (isinstance(one, str) and one in _BUILT_IN):
            raise InputError(f"`metrics` are {', '.join(_BUILT_IN)} or functions, not {one!r}.")
    return {str(k): OwnMetric(k, v) if callable(v) else _BUILT_IN[v] for k, v in metrics.items()}


def _read_table(
    table: Table, truth: str, also: list[str], metrics: dict[str, Metric], options: dict[str, Any]
) -> tuple[Sampling, Truth]:
    """The weighting is `also` to know of some columns."""
    defaults = {name: one.default for name, one in signature(fit_formula).parameters.items()}
    if wrong := [name for name in options if name not in defaults or name in _OF_A_MODEL]:
        raise InputError(f"`{wrong[0]}` is no option of js.evaluate.")
    given, column = defaults | options, table.column(truth)
    if "`" in column.name:
        raise InputError(f"The truth's name, {quote(column.name)}, has a backtick. Rename it.")
    if any(table.column(name).name == column.name for name in also if table.matches(name)):
        raise InputError(
            f"{quote(column.name)} is the truth, so it can't be a system or a slice too."
        )

    def asked(kinds: dict[str, Metric]) -> list[str]:
        return [name for name, metric in metrics.items() if metric in kinds.values()]

    of_classes, event = asked(OF_CLASSES | OF_CHANCES), given["event"]
    for name, metric in metrics.items():
        if isinstance(metric, OwnMetric) and metric.weighted:
            if column.looks_numeric() and np.nansum(column.numbers() % 1):
                raise metric.needs_classes()
            of_classes.append(name)
    binary = given["levels"] is None and is_binary(column)
    numbers = not (of_classes or event is not None or given["levels"]) and column.looks_numeric()
    binary &= event is None or not column.looks_numeric()
    judges = [] if given["learn"] in (True, False) else column_names(given["learn"], "learn")
    judges += column_names(given["predictions"], "predictions")
    for name in judges if given["pool"] is None else ():
        table.column(name)  # a misspelt one is refused even if nothing is left to learn
    has_pool = (
        given["pool"] is not None or (column.distinct[0] < 0).any() or column.marked_missing().any()
    )
    learns = bool(
        has_pool and given["learn"] is not False and not (given["strata"] or given["calibrate"])
    )
    given |= {"data": table, "formula": f"`{column.name}` ~ 1", "predictions": None}
    given |= {
        "model": "mean" if binary or numbers else "softmax",
        "event": event if binary else None,
    }
    given["learn"] = (judges or True) if learns or (has_pool and judges) else None
    if not has_pool:
        given |= {"shift": None, "learner": None}
    sampling = read_formula(given)[0]
    source, compared = sampling.source, [*sampling.known, *also]
    sampling = replace(sampling, covariates=covariates(source, compared), also=tuple(also) * learns)
    if source.pool is None and given["marginal"] is None and given["means"] is None:
        test = against_table(source, sampling.design, compared, given["base_weights"])
        sampling = replace(sampling, balance=test)

    known = Truth.of(sampling.outcome, binary, None if event is None else label(event))
    of_event = asked(OF_CHANCES)
    if len(known.classes) == 2:
        of_event += asked({name: OF_CLASSES[name] for name in ("precision", "recall", "f1")})
    of_event = of_event if known.classes and known.event is None else []
    as_numbers = not known.classes or (known.event is not None and known.learned == 2)
    if wrong := of_event + ([] if as_numbers else asked(OF_NUMBERS)):
        remedy = (
            "Name the `event`" if of_event else "Ask for it with no `event` or metric of classes"
        )
        raise InputError(
            f"{quote(column.name)} holds {listing(sampling.outcome.classes or [])}, which have no "
            f"{wrong[0]}. "
            f"{remedy}."
        )
    return sampling, known


def _of_slice(
    target: Target,
    labels: Labels,
    rows: np.ndarray,
    known: Truth,
    said: dict[str, Answers],
    metrics: dict[str, Metric],
    level: float,
    complete: bool,
) -> Iterator[tuple[str, str, Interval, str]]:
    """For each metric, each system and then each pair: their names, the interval, and any note."""

    def attempt(f: Callable[..., Any], *arguments: Any) -> Any:
        """Its result, or the reason why it or one of its arguments has none."""
        try:
            return next((a for a in arguments if isinstance(a, UndefinedError)), None) or f(
                *arguments
            )
        except UndefinedError as reason:
            return reason

    def as_cases(part: Slice, answers: Answers) -> Cases:
        truth, seen, _ = part.labels
        facts = known.classes, known.event is not None, complete
        return Cases(truth, answers.of_rows(rows), part.weights, seen, part.mass, *facts)

    part = attempt(Slice.of, target, labels, rows)
    cases = {name: attempt(as_cases, part, answers) for name, answers in said.items()}
    for title, metric in metrics.items():
        each = {name: attempt(metric, own) for name, own in cases.items()}
        pairs = [
            (f"{a} - {b}", attempt(_difference, each[a], each[b])) for a, b in combinations(said, 2)
        ]
        for k, (name, measured) in enumerate([*each.items(), *pairs]):
            found = attempt(Slice.interval, part, measured, level, not known.classes, complete)
            if isinstance(found, UndefinedError):
                yield name, title, _BLANK, str(found)
            else:
                yield name, title, found._replace(spread=None) if k < len(each) else found, ""


def _difference(first: Measured, second: Measured) -> Measured:
    a, b = plain(first), plain(second)
    limits = a.limits[0] - b.limits[1], a.limits[1] - b.limits[0]
    return Measured(
        a.value - b.value,
        a.influence - b.influence,
        limits,
        a.shares + b.shares,
        surprise=a.surprise,
        unseen=max(np.ptp(each.influence, axis=0).max() for each in (a, b)),
    )


def _as_frame(found: list[list[tuple[str, str, Interval, str]]], slices: Subgroups) -> pd.DataFrame:
    """In the order of the metrics, the systems and the slices."""
    systems, metrics, intervals, notes = zip(
        *(row for rows in zip(*found, strict=True) for row in rows), strict=True
    )
    keys = slices.keys.rename(
        columns=lambda name: name + "_" * (name in ("system", "metric", "note"))
    )
    keys = crossed_keys([""], pd.DataFrame(), keys, []).drop(columns="term")
    keys = keys.iloc[np.arange(len(systems)) % len(found)].reset_index(drop=True)
    numbers = pd.DataFrame(
        np.array([one[:5] for one in intervals], float), columns=Interval._fields[:5]
    )
    names = pd.DataFrame({"system": systems, "metric": metrics})
    frame = pd.concat(
        [names, keys, (names.system + ": " + names.metric).rename("term"), numbers], axis=1
    )
    frame["p_value"] = np.nan
    if tested := [i for i, one in enumerate(intervals) if one.spread is not None]:
        spread = jax.tree.map(
            lambda *parts: np.array(parts), *(intervals[i].spread for i in tested)
        )
        values = numbers.estimate.to_numpy()[tested]
        frame.loc[tested, "p_value"] = coefficient_p_values(values[:, None], spread)[:, 0]
    return frame.assign(note=notes)


def _heading(sampling: Sampling, known: Truth) -> Iterator[str]:
    source = sampling.source
    rows = "" if source.pool is None else f", for {len(source.pool):,} rows"
    yield f"There are {np.count_nonzero(source.labeled):,} labels{rows}."
    if known.event is not None:
        yield f"The event is {known.outcome.name} = {quote(known.classes[1])}."
