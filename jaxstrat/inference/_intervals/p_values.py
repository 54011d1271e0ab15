"""p-values from intervals: p is 1 less the level at which an interval reaches 0.

All that is asked of the margins is that they grow with the quantile. They may be wider or narrower
than the symmetric ones, or infinite.
"""

from collections.abc import Callable

import jax
import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import fori_loop
from jaxstrat.inference._intervals.curve import Curve
from jaxstrat.inference._intervals.spread import Spread
from jaxstrat.inference._intervals.student import f_tail

# The logarithm of the quantile is sought within this distance of 0, one bit at each halving.
_LOG_RANGE, _HALVINGS = 40.0, 60
# A search that works on arrays of more numbers than this is worth compiling.
LONG_SEARCH = 2**17
# A function crosses 0 if it gets beyond it by this share of its value, which rounding would not.
_BEYOND = 1e-6

NEVER_ZERO = (
    "`f` seems never to cross 0, like a square, an absolute value or a norm, so the p-value is "
    "unreliable. Test the signed quantities in it, each as an entry of `f`."
)


def crosses_zero(value: Array, curve: Curve) -> Array:
    """The paths can step over a lone point at which a function is 0, so it may still reach it."""
    down, up = (1 + _BEYOND) * abs(value) < curve.bent[..., -1].T
    return (down & (value >= 0)) | (up & (value <= 0))


def reached(margin: Callable[[Array], Array], distance: Array) -> Array:
    """For each entry, the least quantile at which `margin` is `distance` or more."""

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) / 2
        short = margin(xp.exp(middle)) < distance
        return xp.where(short, middle, low), xp.where(short, high, middle)

    most = xp.full_like(distance, _LOG_RANGE)
    low, high = fori_loop(_HALVINGS, halve, (-most, most))
    return xp.exp((low + high) / 2)


def one_by_one(tree: PyTree, axis: int) -> PyTree:
    """The entries along an axis, as a batch of single entries. So each can have its own quantile.

    That batch's axis comes first. An array that lacks the `axis` is the same for all.
    """
    return jax.tree.map(lambda a: xp.swapaxes(a[None], 0, axis + 1) if a.ndim > axis else a, tree)


def dual_p_values(margins: Callable[[Array], Array], value: Array, dof: Array | None) -> Array:
    """For entries on the last axis of `value`. `margins` has them `one_by_one`."""
    value = xp.moveaxis(value, -1, 0)

    def towards_zero(quantile: Array) -> Array:
        both = margins(quantile)[..., 0, :]
        return xp.where(value > 0, both[..., 0], both[..., 1])

    unknown = xp.isnan(towards_zero(xp.ones_like(value))) | xp.isnan(value)
    quantile = xp.where(unknown, np.nan, reached(towards_zero, xp.abs(value)))
    return xp.moveaxis(f_tail(quantile**2, 1, dof), 0, -1)


def coefficient_p_values(coef: Array, spread: Spread) -> Array:
    variance = xp.diagonal(spread.cov, axis1=-2, axis2=-1)
    cov, guard = one_by_one((variance[..., None], spread.guard), coef.ndim - 1)
    return dual_p_values(Spread(cov, guard, spread.dof).margins, coef, spread.dof)
