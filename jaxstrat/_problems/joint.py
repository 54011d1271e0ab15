"""A loss L(θ, w) of all the rows at once. A row's score is ∂∇L/∂wᵢ: the infinitesimal jackknife."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial

from jaxstrat._base.errors import InputError
from jaxstrat._base.status import Flag, when
from jaxstrat._base.types import PyTree
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.linalg import invert, symmetric, where_positive
from jaxstrat._numerics.sums import gram
from jaxstrat.models._model import Structure
from jaxstrat.models._objective import Block, Derivatives, Loss, Objective, evaluate
from jaxstrat.solvers._estimator import Estimator, Local

# A row of weight 0 still plays a part if changing it moves the gradient by this share of a score.
_PLAYS_A_PART = 1e-6


class JointLoss(Loss):
    """The rows of a block are new ones: each joins `data`, which has `mass`, at a weight of 0."""

    def __init__(
        self,
        loss: Callable[..., Any],
        structure: Structure,
        like: PyTree,
        data: Block,
        mass: jax.Array,
    ) -> None:
        super().__init__(loss, structure, like)
        self._like, self.data, self.mass = like, data, mass
        self.total = jax.jit(self._total)  # so that the user's function is traced once

    def under(self, mass: jax.Array) -> "JointLoss":
        return JointLoss(self.log_prob, self.structure, self._like, self.data, mass)

    def _total(self, theta: jax.Array, mass: jax.Array, data: Block) -> jax.Array:
        def loss(theta: jax.Array, mass: jax.Array, data: Block) -> jax.Array:
            def function(*arguments: PyTree) -> Any:
                return self.log_prob(*arguments, mass)

            return _one_number(evaluate(function, self.unflatten(theta), *data, "loss"))

        return self.differentiable(loss, theta, mass, data)

    def own_derivatives(self, theta: jax.Array, mass: jax.Array) -> tuple[jax.Array, ...]:
        """The gradient, J, and the scores of the data's own rows, of shape (p, n)."""

        def slopes(theta: jax.Array) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
            both = jax.grad(self.total, (0, 1))(theta, mass, self.data)
            return both, both[0]

        (J, g), gradient = jax.jacfwd(slopes, has_aux=True)(theta)
        # A loss need not be proportional to the weights, but their sum is held at 1.
        return gradient, symmetric(J), g.T + (gradient - mass @ g)[:, None]

    def _joined(self, theta: jax.Array, block: Block, mass: jax.Array) -> jax.Array:
        """The loss when the block's rows have that `mass`, and the data's have the rest."""
        data = jax.tree.map(_append, self.data, block)
        return self.total(theta, jnp.concatenate([self.mass * (1 - mass.sum()), mass]), data)

    def indexed(self, block: Block) -> None:
        return None

    def values(self, theta: jax.Array, block: Block) -> jax.Array:
        return jnp.zeros(jax.tree.leaves(block)[0].shape[-1])

    def scores(self, theta: jax.Array, block: Block) -> jax.Array:
        none = self.values(theta, block)
        change = jax.jacfwd(lambda t: jax.grad(self._joined, 2)(t, block, none))(theta).T
        return change + jax.grad(self.total)(theta, self.mass, self.data)[:, None]

    def derivatives(self, theta: jax.Array, block: Block, mass: jax.Array) -> Derivatives:
        hessian = partial(jax.hessian(self._joined), theta, block)
        J, change = jax.jvp(hessian, (0 * mass,), (mass,))
        g = self.scores(theta, block)
        return Derivatives(g @ mass, symmetric(change + mass.sum() * J), g**2 @ mass)


@dataclass
class _Whole(Objective):
    loss: JointLoss = field()

    def thinned(self, every: int) -> None:
        return None

    def risk(self, theta: jax.Array) -> jax.Array:
        return self.loss.total(theta, self.mass, self.loss.data)

    def value_and_gradient(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.value_and_grad(self.value)(theta)

    def derivatives(self, theta: jax.Array) -> Derivatives:
        gradient, J, g = self.loss.own_derivatives(theta, self.mass)
        return self.penalized(Derivatives(gradient, J, g**2 @ self.mass), theta)

    def score_products(self, theta: jax.Array) -> jax.Array:
        return gram(self.loss.own_derivatives(theta, self.mass)[2], self.mass)


@dataclass(frozen=True)
class JointEstimator(Estimator):
    loss: JointLoss

    def objective(self, weights: jax.Array, tuning: PyTree = None) -> _Whole:
        mass = weights * self.count
        return _Whole(self.loss.under(mass), self.rows, mass, self.penalty, self.hessian_allowed)

    def local(self, weights: jax.Array, theta: jax.Array, tuning: PyTree) -> Local:
        """Each row gets a quadratic loss that has its score, and its leverage along that score.

        The leverage is tr(J⁻¹ ∂J/∂wᵢ). What those curvatures leave of J is shared by all rows.
        """
        whole = self.objective(weights)
        loss, mass = whole.loss, whole.mass
        if not self.hessian_allowed:
            return Local(whole, whole, loss)
        (_, J, g), pull_back = jax.vjp(partial(loss.own_derivatives, theta), mass)
        inverse, definite = invert(J + jnp.diag(self.penalty))
        inverse = jnp.where(definite, inverse, 0.0)
        (leverage,) = pull_back((0 * theta, inverse, 0 * g))
        leverage += (inverse * J).sum() - leverage @ mass
        curvature = leverage / where_positive((g * (inverse @ g)).sum(0), jnp.inf)
        quadratic = Partial(_minus_quadratic, theta, J - gram(g, mass * curvature))
        rows = Rows(((g.T, curvature), None), len(theta))
        by_row = Objective(Loss(quadratic, Structure(smooth=True), theta), rows, mass, self.penalty)
        flags = (
            0
            if loss.structure.smooth
            else when(_ignores_weights(loss, theta, g), Flag.COUPLED_ROWS)
        )
        return Local(by_row, whole, loss, flags=flags)


def _minus_quadratic(
    centre: jax.Array, shared: jax.Array, theta: jax.Array, row: PyTree, _: None
) -> jax.Array:
    (g, curvature), step = row, theta - centre
    return -(g @ step + curvature * (g @ step) ** 2 / 2 + step @ shared @ step / 2)


def _ignores_weights(loss: JointLoss, theta: jax.Array, g: jax.Array) -> jax.Array:
    """Whether rows of weight 0 still matter, so that a derivative in a weight misses something."""
    theta, mass, data = lax.stop_gradient((theta, loss.mass, loss.data))
    kept = (jnp.cumsum(mass > 0) % 4 != 0) & (mass > 0)
    donor = jnp.where(kept, jnp.arange(len(mass)), kept.argmax())
    left = mass * kept / (mass @ kept)
    both = jax.tree.map(lambda a: jnp.stack([a, a[donor]]), data)
    before, after = lax.map(partial(jax.grad(loss.total), theta, left), both)
    return (jnp.abs(after - before) > _PLAYS_A_PART * jnp.sqrt(g**2 @ mass)).any()


def _append(own: jax.Array, new: jax.Array) -> jax.Array:
    return jnp.concatenate([own, jnp.moveaxis(new, -1, 0).astype(own.dtype)])


def _one_number(value: Any) -> jax.Array:
    if getattr(value, "shape", () if isinstance(value, int | float) else None) != ():
        found = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
        raise InputError(f"`loss` must return one scalar for all the rows, not {found}.")
    return jnp.asarray(value, jnp.float64)
