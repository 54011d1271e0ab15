"""Student's quantiles and F's tail, for degrees of freedom that may be traced."""

from functools import cache, lru_cache
from importlib import import_module
from statistics import NormalDist

import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.arrays import namespace
from jaxstrat._numerics.backend import xp

_TABLE = 2048
# Student's tail is integrated on this many nodes, over this many standard deviations at most.
_NODES, _WIDEST, _NEWTON_STEPS = 40, 9.0, 5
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
    # A traced `dof` or a batch looks it up. Past the table, a series in 1/dof.
    xp = namespace(dof)
    dof = xp.maximum(dof, 1)
    series = z + (z**3 + z) / (4 * dof) + (5 * z**5 + 16 * z**3 + 3 * z) / (96.0 * dof) / dof
    listed = xp.minimum(dof, _TABLE)
    first, last = (int(listed),) * 2 if xp is np and not dof.ndim else (1, _TABLE)
    exact = xp.asarray(_exact(z, tail, first, last))[listed - first]
    return xp.where(dof <= _TABLE, exact, series)


@lru_cache(256)
def _exact(z: float, tail: float, first: int, last: int) -> np.ndarray:
    """Student's quantiles, from the `first` degrees of freedom to the `last`.

    With t = √ν cot φ, the tail is in proportion to the integral of sin^(ν − 1) from 0 to φ. That is
    solved for log φ by Newton's method. SciPy has these quantiles, but is slow to import.
    """
    dof, (nodes, weights) = np.arange(first, last + 1.0), _gauss_legendre()

    def integral(angle: Array) -> Array:
        width = np.minimum(angle, _WIDEST / np.sqrt(dof))
        return width / 2 * (weights @ np.sin(angle - np.outer(nodes + 1, width / 2)) ** (dof - 1))

    wanted = 2 * tail * integral(np.pi / 2)
    angle = np.arctan2(np.sqrt(dof), student_from_normal(z, dof))
    for _ in range(_NEWTON_STEPS):
        found = integral(angle)
        angle = angle * (wanted / found) ** (found / angle / np.sin(angle) ** (dof - 1))
    return np.sqrt(dof) / np.tan(angle)


@cache
def _gauss_legendre() -> tuple[np.ndarray, np.ndarray]:
    return np.polynomial.legendre.leggauss(_NODES)


def f_tail(f: Array, above: Array, below: Array | None) -> Array:
    """P(F > f). With None for the degrees of freedom `below`, F is a χ² over those `above`."""
    special = import_module("jax.scipy.special" if tracing() else "scipy.special")
    by_chi_square = special.gammaincc(above / 2, above * f / 2)
    if below is None:
        return by_chi_square
    finite = xp.minimum(below, _MANY)
    by_f = special.betainc(finite / 2, above / 2, finite / (finite + above * f))
    return xp.where(below < _MANY, by_f, by_chi_square)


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
