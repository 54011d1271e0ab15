"""Look through a traced program, and run it by other rules.

`jax.extend.core` is all that this needs, and `as_written` alone knows how JAX binds an equation.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, subjaxprs

# The results of an equation, from its operands.
Rule = Callable[[JaxprEqn, list[Any]], Sequence[Any]]
# Constants of up to this many numbers are compared by value.
_COMPARED = 4096


def equations(program: Jaxpr) -> Iterator[JaxprEqn]:
    """Its equations, and those of its loops and calls."""
    yield from program.eqns
    for inner in subjaxprs(program):
        yield from equations(inner)


def constants_of(program: Jaxpr) -> Iterator[Var]:
    """What it closes over, and what the jitted functions in it do."""
    yield from program.constvars
    for inner in subjaxprs(program):
        yield from constants_of(inner)


def numbers_in(program: Jaxpr) -> Iterator[Any]:
    """The values that are written into it, and into its loops and calls."""
    yield from (v.val for v in program.outvars if isinstance(v, Literal))
    for equation in equations(program):
        yield from (v.val for v in equation.invars if isinstance(v, Literal))
        if equation.primitive.name == "jit":
            yield from equation.params["jaxpr"].consts


def uses(program: Jaxpr, *primitives: str) -> bool:
    return any(equation.primitive.name in primitives for equation in equations(program))


def operands(equation: JaxprEqn) -> list[Var]:
    return [v for v in equation.invars if not isinstance(v, Literal)]


def shape_of(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape


def downstream(program: Jaxpr, sources: Collection[Var]) -> set[Var]:
    """The `sources`, and every variable that depends on one."""
    found = set(sources)
    for equation in program.eqns:
        if found.intersection(operands(equation)):
            found.update(equation.outvars)
    return found


def as_written(equation: JaxprEqn, values: list[Any]) -> Sequence[Any]:
    primitive = equation.primitive
    with equation.ctx.manager:
        result = primitive.bind(*values, **primitive.get_bind_params(equation.params))
    return result if primitive.multiple_results else [result]


def run(
    program: ClosedJaxpr, known: Mapping[Var, Any], wanted: Sequence[Any], rule: Rule = as_written
) -> list[Any]:
    """The `wanted` variables, by just the equations that lead to them from the `known` ones."""
    values = dict(zip(program.jaxpr.constvars, program.consts, strict=True)) | dict(known)
    missing, needed = {v for v in wanted if not isinstance(v, Literal)}, []
    for equation in reversed(program.eqns):
        if equation.effects or any(v in missing and v not in values for v in equation.outvars):
            needed.append(equation)
            missing.update(operands(equation))

    def read(v: Any) -> Any:
        return v.val if isinstance(v, Literal) else values[v]

    for equation in reversed(needed):
        results = rule(equation, [read(v) for v in equation.invars])
        for v, result in zip(equation.outvars, results, strict=True):
            values.setdefault(v, result)
    return [read(v) for v in wanted]


def call(program: ClosedJaxpr, arguments: Sequence[Any], rule: Rule = as_written) -> list[Any]:
    known = dict(zip(program.jaxpr.invars, arguments, strict=True))
    return run(program, known, program.jaxpr.outvars, rule)


def simplified(program: ClosedJaxpr) -> ClosedJaxpr:
    """The same program with no calls of `jit`, and with nothing computed twice."""
    # The operands are kept too, so that no other value can take their identity.
    done: dict[Any, tuple[Sequence[Any], list[Any]]] = {}

    def rule(equation: JaxprEqn, values: list[Any]) -> Sequence[Any]:
        if equation.primitive.name == "jit":
            return call(equation.params["jaxpr"], values, rule)
        key = equation.primitive, *map(_identity, (*equation.params.values(), *values))
        if equation.effects or key not in done:
            done[key] = as_written(equation, values), values
        return done[key][0]

    return jax.make_jaxpr(lambda *arguments: call(program, arguments, rule))(*program.in_avals)


def _identity(value: Any) -> Any:
    """Equal only for the same value: by its spelling if it is plain, and otherwise by its `id`."""
    if isinstance(value, tuple):
        return tuple(map(_identity, value))
    if isinstance(value, np.ndarray) and value.size <= _COMPARED:
        return value.dtype, value.shape, value.tobytes()
    plain = isinstance(value, int | float | str | np.generic | np.dtype)
    return (type(value), repr(value)) if plain else id(value)


def _slice(a: np.ndarray, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    return a[tuple(map(slice, start_indices, limit_indices, strides or [1] * a.ndim))]


def _broadcast(a: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    new = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(a, new), shape)


def _reshape(a: np.ndarray, new_sizes: Any, dimensions: Any, **_: Any) -> np.ndarray:
    return a.transpose(range(a.ndim) if dimensions is None else dimensions).reshape(new_sizes)


# NumPy's form of the primitives that only rearrange entries, by a rule that is fixed.
_REARRANGING: dict[str, Callable[..., Any]] = {
    "slice": _slice,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "copy": lambda a: a,
    "squeeze": lambda a, dimensions: a.squeeze(dimensions),
    "transpose": lambda a, permutation: a.transpose(permutation),
    "rev": lambda a, dimensions: np.flip(a, dimensions),
    "tile": lambda a, reps: np.tile(a, reps),
    "concatenate": lambda *arrays, dimension: np.concatenate(arrays, dimension),
    "stack": lambda *arrays, axis: np.stack(arrays, axis),
    "split": lambda a, sizes, axis: np.split(a, np.cumsum(sizes[:-1], dtype=int), axis),
    "unstack": lambda a, axis: [np.moveaxis(a, axis, 0)[i, ...] for i in range(a.shape[axis])],
}


def rearranges(equation: JaxprEqn) -> bool:
    return equation.primitive.name in _REARRANGING


def rearranged(equation: JaxprEqn, arrays: list[np.ndarray]) -> list[np.ndarray]:
    """What an equation that `rearranges` makes of NumPy arrays, of any type."""
    result = _REARRANGING[equation.primitive.name](*arrays, **equation.params)
    return result if equation.primitive.multiple_results else [result]


def type_of(value: Any) -> jax.ShapeDtypeStruct:
    """Of an array, a number or an abstract value, without the devices that it lies on."""
    found = value if hasattr(value, "weak_type") else jax.typeof(value)
    return jax.ShapeDtypeStruct(found.shape, found.dtype, weak_type=found.weak_type)


def source_of(equation: JaxprEqn) -> str | None:
    """The name and place of the function, if the equation calls one that has its own derivative.

    None if that only gives a new rule to another such function, whose name and place it takes.
    """
    if equation.primitive.name != "custom_jvp_call":
        return None
    inner = equation.params["call_jaxpr"].jaxpr
    source = inner.debug_info.func_src_info
    return None if source in map(source_of, inner.eqns) else source
