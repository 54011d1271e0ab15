"""Work that few fits need, and that the others shouldn't have to run, or even to compile.

A *lean* program leaves that work out, and only says whether it was needed.
"""

import operator
from collections.abc import Callable
from contextvars import ContextVar
from functools import reduce
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax

from jaxstrat._base.types import Array, Carry
from jaxstrat._jax.lanes import in_any_lane
from jaxstrat._jax.tracing import current_trace, tracing
from jaxstrat._numerics.control import while_loop

Result = TypeVar("Result")

# While a lean program is traced: its trace, and the conditions of the work that was left out.
_lean: ContextVar[tuple[object, list[Array]] | None] = ContextVar("lean", default=None)


def either(condition: Array, if_true: Carry, if_false: Carry) -> Carry:
    """For one condition, and two pytrees that are alike."""
    if not tracing():
        return if_true if condition else if_false
    return jax.tree.map(
        lambda a, b: a if a is b else lax.select(condition, a, b), if_true, if_false
    )


def only_if(needed: Array, update: Callable[[Carry], Carry], value: Carry) -> Carry:
    """`update(value)` if `needed`, and otherwise `value`.

    Under `vmap`, `lax.cond` runs both branches unless all lanes share its condition.
    """
    if not tracing():
        return update(value) if needed else value
    return lax.cond(in_any_lane(needed), lambda v: either(needed, update(v), v), lambda v: v, value)


def rarely(needed: Array, update: Callable[[Carry], Carry], value: Carry) -> Carry:
    """`only_if`, for work that a lean program leaves out."""
    if not is_lean():
        return only_if(needed, update, value)
    leave_out(needed)
    return value


def lean(f: Callable[[], Result]) -> tuple[Result, Array]:
    """Trace `f()` without its rare work, and say if it needed any. The result is then of no use."""
    left_out: list[Array] = []
    token = _lean.set((current_trace(), left_out))
    try:
        return f(), reduce(operator.or_, left_out) if left_out else np.False_
    finally:
        _lean.reset(token)


def is_lean() -> bool:
    """Not so inside a further loop or transformation, which a condition can't be taken out of."""
    state = _lean.get()
    return state is not None and state[0] is current_trace()


def leave_out(needed: Array) -> None:
    """Tell the lean program that it lacks some work, if that is `needed`."""
    state = _lean.get()
    assert state is not None
    state[1].append(needed)


def loop_with_rare_work(
    unfinished: Callable[[Carry], Any], body: Callable[[Carry], Carry], first: Carry
) -> Carry:
    """`while_loop`, whose body too is lean in a lean program."""
    if not is_lean():
        return while_loop(unfinished, body, first)
    last, needed = while_loop(
        lambda state: unfinished(state[0]) & ~state[1],
        lambda state: lean(lambda: body(state[0])),
        (first, np.False_),
    )
    leave_out(needed)
    return last
