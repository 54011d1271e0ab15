"""Firth's penalty, −log det J / 2n, which keeps an estimate finite under separation.

It stands for fractions of labels, and under a weighting a label doesn't weigh 1/n. So log det J is
split into one term for each direction, and each is multiplied by what a label weighs there. With
K = Σ w²∇²ℓ, the penalty's gradient is then −½ tr(J⁻¹KJ⁻¹ ∂J), which is the weighted fit's bias.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, cast

import jax
import numpy as np

from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.design import Design
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.conditioning import hessian_root
from jaxstrat._numerics.control import in_turn, vmap
from jaxstrat._numerics.linalg import change_in_root, eigen, symmetric, where_positive, whiten
from jaxstrat._numerics.sums import gram
from jaxstrat._problems.plain import Problem
from jaxstrat.inference._covariance.assessment import Assessment
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._diagnostics.optimum import one_standard_error, slope_jumps
from jaxstrat.inference._intervals.profile import by_rise
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._estimator import Local
from jaxstrat.solvers._protocol import Solution

# The directions have settled when a round moves the estimate by under this many standard errors.
_SETTLED, _MOST_ROUNDS = 1e-4, 20
# A whitened variance of less than this is what rounding has made of 0.
_WHITENED = 1e-3

REMEDY = 'With a likelihood, `penalty="firth"` gives finite estimates and honest intervals.'


class Strength(NamedTuple):
    on: Array  # until J is definite, the penalty can't be
    weight: Array  # of one label in each direction, times n
    basis: Array = None  # those directions: at the `centre`, J is the identity and K is diagonal
    centre: Array = None


class _Determinant(NamedTuple):
    """log det BᵀJB with a `weight` for each pivot, from a triangular R with RRᵀ = (BᵀJB)⁻¹."""

    weight: Array
    basis: Array
    root: Array  # 0 if J isn't definite

    @property
    def value(self) -> Array:
        return -2 * xp.log(where_positive(xp.diagonal(self.root))) @ self.weight

    @property
    def slope(self) -> Array:
        """The matrix M for which the value changes by tr(M ∂J)."""
        turned = self.basis @ self.root
        return turned * self.weight @ turned.T

    def change_in_slope(self, change: Array) -> Array:
        """How M follows a small `change` in J."""
        moved = self.basis @ change_in_root(self.root, self.basis.T @ change @ self.basis)
        return 2 * symmetric(moved * self.weight @ (self.basis @ self.root).T)


@dataclass
class Penalized(Objective):
    """The `plain` objective with the penalty, if it is on. That is NaN unless J is definite."""

    plain: Objective = field(kw_only=True)
    n: Array = field(kw_only=True)
    strength: Strength = field(kw_only=True)

    def thinned(self, every: int) -> None:
        return None

    def risk(self, theta: Array) -> Array:
        return self.plain.risk(theta)

    def score_products(self, theta: Array) -> Array:
        return self.plain.score_products(theta)

    def times_J(self, theta: Array, v: Array) -> Array:
        """Only nearly collinear columns need this, and steps without the penalty's part will do."""
        return self.plain.times_J(theta, v)

    def value(self, theta: Array) -> Array:
        return self.plain.value(theta) + self._determinant(self.plain.derivatives(theta).J).value

    def gradient(self, theta: Array) -> Array:
        return self.plain.gradient(theta) + self.pull(theta)

    def value_and_gradient(self, theta: Array) -> tuple[Array, Array]:
        return self.value_gradient_and_J(theta)[:2]

    def value_gradient_and_J(self, theta: Array) -> tuple[Array, Array, Array]:
        """J is without the penalty's part."""
        gradient, J, _ = self.plain.derivatives(theta)
        found = self._determinant(J)
        pull = self.plain.through_J(_slope_of_trace, theta, found.slope)
        return self.plain.value(theta) + found.value, gradient + pull, J

    def derivatives(self, theta: Array) -> Derivatives:
        gradient, J, squares = self.plain.derivatives(theta)
        found = self._determinant(J)
        slopes = xp.moveaxis(self.plain.through_J(_slopes, theta), -1, 0)
        pull = xp.tensordot(slopes, found.slope)
        # The penalty curves because J does, and because its slope in J moves with J.
        curvature = self.plain.through_J(_curvature_of_trace, theta, found.slope)
        curvature = curvature + xp.tensordot(
            slopes, vmap(found.change_in_slope)(slopes), ((1, 2), (1, 2))
        )
        return Derivatives(gradient + pull, J + symmetric(curvature), squares + pull**2)

    def _determinant(self, J: Array) -> _Determinant:
        on, weight, basis, _ = self.strength
        basis = xp.eye(len(J)) if basis is None else basis
        root, definite = hessian_root(symmetric(basis.T @ J @ basis), None)
        factor = xp.where(on, xp.where(definite, -0.5 / self.n, np.nan), 0.0)
        return _Determinant(factor * weight, basis, root)

    def pull(self, theta: Array) -> Array:
        """The penalty's gradient."""
        M = self._determinant(self.plain.derivatives(theta).J).slope
        return self.plain.through_J(_slope_of_trace, theta, M)

    def implied_labels(self, theta: Array, root: Array) -> tuple[Array, Array]:
        """Σ w²ggᵀ and Σ wggᵀ over the fractions of labels that the penalty stands for. RRᵀ = J⁻¹.

        Σ ggᵀ is ½ tr(J⁻¹ ∂ⱼJ J⁻¹ ∂ₖJ): half a contrary label for a level whose labels all agree.
        """
        _, weight, basis, _ = self.strength
        R = root if basis is None else basis
        changes = R.T @ xp.moveaxis(self.plain.through_J(_slopes, theta), -1, 0) @ R
        squares = xp.outer(weight, weight) / self.n**2
        flat = changes.reshape(len(changes), -1)
        return gram(flat, squares.ravel()) / 2, gram(flat, xp.sqrt(squares.ravel())) / 2


