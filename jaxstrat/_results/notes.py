"""A fit's caveats and remarks, in words."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxstrat._base.errors import InputError, listed
from jaxstrat._base.status import Flag, Status
from jaxstrat._base.types import Array
from jaxstrat._input.checks import RowName, plain_row
from jaxstrat._numerics.arrays import is_traced
from jaxstrat._results.record import FitRecord
from jaxstrat.inference._intervals.guard import Guard
from jaxstrat.weighting._protocol import Report

# A variance that rests on fewer rows than this is marked.
FEW_ROWS = 10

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
    flags, diagnostics = int(fit.flags), fit._diagnostics
    yield from weighting_caveats(flags, fit.report, diagnostics.pool_size, fit.n)
    if flags & Flag.UNBALANCED and fit.balance is not None:
        yield from fit.balance.caveats()
    if flags & Flag.LONE_UNIT:
        yield (
            f"Some design stratum has only one {'row' if fit.dof is None else 'group'}, which "
            "shows no variance. It was measured from the mean of all the strata, so the intervals "
            "may be too wide. Merge it with a stratum that is like it."
        )
    if flags & Flag.UNGROUPED_POOL:
        yield (
            "The labeled rows have `groups`, but the pool's rows were taken as independent, which "
            "may make the intervals too narrow. Pass `pool_groups`."
        )
    if flags & Flag.CROSSED_GROUPS:
        yield (
            "`groups` has several columns, and only rows that agree on all of them were taken as "
            "one group. That is not two-way clustering: if rows that share just one column are "
            "alike too, the intervals are too narrow. Pass one column, as a rule the coarsest, or "
            "one that names the combinations if those are the groups."
        )
    if flags & Flag.WILD_POOL:
        yield (
            "Some rows of the pool have predictions or features far beyond those of most labeled "
            "rows, so the labels can't tell whether to believe them. Correct them if they are "
            "mistakes. If they are real, label some and use them as a stratum."
        )
    if flags & Flag.SINGLE_LABEL:
        unit = "one label" if fit.dof is None else "labels from one group"
        yield (
            f"Some stratum has only {unit}, and the plug-in covariance sees no variance in it, so "
            "the standard errors are too small. Use the default `min_count`, or "
            'covariance="jackknife".'
        )
    if flags & Flag.HIGH_LEVERAGE and (row := diagnostics.lever_row) is not None:
        yield (
            f"One row alone fixes a parameter: {row_name(int(row))}. Its noise can't be "
            "estimated, so intervals that depend on it are unreliable. Label more rows like it."
        )
    if fit._guard is not None:
        yield from _guard_caveats(fit, fit._guard)
    if flags & Flag.NO_INTERVAL:
        yield (
            f"There is no interval for {listed(fit.names, np.isnan(fit.se))}: the scores that bear "
            "on it are all zero, as in a level where every label is the same. Its standard error "
            "is NaN. Label more such rows."
        )
    if flags & Flag.KINKED:
        yield (
            "The loss seems to have kinks: over one standard error its gradient changes more than "
            "J accounts for. The intervals need a smooth loss, such as Huber's."
        )
    if flags & Flag.COUPLED_ROWS:
        yield (
            "The model seems to sum over all the rows without their weights, as a risk set made "
            "from a closure does. A row's score then misses its effect on the other rows, so the "
            "standard errors are wrong. Write it as a js.JointModel in which every sum over the "
            "rows is weighted, or use js.models.cox()."
        )
    if flags & Flag.TIED_LABELS:
        yield (
            "Many labels are tied at this quantile. The estimate sticks to their value, and its "
            "interval says nothing of whether the next value might be the true one. Estimate the "
            "share of labels up to each value instead, or use js.models.ordinal."
        )
    if flags & Flag.FEW_GROUPS:
        strata = " in their design strata" * int(fit._design is not None and fit._design.strata > 1)
        yield (
            f"There are only {fit._num_groups} groups{strata}, for {len(fit.coef)} parameters. "
            "With so few groups the intervals are unreliable."
        )
    if flags & Flag.FEW_LABELS:
        yield (
            f"There are only {fit.n:g} labels for {len(fit.coef)} parameters, so the intervals are "
            "unreliable."
        )
    if flags & Flag.HELD_BY_PENALTY and diagnostics.held is not None:
        yield (
            f"Separation: only a tiny penalty keeps {listed(fit.names, diagnostics.held)} from "
            "diverging, so the size of the estimate comes from the penalty and not from the "
            "labels. Merge rare levels, label more rows, or choose a penalty that you mean, such "
            f"as 1/n = {1 / fit.n:.2g} for standardized columns."
        )
    if flags & Flag.NOT_OPTIMUM:
        yield (
            f"`params` is about {diagnostics.distance:.3g} standard errors from the optimum, so "
            "intervals around it won't cover as stated. js.fit finds the optimum by default."
        )


def _guard_caveats(fit: FitRecord, guard: Guard) -> Iterator[str]:
    units, known = "rows" if fit.dof is None else "groups", np.isfinite(fit.se)
    if int(fit.flags) & Flag.THIN_DESIGN:
        yield (
            f"Three {units} or fewer decide {listed(fit.names, guard.thin & known)}, as in a "
            "rare level, or under very uneven weights. Their noise can hardly be estimated, so "
            f"the standard errors are unreliable. Label more such {units}."
        )
    if int(fit.flags) & Flag.LONG_TAIL:
        yield (
            f"A few extreme {units} dominate {listed(fit.names, guard.long_tailed & known)}. The "
            "intervals were widened on that side, but may still cover too rarely. Check those "
            f"{units}, which `influence=True` shows. If they are right, model the label on a log "
            "scale, or stratify on what predicts them."
        )


def weighting_caveats(
    flags: int, report: Report | None, pool_size: Array, n: float
) -> Iterator[str]:
    if report is not None:
        yield from report.caveats(flags)
    if flags & Flag.SMALL_POOL:
        yield (
            f"The pool ({pool_size:g} rows) is smaller than the labeled set ({n:g}), so it adds "
            "noise. Include the labeled rows in the pool."
        )


def thinly_supported(fit: FitRecord) -> Array:
    return (np.asarray(fit.support) < FEW_ROWS) & np.isfinite(fit.se)


def _remarks(fit: FitRecord) -> Iterator[str]:
    if fit.report is not None:
        yield from fit.report.remarks()
    if fit._diagnostics.penalized:
        yield "The fit is penalized: it estimates the penalized target, and so do its intervals."
    if fit.cov is None:
        return
    gain = np.asarray(fit.gain)[np.isfinite(fit.se)]
    if (
        fit._description.weighting is not None
        and len(gain)
        and 0.85 < gain.min() <= gain.max() < 1.1
    ):
        yield "The gain is about 1: the labels alone would be as precise."
    if thinly_supported(fit).any():
        unit = "rows" if fit.dof is None else "groups"
        yield (
            f"* The variance of {listed(fit.names, thinly_supported(fit))} rests on fewer than "
            f"about {FEW_ROWS} {unit}, so its standard error is itself uncertain."
        )
