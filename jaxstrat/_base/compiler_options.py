"""Options for XLA's CPU compiler that suit a program's size. None changes what it computes."""

from functools import cache
from typing import Any

import jax

Options = tuple[tuple[str, Any], ...]

# The most numbers that a program with `SMALL_ARRAYS` takes, or holds in one array.
SMALL = 2**16
SMALL_ARRAYS: Options = (
    # The older code generator takes half the time to compile, but its scatters are slower.
    ("xla_cpu_use_fusion_emitters", False),
    # Calling a library for a product, or handing a kernel to a thread, takes longer than the work.
    ("xla_cpu_experimental_ynn_fusion_type", ""),
    ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"),
)


@cache
def understood(options: Options) -> dict[str, Any]:
    """XLA drops options between its releases, and refuses one that it doesn't know."""
    try:
        if options:
            jax.jit(lambda: None).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return {} if len(options) == 1 else understood(options[:1]) | understood(options[1:])
    return dict(options)
