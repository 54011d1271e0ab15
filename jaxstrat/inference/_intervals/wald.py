"""Wald tests whose p-values agree with the default intervals.

A test of k restrictions gives the larger of two p-values. The first finds the quantile at which the
guarded interval of the most significant combination reaches 0, and refers its square to χ², or with
groups to Hotelling's T². The second shrinks the covariance by a share 3(k − 1)/n towards a multiple
of J⁻¹, and uses Box's F approximation.
"""

from dataclasses import dataclass

import jax
import numpy as np
from jax.tree_util import Partial

from jaxstrat._base.errors import InputError, warn
from jaxstrat._base.types import Array
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import invert
from jaxstrat.inference._intervals.batches import for_each_fit
from jaxstrat.inference._intervals.curve import Curve
from jaxstrat.inference._intervals.delta import Estimate
from jaxstrat.inference._intervals.p_values import LONG_SEARCH, NEVER_ZERO, crosses_zero, reached
from jaxstrat.inference._intervals.spread import Spread
from jaxstrat.inference._intervals.student import f_tail

# The share by which the covariance is shrunk, for each restriction per unit. Less lets tests reject
# too often when the errors have short tails, and more costs power.
_SHRINKAGE = 3.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class WaldTest:
    """fᵀ cov(f)⁻¹ f, its degrees of freedom, and the p-value of f = 0.

    With one restriction, the p-value is 1 less the level at which the default interval reaches 0.
    With several, it also allows for the noise in their covariance. With the plug-in covariance it
    is the textbook one: from χ², or with G groups from Hotelling's T² on G − 1 degrees of freedom.
    """

    statistic: Array
    df: Array
    p_value: Array


def wald_test(estimate: Estimate) -> WaldTest:
    *batch, k, p = estimate._jacobian.shape
    if k > p:
        raise InputError(_redundant(k))
    value = estimate.value.reshape(*batch, k)
    with float64():
        given = value, estimate.cov, estimate._jacobian, estimate._spread, estimate._curve
    long = p**2 > LONG_SEARCH
    statistic, p_value = for_each_fit(Partial(_of_one), batch, *given, worth_compiling=long)
    known = not tracing() and not batch and np.isfinite(estimate.cov @ value).all()
    if known and np.isnan(statistic):
        raise InputError(_redundant(k))
    if known and estimate._curve is not None and not crosses_zero(value, estimate._curve).all():
        warn(NEVER_ZERO)
    return WaldTest(statistic, np.full(statistic.shape, k), p_value)


def _redundant(k: int) -> str:
    return (
        f"The {k} restrictions of `f` are redundant: their covariance is singular. "
        "Leave out those that follow from the others, or don't depend on the parameters."
    )


def _of_one(
    value: Array, cov: Array, rows: Array, spread: Spread, curve: Curve | None
) -> tuple[Array, Array]:
    inverse, definite = invert(cov)
    statistic = value @ inverse @ value
    k, dof = len(value), xp.inf if spread.dof is None else spread.dof
    p_value = _hotelling_tail(statistic, k, dof)
    if spread.guard is not None:
        if curve is not None:
            down, up = curve.straighten(xp.stack([xp.abs(value)] * 2, axis=-1)).T
            value = xp.where(crosses_zero(value, curve), xp.where(value > 0, down, -up), value)
        # This combination of the restrictions speaks most against the hypothesis.
        row, distance = value @ inverse @ rows, value @ inverse @ value
        quantile = reached(lambda q: spread.combined_margins(row[None], q)[0, 0], distance)
        p_value = _hotelling_tail(quantile**2, k, dof)
        if k > 1 and (units := spread.guard.units) is not None:
            p_value = xp.maximum(p_value, _with_steadier_cov(value, cov, rows, spread, units))
    return xp.where(definite, statistic, xp.nan), xp.where(definite, p_value, xp.nan)


def _with_steadier_cov(
    value: Array, cov: Array, rows: Array, spread: Spread, units: Array
) -> Array:
    """The p-value when the covariance is shrunk towards the shape that J gives it.

    With many restrictions for the units, inverting the covariance amplifies its noise. The
    statistic is now a weighted sum of squares, and Box's approximation gives its distribution.
    """
    k, shape = len(value), rows @ spread.J_inverse @ rows.T
    # Where the covariance stands in for J⁻¹, shrinking towards it would do nothing.
    shape = xp.where(spread.has_hessian, shape, xp.diag(xp.diagonal(cov)))
    share = xp.minimum(_SHRINKAGE * (k - 1) / units, 1.0)
    inverse = invert((1 - share) * cov + share * shape * (invert(shape)[0] * cov).sum() / k)[0]
    ratio = inverse @ cov
    mean, dof = xp.trace(ratio), units - len(spread.cov) if spread.dof is None else spread.dof
    terms = mean**2 / (ratio * ratio.T).sum()
    return f_tail(value @ inverse @ value / mean, terms, xp.maximum(dof, 1))


def _hotelling_tail(statistic: Array, k: int, dof: Array) -> Array:
    return f_tail(statistic / k * (1 - (k - 1) / dof), k, dof - k + 1)
