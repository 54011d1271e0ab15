"""A user's function of the parameters: its trace, and the kernels that differentiate it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.forward_mode import with_forward_mode
from jaxstrat._jax.jaxprs import as_written, call, shape_of, type_of
from jaxstrat._jax.traces import Traced, trace
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.arrays import flatten, unflattener
from jaxstrat.models._kernel.lookups import looks_up, misreads
from jaxstrat.models._kernel.running import on_all

# From the flat parameters θ to an array of floats. Its entries are the outputs.
OfTheta = Callable[[Array], Array]


def of_theta(f: Callable[[PyTree], PyTree], like: PyTree, name: str = "f") -> OfTheta:
    """`f`, which takes parameters shaped `like` these."""
    if not callable(f):
        raise InputError(f"`{name}` must be a function of the parameters, not {type(f).__name__}.")
    _check_indices(f, like, name)
    return lambda theta: _numbers(f(unflattener(like)(theta)), name)


def not_differentiable(name: str = "f") -> InputError:
    return InputError(
        f"JAX can't differentiate `{name}`. Write it with jax.numpy in place of numpy or math, "
        "with jnp.where in place of `if`, and with arrays in place of sparse matrices."
    )


def read_function(f: Callable[[PyTree], PyTree], params: PyTree, name: str) -> Traced:
    """The argument of this `name`, as a function of the flat parameters."""
    like, theta = jax.tree.map(lambda a: np.ones(a.shape), params), flatten(params)
    try:
        function = traced(of_theta(f, like, name), theta)
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise not_differentiable(name) from error
    check_lookups(function, theta, name)
    return function


def check_lookups(f: Traced, theta: Array, name: str = "f") -> None:
    if not tracing() and looks_up(f.body.jaxpr) and on_all(_misreads_at, f, theta):
        raise InputError(f"`{name}` indexes an array out of range. Count its entries from 0.")


def traced(f: Callable[..., Array], *like: Array) -> Traced:
    """For floats shaped `like` these. JAX remembers traces, so `f` must be a new function.

    The numbers in it become arguments, so that θ₀ − 1 and θ₀ − 2 share a kernel.
    """
    types = [jax.ShapeDtypeStruct(a.shape, np.float64) for a in like]
    program = jax.make_jaxpr(f)(*types)
    operands = (v for equation in program.eqns for v in equation.invars)
    literals = [v for v in operands if isinstance(v, Literal) and type_of(v.aval).dtype == float]

    def with_numbers(numbers: list[Array], *arguments: Array) -> Array:
        given = dict(zip(map(id, literals), numbers, strict=True))

        def rule(equation: JaxprEqn, values: list[Any]) -> Sequence[Any]:
            pairs = zip(equation.invars, values, strict=True)
            return as_written(equation, [given.get(id(v), value) for v, value in pairs])

        return call(program, arguments, rule)[0]

    return trace(with_numbers, [np.float64(v.val) for v in literals], *types)


def output_shape(f: Traced) -> tuple[int, ...]:
    return shape_of(f.body.jaxpr.outvars[0])


def is_linear(f: Traced, p: int) -> bool:
    """Whether the derivative of `f` is computed without the parameters."""

    def slope(theta: Array) -> Array:
        return jax.jvp(with_forward_mode(f, theta), (theta,), (np.ones(p),))[1]

    try:
        jax.eval_shape(jax.vmap(slope, out_axes=None), np.zeros((2, p)))
    except ValueError:  # "the output is batched, but out_axes is None"
        return False
    return True


def tangent(f: Traced, theta: Array) -> tuple[Array, Array]:
    """A kernel: the value, and the Jacobian of shape (outputs, p)."""
    both_modes = with_forward_mode(f, theta)
    value = both_modes(theta)
    derivative = jax.jacfwd if value.size >= len(theta) else jax.jacrev
    return value, derivative(both_modes)(theta).reshape(value.size, -1)


def _misreads_at(f: Traced, theta: Array) -> Array:
    """A kernel: whether an index out of range bears on the value."""
    return misreads(jax.make_jaxpr(f)(theta), [theta])


def values_at(f: Traced, points: Array) -> Array:
    """A kernel: a value for each row of `points`."""
    return jax.vmap(f)(points)


class Visits(NamedTuple):
    """What is found at each point. The last axis is that of the outputs, or of θ for a gradient."""

    values: Array
    slopes: Array
    gradients: Array | None


def visit(f: Traced, points: Array, directions: Array, mixes: Array | None) -> Visits:
    """A kernel. Each point has a direction for its slopes, and a mix of outputs for a gradient."""

    def at(point: Array, direction: Array, mix: Array | None) -> Visits:
        flat = with_forward_mode(lambda theta: f(theta).ravel(), point)
        gradient = None if mix is None else jax.vjp(flat, point)[1](mix)[0]
        values, slopes = jax.jvp(flat, (point,), (direction,))
        return Visits(values, slopes, gradient)

    return jax.vmap(at)(points, directions, mixes)


def _numbers(value: PyTree, name: str) -> jax.Array:
    """What `f` returned, as floats. A pytree is flattened."""
    leaves = jax.tree.leaves(value)
    numeric = all(hasattr(leaf, "dtype") or isinstance(leaf, int | float) for leaf in leaves)
    if not numeric or not sum(map(np.size, leaves)):
        raise InputError(f"`{name}` must return one number or more, but returned {value!r}.")
    value = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float64), value)
    return value if isinstance(value, jax.Array) else flatten(value)


def _check_indices(f: Callable[[PyTree], PyTree], like: PyTree, name: str) -> None:
    """Try `f` on NumPy's arrays. Past the end of JAX's, it would get a standard error of 0."""
    try:
        with np.errstate(all="ignore"):
            jax.eval_shape(lambda: _numbers(f(like), name))  # which compiles nothing
    except IndexError as error:
        raise InputError(f"`{name}` indexes an array wrongly: {error}.") from error
    except Exception:
        # The fault is NumPy's alone, such as the lack of `.at`, or JAX will meet it too.
        return
