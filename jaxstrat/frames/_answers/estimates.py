"""Any estimate from a formula fit, as a table with the columns of `tidy` and a p-value."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from jaxstrat._base.console import aligned, interval_titles, wrapped
from jaxstrat._base.errors import InputError
from jaxstrat._results.columns import COLUMNS, is_leaderboard
from jaxstrat._results.fit import Fit
from jaxstrat.frames._formula.models import Range
from jaxstrat.frames._formula.parsing import MAX_COLUMNS
from jaxstrat.inference._intervals.delta import Estimate


class Answers(NamedTuple):
    """Some estimates, with the columns that name them and the `gain` of each."""

    keys: pd.DataFrame
    estimate: Estimate
    gain: np.ndarray


class Scale(NamedTuple):
    """A scale on which intervals are made. `slope` is that of `back`, given its value."""

    back: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]


LOGARITHM = Scale(np.exp, lambda value: value)
# For a prediction that is bounded: the map to a scale that isn't, and that scale.
_UNBOUNDED: dict[Range, tuple[Callable[[np.ndarray], np.ndarray], Scale]] = {
    "positive": (np.log, LOGARITHM),
    "probability": (special.logit, Scale(special.expit, lambda p: p * (1 - p))),
}


def as_frame(answers: Answers, level: float, simultaneous: bool) -> pd.DataFrame:
    keys, estimate, gain = answers
    lower, upper = estimate.conf_int(level, simultaneous=simultaneous).T
    numbers = {"estimate": estimate.value, "std_error": estimate.se, "lower": lower, "upper": upper}
    return keys.assign(**numbers, gain=gain, p_value=estimate.p_values)


def mapped_back(frame: pd.DataFrame, scale: Scale) -> pd.DataFrame:
    """The estimates and the ends are mapped. The standard errors follow by the delta method."""
    with np.errstate(over="ignore", invalid="ignore"):
        mapped = {name: scale.back(frame[name]) for name in ("estimate", "lower", "upper")}
        return frame.assign(**mapped, std_error=frame.std_error * scale.slope(mapped["estimate"]))


def on_unbounded_scale(
    answers: Answers, range: Range, level: float, simultaneous: bool
) -> pd.DataFrame:
    """The table, with intervals that stay in the `range`. If 0 is outside it, there is no test."""
    if range == "any":
        return as_frame(answers, level, simultaneous)
    (there, scale), estimate = _UNBOUNDED[range], answers.estimate
    with np.errstate(divide="ignore", invalid="ignore"):
        factor = 1 / scale.slope(estimate.value)
        added = None if estimate._added is None else estimate._added * np.outer(factor, factor)
        value, jacobian = there(estimate.value), estimate._jacobian * factor[:, None]
        mapped = replace(estimate, value=value, _jacobian=jacobian, _added=added)
        frame = as_frame(answers._replace(estimate=mapped), level, simultaneous)
    return mapped_back(frame, scale).assign(p_value=np.nan)


def crossed_keys(
    terms: list[str], settings: pd.DataFrame, subgroups: pd.DataFrame, classes: Sequence[str]
) -> pd.DataFrame:
    """A row for each term with its setting, subgroup and class. A name that is taken gets a `_`."""
    shape = len(terms), len(subgroups), max(len(classes), 1)
    if np.prod(shape) > MAX_COLUMNS:
        raise InputError(
            f"That would be {np.prod(shape):,} averages, and the limit is {MAX_COLUMNS:,}. Ask "
            "for fewer variables, values or subgroups at a time."
        )
    term, subgroup, code = np.indices(shape).reshape(3, -1)
    keys = {"term": np.array(terms)[term]}
    reserved = {*COLUMNS, "p_value", *(["class"] if classes else [])}
    for frame, rows in (settings, term), (subgroups, subgroup):
        for name, values in frame.items():
            while name in reserved or name in keys:
                name = f"{name}_"
            keys[name] = values.to_numpy()[rows]
    return pd.DataFrame(keys | ({"class": np.array(classes)[code]} if classes else {}))


def inverse_J(fit: Fit) -> np.ndarray:
    """Whatever the units of the parameters, and of estimating equations."""
    rows = np.abs(fit.J).max(1, keepdims=True)
    columns = np.abs(fit.J / rows).max(0)
    return np.linalg.inv(fit.J / rows / columns) / columns[:, None] / rows.T


def variance_from_labels_alone(fit: Fit, rows: np.ndarray) -> np.ndarray:
    """The numerator of `gain` for `rows @ θ`: aᵀJ⁻¹IJ⁻ᵀa / n for a row a.

    The fit's own `gain` tells how much its covariance adds to that for each coefficient, and a row
    gets the mean of those factors. With groups they say too little, so a combination gets NaN.
    """
    if fit._description.weighting is None:
        return (rows @ np.nan_to_num(fit.cov) * rows).sum(1)
    inverse = inverse_J(fit)
    plain = inverse @ fit.I @ inverse.T / fit.n
    alone = np.nan_to_num(fit.gain * fit.se**2)
    with np.errstate(invalid="ignore", divide="ignore"):
        factor = np.where(rows.any(1), rows**2 @ alone / (rows**2 @ np.diagonal(plain)), 1.0)
    known = fit.dof is None or np.count_nonzero(rows, axis=1) <= 1
    return np.where(known, factor * (rows @ plain * rows).sum(1), np.nan)


def gain(alone: np.ndarray, estimate: Estimate) -> np.ndarray:
    return alone / np.where(estimate.se > 0, estimate.se**2, np.nan)


def as_text(table: pd.DataFrame, level: float) -> str:
    """In the style of the summary."""
    ranks = {"rank": "rank", "best_rank": "best", "worst_rank": "worst"}
    ranks = ranks if is_leaderboard(table) else {}
    titles = {"term": "", "std_error": "std. error", "p_value": "p-value"} | ranks
    titles |= dict(zip(("lower", "upper"), interval_titles(level), strict=True))
    forms = dict.fromkeys(COLUMNS[1:], "#.4g") | {"gain": ".2f", "p_value": "#.2g"}
    forms |= dict.fromkeys(ranks, "d")
    columns: list[list[str]] = []
    left = []
    for name, values in table.items():
        if name not in forms:
            left.append(len(columns))
            columns.append([titles.get(name, name), *map(str, values)])
        elif name not in ("gain", "p_value") or values.notna().any():
            cells = (format(value, forms[name]).rstrip(".") for value in values)
            cells = (cell.replace("nan", "") if "metric" in table else cell for cell in cells)
            columns.append([titles.get(name, name), *cells])
    notes = map(wrapped, table.attrs.get("notes", []))
    return "\n".join([aligned(list(zip(*columns, strict=True)), left), *notes])
