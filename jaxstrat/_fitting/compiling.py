"""Run the estimator under `jit`, with compiler options that suit the size of the call."""

from collections.abc import Callable
from functools import cache

import jax

from jaxstrat._base.programs import Compiled
from jaxstrat._fitting.steps import Arrays, Evidence, Settings, estimate
from jaxstrat._results.fit import Fit

Program = Callable[..., tuple[Fit, Evidence]]

# XLA's older CPU code generator takes half the time to compile. Its scatters are much slower,
# which only a small call can afford, and newer releases no longer have it.
_QUICK_TO_COMPILE: dict[str, str | bool] = {"xla_cpu_use_fusion_emitters": False}
_SMALL = 2**16

_standard: Program = Compiled(estimate)


def run(arrays: Arrays, settings: Settings) -> tuple[Fit, Evidence]:
    # Only the outermost `jit` may set options, so a traced call never does.
    small = (
        not settings.differentiable and settings.solver.needs_hessian and _size(arrays) <= _SMALL
    )
    return (_quick() if small else _standard)(arrays, settings=settings)


def _size(arrays: Arrays) -> int:
    return sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(arrays))


@cache
def _quick() -> Program:
    try:
        jax.jit(lambda: None).lower().compile(_QUICK_TO_COMPILE)
    except jax.errors.JaxRuntimeError:
        return _standard
    return Compiled(estimate, _QUICK_TO_COMPILE)
