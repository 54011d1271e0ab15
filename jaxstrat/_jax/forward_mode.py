"""Forward-mode derivatives for a function that has only reverse mode, as under `custom_vjp`.

The derivative of a gradient along a direction is the gradient of the slope along it. So each order
of forward mode can be had from one more order of reverse mode.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxstrat._base.types import PyTree
from jaxstrat._jax.jaxprs import uses

# A scalar function of arrays.
Scalar = Callable[..., jax.Array]
# The second is what `custom_vjp` makes under `jax_custom_vjp3`.
_REVERSE_ONLY = ("custom_vjp_call", "call_hi_primitive")


def with_forward_mode(f: Callable[..., jax.Array], *like: PyTree) -> Callable[..., jax.Array]:
    """`f`, traced once for arguments `like` these, in a form that both modes can differentiate."""
    closed = jax.make_jaxpr(f)(*like)
    split, (result,) = len(closed.consts), closed.out_avals

    # What `f` closes over becomes an argument, since a custom rule covers only those.
    def plain(*arrays: jax.Array) -> jax.Array:
        return jaxpr_as_fun(ClosedJaxpr(closed.jaxpr, arrays[:split]))(*arrays[split:])[0]

    def weighted(weights: jax.Array, *arrays: jax.Array) -> jax.Array:
        return jnp.sum(weights * plain(*arrays))

    def of_trees(*arguments: PyTree) -> jax.Array:
        arrays = *closed.consts, *jax.tree.leaves(arguments)
        if not uses(closed.jaxpr, *_REVERSE_ONLY):
            return plain(*arrays)
        if not result.shape:
            return _value(plain)(*arrays)
        return _gradient(weighted, (0,))(jnp.ones(result.shape), *arrays)[0]

    # Outside `jit`, JAX would compile each loop by itself, and keep it when `f` is long gone.
    return jax.jit(of_trees) if uses(closed.jaxpr, "scan", "while", "cond") else of_trees


def _value(f: Scalar) -> Scalar:
    value = jax.custom_jvp(f)

    def rule(arrays: Sequence[Any], tangents: Sequence[Any]) -> tuple[jax.Array, jax.Array]:
        moving, directions = _moving(tangents)
        return value(*arrays), _dot(_gradient(f, moving)(*arrays), directions)

    value.defjvp(rule, symbolic_zeros=True)
    return value


def _gradient(f: Scalar, positions: tuple[int, ...]) -> Callable[..., tuple[jax.Array, ...]]:
    gradient = jax.custom_jvp(jax.grad(f, positions))

    def rule(arrays: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        moving, directions = _moving(tangents)

        def slope(*both: jax.Array) -> jax.Array:
            return _dot(jax.grad(f, moving)(*both[: len(arrays)]), both[len(arrays) :])

        return gradient(*arrays), _gradient(slope, positions)(*arrays, *directions)

    gradient.defjvp(rule, symbolic_zeros=True)
    return gradient


def _moving(tangents: Sequence[Any]) -> tuple[tuple[int, ...], list[jax.Array]]:
    """Which arguments have a tangent, and those tangents."""
    moving = tuple(i for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero))
    return moving, [tangents[i] for i in moving]


def _dot(first: Sequence[jax.Array], second: Sequence[jax.Array]) -> jax.Array:
    return sum((jnp.sum(a * b) for a, b in zip(first, second, strict=True)), jnp.zeros(()))
