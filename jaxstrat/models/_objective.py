"""The loss of each row, the weighted objective, and their automatic derivatives."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import PyTree
from jaxstrat._jax.forward_mode import with_forward_mode
from jaxstrat._jax.jaxprs import call, simplified
from jaxstrat._jax.meshes import check_not_varying
from jaxstrat._numerics.arrays import unflattener
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.linalg import symmetric
from jaxstrat._numerics.sums import gram
from jaxstrat.models._indices.columns import times
from jaxstrat.models._indices.indexed import Design, Indexed, find_indices
from jaxstrat.models._kernel.special import faster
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
        self.structure, self.log_prob = structure, log_prob
        self.unflatten = unflattener(like)
        self._theta = jax.ShapeDtypeStruct((sum(a.size for a in jax.tree.leaves(like)),), float)
        self._traced: dict[Hashable, tuple[ClosedJaxpr, Indexed | None]] = {}
        self._one = jax.jit(self._of_one_row)

    def _trace(self, row: Block) -> tuple[ClosedJaxpr, Indexed | None]:
        """The user's function is traced once for each type of row."""

        def loss(theta: jax.Array, row: Block) -> jax.Array:
            return -_scalar(evaluate(self.log_prob, self.unflatten(theta), *row), row)

        leaves, structure = jax.tree.flatten(row)
        types = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
        if (key := (structure, *types)) not in self._traced:
            row = jax.tree.unflatten(structure, types)
            program = simplified(jax.make_jaxpr(loss)(self._theta, row))
            self._traced[key] = program, find_indices(program, row, self.differentiable)
        return self._traced[key]

    def _of_one_row(self, theta: jax.Array, row: Block) -> jax.Array:
        program, arguments = self._trace(row)[0], jax.tree.leaves((theta, row))
        return self.differentiable(lambda *a: call(program, a, faster)[0], *arguments)

    def differentiable(self, loss: Callable[..., jax.Array], *arguments: PyTree) -> jax.Array:
        """A user's function may have only reverse mode. The built-in ones have both."""
        return (loss if self.structure.smooth else with_forward_mode(loss, *arguments))(*arguments)

    def indexed(self, block: Block) -> Indexed | None:
        """The loss as a function of a few linear indices, if it is one."""
        return self._trace(
            jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[:-1], a.dtype), block)
        )[1]

    def values(self, theta: jax.Array, block: Block) -> jax.Array:
        """ℓᵢ, of shape (rows,)."""
        return jax.vmap(self._one, (None, -1))(theta, block)

    def scores(self, theta: jax.Array, block: Block) -> jax.Array:
        """gᵢ = ∇ℓᵢ, of shape (p, rows)."""
        if indexed := self.indexed(block):
            design = indexed.design(block)
            return design.columns.spread(indexed.slopes(design.at(theta)))
        return jax.vmap(jax.grad(self._one), (None, -1), -1)(theta, block)

    def hessian_times(self, theta: jax.Array, block: Block, u: jax.Array) -> jax.Array:
        """∇²ℓᵢ uᵢ, for one direction per row: both have shape (p, rows)."""

        def one(row: Block, u: jax.Array) -> jax.Array:
            return jax.jvp(lambda t: jax.grad(self._one)(t, row), (theta,), (u,))[1]

        if indexed := self.indexed(block):
            design = indexed.design(block)
            _, h = indexed.derivatives(design.at(theta))
            return design.columns.spread(times(h, design.columns.of_each(u)))
        return jax.vmap(one, -1, -1)(block, u)

    def value_and_gradient(
        self, theta: jax.Array, block: Block, mass: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Σ mass · ℓ, and Σ mass · g."""
        return jax.value_and_grad(lambda t: self.values(t, block) @ mass)(theta)

    def derivatives(self, theta: jax.Array, block: Block, mass: jax.Array) -> Derivatives:
        if indexed := self.indexed(block):
            return _through_indices(indexed, indexed.design(block), theta, mass)
        g = self.scores(theta, block)
        J = jax.hessian(lambda t: self.values(t, block) @ mass)(theta)
        return Derivatives(g @ mass, symmetric(J), g**2 @ mass)


def _through_indices(
    indexed: Indexed, design: Design, theta: jax.Array, mass: jax.Array
) -> Derivatives:
    (s, h), columns = indexed.derivatives(design.at(theta)), design.columns
    return Derivatives(columns.total(s, mass), columns.gram(h, mass), columns.squares(s, mass))


@dataclass
class Objective:
    """Σ massᵢ ℓᵢ(θ) + Σ λⱼθⱼ²/2, where a row's mass is its weight times its count."""

    loss: Loss
    rows: Rows
    mass: jax.Array
    penalty: jax.Array
    hessian_allowed: bool = True  # False if p is too large for `derivatives`

    def __post_init__(self) -> None:
        # A design may hold p numbers a row, which only the blocks of a fit with a J have room for.
        self.indexed = self.loss.indexed(self.rows.like_a_block) if self.hessian_allowed else None
        # Made here, outside the solver's loop.
        block = self.rows.whole
        self._design = None if self.indexed is None or block is None else self.indexed.design(block)
        width = 0 if self.indexed is None or block is not None else self.indexed.sparse_width
        self.rows_for_J = self.rows.narrowed(width) if width else self.rows

    @property
    def sparse(self) -> bool:
        """Whether a row picks a few of many parameters. Then it adds only a few numbers to J."""
        return self.rows_for_J is not self.rows

    def risk(self, theta: jax.Array) -> jax.Array:
        """Σ wℓ, without the penalty."""
        return self.rows.sum(partial(self._risk, theta), self.mass)

    def _risk(self, theta: jax.Array, block: Block, mass: jax.Array) -> jax.Array:
        if self.indexed is None:
            return self.loss.values(theta, block) @ mass
        return self.indexed.values((self._design or self.indexed.design(block)).at(theta)) @ mass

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
        both = jax.value_and_grad(self._risk) if self.indexed else self.loss.value_and_gradient
        risk, gradient = self.rows.sum(partial(both, theta), self.mass)
        return risk + self.penalty @ theta**2 / 2, gradient + self.penalty * theta

    def derivatives(self, theta: jax.Array) -> Derivatives:
        plain = self.rows_for_J.sum(partial(self.of_block, theta), self.mass)
        return self.penalized(plain, theta)

    def of_block(self, theta: jax.Array, block: Block, mass: jax.Array) -> Derivatives:
        """The derivatives of one block of `rows`, without the penalty."""
        if self.indexed is None or self._design is None:
            return self.loss.derivatives(theta, block, mass)
        return _through_indices(self.indexed, self._design, theta, mass)

    def times_J(self, theta: jax.Array, v: jax.Array) -> jax.Array:
        """J·v, summed over the rows."""
        return jax.jvp(self.gradient, (theta,), (v,))[1]

    def score_products(self, theta: jax.Array) -> jax.Array:
        """Σ wggᵀ."""
        return self.scatter(theta, jnp.zeros_like(theta), self.mass)

    def scatter(self, theta: jax.Array, centre: jax.Array, mass: jax.Array) -> jax.Array:
        """Σ mass · (g − centre)(g − centre)ᵀ."""
        if not (self.sparse and (indexed := self.indexed)):
            return self.rows.sum(
                lambda block, w: gram(self.loss.scores(theta, block) - centre[:, None], w), mass
            )

        def of_block(block: Block, w: jax.Array) -> tuple[jax.Array, jax.Array]:
            design = indexed.design(block)
            s, columns = indexed.slopes(design.at(theta)), design.columns
            return columns.gram([[a[:, None] * b for b in s] for a in s], w), columns.total(s, w)

        products, total = self.rows_for_J.sum(of_block, mass)
        return products - symmetric(jnp.outer(centre, 2 * total - mass.sum() * centre))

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
