"""What can be learned of J from products J·v, without forming it."""

import jax
import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.conjugate_gradients import Linear
from jaxstrat._numerics.control import scan, vmap
from jaxstrat._numerics.linalg import where_positive

# Conjugate gradients stop before a direction with under this share of the diagonal's curvature.
FLAT = 0.5 / tolerances.MOST_INFLATION
_PROBES = 8


def curvature_scale(times_J: Linear, scale: Array, rounds: int = 8) -> Array:
    """A stand-in for J's diagonal: the d that gives J / √(ddᵀ) rows of length about 1.

    The lengths are estimated from products with random signs. Each round halves the logarithm of
    the error in `scale`, so eight of them undo any units that a column is likely to have.
    """

    def refine(scale: Array, _: None) -> tuple[Array, None]:
        root = xp.sqrt(scale)
        products = vmap(lambda v: times_J(v / root) / root)(signs)
        length = xp.sqrt((products**2).mean(0))
        return scale * xp.where(xp.isfinite(length), where_positive(length), 1.0), None

    signs = random_signs(len(scale))
    return scan(refine, scale, length=rounds)[0]


def random_signs(size: int) -> Array:
    """A few rows of ±1, the same in every call."""
    return jax.random.rademacher(jax.random.key(0, impl="rbg"), (_PROBES, size), np.float64)
