"""Run a program with its short arrays as separate numbers.

Under `vmap` each number is then a vector along the rows, and the whole program is elementwise.
XLA is several times slower at stacking, summing and indexing along a short axis.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxstrat._jax.jaxprs import rearranged, rearranges, shape_of
from jaxstrat.models._kernel.special import faster, name_of

# The program's second derivatives grow with the square of this.
SHORT = 6

_ELEMENTWISE = """add sub mul div neg abs sign max min exp expm1 log log1p logaddexp logistic tanh
sqrt rsqrt square pow integer_pow lgamma digamma erf erfc eq ne lt le gt ge and or not is_finite
select_n convert_element_type stop_gradient""".split()  # noqa: SIM905


@jax.custom_jvp
def _largest(numbers: list[Any]) -> jax.Array:
    return reduce(lax.max, numbers)


@_largest.defjvp
def _shared_by_ties(given: tuple[list[Any]], changes: tuple[list[Any]]) -> tuple[Any, Any]:
    """Evenly, as in JAX. The derivative of a chain of `lax.max` would favour the last."""
    top = _largest(*given)
    tied = [lax.eq(number, top).astype(top.dtype) for number in given[0]]
    return top, reduce(lax.add, map(lax.mul, changes[0], tied)) / reduce(lax.add, tied)


_REDUCTIONS: dict[str, Callable[[list[Any]], Any]] = {
    "reduce_sum": partial(reduce, lax.add),
    "reduce_prod": partial(reduce, lax.mul),
    "reduce_max": _largest,
}


def entries(numbers: Sequence[Any], shape: tuple[int, ...]) -> Any:
    """Numbers, in the form in which `unrolled` holds an array of that `shape`."""
    return _objects(numbers).reshape(shape) if shape else numbers[0]


def unrolled(equation: JaxprEqn, values: list[Any]) -> Sequence[Any]:
    """A rule for running a program, whose result must be a scalar."""
    name, shapes = name_of(equation), [shape_of(v) for v in (*equation.invars, *equation.outvars)]
    apart = any(map(_is_apart, values)) or (rearranges(equation) and not any(shapes[: len(values)]))
    results = None
    if apart and all(0 < math.prod(shape) <= SHORT for shape in shapes):
        results = _entry_by_entry(name, equation, values)
    if results is None:
        return faster(equation, [_joined(value) for value in values])
    return [result if result.ndim else result.item() for result in results]


def _entry_by_entry(name: str, equation: JaxprEqn, values: list[Any]) -> list[np.ndarray] | None:
    arrays, shape = map(_taken_apart, values), shape_of(equation.outvars[0])
    if rearranges(equation):
        return rearranged(equation, list(arrays))
    if name in _ELEMENTWISE:
        each = zip(*(np.broadcast_to(array, shape).flat for array in arrays), strict=True)
        numbers = [_of_scalars(name, equation, list(one)) for one in each]
    elif name in _REDUCTIONS:
        axes = equation.params["axes"]
        lines = np.moveaxis(next(arrays), axes, range(len(axes))).reshape(-1, math.prod(shape))
        numbers = [_REDUCTIONS[name](list(line)) for line in lines.T]
    elif name == "dynamic_slice" and shape == (1,):
        table = next(arrays)
        numbers = [lax.select_n(jnp.clip(values[1], 0, len(table) - 1).astype(np.int32), *table)]
    else:
        return None
    return [_objects(numbers).reshape(shape)]


def _of_scalars(name: str, equation: JaxprEqn, numbers: list[Any]) -> Any:
    # This one's equation holds a program, which was traced for the whole array.
    whole = name == "logaddexp" and equation.outvars[0].aval.dtype != np.float64  # type: ignore[attr-defined]
    return jnp.logaddexp(*numbers) if whole else faster(equation, numbers)[0]


def _is_apart(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def _taken_apart(value: Any) -> np.ndarray:
    if _is_apart(value):
        return value
    shape = jax.typeof(value).shape
    return _objects(list(jnp.ravel(value)) if shape else [value]).reshape(shape)


def _joined(value: Any) -> Any:
    return jnp.stack(list(value.flat)).reshape(value.shape) if _is_apart(value) else value


def _objects(numbers: Sequence[Any]) -> np.ndarray:
    return np.fromiter(numbers, object, len(numbers))
