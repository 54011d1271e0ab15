"""Estimating equations, Σ wψ = 0, whose Jacobian A need not be symmetric.

Mixing the equations changes neither their root nor its covariance. Take a matrix R that undoes A
and the units of the parameters. The solver then minimizes ‖R Σ wψ‖²/2, and its steps are Newton's.
The sandwich takes g = (RA)ᵀRψ as a row's score, whose J = (RA)ᵀRA is symmetric, with J⁻¹g = A⁻¹ψ.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.errors import FitError, InputError, UnfittableInputError
from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._input.design import Design
from jaxstrat._jax.meshes import check_not_varying
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import invert_any, symmetric, where_positive, whiten
from jaxstrat._numerics.sums import gram
from jaxstrat._problems.plain import Problem
from jaxstrat.inference._covariance.assessment import Assessment
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._diagnostics.culprits import diverging, flat_along
from jaxstrat.inference._diagnostics.optimum import one_standard_error
from jaxstrat.inference._intervals.weak import with_noisy_jacobian
from jaxstrat.models._expansions import Expansion
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._kernel.kernel import Kernel
from jaxstrat.models._kernel.running import block_length, over_rows
from jaxstrat.models._loss import Loss, RowLoss, evaluate
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._estimator import Local
from jaxstrat.solvers._protocol import Solution

# R is chosen anew at each root that is found, until the solver has only to confirm it.
_MOST_ROUNDS, _CONFIRMED = 4, 2
# An equation with no noise leaves some combination of the parameters without any. This share of
# each one's own variance keeps R finite there.
_RIDGE = 1e-3
# Equations jump if their change moves a coefficient by this many standard errors more than their
# Jacobians account for.
_JUMP = 0.15


class Scores(RowLoss):
    """Rows that have scores ψ, but no loss. Their `values` are 0 or NaN."""

    def of_row(self, function: Callable[..., Any], theta: Array, row: Block) -> Array:
        return _entries(evaluate(function, self._unflatten(theta), *row, "psi"), len(theta))


class _Mixed(Loss):
    """The scores times a matrix that makes their J symmetric."""

    def __init__(self, plain: Loss, mixing: Array) -> None:
        self.structure, self._plain, self._mixing = plain.structure, plain, mixing

    def at(self, theta: Array, block: Block, order: int) -> Expansion:
        return _MixedExpansion(self._plain.at(theta, block, order), self._mixing)


@dataclass(frozen=True)
class _MixedExpansion(Expansion):
    plain: Expansion
    mixing: Array

    def values(self) -> Array:
        return self.plain.values()

    def scores(self) -> Array:
        return self.mixing @ self.plain.scores()

    def hessian_times(self, u: Array) -> Array:
        return self.mixing @ self.plain.hessian_times(u)

    def derivatives(self, mass: Array) -> Derivatives:
        g, A = self.scores(), self.plain.derivatives(mass).J
        return Derivatives(g @ mass, symmetric(self.mixing @ A), g**2 @ mass)


@dataclass
class _Distance(Objective):
    """‖R Σ wψ‖²/2, with Gauss and Newton's J, which is its Hessian at a root."""

    R: Array = field(kw_only=True)

    def moments(self, theta: Array) -> tuple[Array, Array, Array]:
        """Σ wψ, A, and Σ wψψᵀ."""

        def of_block(block: Block, mass: Array) -> tuple[Array, ...]:
            found = self.at(theta, block, 2)
            mean, A, _ = found.derivatives(mass)
            return mean, A, gram(found.scores(), mass)

        return self.rows.sum(of_block, self.mass)

    def _gap(self, theta: Array) -> Array:
        return self.R @ super().gradient(theta)

    def thinned(self, every: int) -> None:
        return None

    def risk(self, theta: Array) -> Array:
        return (self._gap(theta) ** 2).sum() / 2

    def gradient(self, theta: Array) -> Array:
        return self._pulled_back(theta, self._gap(theta))

    def value_and_gradient(self, theta: Array) -> tuple[Array, Array]:
        gap = self._gap(theta)
        return gap @ gap / 2, self._pulled_back(theta, gap)

    def derivatives(self, theta: Array) -> Derivatives:
        mean, A, M = self.moments(theta)
        B = self.R @ A
        mixing = B.T @ self.R
        return Derivatives(B.T @ (self.R @ mean), B.T @ B, xp.abs((mixing @ M * mixing).sum(1)))

    def times_J(self, theta: Array, v: Array) -> Array:
        return self._pulled_back(theta, self.R @ super().times_J(theta, v))

    def _pulled_back(self, theta: Array, gap: Array) -> Array:
        """(RA)ᵀ gap, summed over the rows."""
        loss, weights = self.loss, gap @ self.R
        assert isinstance(loss, Scores)

        def of_block(block: Block, mass: Array) -> Array:
            fixed = loss.kernel(block), theta, weights
            return over_rows(_slope_of_mixture, fixed, block, mass, block_length(len(mass)))

        return self.rows.sum(of_block, self.mass)

    def score_products(self, theta: Array) -> Array:
        _, A, M = self.moments(theta)
        mixing = (self.R @ A).T @ self.R
        return symmetric(mixing @ M @ mixing.T)


