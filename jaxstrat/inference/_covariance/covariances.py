"""The two built-in covariances, whose formulas are in docs/method.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.status import Flag
from jaxstrat._base.types import Array
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import where_positive
from jaxstrat.inference._covariance.groups import Grouped
from jaxstrat.inference._covariance.protocol import Covariance, Groups, Uncertainty
from jaxstrat.inference._covariance.rows import RowSums, RowTerms, sum_over_rows
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._diagnostics.caveat import Caveat
from jaxstrat.inference._intervals.guard import Guard

# A row whose guess is this nearly its own score is alone in its stratum.
_ALONE = 1e-5

SINGLE_LABEL = Caveat(
    Flag.SINGLE_LABEL,
    "Some stratum has only {one_source}, and the plug-in covariance sees no variance in it, so "
    'the standard errors are too small. Use the default `min_count`, or covariance="jackknife".',
)


@dataclass(frozen=True)
class Plugin(Covariance):
    """The textbook sandwich, Σ w² J⁻¹eeᵀJ⁻¹."""

    name = "plugin"

    def of_rows(self, sandwich: Sandwich) -> Uncertainty:
        a = sandwich.guess.own_share
        flags = SINGLE_LABEL.when(a is not None and (a > 1 - _ALONE).any())
        return sum_over_rows(sandwich, lambda terms: terms).uncertainty()._replace(flags=flags)

    def of_groups(self, sandwich: Sandwich, groups: Groups) -> Uncertainty:
        grouped = Grouped(sandwich, groups)
        rows = sum_over_rows(sandwich, lambda terms: terms)
        d, alone = grouped.plain_effects()
        found = rows._replace(moments=grouped.moments(d, alone)).uncertainty()
        flags = SINGLE_LABEL.when(grouped.lone.any())
        return found._replace(dof=grouped.dof, flags=flags, group_effects=grouped.with_pool(d))


@dataclass(frozen=True)
class Jackknife(Covariance):
    """Leave out each row or group, by one Newton step, and guard the intervals."""

    name = "jackknife"
    cautious = True

    def of_rows(self, sandwich: Sandwich) -> Uncertainty:
        return _guarded(sandwich, _leave_out_rows(sandwich), sandwich.count.sum())

    def of_groups(self, sandwich: Sandwich, groups: Groups) -> Uncertainty:
        grouped = Grouped(sandwich, groups)
        d, alone = grouped.left_out_effects()
        moments = grouped.moments(d, alone)
        sums = _leave_out_rows(sandwich)._replace(moments=moments, design=grouped.design())
        # Even if the labels are binary, a group may hold more events than any that was seen.
        found = _guarded(sandwich, sums._replace(open_ended=True), grouped.dof + 1.0)
        return found._replace(dof=grouped.dof, group_effects=grouped.with_pool(d))


def read_covariance(covariance: Any) -> Covariance | None:
    built_in = {one.name: one for one in (Jackknife(), Plugin())}
    found = built_in.get(covariance, covariance) if isinstance(covariance, str) else covariance
    if not isinstance(found, Covariance | None):
        raise InputError(
            f'`covariance` must be "jackknife", "plugin" or None, not {covariance!r}. '
            "Your own must be a js.inference.Covariance."
        )
    return found


def floor(supervised: Array, n: Array) -> Array:
    """What the jackknife adds under fitted weights, for strata whose labels happen to agree."""
    return 2 * supervised / n**2


def _leave_out_rows(sandwich: Sandwich) -> RowSums:
    def adjust(terms: RowTerms) -> RowTerms:
        psi, w, centred, _, h, a, refit = terms
        c = w * _inflation((1 - sandwich.guess.pool_curvature) * h)
        c = c if refit is None else c * refit
        c_alone = _inflation(h / where_positive(sandwich.count.sum() * w))
        if a is not None:
            # A row alone in its stratum shows no variance, and takes the whole sample's.
            lone = a > 1 - _ALONE
            psi = xp.where(lone, centred, psi) if tracing() or lone.any() else psi
            c = c / xp.where(lone, 1.0, 1 - a)
        return terms._replace(psi=psi, c=c, c_alone=c_alone)

    return sum_over_rows(sandwich, adjust)


def _inflation(h: Array) -> Array:
    """1 / (1 − h), where a fit without the row exists.

    At h = 1 the row alone fixes a parameter, and has no residual to inflate. Beyond 1, which
    takes a loss that isn't convex, the factor is held at 10.
    """
    near = tolerances.FULL_LEVERAGE
    return 1 / xp.where(h < 1 - near, 1 - h, xp.where(h < 1 + near, 1.0, 0.1))


def _guarded(sandwich: Sandwich, sums: RowSums, units: Array) -> Uncertainty:
    found, moments = sums.uncertainty(), sums.moments
    if sandwich.guess.fitted:
        found = found._replace(cov=found.cov + floor(sandwich.supervised, sandwich.count.sum()))
    guard = Guard(
        variance=moments.second,
        third=moments.third,
        reach=xp.zeros((len(found.cov), 2)) if sums.flips is None else sums.flips.reach,
        design_dof=sums.design.dof,
        overstated=sums.design.overstated,
        open_ended=np.float64(1) * sums.open_ended,
        units=units,
    )
    return found._replace(guard=guard)
