"""From a covariance and its guard to the two ends of an interval."""

from typing import Any, NamedTuple

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.arrays import is_traced, namespace
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import invert
from jaxstrat.inference._intervals.guard import Guard
from jaxstrat.inference._intervals.student import two_sided_quantile

# A bias leaves the interval's other side with fewer misses. That is worth these standard errors.
_SLACK = 0.3


def read_level(level: Any) -> float:
    if is_traced(level):
        raise InputError("`level` must be a plain number, not a traced one.")
    if getattr(level, "shape", None) == ():
        level = level.item()
    if not isinstance(level, int | float) or not 0 < level < 1:
        raise InputError(f"`level` must lie between 0 and 1, such as 0.95, not {level!r}.")
    return level


class Spread(NamedTuple):
    """The uncertainty of the coefficients. Margins are the distances to the lower and upper ends
    of an interval, on a last axis, at a `quantile` that has the shape of the batch.
    """

    cov: Array
    guard: Guard | None
    dof: Array | None
    # Only guarded combinations of the coefficients need these two. The Jacobian of estimating
    # equations need not be shaped like a Hessian, and the covariance then stands in for J⁻¹.
    J_inverse: Array = None
    has_hessian: Array = None

    def with_curvature(self, J: Array) -> "Spread":
        """For one fit."""
        if self.guard is None:
            return self
        inverse, definite = invert(J)
        size = xp.sqrt(xp.abs(xp.diagonal(J)))
        hessian = definite & (xp.abs(J - J.T) <= tolerances.ASYMMETRY * size * size[:, None]).all()
        inverse = xp.nan_to_num(xp.where(hessian, inverse, self.cov))
        return self._replace(J_inverse=inverse, has_hessian=hessian)

    @property
    def se(self) -> Array:
        xp = namespace(self.cov)
        return xp.sqrt(xp.diagonal(self.cov, axis1=-2, axis2=-1))

    def quantile(self, level: float) -> Array:
        return two_sided_quantile(read_level(level), self.dof)

    def margins(self, quantile: Array) -> Array:
        if self.guard is None:
            return symmetric_margins(self.se, quantile)
        return _with_bias(self.guard.margins(self.se, quantile, self.dof), self.guard.bias, self.se)

    def combined_se(self, rows: Array) -> Array:
        """Of `rows @ θ`. It is NaN for a row that uses a coefficient with no interval."""
        xp = namespace(self, rows)
        none = xp.isnan(self.se)[..., None, :]
        unknown = ((rows != 0) & none).any(-1) | none.all(-1)
        variance = (rows @ xp.nan_to_num(self.cov) * rows).sum(-1)
        return xp.where(unknown, np.nan, xp.sqrt(xp.maximum(variance, 0)))

    def combined_margins(self, rows: Array, quantile: Array) -> Array:
        """Of `rows @ θ`. What the guard adds to a coefficient's squared margin is carried over,
        from the one that adds most. A row that uses a single coefficient gets just its margins.
        """
        xp, se = namespace(self, rows, quantile), self.combined_se(rows)
        plain = symmetric_margins(se, quantile)
        if self.guard is None:
            return plain
        own = self.guard.margins(self.se, quantile, self.dof) ** 2
        added = own - symmetric_margins(self.se, quantile) ** 2
        # How far a row moves when one coefficient is moved and the others are refitted. J tells,
        # since no unlucky residual can hide a rare level from it.
        diagonal = xp.diagonal(self.J_inverse, axis1=-2, axis2=-1)[..., None, :]
        pull = rows @ self.J_inverse / xp.where(diagonal > 0, diagonal, 1.0)
        single = (rows != 0).sum(-1, keepdims=True) == 1
        pull = xp.where(single, rows, pull)[..., None]
        sides = xp.where(single[..., None], own[..., None, :, :], added[..., None, :, :])
        sides = xp.where(pull > 0, sides, sides[..., ::-1])
        carried = (pull**2 * xp.where((pull != 0) & (sides > 0), sides, 0.0)).max(-2)
        squares = xp.where(single & ~xp.isnan(plain), 0.0, plain**2) + carried
        bias = None if self.guard.bias is None else (rows * self.guard.bias[..., None, :]).sum(-1)
        return _with_bias(xp.sqrt(squares), bias, se)


def _with_bias(margins: Array, bias: Array | None, se: Array) -> Array:
    """An estimate that tends to be too high gets a longer way down."""
    if bias is None:
        return margins
    xp = namespace(margins, bias)
    more = bias * abs(bias) / xp.where(bias == 0, 1.0, abs(bias) + _SLACK * se)
    return margins + xp.maximum(xp.stack([more, -more], axis=-1), 0)


def symmetric_margins(se: Array, quantile: Array) -> Array:
    return namespace(se, quantile).stack([quantile[..., None] * se] * 2, axis=-1)


def ends(value: Array, margins: Array) -> Array:
    return value[..., None] + margins * np.array([-1.0, 1.0])
