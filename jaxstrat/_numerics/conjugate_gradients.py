"""Solve A·x = b from products with A alone."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

Linear = Callable[[jax.Array], jax.Array]


class _State(NamedTuple):
    x: jax.Array
    residual: jax.Array
    direction: jax.Array
    size: jax.Array  # of the residual, in the preconditioner's metric; 0 once a system has stopped
    length: jax.Array  # of the direction, squared, in the same metric
    steps: jax.Array


def conjugate_gradients(
    times: Linear,
    precondition: Linear,
    b: jax.Array,
    *,
    tolerance: float,
    flat: float,
    max_steps: int,
    differentiable: bool = False,
) -> jax.Array:
    """One system for each vector on the last axis of `b`.

    A system stops when its residual is `tolerance` of the largest `b`, or before a direction whose
    curvature is under `flat` of the preconditioner's. JAX's own `cg` would go on through negative
    curvature. With `differentiable` every step is taken, since `grad` needs a loop of fixed length.
    """

    def dot(u: jax.Array, v: jax.Array) -> jax.Array:
        return (u * v).sum(-1, keepdims=True)

    def step(last: _State) -> _State:
        product = times(last.direction)
        curvature = dot(last.direction, product)
        live = (last.size > floor) & (curvature > flat * last.length)
        stride = jnp.where(live, last.size / jnp.where(live, curvature, 1.0), 0.0)
        x, residual = last.x + stride * last.direction, last.residual - stride * product
        preconditioned = precondition(residual)
        size = jnp.where(live, dot(residual, preconditioned), 0.0)
        turn = size / jnp.where(live, last.size, 1.0)
        direction, length = preconditioned + turn * last.direction, size + turn**2 * last.length
        return _State(x, residual, direction, size, length, last.steps + 1)

    first = precondition(b)
    start = _State(jnp.zeros_like(b), b, first, dot(b, first), dot(b, first), jnp.int32(0))
    floor = tolerance**2 * start.size.max()
    if differentiable:
        return lax.fori_loop(0, max_steps, lambda _, state: step(state), start).x
    return lax.while_loop(lambda s: (s.size > floor).any() & (s.steps < max_steps), step, start).x
