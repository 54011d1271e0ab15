"""The second step of a fit: minimize the weighted loss. Solvers know nothing of weightings.

Besides `Optax`, the names here are for writing another solver, as docs/extending.md shows.
"""

from jaxstrat.models._expansions import Expansion
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._estimator import Estimator, Local
from jaxstrat.solvers._optax import Optax
from jaxstrat.solvers._protocol import Solution, Solver

__all__ = [
    "Derivatives",
    "Estimator",
    "Expansion",
    "Local",
    "Objective",
    "Optax",
    "Solution",
    "Solver",
]
