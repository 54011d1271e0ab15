"""Whether each coefficient's variance has enough rows or groups to rest on."""

from jaxstrat._base.status import Flag
from jaxstrat._base.types import Array
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat.inference._covariance.protocol import Uncertainty
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._diagnostics.caveat import Caveat

# A row of more leverage than this fixes a parameter by itself.
_MOST_LEVERAGE = 0.99
# The solver's last error can leave scores of up to this many gradients, but never more than this
# share of J·θ.
_GRADIENTS, _MOST_ERROR = 1e3, 1e-8

NO_INTERVAL = Caveat(
    Flag.NO_INTERVAL,
    "There is no interval for {without_interval}: the scores that bear on it are all zero, as in "
    "a level where every label is the same. Its standard error is NaN. Label more such rows.",
)
HIGH_LEVERAGE = Caveat(
    Flag.HIGH_LEVERAGE,
    "One row alone fixes a parameter: {lever_row}. Its noise can't be estimated, so intervals "
    "that depend on it are unreliable. Label more rows like it.",
)
THIN_DESIGN = Caveat(
    Flag.THIN_DESIGN,
    "Three {unit}s or fewer decide {thin}, as in a rare level, or under very uneven weights. "
    "Their noise can hardly be estimated, so the standard errors are unreliable. Label more such "
    "{unit}s.",
)
LONG_TAIL = Caveat(
    Flag.LONG_TAIL,
    "A few extreme {unit}s dominate {long_tailed}. The intervals were widened on that side, but "
    "may still cover too rarely. Check those {unit}s, which `influence=True` shows. If they are "
    "right, model the label on a log scale, or stratify on what predicts them.",
)


def support_flags(found: Uncertainty, no_interval: Array) -> Array:
    flags = NO_INTERVAL.when(no_interval.any())
    if found.leverage is not None:
        flags = flags | HIGH_LEVERAGE.when(found.leverage.max() > _MOST_LEVERAGE)
    if (guard := found.guard) is not None:
        # A row of high leverage is already named, and so is a coefficient with no interval.
        thin = (guard.thin & ~no_interval).any() & (flags & Flag.HIGH_LEVERAGE == 0)
        long_tailed = (guard.long_tailed & ~no_interval).any()
        flags = flags | THIN_DESIGN.when(thin) | LONG_TAIL.when(long_tailed)
    return flags


def vanishing(sandwich: Sandwich, variance: Array) -> tuple[Array, Array]:
    """Which coefficients have no variance in their scores, and which none in their estimate.

    None means no more than rounding and the solver's last error would leave.
    """
    gradient, J, squares = sandwich.derivatives
    size = xp.abs(J) @ xp.abs(sandwich.theta)
    noise = tolerances.SINGULAR * size
    noise = noise + xp.minimum(_GRADIENTS * xp.abs(gradient), _MOST_ERROR * size)
    deviation = xp.sqrt(xp.maximum(squares - (1 + tolerances.SUM) * sandwich.mean_score**2, 0.0))
    inflation = xp.diagonal(sandwich.J_inverse) / xp.diagonal(J)
    amplified = inflation * (noise + tolerances.REDUNDANT * deviation) ** 2
    return deviation <= noise, variance * sandwich.count.sum() <= amplified
