"""Options for XLA's CPU compiler that suit a program's size. None changes what it computes."""

from functools import cache
from typing import Any

import jax

Options = tuple[tuple[str, Any], ...]

# The older code generator takes half the time to compile, but its scatters are slower.
_OLDER = ("xla_cpu_use_fusion_emitters", False)
# Up to this many numbers, that doesn't matter. Nor do the dearer optimizations, and handing a
# kernel to a thread isn't worth it.
_SMALL = 2**16
_IN_TURN = ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED")
_LEVEL = "xla_backend_optimization_level"
# Up to this many, one run gains less time from optimized code than optimizing takes.
_ONE_RUN = 2**21

_each_runs_once = False


def expect_one_run() -> None:
    """Say that this process will run each of its programs only once, as the command does."""
    global _each_runs_once
    _each_runs_once = True


def suited_to(size: int) -> Options:
    """For a program whose arrays hold about `size` numbers."""
    if _each_runs_once:
        return _OLDER, (_LEVEL, int(size > _ONE_RUN))
    return (_OLDER, _IN_TURN, (_LEVEL, 1)) if size <= _SMALL else ()


@cache
def understood(options: Options) -> dict[str, Any]:
    """XLA drops options between its releases, and refuses one that it doesn't know."""
    try:
        if options:
            jax.jit(lambda: None).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return {} if len(options) == 1 else understood(options[:1]) | understood(options[1:])
    return dict(options)
