"""A traced function of θ and one row, with its automatic derivatives on a block of rows.

The function is a loss ℓ, whose gradient is the score g, or else it is the score itself, as an
estimating function is. All of this is plain JAX. In a block, the row axis is last.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr

from jaxstrat._base.types import Block, PyTree
from jaxstrat._jax.forward_mode import with_forward_mode
from jaxstrat._jax.jaxprs import call, simplified, type_of
from jaxstrat._jax.programs import KEPT
from jaxstrat._jax.traces import Body, Traced
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.linalg import symmetric
from jaxstrat.models._indices.indexed import Indexed, LaidOut, find_indices
from jaxstrat.models._kernel.closures import summed_lengths
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._kernel.lookups import looks_up, misreads
from jaxstrat.models._kernel.special import faster


class _Analysis:
    """What is found out once for all the traces that hold the same program."""

    def __init__(self, body: Body, types: Any, structure: Any, both_modes: bool) -> None:
        self._types = _, self._row, _ = structure.unflatten(types)
        self._body, self._both_modes = body, both_modes
        self.is_loss = not body.jaxpr.outvars[0].aval.shape  # type: ignore[attr-defined]
        self.of_row = jax.jit(self._of_row)

    @cached_property
    def program(self) -> ClosedJaxpr:
        """Of θ, the row and the constants."""

        def flat(theta: jax.Array, row: Block, constants: PyTree) -> jax.Array:
            return Traced(self._body, *constants)(theta, row)

        return simplified(jax.make_jaxpr(flat)(*self._types))

    @cached_property
    def indexed(self) -> Indexed | None:
        _, row, constants = self._types
        if not self.is_loss:
            return None
        return find_indices(self.program, row, constants, self._differentiable)

    @cached_property
    def summed_lengths(self) -> list[int]:
        return summed_lengths(self.program, len(jax.tree.leaves(self._row)))

    @cached_property
    def looks_up(self) -> bool:
        return looks_up(self.program.jaxpr)

    def _of_row(self, *arguments: PyTree) -> jax.Array:
        return self._differentiable(
            lambda *a: call(self.program, a, faster)[0], *jax.tree.leaves(arguments)
        )

    def _differentiable(self, f: Callable[..., jax.Array], *arguments: PyTree) -> jax.Array:
        return (f if self._both_modes else with_forward_mode(f, *arguments))(*arguments)


_analysis = lru_cache(4 * KEPT)(_Analysis)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Kernel:
    """As a pytree, its leaves are the function's constants, so other values compile nothing."""

    analysis: _Analysis = field(metadata={"static": True})
    constants: PyTree

    @classmethod
    def of(
        cls, traced: Traced, theta: jax.ShapeDtypeStruct, row: Block, both_modes: bool
    ) -> "Kernel":
        """`theta` and `row` are the types that it was `traced` for."""
        constants = traced.own, traced.closed_over
        types, structure = jax.tree.flatten((theta, row, jax.tree.map(type_of, constants)))
        if not tracing():  # copied once, and not for each block
            constants = jax.tree.map(jax.device_put, constants)
        return cls(_analysis(traced.body, tuple(types), structure, both_modes), constants)

    def values(self, theta: jax.Array, block: Block) -> jax.Array:
        """ℓᵢ, of shape (rows,). Without a loss, 0 where the score is finite and otherwise NaN."""
        found = self._over_rows(self._of_row, theta, block)
        return found if self.analysis.is_loss else _finite(found)

    def values_at_each(self, thetas: jax.Array, block: Block) -> jax.Array:
        """ℓᵢ, where each row has its own column of `thetas`."""
        return jax.vmap(self._of_row, -1)(thetas, block)

    def scores(self, theta: jax.Array, block: Block) -> jax.Array:
        """gᵢ, of shape (p, rows)."""
        return self._over_rows(self._score, theta, block)

    def hessian_times(self, theta: jax.Array, block: Block, u: jax.Array) -> jax.Array:
        """∇gᵢ uᵢ, for one direction per row: both have shape (p, rows)."""

        def one(row: Block, u: jax.Array) -> jax.Array:
            return jax.jvp(lambda t: self._score(t, row), (theta,), (u,))[1]

        return jax.vmap(one, -1, -1)(block, u)

    def gradient(self, theta: jax.Array, block: Block, mass: jax.Array) -> jax.Array:
        """Σ mass · g. For a loss this holds nothing of size p × rows."""
        if not self.analysis.is_loss:
            return self.scores(theta, block) @ mass
        return jax.grad(lambda t: self.values(t, block) @ mass)(theta)

    def derivatives(self, theta: jax.Array, block: Block, mass: jax.Array) -> Derivatives:
        """The sums of a weighted Newton step."""
        g, J = self.scores(theta, block), jax.jacfwd(self.gradient)(theta, block, mass)
        return Derivatives(g @ mass, symmetric(J) if self.analysis.is_loss else J, g**2 @ mass)

    def each_row(self, theta: jax.Array, block: Block) -> tuple[jax.Array, ...]:
        """Each row's value, score and Hessian, from which NumPy can work out all of the above."""

        def score(theta: jax.Array, row: Block) -> tuple[jax.Array, PyTree]:
            if self.analysis.is_loss:
                value, g = jax.value_and_grad(self._of_row)(theta, row)
            else:
                value = _finite(g := self._of_row(theta, row))
            return g, (value, g)

        h, (values, g) = self._over_rows(jax.jacfwd(score, has_aux=True), theta, block)
        return values, g, h

    def laid_out(self, block: Block) -> LaidOut:
        """For a loss that has linear indices."""
        assert self.analysis.indexed is not None
        return self.analysis.indexed.laid_out(block, self.constants)

    def misreads(self, theta: jax.Array, block: Block) -> jax.Array:
        """For each row, whether an index out of range bears on the result."""

        def one(theta: jax.Array, row: Block) -> jax.Array:
            return misreads(self.analysis.program, jax.tree.leaves((theta, row, self.constants)))

        return self._over_rows(one, theta, block)

    def _of_row(self, theta: jax.Array, row: Block) -> jax.Array:
        return self.analysis.of_row(theta, row, self.constants)

    def _score(self, theta: jax.Array, row: Block) -> jax.Array:
        return (jax.grad(self._of_row) if self.analysis.is_loss else self._of_row)(theta, row)

    @staticmethod
    def _over_rows(f: Callable[..., PyTree], theta: jax.Array, block: Block) -> PyTree:
        return jax.vmap(f, (None, -1), -1)(theta, block)


def _finite(scores: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(scores).all(0), 0.0, jnp.nan)
