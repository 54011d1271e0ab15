"""Run the estimator under `jit`, and compile no more of it than the call needs."""

from typing import Any

import jax

from jaxstrat._fitting.steps import Arrays, Evidence, Settings, estimate
from jaxstrat._jax.compiler_options import suited_to
from jaxstrat._jax.programs import Compiled
from jaxstrat._numerics.arrays import to_host
from jaxstrat._numerics.branches import hoping
from jaxstrat._results.fit import Fit


@Compiled
def _estimate(arrays: Arrays, settings: Settings, whole: bool) -> tuple[tuple[Fit, Evidence], Any]:
    if whole:
        return estimate(arrays, settings), False
    return hoping(lambda: estimate(arrays, settings))


def run(arrays: Arrays, settings: Settings) -> tuple[Fit, Evidence]:
    """An ordinary call first tries a program that lacks the work of hard and failed fits."""
    if settings.differentiable:
        return _estimate(arrays, settings=settings, whole=True)[0]
    size = sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(arrays))
    program = _estimate.tuned(suited_to(size) if settings.solver.needs_hessian else ())
    result, lacking = program(arrays, settings=settings, whole=False)
    return program(arrays, settings=settings, whole=True)[0] if to_host(lacking) else result