@dataclass(frozen=True)
class RootFinder(Problem):
    """Its tuning is R, with the steps that were taken before."""

    loss: Scores
    has_loss = takes_ridge = False
    tuned_by_J = True

    def objective(self, weights: Array, tuning: PyTree = None) -> _Distance:
        R = xp.eye(len(self.start)) if tuning is None else tuning[0]
        return _Distance(self.loss, self.rows, weights * self.count, self.penalty, R=R)

    def first_tuning(self, weights: Array, theta: Array) -> PyTree:
        return _whitening(*self.objective(weights).moments(theta)[1:]), np.int32(0)

    def retune(
        self, weights: Array, tuning: PyTree, solution: Solution, rounds: Array
    ) -> tuple[PyTree, Array]:
        moved = (solution.steps - tuning[1] > _CONFIRMED) | (rounds == 1)
        hopeful = (solution.status == Status.OK) | (solution.status == Status.NOT_CONVERGED)
        again = moved & hopeful & (rounds < _MOST_ROUNDS)
        return (self.first_tuning(weights, solution.theta)[0], solution.steps), again

    def local(self, weights: Array, theta: Array, tuning: PyTree) -> Local:
        R, A = tuning[0], self._sum_of(self.loss, weights).derivatives(theta).J
        mixing = (R @ A).T @ R
        by_row = self._sum_of(_Mixed(self.loss, mixing), weights)
        return Local(by_row, by_row, self.loss, mixing, A, symmetric_rows=False)

    def as_stated(self, sandwich: Sandwich) -> tuple[Array, ...]:
        """Those of ψ, and not of its mixture."""
        A, limits = sandwich.local.jacobian, (sandwich.supervised, sandwich.semi_supervised)
        return A, *(symmetric(A @ cov @ A.T) for cov in limits)

    def completed(self, sandwich: Sandwich, assessed: Assessment, design: Design) -> Assessment:
        """A is an estimate too, and under a weak instrument a poor one."""
        found = super().completed(sandwich, assessed, design).uncertainty
        if found.guard is None:
            return assessed
        guard = with_noisy_jacobian(found.guard, sandwich, found.cov, design)
        return assessed._replace(uncertainty=found._replace(guard=guard))

    def is_kinked(self, sandwich: Sandwich, cov: Array) -> Array:
        """An indicator in ψ has no derivative, and may move its equation either way."""
        (gradient, J, _), step = sandwich.derivatives, one_standard_error(cov)
        end, slope = sandwich.objective.along(sandwich.theta + step, step)
        left = xp.abs(sandwich.J_inverse @ (end - gradient - (slope + J @ step) / 2))
        bend = xp.abs(sandwich.J_inverse @ (slope - J @ step))
        return (left > bend + _JUMP * xp.sqrt(where_positive(xp.diagonal(cov), np.inf))).any()

    @staticmethod
    def explain(status: Status, solution: Solution, names: tuple[str, ...]) -> FitError | None:
        if status == Status.SEPARATED and solution.last_step is not None:
            return FitError(
                f"The equations have no root: their sum only fades as {diverging(solution, names)}"
                ", as under separation. Merge rare levels, or label more rows.",
                status,
            )
        if status == Status.SINGULAR and solution.derivatives is not None:
            return UnfittableInputError(
                "J is singular where the solver stopped: the equations don't determine "
                f"{flat_along(solution.derivatives, names)}. Columns or equations may be "
                "collinear, an instrument unrelated to its variable, or `psi` a step function, as "
                "for a quantile. Otherwise there is no root here: try another `init`.",
                status,
            )
        return FitError(
            f"The solver found no root of the equations in {solution.steps} steps. Try an `init` "
            "nearer to the answer, or a higher `max_steps`. They may also have no root, or not be "
            "continuous.",
            status,
        )


def _whitening(A: Array, M: Array) -> Array:
    """R: it whitens the rows' effects A⁻¹ψ, or if A is singular, only scales the equations."""
    inverse, regular = invert_any(A)
    V = symmetric(inverse @ M @ inverse.T)
    V = V + xp.diag(where_positive(_RIDGE * xp.diagonal(V)))
    R = whiten(V).T @ inverse
    scale = xp.sqrt(where_positive(xp.diagonal(M) + (A**2).sum(1)))
    return xp.where(regular & xp.isfinite(R).all(), R, xp.diag(1 / scale))


def _entries(value: PyTree, size: int) -> Array:
    leaves = jax.tree.leaves(value)
    if not all(hasattr(leaf, "dtype") or isinstance(leaf, int | float) for leaf in leaves):
        raise InputError(f"`psi` must return numbers, but returned {value!r}.")
    parts = [jnp.asarray(leaf, np.float64).ravel() for leaf in leaves]
    if (found := sum(map(len, parts))) != size:
        remedy = "Write it for a single row."
        if found > size:
            remedy = (
                remedy
                + " With more instruments than coefficients, stack the first stage's equations."
            )
        raise InputError(
            f"`psi` must return as many entries as there are parameters, {size}, but returned "
            f"{found}. {remedy}"
        )
    entries = jnp.concatenate(parts)
    check_not_varying(entries)
    return entries


def _slope_of_mixture(
    kernel: Kernel, theta: Array, weights: Array, block: Block, mass: Array
) -> Array:
    return jax.grad(lambda t: weights @ kernel.gradient(t, block, mass))(theta)
