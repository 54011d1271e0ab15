"""Student's quantiles and F's tail, for degrees of freedom that may be traced."""

from functools import cache
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._numerics.arrays import namespace

_TABLE = 2048
# Past this, a quantile's square would overflow in the sums that it goes into.
_MOST_EXPONENT = 200
# Past this, F is χ² to more digits than the incomplete beta function keeps.
_MANY = 1e6


def two_sided_quantile(level: float, dof: Array | None) -> Array:
    """The normal quantile, or Student's with a whole number of degrees of freedom."""
    tail = (1 - level) / 2
    z = -NormalDist().inv_cdf(tail)
    if dof is None:
        return np.float64(z)
    # JAX has no t quantile, so a traced `dof` looks it up. Past the table, a series in 1/dof.
    xp = namespace(dof)
    dof = xp.maximum(dof, 1)
    series = z + (z**3 + z) / (4 * dof) + (5 * z**5 + 16 * z**3 + 3 * z) / (96.0 * dof) / dof
    return xp.where(dof <= _TABLE, xp.asarray(_table(tail))[xp.minimum(dof, _TABLE) - 1], series)


@cache
def _table(tail: float) -> list[float]:
    from scipy.special import stdtrit

    return (-stdtrit(np.arange(1, _TABLE + 1), tail)).tolist()


def f_tail(f: jax.Array, above: Array, below: Array | None) -> jax.Array:
    """P(F > f). With None for the degrees of freedom `below`, F is a χ² over those `above`."""
    from jax.scipy.special import betainc, gammaincc

    by_chi_square = gammaincc(above / 2, above * f / 2)
    if below is None:
        return by_chi_square
    finite = jnp.minimum(below, _MANY)
    by_f = betainc(finite / 2, above / 2, finite / (finite + above * f))
    return jnp.where(below < _MANY, by_f, by_chi_square)


def student_from_normal(z: Array, dof: Array) -> Array:
    """The t with the same tail as z, by Wallace's approximation, for any `dof` from 1 up.

    At the 95% level it is too large by 1% at 3 degrees of freedom, 4% at 2, and 38% at 1.
    """
    xp = namespace(z, dof)
    return xp.sqrt(dof * xp.expm1(xp.minimum((z * _stretch(dof)) ** 2 / dof, _MOST_EXPONENT)))


def normal_from_student(t: Array, dof: Array) -> Array:
    """The inverse of `student_from_normal`."""
    xp = namespace(t, dof)
    dof = xp.maximum(dof, 1.0)
    return xp.sqrt(dof * xp.log1p(t**2 / dof)) / _stretch(dof)


def _stretch(dof: Array) -> Array:
    return (8 * dof + 3) / (8 * dof + 1)
