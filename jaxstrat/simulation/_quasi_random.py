"""Make a function that draws with jax.random give evenly spread points instead.

Its random bits get the coordinates of scrambled Sobol' points as their leading digits. Each row
still has the function's distribution, but a mean over the rows is far nearer its limit. Bits that
are drawn inside a loop, as for a gamma variable, stay as they are.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Var

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import PyTree
from jaxstrat._jax.jaxprs import as_written, call, downstream, shape_of, simplified
from jaxstrat._jax.traces import same_numbers, trace

_DIGITS = 30
# Beyond these, Sobol' points are no more even than random ones.
_MOST_COORDINATES = 1000


def evenly_drawn(draw: Callable[[jax.Array], PyTree], points: int, sets: int) -> PyTree:
    """So many independent `sets` of `points` rows, one after another."""
    from scipy.stats import qmc

    key = jax.random.key(0)
    program, result = jax.make_jaxpr(lambda key: draw(key), return_shape=True)(key)
    program = simplified(program)
    from_key = downstream(program.jaxpr, program.jaxpr.invars)
    traces = [trace(lambda _, key: draw(key), (), key) for _ in range(2)]
    if not any(
        isinstance(v, Var) and v in from_key for v in program.jaxpr.outvars
    ) or not same_numbers(*traces):
        raise InputError("`draw_x` must take all its random numbers from its key, with jax.random.")

    draws = [
        e for e in program.eqns if e.primitive.name == "random_bits" and e.invars[0] in from_key
    ]
    uses, starts, taken = Counter(e.invars[0] for e in draws), {}, 0
    for equation in draws:
        size = math.prod(shape_of(equation.outvars[0]))
        # Two draws from one key share their bits.
        if uses[equation.invars[0]] == 1 and taken + size <= _MOST_COORDINATES:
            starts[equation.outvars[0]], taken = taken, taken + size

    def row(key: jax.Array, point: jax.Array) -> PyTree:
        def rule(equation: JaxprEqn, values: list[Any]) -> Sequence[Any]:
            found = as_written(equation, values)
            if not found or (start := starts.get(equation.outvars[0])) is None:
                return found
            bits = found[0]
            return [_led_by(point[start : start + bits.size].reshape(bits.shape), bits)]

        return jax.tree.unflatten(jax.tree.structure(result), call(program, [key], rule))

    sobol = [qmc.Sobol(max(taken, 1), bits=_DIGITS, seed=i).random(points) for i in range(sets)]
    digits = (np.vstack(sobol) * 2**_DIGITS).astype(np.uint64)
    return jax.jit(jax.vmap(row))(jax.random.split(key, len(digits)), digits)


def _led_by(digits: jax.Array, bits: jax.Array) -> jax.Array:
    width = 8 * bits.dtype.itemsize
    rest = max(width - _DIGITS, 0)
    leading = (digits >> max(_DIGITS - width, 0)).astype(bits.dtype)
    return leading << rest | bits & jnp.array(2**rest - 1, bits.dtype)
