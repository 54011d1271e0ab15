"""Run a fit's four steps: on NumPy around the model's kernels, or as one compiled program."""

import jax
import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._fitting.records import Arrays, Evidence, Settings
from jaxstrat._fitting.steps import estimate
from jaxstrat._jax.programs import Compiled
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.arrays import stays_on_device
from jaxstrat._numerics.backend import arithmetic
from jaxstrat._numerics.branches import is_lean, lean, leave_out
from jaxstrat._results.fit import Fit


def needs_one_program(data: PyTree, *parts: object) -> bool:
    """Under a transformation, for rows that NumPy can't or shouldn't read, and for parts in JAX.

    Those are a user's own solver, weighting or covariance.
    """
    foreign = any(not (a is None or type(a).__module__.startswith("jaxstrat.")) for a in parts)
    return tracing() or foreign or any(map(stays_on_device, jax.tree.leaves(data)))


def run(arrays: Arrays, settings: Settings) -> tuple[Fit, Evidence]:
    if not settings.one_program:
        with arithmetic():
            return jax.tree.map(np.array, estimate(arrays, settings))
    result, lacking = _program(arrays, settings=settings, leaves_out=is_lean())
    if is_lean():
        leave_out(lacking)
    return result


@Compiled
def _program(
    arrays: Arrays, settings: Settings, leaves_out: bool
) -> tuple[tuple[Fit, Evidence], Array]:
    return (
        lean(lambda: estimate(arrays, settings))
        if leaves_out
        else (estimate(arrays, settings), None)
    )
