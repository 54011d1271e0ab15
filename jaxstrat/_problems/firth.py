"""Firth's penalty, −log det J / 2n, which keeps an estimate finite under separation.

It stands for fractions of labels, and under a weighting a label doesn't weigh 1/n. So log det J is
split into one term for each direction, and each is multiplied by what a label weighs there. With
K = Σ w²∇²ℓ, the penalty's gradient is then −½ tr(J⁻¹KJ⁻¹ ∂J), which is the weighted fit's bias.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics.conditioning import hessian_root
from jaxstrat._numerics.linalg import eigen, symmetric, whiten
from jaxstrat.models._objective import Derivatives, Objective
from jaxstrat.solvers._estimator import Estimator, Local
from jaxstrat.solvers._protocol import Solution

# The directions have settled when a round moves the estimate by under this many standard errors.
_SETTLED, _MOST_ROUNDS = 1e-4, 20
# A whitened variance of less than this is what rounding has made of 0.
_WHITENED = 1e-3


class Strength(NamedTuple):
    on: jax.Array  # until J is definite, the penalty can't be
    weight: jax.Array  # of one label in each direction, times n
    basis: Array = None  # those directions: at the `centre`, J is the identity and K is diagonal
    centre: Array = None


@dataclass
class Penalized(Objective):
    """The `plain` objective with the penalty, if it is on. That is NaN unless J is definite."""

    plain: Objective = field(kw_only=True)
    n: jax.Array = field(kw_only=True)
    strength: Strength = field(kw_only=True)

    def thinned(self, every: int) -> None:
        return None

    def risk(self, theta: jax.Array) -> jax.Array:
        return self.plain.risk(theta)

    def score_products(self, theta: jax.Array) -> jax.Array:
        return self.plain.score_products(theta)

    def times_J(self, theta: jax.Array, v: jax.Array) -> jax.Array:
        """Only nearly collinear columns need this, and steps without the penalty's part will do."""
        return self.plain.times_J(theta, v)

    def value(self, theta: jax.Array) -> jax.Array:
        return self.plain.value(theta) + self.penalty_and_J(theta)[0]

    def value_and_gradient(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.value_and_grad(self.value)(theta)

    def derivatives(self, theta: jax.Array) -> Derivatives:
        def both(theta: jax.Array) -> tuple[jax.Array, jax.Array]:
            return (self.pull(theta),) * 2

        gradient, J, squares = self.plain.derivatives(theta)
        curvature, pull = jax.jacfwd(both, has_aux=True)(theta)
        return Derivatives(gradient + pull, J + symmetric(curvature), squares + pull**2)

    def penalty_and_J(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        J = self.plain.derivatives(theta).J
        on, weight, basis, _ = self.strength
        turned = J if basis is None else symmetric(basis.T @ J @ basis)
        root, definite = hessian_root(turned, None)
        factor = jnp.where(on, jnp.where(definite, -0.5 / self.n, jnp.nan), 0.0)
        return factor * _log_determinant(turned, root, weight), J

    def pull(self, theta: jax.Array) -> jax.Array:
        """The penalty's gradient."""
        return jax.grad(lambda t: self.penalty_and_J(t)[0])(theta)

    def implied_labels(self, theta: jax.Array, root: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Σ w²ggᵀ and Σ wggᵀ over the fractions of labels that the penalty stands for. RRᵀ = J⁻¹.

        Σ ggᵀ is ½ tr(J⁻¹ ∂ⱼJ J⁻¹ ∂ₖJ): half a contrary label for a level whose labels all agree.
        """
        _, weight, basis, _ = self.strength
        R = root if basis is None else basis
        changes = jax.jacfwd(lambda t: R.T @ self.plain.derivatives(t).J @ R)(theta)
        squares = jnp.outer(weight, weight) / self.n**2
        both = jnp.einsum("sab,abj,abk->sjk", jnp.stack([squares, squares**0.5]), changes, changes)
        return both[0] / 2, both[1] / 2


@dataclass(frozen=True)
class Firth(Estimator):
    """Its tuning is a `Strength`. Unless the fit is `weighted`, that needs no directions."""

    plain: Estimator
    weighted: bool

    def objective(self, weights: jax.Array, tuning: PyTree = None) -> Penalized:
        plain = self.plain.objective(weights)
        given = plain.loss, plain.rows, plain.mass, plain.penalty
        return Penalized(*given, plain=plain, n=self.count.sum(), strength=tuning)

    def first_tuning(self, weights: jax.Array, theta: jax.Array) -> Strength:
        def J_under(weights: jax.Array) -> jax.Array:
            return self.plain.objective(weights).derivatives(theta).J

        if not self.weighted:
            definite = hessian_root(J_under(weights), None)[1]
            return Strength(definite, jnp.ones_like(theta))
        weights, theta = lax.stop_gradient((weights, theta))
        mean = self.count @ weights**2
        J, K = lax.map(J_under, jnp.stack([weights, weights**2 / mean]))
        root = hessian_root(J, None)[0]
        # Collinear columns may pass for barely definite, but that root doesn't whiten them.
        turned = root.T @ J @ root
        definite = jnp.diagonal(turned).min() > _WHITENED
        root = jnp.where(definite, whiten(turned, root), jnp.eye(len(J)))
        weight, directions = eigen(mean * jnp.where(definite, root.T @ K @ root, root))
        # Only a loss that isn't convex can leave this range.
        weight = weight.clip(jnp.where(weights > 0, weights, jnp.inf).min(), weights.max())
        return Strength(definite, self.count.sum() * weight, root @ directions, theta)

    def retune(
        self, weights: jax.Array, tuning: Strength, solution: Solution, rounds: jax.Array
    ) -> tuple[Strength, jax.Array]:
        usable = (solution.status == Status.OK) | (solution.status == Status.SEPARATED)
        new, again = tuning, ~tuning.on & usable
        if self.weighted:
            new = self.first_tuning(weights, solution.theta)
            variance = new.basis**2 @ new.weight / self.count.sum()
            moved = (solution.theta - tuning.centre) ** 2 > _SETTLED**2 * variance
            again |= (solution.status == Status.OK) & moved.any() & (rounds < _MOST_ROUNDS)
        return new._replace(on=jnp.array(True)), again

    def local(self, weights: jax.Array, theta: jax.Array, tuning: PyTree) -> Local:
        whole = self.objective(weights, tuning)
        return self.plain.local(weights, theta, None)._replace(whole=whole, pull=whole.pull(theta))


@jax.custom_jvp
def _log_determinant(J: jax.Array, root: jax.Array, weight: jax.Array) -> jax.Array:
    """With a `weight` for each pivot. From a triangular R with RRᵀ = J⁻¹, or 0 if R is."""
    diagonal = jnp.diagonal(root)
    return -2 * jnp.log(jnp.where(diagonal > 0, diagonal, 1.0)) @ weight


@_log_determinant.defjvp
def _log_determinant_jvp(values: tuple[Array, ...], changes: tuple[Array, ...]) -> PyTree:
    _, root, weight = values
    return _log_determinant(*values), (root * (changes[0] @ root)).sum(0) @ weight
