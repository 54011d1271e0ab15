"""What every solver returns, and what it must offer."""

import numbers
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._input.checks import whole_number
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._objective import Objective


class Solution(NamedTuple):
    """Where a solver stopped, and how: a `Status`. The last two fields explain a failure.

    `SINGULAR` stands for any Hessian that isn't positive definite.
    """

    theta: Array
    status: Array
    steps: Array
    last_step: Array = None
    derivatives: Derivatives | None = None


class Solver(ABC):
    """A minimizer: a frozen dataclass of its settings, for each of which a program is compiled."""

    needs_hessian: ClassVar[bool] = True  # whether it forms J even when no covariance is wanted

    @abstractmethod
    def minimize(self, objective: Objective, start: Array) -> Solution:
        """Minimize from the flat parameters `start`. It need not be differentiable."""

    def _from_nearby(self) -> "Solver":
        """The solver for a start that is near the wanted minimum, and mustn't leave it."""
        return self


def check_limits(max_steps: int, tolerance: float) -> None:
    whole_number(max_steps, "max_steps")
    if not isinstance(tolerance, numbers.Real) or not 0 < tolerance < 1:
        raise InputError(f"`tolerance` must lie between 0 and 1, not {tolerance!r}.")
