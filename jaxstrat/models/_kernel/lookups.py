"""Find an index that is out of range. JAX would take the nearest entry, without a word.

Such an index may be harmless, as when a mask hides what it finds. So the function is run twice,
with what such an index finds pushed down and then up. The results differ only if it matters.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from jaxstrat._base.types import Array
from jaxstrat._jax.jaxprs import Rule, as_written, call, equations, shape_of

# Small enough to keep a probability or a scale in its range, as a rule.
_PUSH = 1e-4
# Up by more than down, or the square of a 0 would be the same either way.
_WAYS = (-1, 2)
# The setting that holds each kind of call's program.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}
_LOOPS = ("scan", "while", "cond")


def looks_up(program: Jaxpr) -> bool:
    return any(map(_is_unchecked, equations(program)))


def misreads(program: ClosedJaxpr, arguments: Sequence[Any]) -> jax.Array:
    """Whether an index out of range bears on the program's result. Its first argument is θ."""
    theta, *others = arguments
    # At a start of zeros, one factor of a product would hide the other.
    theta = theta + _PUSH * (1 + jnp.abs(theta)) * (2 + np.cos(np.arange(len(theta))))
    down, up = (call(program, [theta, *others], partial(_pushed, way))[0] for way in _WAYS)
    # Their difference could be fused with a product, and would then show its rounding.
    return ((up < down) | (up > down)).any()


def _is_unchecked(equation: JaxprEqn) -> bool:
    """A gather in any other mode says by itself what an index out of range should find."""
    name, settings = equation.primitive.name, equation.params
    if name == "gather":
        return settings["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS
    return name in ("dynamic_slice", "dynamic_update_slice")


def _pushed(way: int, equation: JaxprEqn, values: list[Any]) -> Sequence[Any]:
    """A rule for running a program."""
    name, rule = equation.primitive.name, partial(_pushed, way)
    if name in _CALLS:
        inner = equation.params[_CALLS[name]]
        return call(ClosedJaxpr(inner, ()) if name == "remat2" else inner, values, rule)
    if name in _LOOPS:
        settings = {key: _rewritten(value, rule) for key, value in equation.params.items()}
        return as_written(equation.replace(params=settings), values)
    results = as_written(equation, values)
    if not _is_unchecked(equation):
        return results
    (found,), beyond = results, _beyond(equation, values)
    if jnp.issubdtype(found.dtype, jnp.floating):
        return [
            found + jnp.where(beyond, way * _PUSH * (1 + jnp.abs(found)), 0).astype(found.dtype)
        ]
    if jnp.issubdtype(found.dtype, jnp.integer) or found.dtype == bool:
        return [jnp.where(beyond & (way > 0), (found == 0).astype(found.dtype), found)]
    return results


def _rewritten(setting: Any, rule: Rule) -> Any:
    if type(setting) is tuple:
        return tuple(_rewritten(part, rule) for part in setting)
    if not isinstance(setting, ClosedJaxpr) or not looks_up(setting.jaxpr):
        return setting
    return jax.make_jaxpr(lambda *values: call(setting, values, rule))(*setting.in_avals)


def _beyond(equation: JaxprEqn, values: list[Any]) -> Array:
    """Which entries of the result come from an index out of range."""
    shape = shape_of(equation.invars[0])
    if equation.primitive.name == "gather":
        filling = {"mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": True}
        marker = equation.replace(params=equation.params | filling)
        return as_written(marker, [jnp.zeros(shape, bool), values[1]])[0]
    sizes = equation.params.get("slice_sizes") or shape_of(equation.invars[1])
    axes = zip(values[len(values) - len(shape) :], shape, sizes, strict=True)
    return jnp.array([(i < 0) | (i > length - size) for i, length, size in axes]).any()
