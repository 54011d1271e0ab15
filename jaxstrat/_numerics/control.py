"""JAX's loops and maps, under its names. In an ordinary call they are Python's own."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxstrat._base.types import Array, Carry, PyTree
from jaxstrat._jax.programs import check_memory
from jaxstrat._jax.tracing import tracing


def while_loop(
    unfinished: Callable[[Carry], Any], body: Callable[[Carry], Carry], state: Carry
) -> Carry:
    if tracing():
        return lax.while_loop(unfinished, body, state)
    while unfinished(state):
        state = body(state)
    return state


def fori_loop(turns: int, body: Callable[[Array, Carry], Carry], state: Carry) -> Carry:
    if tracing():
        return lax.fori_loop(0, turns, body, state)
    for turn in range(turns):
        state = body(turn, state)
    return state


def scan(
    step: Callable[[Carry, Any], tuple[Carry, PyTree]],
    state: Carry,
    inputs: PyTree = None,
    length: int | None = None,
) -> tuple[Carry, PyTree]:
    if tracing():
        return lax.scan(step, state, inputs, length)
    outputs: list[PyTree] = []
    turns = len(jax.tree.leaves(inputs)[0]) if length is None else length
    for one in _slices(inputs) if length is None else [None] * length:
        state, output = step(state, one)
        if not outputs:  # they are held twice while they are stacked
            check_memory(2 * turns * sum(np.asarray(a).nbytes for a in jax.tree.leaves(output)))
        outputs.append(output)
    return state, _stacked(outputs)


def in_turn(f: Callable[[PyTree], PyTree], inputs: PyTree) -> PyTree:
    """`lax.map`: f of each slice along the first axis, one after another."""
    return scan(lambda _, one: (None, f(one)), None, inputs)[1]


def vmap(f: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """The same, over the first axis of every argument. Under tracing they run side by side."""

    def mapped(*inputs: PyTree) -> PyTree:
        return jax.vmap(f)(*inputs) if tracing() else in_turn(lambda one: f(*one), inputs)

    return mapped


def _slices(inputs: PyTree) -> Iterator[PyTree]:
    leaves, structure = jax.tree.flatten(inputs)
    return (jax.tree.unflatten(structure, one) for one in zip(*leaves, strict=True))


def _stacked(outputs: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.array(leaves), *outputs)
