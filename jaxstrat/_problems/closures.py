"""Notice a model of one row that sums over all the rows, which it has got from a closure."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.extend.core import JaxprEqn

from jaxstrat._base.types import PyTree
from jaxstrat._jax.jaxprs import equations
from jaxstrat.models._model import Structure
from jaxstrat.models._objective import evaluate

# A shorter array is more likely a few constants than the data.
_FEWEST_ROWS = 10


def summed_lengths(
    function: Callable[..., Any], structure: Structure, params: PyTree, data: PyTree
) -> list[int]:
    """The lengths of the arrays that `function` closes over and sums or loops along.

    If one is the number of rows, each row's loss depends on the others, and its gradient is no
    longer its effect on the estimate.
    """
    row = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), data)
    closed = jax.make_jaxpr(partial(evaluate, function, name=structure.function))(params, *row)
    held = {size for constant in closed.consts for size in getattr(constant, "shape", ())}
    own = {size for leaf in jax.tree.leaves((params, row)) for size in leaf.shape}
    summed = {size for equation in equations(closed.jaxpr) for size in _summed(equation)}
    return sorted(size for size in held & summed - own if size >= _FEWEST_ROWS)


def _summed(equation: JaxprEqn) -> list[int]:
    name, params = equation.primitive.name, equation.params
    if name == "scan":
        return [params["length"]]
    if name == "dot_general":
        axes = params["dimension_numbers"][0][0]
    elif name.startswith("cum"):
        axes = [params["axis"]]
    elif name in ("reduce_sum", "reduce_prod"):
        axes = params["axes"]
    else:
        return []
    return [equation.invars[0].aval.shape[axis] for axis in axes]  # type: ignore[attr-defined]
