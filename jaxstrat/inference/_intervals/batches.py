"""Run arithmetic on NumPy, or as one compiled program if it is traced or there is much of it."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.tree_util import Partial

from jaxstrat._base.types import PyTree
from jaxstrat._jax.programs import Compiled
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.arrays import namespace, returned
from jaxstrat._numerics.backend import arithmetic


def computed(f: Partial, *arguments: PyTree, worth_compiling: bool) -> PyTree:
    """`f(*arguments)`, for code that uses `xp`."""
    if worth_compiling or tracing() or namespace(arguments) is not np:
        with float64():
            return returned(_program(f, arguments))
    with arithmetic():
        return returned(f(*arguments))


def for_each_fit(
    of_one: Partial, batch: Sequence[int], *arguments: PyTree, worth_compiling: bool = False
) -> PyTree:
    """For `arguments` with the axes of the `batch` in front. Those of `of_one` are shared."""
    for _ in batch:
        of_one = Partial(_side_by_side, of_one)
    return computed(of_one, *arguments, worth_compiling=worth_compiling or bool(batch))


def _side_by_side(f: Partial, *arguments: PyTree) -> PyTree:
    return jax.vmap(f)(*arguments)


@Compiled
def _program(f: Partial, arguments: PyTree) -> PyTree:
    return f(*arguments)
