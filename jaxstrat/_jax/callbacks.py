"""Give a program's callbacks, such as `jax.pure_callback`, the 64-bit types of its trace.

The scope belongs to a thread, and XLA calls back on any of its own. There JAX would round the
arguments to 32 bits, and reject the results. This can go when a callback keeps its trace's scope.
"""

from collections.abc import Callable
from typing import Any

import jax

from jaxstrat._jax.jaxprs import uses


def lower(traced: jax.stages.Traced) -> jax.stages.Lowered:
    """The list is changed in place, since a call of the jitted function finds the same one."""
    lowered = traced.lower()
    if not uses(traced.jaxpr.jaxpr, "pure_callback", "io_callback"):
        return lowered
    callbacks = lowered._lowering.compile_args["host_callbacks"]
    for i, callback in enumerate(callbacks):
        if callable(callback):  # a TPU's are not Python's
            callbacks[i] = _wide(callback)
    return lowered


def _wide(callback: Callable[..., Any]) -> Callable[..., Any]:
    def in_scope(*arguments: Any) -> Any:
        with jax.enable_x64(True):
            return callback(*arguments)

    return in_scope
