"""A loss L(θ, w) of all the rows at once. A row's score is ∂∇L/∂wᵢ: the infinitesimal jackknife."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._jax.forward_mode import with_forward_mode
from jaxstrat._jax.programs import Compiled
from jaxstrat._jax.traces import Traced, trace
from jaxstrat._numerics.arrays import unflattener
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.control import in_turn
from jaxstrat._numerics.linalg import invert, symmetric, where_positive
from jaxstrat._numerics.sums import gram, row_dot
from jaxstrat._problems.plain import COUPLED_ROWS, Problem
from jaxstrat.models._arguments import num_params
from jaxstrat.models._expansions import Expansion, OnDemand
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._kernel.lookups import looks_up, misreads
from jaxstrat.models._kernel.running import block_length, num_in_block, on_all
from jaxstrat.models._loss import Loss, evaluate
from jaxstrat.models._model import Structure
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._estimator import Local

# A row of weight 0 still plays a part if changing it moves the gradient by this share of a score.
_PLAYS_A_PART = 1e-6


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _OfData:
    """The kernel of the `data`, which have rows first, under a `mass`."""

    loss: Traced  # of θ, the mass and the data
    data: Block
    mass: Array

    def value(self, theta: Array) -> Array:
        return _total(self.loss, theta, self.mass, self.data)

    def gradient(self, theta: Array) -> Array:
        return jax.grad(self.value)(theta)

    def times_J(self, theta: Array, v: Array) -> Array:
        return jax.jvp(self.gradient, (theta,), (v,))[1]

    def through_J(self, f: Partial, *arguments: PyTree) -> PyTree:
        return f(jax.jacfwd(self.gradient), *arguments)

    def derivatives(self, theta: Array) -> tuple[Array, Array, Array]:
        """The gradient, J, and the rows' scores, of shape (p, n)."""

        def slopes(theta: Array) -> tuple[tuple[Array, Array], Array]:
            both = jax.grad(_total, (1, 2))(self.loss, theta, self.mass, self.data)
            return both, both[0]

        (J, g), gradient = jax.jacfwd(slopes, has_aux=True)(theta)
        # A loss need not be proportional to the weights, but their sum is held at 1.
        return gradient, symmetric(J), g.T + (gradient - self.mass @ g)[:, None]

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

    own: _OfData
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
        self.structure = structure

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

        self._traced_for, self.own = traced_for, _OfData(traced_for(len(mass)), data, mass)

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

    def own_derivatives(self, theta: Array) -> tuple[Array, Array, Array]:
        return on_all(_OfData.derivatives, self.own, theta)

    def looks_up(self, block: Block) -> bool:
        return looks_up(self.own.loss.body.jaxpr)

    def misreads(self, theta: Array, data: Block) -> Array:
        return on_all(_OfData.misreads, self.own, theta)


