"""Keep a branch real under `vmap`. This can go when `lax.cond` skips what no lane needs."""

from typing import Any

import jax
from jax.custom_batching import custom_vmap


@custom_vmap
def in_any_lane(condition: jax.Array) -> jax.Array:
    """The condition, or under `vmap`, whether it holds anywhere in the batch."""
    return condition


@in_any_lane.def_vmap
def _over_lanes(_size: int, _batched: Any, condition: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_lane(condition.any()), False
