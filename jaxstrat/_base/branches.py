"""Work that few fits need, and that the others shouldn't pay for."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.custom_batching import custom_vmap

from jaxstrat._base.arrays import Carry


def only_if(needed: jax.Array, update: Callable[[Carry], Carry], value: Carry) -> Carry:
    """`update(value)` if `needed`, and otherwise `value`.

    Under `vmap`, `lax.cond` runs both branches unless all lanes share its condition.
    """
    return lax.cond(in_any_lane(needed), lambda v: either(needed, update(v), v), lambda v: v, value)


def either(condition: jax.Array, if_true: Carry, if_false: Carry) -> Carry:
    return jax.tree.map(lambda a, b: lax.select(condition, a, b), if_true, if_false)


@custom_vmap
def in_any_lane(condition: jax.Array) -> jax.Array:
    """The condition, or under `vmap`, whether it holds anywhere in the batch."""
    return condition


@in_any_lane.def_vmap
def _over_lanes(_size: int, _batched: Any, condition: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_lane(condition.any()), False