@dataclass
class _Whole(Objective):
    loss: JointLoss = field()

    def thinned(self, every: int) -> None:
        return None

    def risk(self, theta: Array) -> Array:
        return on_all(_OfData.value, self.loss.own, theta)

    def gradient(self, theta: Array) -> Array:
        return on_all(_OfData.gradient, self.loss.own, theta) + self.penalty * theta

    def value_and_gradient(self, theta: Array) -> tuple[Array, Array]:
        return self.value(theta), self.gradient(theta)

    def derivatives(self, theta: Array) -> Derivatives:
        gradient, J, g = self.loss.own_derivatives(theta)
        return self.penalized(Derivatives(gradient, J, g**2 @ self.mass), theta)

    def times_J(self, theta: Array, v: Array) -> Array:
        return on_all(_OfData.times_J, self.loss.own, theta, v) + self.penalty * v

    def through_J(self, f: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        return on_all(_OfData.through_J, self.loss.own, Partial(f), *arguments)

    def score_products(self, theta: Array) -> Array:
        return gram(self.loss.own_derivatives(theta)[2], self.mass)


@dataclass(frozen=True)
class JointEstimator(Problem):
    loss: JointLoss

    @staticmethod
    def pads(structure: Structure, one_program: bool) -> bool:
        """Its kernel is always for all the rows. But a user's loss may count them."""
        return structure.built_in

    @staticmethod
    def own_scores(loss: JointLoss, theta: Array, data: Block) -> Array:
        return loss.own_derivatives(theta)[2]

    @staticmethod
    def why_unused(structure: Structure) -> str:
        if not structure.built_in:
            return Problem.why_unused(structure)
        return (
            "Either there are no events, or that column is constant. A Cox model has no intercept: "
            "remove it."
        )

    def objective(self, weights: Array, tuning: PyTree = None) -> _Whole:
        mass = weights * self.count
        return _Whole(self.loss.under(mass), self.rows, mass, self.penalty, self.hessian_allowed)

    def local(self, weights: Array, theta: Array, tuning: PyTree) -> Local:
        """Each row gets a quadratic loss that has its score, and its leverage along that score.

        What those curvatures leave of J is shared by all rows.
        """
        whole = self.objective(weights)
        loss, mass = whole.loss, whole.mass
        if not self.hessian_allowed:
            return Local(whole, whole, loss)
        _, J, g = loss.own_derivatives(theta)
        inverse, definite = invert(J + xp.diag(self.penalty))
        inverse = xp.where(definite, inverse, 0.0)
        leverage = on_all(_OfData.leverage, loss.own, theta, inverse)
        leverage = leverage + (inverse * J).sum() - leverage @ mass
        curvature = leverage / where_positive((g * (inverse @ g)).sum(0), np.inf)
        quadratic = _Quadratic(theta, J - gram(g, mass * curvature))
        by_row = Objective(
            quadratic, Rows(((g.T, curvature), None), len(theta)), mass, self.penalty
        )
        coupled = not loss.structure.built_in and _ignores_weights(loss.own, theta, g)
        return Local(by_row, whole, loss, flags=COUPLED_ROWS.when(coupled))


@dataclass(frozen=True)
class _Quadratic(Loss):
    """A row's x is its score at the `centre`, and what it adds along that to the `shared` J."""

    centre: Array
    shared: Array
    structure = Structure(built_in=True)

    def at(self, theta: Array, block: Block, order: int) -> Expansion:
        (g, curvature), _ = block
        return _QuadraticExpansion(g, curvature, self.shared, theta - self.centre)


@dataclass(frozen=True)
class _QuadraticExpansion(Expansion):
    g: Array
    curvature: Array
    shared: Array
    step: Array

    def values(self) -> Array:
        return self.step @ (self.g + self.scores()) / 2

    def scores(self) -> Array:
        return self.g + self.hessian_times(self.step[:, None])

    def hessian_times(self, u: Array) -> Array:
        return self.g * (self.curvature * row_dot(self.g, u)) + self.shared @ u

    def derivatives(self, mass: Array) -> Derivatives:
        g, J = self.scores(), gram(self.g, self.curvature * mass) + mass.sum() * self.shared
        return Derivatives(g @ mass, symmetric(J), g**2 @ mass)


def _ignores_weights(own: _OfData, theta: Array, g: Array) -> Array:
    """Whether rows of weight 0 still matter, so that a derivative in a weight misses something."""
    own, theta = stop_gradient((own, theta))
    mass = own.mass
    kept = (xp.cumsum(mass > 0) % 4 != 0) & (mass > 0)
    donor = xp.where(kept, xp.arange(len(mass)), kept.argmax())
    left = mass * kept / (mass @ kept)

    def gradient(data: Block) -> Array:
        return on_all(_OfData.gradient, _OfData(own.loss, data, left), theta)

    before, after = in_turn(gradient, jax.tree.map(lambda a: xp.stack([a, a[donor]]), own.data))
    return (xp.abs(after - before) > _PLAYS_A_PART * xp.sqrt(g**2 @ mass)).any()


def _append(own: Array, new: Array) -> Array:
    return jnp.concatenate([own, jnp.moveaxis(new, -1, 0).astype(own.dtype)])


def _one_number(value: Any) -> jax.Array:
    if getattr(value, "shape", () if isinstance(value, int | float) else None) != ():
        found = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
        raise InputError(f"`loss` must return one scalar for all the rows, not {found}.")
    return jnp.asarray(value, jnp.float64)
