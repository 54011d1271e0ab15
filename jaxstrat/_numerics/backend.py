"""One source for two back ends: NumPy in an ordinary call, and jax.numpy under tracing.

`xp` is whichever is in force. Code that uses it keeps to what the two share, which is the Array API
standard and a few of NumPy's own functions, and never changes an array in place. `control.py` has
the loops and branches, and `sums.py` the scatters and gathers.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.tracing import as_numpy_promotes, float64, tracing


class _Namespace:
    def __getattribute__(self, name: str) -> Any:
        return getattr(jnp if tracing() else np, name)


xp: Any = _Namespace()


def stop_gradient(tree: PyTree) -> PyTree:
    return jax.lax.stop_gradient(tree) if tracing() else tree


def set_at(array: Array, index: Array, values: Array) -> Array:
    """A copy with `array[index] = values`. An index past either end counts as that end."""
    if tracing():
        return jnp.asarray(array).at[index].set(values, mode="clip")
    copy = np.array(array)
    copy[np.clip(index, 0, len(copy) - 1)] = values
    return copy


def when_traced(wrap: Callable[[Any], Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator: under tracing `wrap(f)` stands in for `f`, and gives the same values."""

    def decorate(f: Callable[..., Any]) -> Callable[..., Any]:
        wrapped = wrap(f)
        return wraps(f)(lambda *arguments: (wrapped if tracing() else f)(*arguments))

    return decorate


def with_jvp(rule: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that gives a function its derivative, as `jax.custom_jvp` does."""

    def with_rule(f: Callable[..., Any]) -> Callable[..., Any]:
        custom = jax.custom_jvp(f)
        custom.defjvp(as_numpy_promotes()(rule))  # it may be traced when the call is over
        return custom

    return when_traced(with_rule)


def traced_once(f: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that is called in several places, and is slow to trace."""
    return jax.jit(f) if tracing() else f


@contextmanager
def arithmetic() -> Iterator[None]:
    """The scope for code that uses `xp`. As in JAX, a NaN is a value and no warning.

    Kernels run on one device, whatever mesh the caller has set.
    """
    with float64(), np.errstate(all="ignore"), nullcontext() if tracing() else jax.set_mesh(None):
        yield
