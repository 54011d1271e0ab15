"""How an estimator did over a study's replicates, with the Monte Carlo error of each measure.

The formulas are those of R's rsimsum, which follows Morris, White and Crowther (2019).
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from jaxstrat._base.types import Array
from jaxstrat.simulation._studies.outcome import TrialResult

# A measure, and its Monte Carlo standard error.
Measured = tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class Measures:
    """What `Performance` documents, and the form of its `mcse`."""

    bias: Array
    sd: Array
    se: Array
    rmse: Array
    coverage: Array
    width: Array
    power: Array
    no_interval: Array
    unbounded: Array
    failed: float
    flagged: float
    squared_error: float
    excess_risk: float
    _own: dict[str, Array]

    def __getattr__(self, name: str) -> Array:
        """The user's own measures."""
        try:
            return vars(self)["_own"][name]
        except KeyError:
            raise AttributeError(f"There is no measure {name!r}.") from None


MEASURES = tuple(field.name for field in fields(Measures) if field.name != "_own")
SHARES = ("coverage", "power", "no_interval", "unbounded", "failed", "flagged")


@dataclass(frozen=True, eq=False, repr=False)
class Performance(Measures):
    """One estimator's record in a `Study`.

    Each measure has one entry for each of the p `names`, but the last four are numbers.
    The user's own are attributes too. All except `failed` are taken over the replicates that
    succeeded. A measure is NaN if the estimator doesn't give what it needs.

    Attributes:
        bias: The mean of estimate − truth.
        sd: Its standard deviation.
        se: The root mean square of the reported standard errors, which should be near `sd`.
        rmse: The root mean square of estimate − truth.
        coverage: The share of the intervals that hold the truth. A missing one counts as a miss.
        width: The mean width of the intervals that have two finite ends.
        power: The share of the intervals that leave out 0.
        no_interval: The share of the intervals that are missing: an end is NaN.
        unbounded: The share that have an infinite end.
        failed: The share of the replicates whose fit failed, or whose estimate isn't all finite.
        flagged: The share of the fits that have a `Flag`.
        squared_error: The mean of ‖e‖², where e is estimate − truth.
        excess_risk: The mean of r(θ̂) − r(θ*). It is exact from `simulate`, and else ½ eᵀJe.
        each: Each replicate's value of those two, and of the user's own measures, by name.
        mcse: The Monte Carlo standard error of each of those, as in `mcse.bias`.
        names: The names of the terms.
        truth: Of shape (p,), or (replicates, p) if it is a function of the data.
        estimates, errors, standard_errors: Of shape (replicates, p). An error is estimate − truth.
        intervals: Of shape (replicates, p, 2). These four are NaN where a replicate failed.
        ok, status, flags: Of shape (replicates,), as in `Fit`.
    """

    mcse: Measures
    each: dict[str, Array]
    names: tuple[str, ...]
    truth: Array
    estimates: Array
    standard_errors: Array
    intervals: Array
    ok: Array
    status: Array
    flags: Array

    @property
    def errors(self) -> Array:
        return self.estimates - self.truth

    def __repr__(self) -> str:
        shown = ("bias", "sd", "se", "coverage", "width")
        parts = [f"{m}={np.array2string(getattr(self, m), precision=4)}" for m in shown]
        return f"Performance({', '.join(parts)}, failed={self.failed:.1%})"


def assess(outcomes: TrialResult, truth_varies: bool) -> Performance:
    """From one estimator's outcomes, with the replicates on the first axis."""
    ok = np.isfinite(outcomes.estimate).all(axis=1)
    if outcomes.status is not None:
        ok &= outcomes.status == 0

    def blanked(values: Array) -> Array:
        return None if values is None else np.where(ok, values.T, np.nan).T

    truth = outcomes.truth[ok]
    errors, unknown = outcomes.estimate[ok] - truth, np.full((2, truth.shape[1]), np.nan)
    measured = dict.fromkeys(MEASURES, (unknown[0], unknown[1]))
    each = {"squared_error": (blanked(outcomes.estimate - outcomes.truth) ** 2).sum(axis=1)}
    each["excess_risk"] = np.full(len(ok), np.nan)
    each |= {name: blanked(values) for name, values in outcomes.measured.items()}
    # Too few replicates, or infinite values, leave a measure or its error NaN.
    with np.errstate(all="ignore"):
        measured |= {"bias": _mean(errors), "sd": _sd(errors), "rmse": _root_mean_square(errors)}
        if outcomes.se is not None:
            measured["se"] = _root_mean_square(outcomes.se[ok])
        if outcomes.interval is not None:
            measured |= _of_intervals(outcomes.interval[ok], truth)
        for name, values in each.items():
            unknown = np.where(np.isnan(values[ok]).any(axis=0), np.nan, 0.0)
            value, error = _mean(values)
            measured[name] = value + unknown, error + unknown
        measured["failed"] = _share(~ok)
        flags = outcomes.flags
        measured["flagged"] = (np.nan, np.nan) if flags is None else _share(flags[ok] != 0)

    def side(which: int) -> dict[str, Any]:
        values = {name: pair[which] for name, pair in measured.items()}
        return {name: values.pop(name) for name in MEASURES} | {"_own": values}

    return Performance(
        **side(0),
        mcse=Measures(**side(1)),
        each=each,
        names=outcomes.names,
        truth=outcomes.truth if truth_varies else outcomes.truth[ok.argmax()].copy(),
        estimates=blanked(outcomes.estimate),
        standard_errors=blanked(outcomes.se),
        intervals=blanked(outcomes.interval),
        ok=ok,
        status=outcomes.status,
        flags=outcomes.flags,
    )


