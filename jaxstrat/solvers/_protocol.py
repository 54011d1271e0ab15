"""What every solver returns, and what it must offer."""

import numbers
from typing import NamedTuple, Protocol

import jax

from jaxstrat._base.errors import InputError
from jaxstrat.models._objective import Derivatives, Objective


class Solution(NamedTuple):
    """Where a solver stopped. The last two fields explain a failure.

    `SINGULAR` stands for any Hessian that isn't positive definite.
    """

    theta: jax.Array
    status: jax.Array
    steps: jax.Array
    last_step: jax.Array
    derivatives: Derivatives | None


class Solver(Protocol):
    def _forms_hessian(self) -> bool:
        """Whether the solver needs a p × p matrix even when no covariance is wanted."""

    def _minimize(self, objective: Objective, start: jax.Array, hessian: bool) -> Solution:
        """Minimize from `start`. `hessian` says whether a p × p matrix may be formed."""


def check_limits(max_steps: int, tolerance: float) -> None:
    if not isinstance(max_steps, numbers.Integral) or max_steps < 1:
        raise InputError(f"`max_steps` must be a whole number of 1 or more, not {max_steps!r}.")
    if not isinstance(tolerance, numbers.Real) or not 0 < tolerance < 1:
        raise InputError(f"`tolerance` must lie between 0 and 1, not {tolerance!r}.")
