"""The kernels of a loss L(θ, w) of all the rows at once. A row's score is ∂∇L/∂wᵢ."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._jax.compiler_options import suited_to
from jaxstrat._jax.forward_mode import with_forward_mode
from jaxstrat._jax.programs import Compiled
from jaxstrat._jax.traces import Traced, trace
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.arrays import unflattener
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import symmetric
from jaxstrat.models._arguments import num_params
from jaxstrat.models._expansions import Expansion, OnDemand
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._kernel.lookups import looks_up, misreads
from jaxstrat.models._kernel.running import block_length, num_in_block, on_all
from jaxstrat.models._loss import Loss, evaluate
from jaxstrat.models._model import Structure


class AtData(NamedTuple):
    value: Array
    gradient: Array
    J: Array
    scores: Array  # of shape (p, n)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class OfData:
    """The kernel of the `data`, which have rows first, under a `mass`."""

    loss: Traced  # of θ, the mass and the data
    data: Block
    mass: Array

    def run(self, method: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        """Call one of the methods below. With few rows, compiling it takes most of the time."""
        size = sum(leaf.size for leaf in jax.tree.leaves(self.data))
        return on_all(method, self, *arguments, options=suited_to(size))

    def value(self, theta: Array) -> Array:
        return _total(self.loss, theta, self.mass, self.data)

    def gradient(self, theta: Array) -> Array:
        return jax.grad(self.value)(theta)

    def times_J(self, theta: Array, v: Array) -> Array:
        return jax.jvp(self.gradient, (theta,), (v,))[1]

    def through_J(self, f: Partial, *arguments: PyTree) -> PyTree:
        return f(jax.jacfwd(self.gradient), *arguments)

    def derivatives(self, theta: Array) -> AtData:
        def slopes(theta: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            value, both = jax.value_and_grad(_total, (1, 2))(self.loss, theta, self.mass, self.data)
            return both, (value, both[0])

        (J, g), (value, gradient) = jax.jacfwd(slopes, has_aux=True)(theta)
        # A loss need not be proportional to the weights, but their sum is held at 1.
        shift = gradient - self.mass @ g
        # Rounding would give a row without a score a direction, along which its leverage is taken.
        shift *= jnp.abs(shift) > tolerances.SUM * (self.mass @ jnp.abs(g))
        return AtData(value, gradient, symmetric(J), g.T + shift[:, None])

    def leverage(self, theta: Array, inverse: Array) -> Array:
        """tr(J⁻¹ ∂J/∂wᵢ), for each row."""

        def trace(mass: Array) -> Array:
            return (inverse * jax.jacfwd(replace(self, mass=mass).gradient)(theta)).sum()

        return jax.grad(trace)(self.mass)

    def misreads(self, theta: Array) -> Array:
        program = jax.make_jaxpr(lambda t: self.loss(t, self.mass, self.data))(theta)
        return misreads(program, [theta])


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _OfNewRows:
    """The kernel of a block of new rows, each of which joins the data at a weight of 0."""

    own: OfData
    joined: Traced  # for the data and the block together

    def values(self, theta: Array, block: Block) -> Array:
        return jnp.zeros(num_in_block(block))

    def scores(self, theta: Array, block: Block) -> Array:
        none = self.values(theta, block)
        change = jax.jacfwd(lambda t: jax.grad(self._with, 2)(t, block, none))(theta).T
        return change + self.own.gradient(theta)[:, None]

    def derivatives(self, theta: Array, block: Block, mass: Array) -> Derivatives:
        hessian = partial(jax.hessian(self._with), theta, block)
        J, change = jax.jvp(hessian, (0 * mass,), (mass,))
        g = self.scores(theta, block)
        return Derivatives(g @ mass, symmetric(change + mass.sum() * J), g**2 @ mass)

    def _with(self, theta: Array, block: Block, mass: Array) -> Array:
        """The loss when the block's rows have that `mass`, and the data's have the rest."""
        data = jax.tree.map(_append, self.own.data, block)
        both = jnp.concatenate([self.own.mass * (1 - mass.sum()), mass])
        return _total(self.joined, theta, both, data)


@Compiled
def _total(loss: Traced, theta: Array, mass: Array, data: Block) -> Array:
    return with_forward_mode(loss, theta, mass, data)(theta, mass, data)


class JointLoss(Loss):
    """The rows of a block are new ones. The `data` have rows first, and a `mass`."""

    def __init__(
        self,
        function: Callable[..., Any],
        structure: Structure,
        like: PyTree,
        data: Block,
        mass: Array,
    ) -> None:
        self.structure, self.like = structure, like

        def total(function: Callable[..., Any], theta: Array, mass: Array, data: Block) -> Array:
            params = unflattener(like)(theta)
            return _one_number(evaluate(lambda *a: function(*a, mass), params, *data, "loss"))

        @cache
        def traced_for(rows: int) -> Traced:
            types = jax.tree.map(
                lambda a: jax.ShapeDtypeStruct((rows, *a.shape[1:]), a.dtype), (mass, data)
            )
            return trace(
                total, function, jax.ShapeDtypeStruct((num_params(like),), np.float64), *types
            )

        self._traced_for, self.own = traced_for, OfData(traced_for(len(mass)), data, mass)

    def under(self, mass: Array) -> "JointLoss":
        other = copy(self)
        other.own = replace(self.own, mass=mass)
        return other

    def traced(self, block: Block) -> Traced:
        return self.own.loss

    def at(self, theta: Array, block: Block, order: int) -> Expansion:
        length = block_length(num_in_block(block))
        kernel = _OfNewRows(self.own, self._traced_for(len(self.own.mass) + length))
        return OnDemand(kernel, theta, block, length)

    def values(self, theta: Array, block: Block) -> Array:
        return xp.zeros(num_in_block(block))

    def at_data(self, theta: Array) -> AtData:
        return self.own.run(OfData.derivatives, theta)

    def looks_up(self, block: Block) -> bool:
        return looks_up(self.own.loss.body.jaxpr)

    def misreads(self, theta: Array, data: Block) -> Array:
        return self.own.run(OfData.misreads, theta)


def _append(own: Array, new: Array) -> Array:
    return jnp.concatenate([own, jnp.moveaxis(new, -1, 0).astype(own.dtype)])


def _one_number(value: Any) -> jax.Array:
    if getattr(value, "shape", () if isinstance(value, int | float) else None) != ():
        found = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
        raise InputError(f"`loss` must return one scalar for all the rows, not {found}.")
    return jnp.asarray(value, jnp.float64)