@dataclass(frozen=True)
class Firth(Problem):
    """Its tuning is a `Strength`. Unless the fit is `weighted`, that needs no directions."""

    plain: Problem
    weighted: bool
    takes_ridge = False

    def objective(self, weights: Array, tuning: PyTree = None) -> Penalized:
        plain = self.plain.objective(weights)
        given = plain.loss, plain.rows, plain.mass, plain.penalty
        return Penalized(*given, plain=plain, n=self.count.sum(), strength=tuning)

    def first_tuning(self, weights: Array, theta: Array) -> Strength:
        def J_under(weights: Array) -> Array:
            return self.plain.objective(weights).derivatives(theta).J

        if not self.weighted:
            definite = hessian_root(J_under(weights), None)[1]
            return Strength(definite, xp.ones_like(theta))
        weights, theta = stop_gradient((weights, theta))
        mean = self.count @ weights**2
        J, K = in_turn(J_under, xp.stack([weights, weights**2 / mean]))
        root = hessian_root(J, None)[0]
        # Collinear columns may pass for barely definite, but that root doesn't whiten them.
        turned = root.T @ J @ root
        definite = xp.diagonal(turned).min() > _WHITENED
        root = xp.where(definite, whiten(turned, root), xp.eye(len(J)))
        weight, directions = eigen(mean * xp.where(definite, root.T @ K @ root, root))
        # Only a loss that isn't convex can leave this range.
        weight = weight.clip(xp.where(weights > 0, weights, np.inf).min(), weights.max())
        return Strength(definite, self.count.sum() * weight, root @ directions, theta)

    def retune(
        self, weights: Array, tuning: Strength, solution: Solution, rounds: Array
    ) -> tuple[Strength, Array]:
        usable = (solution.status == Status.OK) | (solution.status == Status.SEPARATED)
        new, again = tuning, ~tuning.on & usable
        if self.weighted:
            new = self.first_tuning(weights, solution.theta)
            variance = new.basis**2 @ new.weight / self.count.sum()
            moved = (solution.theta - tuning.centre) ** 2 > _SETTLED**2 * variance
            again = again | (solution.status == Status.OK) & moved.any() & (rounds < _MOST_ROUNDS)
        return new._replace(on=np.True_), again

    def local(self, weights: Array, theta: Array, tuning: PyTree) -> Local:
        whole = self.objective(weights, tuning)
        return self.plain.local(weights, theta, None)._replace(whole=whole, pull=whole.pull(theta))

    def completed(self, sandwich: Sandwich, assessed: Assessment, design: Design) -> Assessment:
        """The labels that the penalty stands for have a variance too."""
        found, no_scores, no_interval, unseen = assessed
        whole, theta = cast(Penalized, sandwich.local.whole), sandwich.theta
        implied, floor = whole.implied_labels(theta, sandwich.root)
        added = sandwich.around(implied)
        if design.groups is not None:  # such a label would bring the rest of its group
            of_rows = (sandwich.J_inverse * sandwich.H).sum() / self.count.sum()
            added = added * xp.maximum((sandwich.J * found.cov).sum() / where_positive(of_rows), 1)
        cov, guard, none_added = found.cov + added, found.guard, xp.diagonal(added) == 0
        if guard is not None:
            guard = guard.with_profile(by_rise(whole, theta, sandwich.J_inverse, cov, floor))
        found = found._replace(cov=cov, alone=found.alone + xp.diagonal(added), guard=guard)
        return Assessment(found, no_scores & none_added, no_interval & none_added, unseen)

    def is_kinked(self, sandwich: Sandwich, cov: Array) -> Array:
        gradient = sandwich.derivatives.gradient - sandwich.local.pull
        plain, step = cast(Penalized, sandwich.local.whole).plain, one_standard_error(cov)
        return slope_jumps(plain, sandwich.theta, gradient, step, sandwich.J.dot)


def _slopes(J: Callable[[Array], Array], theta: Array) -> Array:
    """∂J/∂θⱼ, on a last axis."""
    return jax.jacfwd(J)(theta)


def _slope_of_trace(J: Callable[[Array], Array], theta: Array, M: Array) -> Array:
    """∇ tr(MJ), for a fixed M."""
    return jax.grad(lambda t: (M * J(t)).sum())(theta)


def _curvature_of_trace(J: Callable[[Array], Array], theta: Array, M: Array) -> Array:
    return jax.jacfwd(partial(_slope_of_trace, J))(theta, M)
