"""Work that few fits need, and that the others shouldn't have to run, or even to compile."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import reduce
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.extend.core import get_opaque_trace_state

from jaxstrat._base.types import Carry

Result = TypeVar("Result")

# Inside `hoping`: the trace that it runs in, and the conditions of the work that was left out.
_hope: ContextVar[tuple[Any, list[jax.Array]] | None] = ContextVar("hope", default=None)


def only_if(needed: jax.Array, update: Callable[[Carry], Carry], value: Carry) -> Carry:
    """`update(value)` if `needed`, and otherwise `value`.

    Under `vmap`, `lax.cond` runs both branches unless all lanes share its condition.
    """
    return lax.cond(in_any_lane(needed), lambda v: either(needed, update(v), v), lambda v: v, value)


def rarely(needed: jax.Array, update: Callable[[Carry], Carry], value: Carry) -> Carry:
    """`only_if`, for work that `hoping` may leave out."""
    if (left_out := _left_out()) is None:
        return only_if(needed, update, value)
    left_out.append(needed)
    return value


def hoping(f: Callable[[], Result]) -> tuple[Result, jax.Array]:
    """`f()` without its rare work, and whether it needed any. If so, the result is of no use."""
    left_out: list[jax.Array] = []
    token = _hope.set((get_opaque_trace_state(), left_out))
    try:
        return f(), reduce(jnp.logical_or, left_out, jnp.array(False))
    finally:
        _hope.reset(token)


def loop(unfinished: Callable[[Carry], Any], body: Callable[[Carry], Carry], first: Carry) -> Carry:
    """`lax.while_loop`, whose body too may be without its rare work."""
    if (left_out := _left_out()) is None:
        return lax.while_loop(unfinished, body, first)
    last, needed = lax.while_loop(
        lambda state: unfinished(state[0]) & ~state[1],
        lambda state: hoping(lambda: body(state[0])),
        (first, jnp.array(False)),
    )
    left_out.append(needed)
    return last


def _left_out() -> list[jax.Array] | None:
    """None inside any other loop or transformation, which a condition can't be taken out of."""
    trace, left_out = _hope.get() or (None, None)
    return left_out if left_out is not None and trace == get_opaque_trace_state() else None


def either(condition: jax.Array, if_true: Carry, if_false: Carry) -> Carry:
    return jax.tree.map(lambda a, b: lax.select(condition, a, b), if_true, if_false)


@custom_vmap
def in_any_lane(condition: jax.Array) -> jax.Array:
    """The condition, or under `vmap`, whether it holds anywhere in the batch."""
    return condition


@in_any_lane.def_vmap
def _over_lanes(_size: int, _batched: Any, condition: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_lane(condition.any()), False
