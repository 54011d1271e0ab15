"""Solve A·x = b from products with A alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import fori_loop, while_loop

Linear = Callable[[Array], Array]


class _State(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    size: Array  # of the residual, in the preconditioner's metric; 0 once a system has stopped
    length: Array  # of the direction, squared, in the same metric
    steps: Array


def conjugate_gradients(
    times: Linear,
    precondition: Linear,
    b: Array,
    *,
    tolerance: float,
    flat: float,
    max_steps: int,
    differentiable: bool = False,
) -> Array:
    """One system for each vector on the last axis of `b`.

    A system stops when its residual is `tolerance` of the largest `b`, or before a direction whose
    curvature is under `flat` of the preconditioner's. JAX's own `cg` would go on through negative
    curvature. With `differentiable` every step is taken, since `grad` needs a loop of fixed length.
    """

    def dot(u: Array, v: Array) -> Array:
        return (u * v).sum(-1, keepdims=True) if tracing() else np.vecdot(u, v)[..., None]

    def step(last: _State) -> _State:
        product = times(last.direction)
        curvature = dot(last.direction, product)
        live = (last.size > floor) & (curvature > flat * last.length)
        stride = xp.where(live, last.size / xp.where(live, curvature, 1.0), 0.0)
        x, residual = last.x + stride * last.direction, last.residual - stride * product
        preconditioned = precondition(residual)
        size = xp.where(live, dot(residual, preconditioned), 0.0)
        turn = size / xp.where(live, last.size, 1.0)
        direction, length = preconditioned + turn * last.direction, size + turn**2 * last.length
        return _State(x, residual, direction, size, length, last.steps + 1)

    first = precondition(b)
    start = _State(xp.zeros_like(b), b, first, dot(b, first), dot(b, first), np.int32(0))
    floor = tolerance**2 * start.size.max()
    if differentiable and tracing():
        return fori_loop(max_steps, lambda _, state: step(state), start).x
    return while_loop(lambda s: (s.size > floor).any() & (s.steps < max_steps), step, start).x
