"""From standard errors to the two ends of an interval."""

from statistics import NormalDist
from typing import Any

import numpy as np

from jaxstrat._base.arrays import Array, is_traced, namespace
from jaxstrat._base.errors import InputError
from jaxstrat.inference._guard import Guard

_TABLE = 2048


def read_level(level: Any) -> float:
    if is_traced(level):
        raise InputError("`level` must be a plain number, not a traced one.")
    if getattr(level, "shape", None) == ():
        level = level.item()
    if not isinstance(level, int | float) or not 0 < level < 1:
        raise InputError(f"`level` must lie between 0 and 1, such as 0.95, not {level!r}.")
    return level


def quantile(level: float, dof: Array | None) -> Array:
    """The normal quantile of a two-sided interval, or Student's with `dof` degrees of freedom."""
    tail = (1 - read_level(level)) / 2
    z = -NormalDist().inv_cdf(tail)
    if dof is None:
        return np.float64(z)
    from scipy.special import stdtrit

    # JAX has no t quantile, so a traced `dof` looks it up. Past the table, a series in 1/dof.
    xp = namespace(dof)
    table = xp.asarray(-stdtrit(np.arange(1, _TABLE + 1), tail))
    dof = xp.maximum(dof, 1)
    series = z + (z**3 + z) / (4 * dof) + (5 * z**5 + 16 * z**3 + 3 * z) / (96.0 * dof) / dof
    return xp.where(dof <= _TABLE, table[xp.minimum(dof, _TABLE) - 1], series)


def margins(se: Array, guard: Guard | None, z: Array) -> Array:
    """The distances to the lower and upper ends, on a last axis. A guard only ever widens."""
    xp = namespace(se, z)
    symmetric = xp.stack([z[..., None] * se] * 2, axis=-1)
    return symmetric if guard is None else xp.maximum(symmetric, guard.margins(z))


def ends(value: Array, margins: Array) -> Array:
    return value[..., None] + margins * np.array([-1.0, 1.0])
