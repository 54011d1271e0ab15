"""Wald tests whose p-values agree with the default intervals."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.errors import InputError, warn
from jaxstrat._base.types import Array
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.arrays import over_batch, returned
from jaxstrat._numerics.linalg import invert
from jaxstrat.inference._intervals.curve import Curve
from jaxstrat.inference._intervals.delta import Estimate
from jaxstrat.inference._intervals.p_values import NEVER_ZERO, crosses_zero, reached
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
        statistic, p_value = returned(over_batch(_of_one, batch)(*given))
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


@jax.jit
def _of_one(
    value: jax.Array, cov: jax.Array, rows: jax.Array, spread: Spread, curve: Curve | None
) -> tuple[jax.Array, jax.Array]:
    inverse, definite = invert(cov)
    statistic = value @ inverse @ value
    k, dof = len(value), jnp.inf if spread.dof is None else spread.dof
    p_value = _hotelling_tail(statistic, k, dof)
    if spread.guard is not None:
        if curve is not None:
            down, up = curve.straighten(jnp.stack([jnp.abs(value)] * 2, axis=-1)).T
            value = jnp.where(crosses_zero(value, curve), jnp.where(value > 0, down, -up), value)
        # This combination of the restrictions speaks most against the hypothesis.
        row, distance = value @ inverse @ rows, value @ inverse @ value
        quantile = reached(lambda q: spread.combined_margins(row[None], q)[0, 0], distance)
        p_value = _hotelling_tail(quantile**2, k, dof)
        if k > 1 and (units := spread.guard.units) is not None:
            p_value = jnp.maximum(p_value, _with_steadier_cov(value, cov, rows, spread, units))
    return jnp.where(definite, statistic, jnp.nan), jnp.where(definite, p_value, jnp.nan)


def _with_steadier_cov(
    value: jax.Array, cov: jax.Array, rows: jax.Array, spread: Spread, units: jax.Array
) -> jax.Array:
    """The p-value when the covariance is shrunk towards the shape that J gives it.

    With many restrictions for the units, inverting the covariance amplifies its noise. The
    statistic is now a weighted sum of squares, and Box's approximation gives its distribution.
    """
    k, shape = len(value), rows @ spread.J_inverse @ rows.T
    # Where the covariance stands in for J⁻¹, shrinking towards it would do nothing.
    shape = jnp.where((spread.J_inverse == spread.cov).all(), jnp.diag(jnp.diagonal(cov)), shape)
    share = jnp.minimum(_SHRINKAGE * (k - 1) / units, 1.0)
    inverse = invert((1 - share) * cov + share * shape * (invert(shape)[0] * cov).sum() / k)[0]
    ratio = inverse @ cov
    mean, dof = jnp.trace(ratio), units - len(spread.cov) if spread.dof is None else spread.dof
    terms = mean**2 / (ratio * ratio.T).sum()
    return f_tail(value @ inverse @ value / mean, terms, jnp.maximum(dof, 1))


def _hotelling_tail(statistic: jax.Array, k: int, dof: Array) -> jax.Array:
    return f_tail(statistic / k * (1 - (k - 1) / dof), k, dof - k + 1)
