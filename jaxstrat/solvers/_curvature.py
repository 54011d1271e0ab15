"""What can be learned of J from products J·v, without forming it."""

from dataclasses import replace

import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.conjugate_gradients import Linear, conjugate_gradients
from jaxstrat._numerics.control import in_turn, scan, vmap
from jaxstrat._numerics.linalg import where_positive
from jaxstrat.models._objective import Objective
from jaxstrat.models._penalty import Penalty

# Conjugate gradients stop before a direction with under this share of the diagonal's curvature.
FLAT = 0.5 / tolerances.MOST_INFLATION
_PROBES, _ROUNDS, _MOST_PRODUCTS = 8, 8, 20_000


def curvature_scale(times_J: Linear, scale: Array, rounds: int = _ROUNDS) -> Array:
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


def scales(objective: Objective, theta: Array, last: Array = None) -> tuple[Array, Array]:
    """Stand-ins for the diagonals of J and of Σ wggᵀ. `last` is the first at a point nearby."""
    if (exact := objective.diagonals(theta)) is not None:
        return where_positive(xp.abs(exact[0]), 1.0 if last is None else last), exact[1]
    start, rounds = (xp.ones_like(theta), _ROUNDS) if last is None else (last, 1)

    def probe(signs: Array) -> Array:
        mass, none = signs * xp.sqrt(xp.abs(objective.mass)), Penalty(xp.zeros_like(theta))
        return replace(objective, mass=mass, penalty=none).gradient(theta) ** 2

    squares = in_turn(probe, random_signs(len(objective.mass))).mean(0)
    return curvature_scale(objective.J_at(theta), start, rounds), squares


def solve_J(times_J: Linear, scale: Array, b: Array, tolerance: float, most: int = 0) -> Array:
    """J⁻¹b, as far as J is positive definite, in at `most` so many products."""
    most = most or min(10 * max(len(b), 100), _MOST_PRODUCTS)
    inverse = 1 / scale
    return conjugate_gradients(
        times_J, lambda v: v * inverse, b, tolerance=tolerance, flat=FLAT, max_steps=most
    )


def random_signs(size: int) -> Array:
    """A few rows of ±1, the same in every call. A longer row starts as a shorter one does."""
    bits = np.random.default_rng(0).integers(2**_PROBES, size=size).astype(np.uint8)
    return 1.0 - 2 * ((xp.asarray(bits) >> np.arange(_PROBES, dtype=np.uint8)[:, None]) & 1)
