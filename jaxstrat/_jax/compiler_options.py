"""Options for XLA's CPU compiler that suit a small program. None changes what it computes.

They are not public, so each is tried first. They can go with support for JAX 0.10, where they halve
the time that a batch takes to compile.
"""

from functools import cache
from typing import Any

import jax

Options = tuple[tuple[str, Any], ...]

# Up to this many numbers, the dearer optimizations don't pay, nor does handing a kernel to a
# thread. Nor does it matter that the older code generator has slower scatters.
_SMALL = 2**16
_FOR_SMALL = (
    ("xla_backend_optimization_level", 1),
    ("xla_cpu_use_fusion_emitters", False),
    ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"),
)


def suited_to(size: int) -> Options:
    """For a program whose arrays hold about `size` numbers, for each replicate if it has any."""
    return _FOR_SMALL if size <= _SMALL else ()


@cache
def understood(options: Options) -> dict[str, Any]:
    """XLA drops options between its releases, and refuses one that it doesn't know."""
    try:
        if options:
            jax.jit(lambda: None).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return {} if len(options) == 1 else understood(options[:1]) | understood(options[1:])
    return dict(options)
