"""Run the estimator under `jit`, with compiler options that suit the size of the call."""

import jax

from jaxstrat._base.compiler_options import SMALL, SMALL_ARRAYS
from jaxstrat._base.programs import Compiled
from jaxstrat._fitting.steps import Arrays, Evidence, Settings, estimate
from jaxstrat._results.fit import Fit

_estimate = Compiled(estimate)


def run(arrays: Arrays, settings: Settings) -> tuple[Fit, Evidence]:
    size = sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(arrays))
    small = not settings.differentiable and settings.solver.needs_hessian and size <= SMALL
    return _estimate.tuned(SMALL_ARRAYS if small else ())(arrays, settings=settings)
