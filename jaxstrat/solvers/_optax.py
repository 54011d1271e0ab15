"""Any optax optimizer, on all the rows or on minibatches, with Newton steps at the end."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.console import progress_bar
from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, Carry, PyTree
from jaxstrat._input.checks import whole_number
from jaxstrat._jax.jaxprs import type_of
from jaxstrat._jax.traces import Traced, trace
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.arrays import flatten, unflattener
from jaxstrat._numerics.backend import stop_gradient
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.branches import either
from jaxstrat._numerics.control import fori_loop
from jaxstrat.models._kernel.running import on_all
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._protocol import Solution, Solver
from jaxstrat.solvers._valleys import ThroughValleys

# The steps come in so many stages. After each, the loss is taken on all the rows.
_STAGES = 25


@dataclass(frozen=True)
class Optax(Solver):
    """An optax optimizer, after which Newton's method goes on from the best point that it passed.

    So the estimate is at a minimum of the objective, as its covariance needs. Give any weight decay
    as the fit's `penalty`, since the optimizer's own is no part of the objective.

    Args:
        optimizer: Any gradient transformation. It is given the parameters that are fitted, as the
            model's pytree.
        steps: How many updates it makes.
        batch_size: The rows for each update, drawn in proportion to their weights. None takes all.
        seed: Picks the minibatches.
    """

    needs_hessian = False

    optimizer: Any = field(repr=False)
    steps: int = 1000
    batch_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not is_optimizer(self.optimizer):
            raise InputError(
                f"`optimizer` must be optax's, such as optax.adam(0.01), not {self.optimizer!r}."
            )
        object.__setattr__(self, "steps", whole_number(self.steps, "steps", 0, 2**31 - 1))
        object.__setattr__(self, "seed", whole_number(self.seed, "seed", 0, 2**32 - 1))
        if self.batch_size is not None:
            object.__setattr__(self, "batch_size", whole_number(self.batch_size, "batch_size"))

    def minimize(self, objective: Objective, start: Array) -> Solution:
        if self.batch_size is not None and type(objective) is not Objective:
            raise InputError("`batch_size` needs a loss that is a plain sum over the rows.")
        solution = ThroughValleys().minimize(objective, self._descend(objective, start))
        return solution._replace(steps=solution.steps + np.int32(self.steps))

    def _from_nearby(self) -> Solver:
        return ThroughValleys()

    def _descend(self, objective: Objective, start: Array) -> Array:
        import optax

        optimizer = optax.with_extra_args_support(self.optimizer)
        unflatten = unflattener(getattr(objective.loss, "like", start))
        objective = objective.first_order()

        def update(step: Array, carry: Carry) -> Carry:
            params, state = carry
            loss = _of_params(self._batch(objective, step))
            value, gradient = jax.value_and_grad(loss)(params)
            more = {"value": value, "grad": gradient, "value_fn": loss}
            change, state = optimizer.update(gradient, state, params, **more)
            return optax.apply_updates(params, change), state

        def stage(carry: Carry, first: Array, last: Array) -> tuple[Carry, Array]:
            carry = jax.lax.fori_loop(first, last, update, carry)
            return carry, objective.value(flatten(carry[0]))

        begin = _compiled(lambda theta: (unflatten(theta), optimizer.init(unflatten(theta))), start)
        carry = begin(start)
        run = _compiled(stage, carry, np.int64(0), np.int64(0))
        with closing(progress_bar(self.steps, " steps", shown=not tracing())) as bar:

            def onward(k: Array, state: Carry) -> Carry:
                carry, best, lowest = state
                # The first stage takes no step, and gives the loss at the start.
                first, last = (np.int64(self.steps) * j * (j > 0) // _STAGES for j in (k - 1, k))
                carry, value = run(carry, first, last)
                if not tracing():
                    bar.set_postfix(loss=f"{value:.5g}", refresh=False)
                    bar.update(int(last - first))
                return carry, *either(value < lowest, (flatten(carry[0]), value), (best, lowest))

            return fori_loop(_STAGES + 1, onward, (carry, start, np.float64(np.inf)))[1]

    def _batch(self, objective: Objective, step: Array) -> Objective:
        """An unbiased estimate of the objective."""
        if self.batch_size is None:
            return objective
        key = jax.random.fold_in(jax.random.key(self.seed, impl="threefry2x32"), step)
        below = jnp.cumsum(jnp.abs(objective.mass))
        rows = jnp.searchsorted(below, below[-1] * jax.random.uniform(key, (self.batch_size,)))
        data, mass = jax.tree.map(
            lambda a: jnp.asarray(a)[rows], (objective.rows.data, objective.mass)
        )
        return replace(
            objective, rows=Rows(data, None), mass=jnp.sign(mass) * below[-1] / len(rows)
        )


def is_optimizer(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "init") and hasattr(value, "update")


def _of_params(objective: Objective) -> Callable[[PyTree], Array]:
    def loss(params: PyTree) -> Array:
        # Its tangent, so that the optimizer gets the gradient that was summed block by block.
        theta = flatten(params)
        value, gradient = objective.value_and_gradient(stop_gradient(theta))
        return value + gradient @ (theta - stop_gradient(theta))

    return loss


def _compiled(f: Callable[..., PyTree], *like: PyTree) -> Callable[..., PyTree]:
    """A kernel, which an equal optimizer on data of the same shapes finds again."""
    if tracing():
        return f
    traced = trace(lambda _, *arguments: f(*arguments), None, *jax.tree.map(type_of, like))
    traced = jax.tree.map(jax.device_put, traced)
    return lambda *arguments: on_all(Traced.__call__, traced, *arguments)
