"""Run a study at a report's size, and put its measures into a table's cells."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from scipy.stats import norm, sem

import jaxstrat as js
from experiments._report import Report


def study(report: Report, *given: Any, replicates: int, tiny: int = 8, **options: Any) -> js.Study:
    """`js.study`, always on the same key."""
    size = report.size(replicates, tiny)
    return js.study(*given, replicates=size, key=jax.random.key(0), **options)


def generator(key: jax.Array) -> np.random.Generator:
    return np.random.default_rng(jax.random.key_data(key).tolist())


def each_case(
    report: Report, cases: Sequence[Any], draw: Callable[..., Any], *given: Any, **options: Any
) -> Iterator[tuple[Any, js.Study]]:
    """A plain loop over `draw(rng, case)`, with the setting `case`. A trial takes the first."""

    def with_numpy(key: jax.Array, case: Any) -> Any:
        return draw(generator(key), case)

    grid, options = {"case": cases[: report.size(None, 1)]}, {"tiny": 3} | options
    found = study(report, with_numpy, *given, grid=grid, jit=False, **options)
    return ((case, found.at(case=case)) for case in grid["case"])


def percent(*shares: float) -> list[str]:
    return [f"{share:.1%}" for share in shares]


def span(values: np.ndarray, form: str = ".1%") -> str:
    return "–".join(dict.fromkeys(format(end, form) for end in (values.min(), values.max())))


def coverage(found: js.Performance) -> str:
    """The mean over the terms, and the lowest."""
    return f"{found.coverage.mean():.1%} ({found.coverage.min():.1%})"


def unflagged_misses(found: js.Performance) -> np.ndarray:
    """For each term, the share of the replicates whose interval misses and has no flag."""
    truth = found.truth[..., None]
    missed = (found.intervals[..., :1] > truth) | (found.intervals[..., 1:] < truth)
    return (missed[..., 0] & (found.flags == 0)[:, None]).mean(0)


def over_symmetric(found: js.Performance) -> tuple[np.ndarray, np.ndarray]:
    """Whether each estimate ± 1.96 se covers, and each default interval's width over that one's."""
    margin = norm.isf(0.025) * found.standard_errors[found.ok]
    width = np.diff(found.intervals[found.ok])[..., 0]
    return abs(found.errors[found.ok]) <= margin, width / margin / 2


def risks(found: js.Performance, J: np.ndarray) -> np.ndarray:
    """Each estimate's excess risk to second order, with the population's J."""
    return (found.errors @ J * found.errors).sum(1) / 2


def ratio(values: np.ndarray, baseline: np.ndarray) -> tuple[float, float]:
    """Of two means over the replicates where neither is NaN, with its standard error."""
    values, baseline = np.array([values, baseline])[:, ~np.isnan(values + baseline)]
    found = values.mean() / baseline.mean()
    return found, sem(values - found * baseline) / baseline.mean()


def with_error(value: float, error: float, digits: int = 2) -> str:
    return f"{value:.{digits}f} ± {error:.{digits}f}"


def risk_ratio(found: js.Study, name: str, J: np.ndarray) -> str:
    """Over the excess risk of the estimator called "alone"."""
    return with_error(*ratio(risks(found[name], J), risks(found["alone"], J)))


def gain(runs: dict[str, js.Simulation]) -> tuple[float, float]:
    return ratio(runs["supervised"].excess_risk, runs["stratified"].excess_risk)
