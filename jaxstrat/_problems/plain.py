"""A loss that is a sum over the rows. Each other kind of problem says where it differs."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from jaxstrat._base.errors import FitError
from jaxstrat._base.status import Flag, Status
from jaxstrat._base.types import Array, Block
from jaxstrat._input.design import Design
from jaxstrat._input.survey import Survey
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows, rows_last
from jaxstrat.inference._covariance.assessment import Assessment
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._diagnostics.caveat import Caveat
from jaxstrat.inference._diagnostics.optimum import (
    KINKED,
    is_near_quadratic,
    one_standard_error,
    slope_jumps,
)
from jaxstrat.inference._intervals.bias import allowed_bias
from jaxstrat.inference._intervals.rates import with_rates
from jaxstrat.models._loss import RowLoss
from jaxstrat.models._model import Structure
from jaxstrat.solvers._estimator import Estimator
from jaxstrat.solvers._protocol import Solution

COUPLED_ROWS = Caveat(
    Flag.COUPLED_ROWS,
    "The model seems to sum over all the rows without their weights, as a risk set made "
    "from a closure does. A row's score then misses its effect on the other rows, so the "
    "standard errors are wrong. Write it as a js.JointModel in which every sum over the "
    "rows is weighted, or use js.models.cox().",
)


@dataclass(frozen=True)
class Problem(Estimator):
    """An estimator, with what its intervals and its messages need."""

    survey: Survey | None

    has_loss: ClassVar[bool] = True
    takes_ridge: ClassVar[bool] = True
    tuned_by_J: ClassVar[bool] = False  # whether it forms J under any solver and covariance

    @staticmethod
    def pads(structure: Structure, one_program: bool) -> bool:
        """What is compiled for all the rows at once should serve calls of a similar size too."""
        return one_program

    @staticmethod
    def own_scores(loss: Any, theta: Array, data: Block) -> Array:
        """Of the `data` that the loss was made for, with shape (p, n)."""

        def of_block(block: Block) -> Array:
            # The logarithm of a negative number is NaN, but its derivative isn't.
            possible = loss.structure.built_in or xp.isfinite(loss.values(theta, block))
            return xp.where(possible, loss.scores(theta, block), np.nan)

        return Rows(data, len(theta)).map(of_block)

    def completed(self, sandwich: Sandwich, assessed: Assessment, design: Design) -> Assessment:
        """With what the intervals need of this kind of problem, and any variance of its own."""
        found, structure = assessed.uncertainty, self.loss.structure
        if found.guard is None:
            return assessed
        trusted = structure.built_in or not self.has_loss or sandwich.objective.likely_convex
        quadratic = trusted or is_near_quadratic(sandwich, found.cov)
        bias = quadratic * allowed_bias(sandwich, assessed, design.groups)
        if sandwich.guess.bias is not None:
            bias = bias + sandwich.J_inverse @ sandwich.guess.bias
        guard = found.guard._replace(bias=bias, follows=None if trusted else 1.0 * quadratic)
        assessed = assessed._replace(uncertainty=found._replace(guard=guard))
        return with_rates(sandwich, assessed) if structure.means else assessed

    def as_stated(self, sandwich: Sandwich) -> tuple[Array, ...]:
        """J, I and H, as the user knows them."""
        return sandwich.J, sandwich.I, sandwich.H

    def function_flags(self, sandwich: Sandwich, cov: Array, rows: Array) -> Array:
        """The checks on a user's function, which was given so many `rows`."""
        if self.loss.structure.built_in and self.penalty.function is None:
            return 0
        flags = KINKED.when(self.is_kinked(sandwich, cov))
        if isinstance(self.loss, RowLoss):
            lengths = self.loss.kernel(rows_last((self.x, self.y))).analysis.summed_lengths
            flags |= COUPLED_ROWS.when(bool(lengths) and (rows == np.array(lengths, int)).any())
        return flags

    def is_kinked(self, sandwich: Sandwich, cov: Array) -> Array:
        step, gradient = one_standard_error(cov), sandwich.derivatives.gradient
        return slope_jumps(sandwich.local.whole, sandwich.theta, gradient, step, sandwich.J.dot)

    @staticmethod
    def explain(status: Status, solution: Solution, names: tuple[str, ...]) -> FitError | None:
        """The error of a failed fit, if the words for a loss don't suit it."""
        return None

    @staticmethod
    def why_unused(structure: Structure) -> str:
        """Why the loss may not depend on a parameter."""
        return (
            "The model doesn't use that parameter at this point, or its column is zero in every "
            "labeled row that has weight. Remove it, or add a `penalty`."
        )
