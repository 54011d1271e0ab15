"""Firth's penalty, −log det J / 2n, which keeps an estimate finite under separation."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from jaxstrat._base.arrays import Array, PyTree
from jaxstrat._base.conditioning import hessian_root
from jaxstrat._base.linalg import symmetric
from jaxstrat._base.status import Status
from jaxstrat.models._objective import Derivatives, Objective
from jaxstrat.solvers._estimator import Estimator, Local
from jaxstrat.solvers._protocol import Solution


@dataclass
class Penalized(Objective):
    """The `plain` objective with the penalty, if it is `on`. That is NaN unless J is definite."""

    plain: Objective = field(kw_only=True)
    n: jax.Array = field(kw_only=True)
    on: jax.Array = field(kw_only=True)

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
        root, definite = hessian_root(J, None)
        factor = jnp.where(self.on, jnp.where(definite, -0.5 / self.n, jnp.nan), 0.0)
        return factor * _log_determinant(J, root), J

    def pull(self, theta: jax.Array) -> jax.Array:
        """The penalty's gradient."""
        return jax.grad(lambda t: self.penalty_and_J(t)[0])(theta)

    def implied_labels(self, theta: jax.Array, root: jax.Array) -> jax.Array:
        """Σ ggᵀ over the fractions of labels that the penalty stands for, where RRᵀ = J⁻¹.

        It is ½ tr(J⁻¹ ∂ⱼJ J⁻¹ ∂ₖJ): half a contrary label for a level whose labels all agree.
        """
        changes = jax.jacfwd(lambda t: root.T @ self.plain.derivatives(t).J @ root)(theta)
        return jnp.einsum("abj,abk->jk", changes, changes) / 2


@dataclass(frozen=True)
class Firth(Estimator):
    """Its tuning says whether the penalty is on. Until J is definite, it can't be."""

    plain: Estimator

    def objective(self, weights: jax.Array, tuning: PyTree = True) -> Penalized:
        plain = self.plain.objective(weights)
        given = plain.loss, plain.rows, plain.mass, plain.penalty
        return Penalized(*given, plain=plain, n=self.count.sum(), on=tuning)

    def first_tuning(self, weights: jax.Array, theta: jax.Array) -> jax.Array:
        return jnp.isfinite(self.objective(weights).penalty_and_J(theta)[0])

    def retune(
        self, weights: jax.Array, tuning: jax.Array, solution: Solution, rounds: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        usable = (solution.status == Status.OK) | (solution.status == Status.SEPARATED)
        return jnp.array(True), ~tuning & usable

    def local(self, weights: jax.Array, theta: jax.Array, tuning: PyTree) -> Local:
        whole = self.objective(weights, tuning)
        return self.plain.local(weights, theta, None)._replace(whole=whole, pull=whole.pull(theta))


@jax.custom_jvp
def _log_determinant(J: jax.Array, root: jax.Array) -> jax.Array:
    """From a triangular R with RRᵀ = J⁻¹, or 0 if R is."""
    diagonal = jnp.diagonal(root)
    return -2 * jnp.log(jnp.where(diagonal > 0, diagonal, 1.0)).sum()


@_log_determinant.defjvp
def _log_determinant_jvp(values: tuple[Array, Array], changes: tuple[Array, Array]) -> PyTree:
    root = values[1]
    return _log_determinant(*values), (root * (changes[0] @ root)).sum()