def all_terms(records: Mapping[str, Performance]) -> list[str]:
    return list(dict.fromkeys(term for record in records.values() for term in record.names))


def all_measures(records: Iterable[Performance]) -> list[str]:
    return list(dict.fromkeys([*MEASURES, *(name for record in records for name in record._own)]))


def measured(record: Performance, measure: str) -> Array:
    """The measure stacked on its error. Both are NaN if this estimator lacks it."""
    return np.array([getattr(source, measure, np.nan) for source in (record, record.mcse)])


def is_by_term(records: Iterable[Performance], measure: str) -> bool:
    return any(np.ndim(getattr(record, measure, np.nan)) for record in records)


def of_term(record: Performance, measure: str, term: str | None) -> Array:
    """`measured`, for one term. A measure of the whole fit holds for each term alike."""
    both = measured(record, measure)
    if both.ndim == 1:
        return both
    return both[:, record.names.index(term)] if term in record.names else np.full(2, np.nan)


def all_values(records: Mapping[str, Performance], measure: str) -> Array:
    return np.hstack([measured(record, measure)[0] for record in records.values()])


def worth_showing(records: Mapping[str, Performance], measures: Iterable[str]) -> list[str]:
    """Those that some estimator has, unless they are at their best in every one."""
    best = {"no_interval": 0, "unbounded": 0, "power": 1}

    def shows(measure: str) -> bool:
        values = all_values(records, measure)
        return (~np.isnan(values) & (values != best.get(measure))).any()

    return list(filter(shows, measures))


def paired_ratio(values: Array, baseline: Array) -> Measured:
    """The ratio of two means over the same replicates, and its error by the delta method."""
    with np.errstate(all="ignore"):
        scale = _mean(baseline)[0]
        ratio = _mean(values)[0] / scale
        return ratio, _mean(values - ratio * baseline)[1] / scale


def _of_intervals(intervals: Array, truth: Array) -> dict[str, Measured]:
    low, high = intervals[..., 0], intervals[..., 1]
    missing, bounded = np.isnan(intervals).any(axis=-1), np.isfinite(intervals).all(axis=-1)
    return {
        "coverage": _share((low <= truth) & (truth <= high)),
        "width": _mean(np.where(bounded, high - low, np.nan)),
        "power": _share((low > 0) | (high < 0)),
        "no_interval": _share(missing),
        "unbounded": _share(~missing & ~bounded),
    }


def _mean(values: Array) -> Measured:
    """Down the first axis, leaving out NaN."""
    known = ~np.isnan(values)
    count = known.sum(axis=0)
    mean = values.sum(axis=0, where=known) / count
    squares = ((values - mean) ** 2).sum(axis=0, where=known)
    return mean, np.sqrt(squares / (count * (count - 1)))


def _sd(values: Array) -> Measured:
    """Its error is that for normal values. Heavy tails make the true one larger."""
    count = len(values)
    sd = _mean(values)[1] * np.sqrt(count)
    return sd, sd / np.sqrt(2 * (count - 1))


def _root_mean_square(values: Array) -> Measured:
    square, error = _mean(values**2)
    root = np.sqrt(square)
    return root, np.where(error == 0, 0.0, error / (2 * root))


def _share(happened: Array) -> Measured:
    share = happened.sum(axis=0) / np.float64(len(happened))
    return share, np.sqrt(share * (1 - share) / len(happened))
