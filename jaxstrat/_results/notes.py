"""A fit's caveats and remarks, in words."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxstrat._base.errors import InputError, listed
from jaxstrat._base.status import Flag, Status
from jaxstrat._base.types import Array
from jaxstrat._input.checks import RowName, plain_row
from jaxstrat._numerics.arrays import is_traced
from jaxstrat._problems.plain import COUPLED_ROWS
from jaxstrat._problems.smoothed import TIED_LABELS
from jaxstrat._results.record import FitRecord
from jaxstrat.inference._covariance.covariances import SINGLE_LABEL
from jaxstrat.inference._covariance.pool import COPIED_LABELS, WILD_POOL
from jaxstrat.inference._diagnostics import optimum, penalty, sample, support
from jaxstrat.weighting._protocol import Report

# A variance that rests on fewer rows than this is marked.
FEW_ROWS = 10
# The gain is shown in parts if uneven weights alone would multiply a variance by the first of
# these, and the allocation changes some gain by the second.
_UNEVEN, _NOTABLE = 1.25, 1.3

# In the order in which they are told.
_CAVEATS = (
    sample.LONE_UNIT,
    sample.UNGROUPED_POOL,
    sample.CROSSED_GROUPS,
    WILD_POOL,
    SINGLE_LABEL,
    support.HIGH_LEVERAGE,
    support.THIN_DESIGN,
    support.LONG_TAIL,
    support.NO_INTERVAL,
    optimum.KINKED,
    COUPLED_ROWS,
    TIED_LABELS,
    sample.FEW_GROUPS,
    sample.FEW_LABELS,
    penalty.HELD_BY_PENALTY,
    optimum.NOT_OPTIMUM,
)
_FAILURES = {
    Status.BAD_INPUT: "an argument holds a value that isn't allowed",
    Status.NONFINITE_START: "the loss or its derivatives are not finite at the start",
    Status.SEPARATED: "separation, so some parameters diverge",
    Status.SINGULAR: "J is singular",
    Status.SADDLE: "it stopped at a saddle point",
    Status.NOT_CONVERGED: "the solver did not converge",
    Status.UNREACHABLE: "no weights reach the target",
    Status.DEGENERATE: "the scores have no variance, so no interval can be given",
}


def list_notes(fit: FitRecord) -> list[str]:
    if is_traced(fit) or fit.coef.ndim != 1:
        raise InputError(
            "A summary is for one fit, outside jit and vmap. Take fit i of a batch with "
            "jax.tree.map(lambda a: a[i], fits)."
        )
    fit = jax.tree.map(np.asarray, fit)
    if not fit.ok:
        reason = _FAILURES[Status(int(fit.status))]
        return [f"The fit failed: {reason}. An ordinary call with throw=True gives the details."]
    return [*_remarks(fit), *(f"Warning: {caveat}" for caveat in caveats(fit))]


def caveats(fit: FitRecord, row_name: RowName = plain_row) -> Iterator[str]:
    """One message for each flag."""
    flags = int(fit.flags)
    yield from weighting_caveats(flags, fit.report, fit._diagnostics.pool_size, fit.n)
    if flags & Flag.UNBALANCED and fit.balance is not None:
        yield from fit.balance.caveats()
    if raised := [caveat for caveat in _CAVEATS if flags & caveat.flag]:
        if fit._diagnostics.copied:
            raised = [COPIED_LABELS if caveat is WILD_POOL else caveat for caveat in raised]
        fit = fit._with_intervals()
        words = {} if fit.cov is None else _particulars(fit, row_name)
        yield from (caveat.message.format_map(words) for caveat in raised)


def _particulars(fit: FitRecord, row_name: RowName) -> dict[str, Any]:
    """What the messages quote. A fit has those that its flags need."""
    facts, guard, grouped = fit._diagnostics, fit._guard, fit.dof is not None
    words = {
        "n": fit.n,
        "p": len(fit.coef) if facts.parameters is None else f"in effect {facts.parameters:.0f}",
        "one_label": 1 / fit.n,
        "distance": facts.distance,
        "unit": "group" if grouped else "row",
        "one_source": "labels from one group" if grouped else "one label",
    }
    if grouped:
        in_strata = fit._design is not None and fit._design.strata > 1
        words["groups"] = f"{fit._num_groups} groups" + " in their design strata" * int(in_strata)
    if facts.lever_row is not None:
        words["lever_row"] = row_name(int(facts.lever_row))
    coefficients = {"without_interval": np.isnan(fit.se), "held": facts.held}
    if guard is not None and guard.design_dof is not None:
        known = np.isfinite(fit.se)
        coefficients |= {"thin": guard.thin & known, "long_tailed": guard.long_tailed & known}
    return words | {k: listed(fit.names, v) for k, v in coefficients.items() if v is not None}


def weighting_caveats(
    flags: int, report: Report | None, pool_size: Array, n: float
) -> Iterator[str]:
    if report is not None:
        yield from report.caveats(flags)
    if flags & Flag.SMALL_POOL:
        yield sample.SMALL_POOL.message.format(N=pool_size, n=n)


def thinly_supported(fit: FitRecord) -> Array:
    return (np.asarray(fit.support) < FEW_ROWS) & np.isfinite(fit.se)


def gain_from_pool(fit: FitRecord) -> Array | None:
    """What the weighting would gain with labels drawn at random, if the rest of `gain` is notable.

    That rest comes from the allocation: from which rows were labeled more often than others.
    """
    w, N = np.asarray(fit.weights), fit._diagnostics.pool_size
    uneven = (w > 0).sum() * (w @ w) > _UNEVEN * w.sum() ** 2
    if fit.cov is None or not uneven or fit._description.weighting == "importance-weighted":
        return None
    inverse = np.linalg.inv(fit.J)
    whole, left = (np.einsum("ij,ij->i", inverse @ np.asarray(m), inverse) for m in (fit.I, fit.H))
    # The labels' share of the pool, and of a finite population of rows.
    of_pool = 0 if N is None else min(fit.n / N, 1)
    of_all = np.nan_to_num(fit.n / fit._design.population) if fit._design and fit.dof is None else 0
    with np.errstate(all="ignore"):
        pool = whole / (left * (1 - of_all) + (whole - left) * max(of_pool - of_all, 0))
        allocation = np.asarray(fit.gain) / pool
    notable = np.isfinite(pool) & ((allocation > _NOTABLE) | (allocation < 1 / _NOTABLE))
    return pool if notable.any() else None


def _remarks(fit: FitRecord) -> Iterator[str]:
    if fit.report is not None:
        yield from fit.report.remarks()
    if fit.penalty is not None:
        yield f"The penalty of least risk is {fit.penalty:.3g}. The intervals take it as given."
    if fit._diagnostics.penalized:
        yield "The fit is penalized: it estimates the penalized target, and so do its intervals."
    if fit.cov is None or fit.quantities is not None:
        return
    gain = np.asarray(fit.gain)[np.isfinite(fit.se)]
    if gain_from_pool(fit) is not None:
        yield (
            "The gain is over as many labels drawn at random. It is what the pool would gain with "
            "those, times what came of weighting some rows more than others"
            + ("." if fit.dof is None else ", and of the groups.")
        )
    elif (
        fit._description.weighting is not None
        and len(gain)
        and 0.85 < gain.min() <= gain.max() < 1.1
    ):
        yield "The gain is about 1: the labels alone would be as precise."
    if (biased := abs(fit.bias) > fit.se / 2).any():
        yield (
            f"The estimate of {listed(fit.names, biased)} may be biased by up to "
            f"{(abs(fit.bias) / fit.se)[biased].max():.1f} standard errors, by many parameters for "
            "the labels or by a slight shift. The intervals allow for that."
        )
    if thinly_supported(fit).any():
        unit = "rows" if fit.dof is None else "groups"
        yield (
            f"* The variance of {listed(fit.names, thinly_supported(fit))} rests on fewer than "
            f"about {FEW_ROWS} {unit}, so its standard error is itself uncertain."
        )
