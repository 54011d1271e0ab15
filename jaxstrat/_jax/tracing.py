"""Whether a call is traced, and the scope in which it has 64-bit types.

`find_top_trace` can go when JAX has a stable way to ask whether a transformation is running.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
from jax.extend.core import find_top_trace

from jaxstrat._base.errors import InputError
from jaxstrat._jax.constants import separate_precisions

with jax.core.eval_context():
    _UNTRACED = find_top_trace(())


def current_trace() -> object:
    """The innermost transformation, loop or branch that is being traced."""
    return find_top_trace(())


def tracing() -> bool:
    """Whether the caller is inside `jit`, `vmap`, `grad` or another transformation."""
    return find_top_trace(()) is not _UNTRACED


@contextmanager
def float64() -> Iterator[None]:
    """Switch 64-bit types on for an ordinary call, and insist on them in a traced one."""
    if tracing() and not jax.enable_x64.value:
        raise InputError(
            "jaxstrat needs 64-bit types under jit, vmap and grad. Call "
            'jax.config.update("jax_enable_x64", True) first, or put the outer call in '
            "`with jax.enable_x64(True):`, or use js.replicate, which does so itself."
        )
    separate_precisions()
    with jax.enable_x64(True), as_numpy_promotes():
        yield


@contextmanager
def as_numpy_promotes() -> Iterator[None]:
    """Code that NumPy runs too mixes ranks and types, whatever the user has told JAX to forbid."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
