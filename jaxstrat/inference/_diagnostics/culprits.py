"""Which parameters a failed solve went wrong in, for the message of its error."""

import numpy as np

from jaxstrat._base.errors import listed
from jaxstrat._base.types import Array
from jaxstrat._numerics import tolerances
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.solvers._protocol import Solution

# A parameter takes part in a step or a direction if it has this share of it.
_TAKES_PART = 1e-3
_ROUNDING = 1e-13


def running_away(solution: Solution) -> Array:
    # The others have converged, so their last step is nothing beside their value.
    step = np.abs(solution.last_step)
    running = step > _TAKES_PART * np.abs(solution.theta)
    # One that has converged to 0 is left with the rounding errors of the largest step.
    running &= step > _ROUNDING * np.where(running, step, 0.0).max()
    return running if running.any() else solution.last_step != 0


def diverging(solution: Solution, names: tuple[str, ...]) -> str:
    running = running_away(solution)
    return f"{listed(names, running)} diverge" + "s" * int(running.sum() == 1)


def flat_along(derivatives: Derivatives, names: tuple[str, ...]) -> str:
    """The parameters that take part in the directions of least curvature."""
    scale = np.sqrt(np.abs(np.diagonal(derivatives.J)))
    scale = np.where(scale > 0, scale, 1.0)
    scaled = derivatives.J / scale / scale[:, None]
    if not np.isfinite(scaled).all():
        return listed(names, ~np.isfinite(scaled).all(axis=0))
    values, vectors = np.linalg.eigh(scaled)
    part = np.linalg.norm(vectors[:, values <= max(values[0], tolerances.SUM)], axis=1)
    return listed(names, part > _TAKES_PART * part.max())
