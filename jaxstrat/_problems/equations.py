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

from jaxstrat._base.errors import InputError
from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.meshes import check_not_varying
from jaxstrat._numerics.linalg import invert_any, symmetric, where_positive, whiten
from jaxstrat._numerics.sums import gram
from jaxstrat.models._model import Structure
from jaxstrat.models._objective import Block, Derivatives, Loss, Objective, evaluate
from jaxstrat.solvers._estimator import Estimator, Local
from jaxstrat.solvers._protocol import Solution

# R is chosen anew at each root that is found, until the solver has only to confirm it.
_MOST_ROUNDS, _CONFIRMED = 4, 2
# An equation with no noise leaves some combination of the parameters without any. This share of
# each one's own variance keeps R finite there.
_RIDGE = 1e-3


class Scores(Loss):
    """Rows that have scores ψ, times any `mixing`, but no loss. Their `values` are 0 or NaN."""

    def __init__(
        self, psi: Callable[..., Any], structure: Structure, like: PyTree, mixing: Array = None
    ) -> None:
        super().__init__(psi, structure, like)
        self._like, self._mixing = like, mixing

    def mixed(self, mixing: jax.Array) -> "Scores":
        return Scores(self.log_prob, self.structure, self._like, mixing)

    def _of_one_row(self, theta: jax.Array, row: Block) -> jax.Array:
        def psi(theta: jax.Array, row: Block) -> jax.Array:
            return _entries(evaluate(self.log_prob, self.unflatten(theta), *row, "psi"), len(theta))

        return self.differentiable(psi, theta, row)

    def _mix(self, values: jax.Array) -> jax.Array:
        return values if self._mixing is None else self._mixing @ values

    def _psi(self, theta: jax.Array, block: Block) -> jax.Array:
        return jax.vmap(self._one, (None, -1), -1)(theta, block)

    def indexed(self, block: Block) -> None:
        return None

    def values(self, theta: jax.Array, block: Block) -> jax.Array:
        return jnp.where(jnp.isfinite(self._psi(theta, block)).all(0), 0.0, jnp.nan)

    def scores(self, theta: jax.Array, block: Block) -> jax.Array:
        return self._mix(self._psi(theta, block))

    def hessian_times(self, theta: jax.Array, block: Block, u: jax.Array) -> jax.Array:
        def one(row: Block, u: jax.Array) -> jax.Array:
            return jax.jvp(lambda t: self._one(t, row), (theta,), (u,))[1]

        return self._mix(jax.vmap(one, -1, -1)(block, u))

    def value_and_gradient(
        self, theta: jax.Array, block: Block, mass: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return self.values(theta, block) @ mass, self._mix(self._psi(theta, block) @ mass)

    def derivatives(self, theta: jax.Array, block: Block, mass: jax.Array) -> Derivatives:
        g = self.scores(theta, block)
        J = self._mix(jax.jacfwd(lambda t: self._psi(t, block) @ mass)(theta))
        return Derivatives(g @ mass, J if self._mixing is None else symmetric(J), g**2 @ mass)


@dataclass
class _Distance(Objective):
    """‖R Σ wψ‖²/2, with Gauss and Newton's J, which is its Hessian at a root."""

    R: jax.Array = field(kw_only=True)

    def moments(self, theta: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Σ wψ, A, and Σ wψψᵀ."""

        def of_block(block: Block, mass: jax.Array) -> tuple[jax.Array, ...]:
            mean, A, _ = self.loss.derivatives(theta, block, mass)
            return mean, A, gram(self.loss.scores(theta, block), mass)

        return self.rows.sum(of_block, self.mass)

    def _gap(self, theta: jax.Array) -> jax.Array:
        return self.R @ super().value_and_gradient(theta)[1]

    def thinned(self, every: int) -> None:
        return None

    def risk(self, theta: jax.Array) -> jax.Array:
        return (self._gap(theta) ** 2).sum() / 2

    def value_and_gradient(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.value_and_grad(self.risk)(theta)

    def derivatives(self, theta: jax.Array) -> Derivatives:
        mean, A, M = self.moments(theta)
        B = self.R @ A
        mixing = B.T @ self.R
        return Derivatives(B.T @ (self.R @ mean), B.T @ B, jnp.abs((mixing @ M * mixing).sum(1)))

    def times_J(self, theta: jax.Array, v: jax.Array) -> jax.Array:
        return jax.vjp(self._gap, theta)[1](jax.jvp(self._gap, (theta,), (v,))[1])[0]

    def score_products(self, theta: jax.Array) -> jax.Array:
        _, A, M = self.moments(theta)
        mixing = (self.R @ A).T @ self.R
        return symmetric(mixing @ M @ mixing.T)


@dataclass(frozen=True)
class RootFinder(Estimator):
    """Its tuning is R, with the steps that were taken before."""

    loss: Scores

    def objective(self, weights: jax.Array, tuning: PyTree = None) -> _Distance:
        R = jnp.eye(len(self.start)) if tuning is None else tuning[0]
        return _Distance(self.loss, self.rows, weights * self.count, self.penalty, R=R)

    def first_tuning(self, weights: jax.Array, theta: jax.Array) -> PyTree:
        return _undoing(*self.objective(weights).moments(theta)[1:]), jnp.int32(0)

    def retune(
        self, weights: jax.Array, tuning: PyTree, solution: Solution, rounds: jax.Array
    ) -> tuple[PyTree, jax.Array]:
        moved = (solution.steps - tuning[1] > _CONFIRMED) | (rounds == 1)
        hopeful = (solution.status == Status.OK) | (solution.status == Status.NOT_CONVERGED)
        again = moved & hopeful & (rounds < _MOST_ROUNDS)
        return (self.first_tuning(weights, solution.theta)[0], solution.steps), again

    def local(self, weights: jax.Array, theta: jax.Array, tuning: PyTree) -> Local:
        R, A = tuning[0], self._sum_of(self.loss, weights).derivatives(theta).J
        mixing = (R @ A).T @ R
        by_row = self._sum_of(self.loss.mixed(mixing), weights)
        return Local(by_row, by_row, self.loss, mixing, A)


def _undoing(A: jax.Array, M: jax.Array) -> jax.Array:
    """R: it whitens the rows' effects A⁻¹ψ, or if A is singular, only scales the equations."""
    inverse, regular = invert_any(A)
    V = symmetric(inverse @ M @ inverse.T)
    V += jnp.diag(where_positive(_RIDGE * jnp.diagonal(V)))
    R = whiten(V).T @ inverse
    scale = jnp.sqrt(where_positive(jnp.diagonal(M) + (A**2).sum(1)))
    return jnp.where(regular & jnp.isfinite(R).all(), R, jnp.diag(1 / scale))


def _entries(value: PyTree, size: int) -> jax.Array:
    leaves = jax.tree.leaves(value)
    if not all(hasattr(leaf, "dtype") or isinstance(leaf, int | float) for leaf in leaves):
        raise InputError(f"`psi` must return numbers, but returned {value!r}.")
    parts = [jnp.asarray(leaf, jnp.float64).ravel() for leaf in leaves]
    if (found := sum(map(len, parts))) != size:
        remedy = "Write it for a single row."
        if found > size:
            remedy += " With more instruments than coefficients, stack the first stage's equations."
        raise InputError(
            f"`psi` must return as many entries as there are parameters, {size}, but returned "
            f"{found}. {remedy}"
        )
    entries = jnp.concatenate(parts)
    check_not_varying(entries)
    return entries
