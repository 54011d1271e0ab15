"""The loss of each row, the weighted objective, and their automatic derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._base.arrays import PyTree, unflattener
from jaxstrat._base.blocks import Rows
from jaxstrat._base.errors import InputError
from jaxstrat._base.forward_mode import with_forward_mode
from jaxstrat._base.linalg import symmetric
from jaxstrat._base.meshes import check_not_varying
from jaxstrat._base.sums import Products, gram
from jaxstrat.models._model import Structure

# A block of rows (x, y), with the row axis last.
Block = tuple[PyTree, PyTree]


class Derivatives(NamedTuple):
    """Σ w∇ℓ, Σ w∇²ℓ, and Σ w(∇ℓ)² elementwise, which is the scale of the gradient's noise."""

    gradient: jax.Array
    J: jax.Array
    squared_scores: jax.Array


class Loss:
    """ℓ = −log_prob as a function of the flat parameters θ, over a block of rows."""

    def __init__(self, log_prob: Callable[..., Any], structure: Structure, like: PyTree) -> None:
        self.structure = structure
        self.unflatten = unflattener(like)
        self.log_prob = log_prob
        self._one = jax.jit(self._of_one_row)  # so that the user's function is traced once

    def _of_one_row(self, theta: jax.Array, row: Block) -> jax.Array:
        def loss(theta: jax.Array, row: Block) -> jax.Array:
            return -_scalar(evaluate(self.log_prob, self.unflatten(theta), *row), row)

        return self.differentiable(loss, theta, row)

    def differentiable(self, loss: Callable[..., jax.Array], *arguments: PyTree) -> jax.Array:
        """A user's function may have only reverse mode. The built-in ones have both."""
        return (loss if self.structure.smooth else with_forward_mode(loss, *arguments))(*arguments)

    def values(self, theta: jax.Array, block: Block) -> jax.Array:
        """ℓᵢ, of shape (rows,)."""
        return jax.vmap(self._one, (None, -1))(theta, block)

    def scores(self, theta: jax.Array, block: Block) -> jax.Array:
        """gᵢ = ∇ℓᵢ, of shape (p, rows)."""
        if self.structure.predictor:
            return self.in_predictor(theta, block)[0] * block[0]
        return jax.vmap(jax.grad(self._one), (None, -1), -1)(theta, block)

    def hessian_times(self, theta: jax.Array, block: Block, u: jax.Array) -> jax.Array:
        """∇²ℓᵢ uᵢ, for one direction per row: both have shape (p, rows)."""

        def one(row: Block, u: jax.Array) -> jax.Array:
            return jax.jvp(lambda t: jax.grad(self._one)(t, row), (theta,), (u,))[1]

        if self.structure.predictor:
            return self.in_predictor(theta, block)[1] * (block[0] * u).sum(0) * block[0]
        return jax.vmap(one, -1, -1)(block, u)

    def value_and_gradient(
        self, theta: jax.Array, block: Block, mass: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Σ mass · ℓ, and Σ mass · g."""
        return jax.value_and_grad(lambda t: self.values(t, block) @ mass)(theta)

    def derivatives(
        self, theta: jax.Array, block: Block, mass: jax.Array, products: Products | None
    ) -> Derivatives:
        """`products` are those of this block's x, if they have been made already."""
        if self.structure.predictor:
            slope, curvature = self.in_predictor(theta, block)
            x, xx = block[0], products or Products(block[0])
            return Derivatives(
                x @ (mass * slope), xx.gram(mass * curvature), xx.diagonal(mass * slope**2)
            )
        g = self.scores(theta, block)
        J = jax.hessian(lambda t: self.values(t, block) @ mass)(theta)
        return Derivatives(g @ mass, symmetric(J), g**2 @ mass)

    def in_predictor(self, theta: jax.Array, block: Block) -> tuple[jax.Array, jax.Array]:
        """The first two derivatives of ℓ in z = θ·x."""
        (log_prob,) = self.log_prob.args  # type: ignore[attr-defined]

        def loss(z: jax.Array, y: PyTree) -> jax.Array:
            return -_scalar(log_prob(z, y), y)

        def one(z: jax.Array, y: PyTree) -> tuple[jax.Array, jax.Array]:
            slope = jax.grad(lambda z: self.differentiable(loss, z, y))
            return jax.jvp(slope, (z,), (jnp.ones_like(z),))

        return jax.vmap(one, -1)(theta @ block[0], block[1])


@dataclass
class Objective:
    """Σ massᵢ ℓᵢ(θ) + Σ λⱼθⱼ²/2, where a row's mass is its weight times its count."""

    loss: Loss
    rows: Rows
    mass: jax.Array
    penalty: jax.Array
    hessian_allowed: bool = True  # False if p is too large for `derivatives`

    def __post_init__(self) -> None:
        # Made here, outside the solver's loop.
        block = self.rows.whole if self.loss.structure.predictor else None
        self.products = None if block is None else Products(block[0])

    def risk(self, theta: jax.Array) -> jax.Array:
        """Σ wℓ, without the penalty."""
        return self.rows.sum(lambda block, mass: self.loss.values(theta, block) @ mass, self.mass)

    def thinned(self, every: int) -> "Objective | None":
        """An estimate of the objective from one row in `every`, if it has one."""
        return Objective(
            self.loss, self.rows.thinned(every), every * self.mass[::every], self.penalty
        )

    def value(self, theta: jax.Array) -> jax.Array:
        return self.risk(theta) + self.penalty @ theta**2 / 2

    def gradient(self, theta: jax.Array) -> jax.Array:
        return self.value_and_gradient(theta)[1]

    def value_and_gradient(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Differentiated block by block, so that nothing of size n is kept for a backward pass."""
        risk, gradient = self.rows.sum(partial(self.loss.value_and_gradient, theta), self.mass)
        return risk + self.penalty @ theta**2 / 2, gradient + self.penalty * theta

    def derivatives(self, theta: jax.Array) -> Derivatives:
        plain = self.rows.sum(
            lambda block, mass: self.loss.derivatives(theta, block, mass, self.products), self.mass
        )
        return self.penalized(plain, theta)

    def times_J(self, theta: jax.Array, v: jax.Array) -> jax.Array:
        """J·v, summed over the rows."""
        return jax.jvp(self.gradient, (theta,), (v,))[1]

    def score_products(self, theta: jax.Array) -> jax.Array:
        """Σ wggᵀ."""
        return self.rows.sum(lambda b, mass: gram(self.loss.scores(theta, b), mass), self.mass)

    def penalized(self, plain: Derivatives, theta: jax.Array) -> Derivatives:
        gradient, J, squares = plain
        return Derivatives(gradient + self.penalty * theta, J + jnp.diag(self.penalty), squares)


def evaluate(
    function: Callable[..., Any], params: PyTree, x: PyTree, y: PyTree, name: str = "log_prob"
) -> Any:
    """The model's function. JAX reports shapes that don't match as a TypeError."""
    try:
        return function(params, x, y)
    except (TypeError, IndexError, KeyError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        shapes = [jax.tree.map(lambda a: list(a.shape), part) for part in (params, x, y)]
        rows = "all the rows" if name == "loss" else "one row"
        raise InputError(
            f"`{name}` failed for parameters of shape {shapes[0]} and {rows}, with x of shape "
            f"{shapes[1]} and y of shape {shapes[2]}. {type(error).__name__}: {error}"
        ) from error


def _scalar(value: Any, row: PyTree) -> jax.Array:
    # A label given as a column makes a value of shape (1,).
    column = any(leaf.shape == (1,) for leaf in jax.tree.leaves(row))
    shape = getattr(value, "shape", () if isinstance(value, int | float) else None)
    if shape != () and not (column and shape == (1,)):
        found = f"an array of shape {shape}" if shape else f"a {type(value).__name__}"
        raise InputError(
            f"`log_prob` must return one scalar for one example, but returned {found}. "
            "Write it for a single row, and sum over any parts of that row."
        )
    check_not_varying(value)
    return jnp.asarray(value, jnp.float64).reshape(())
