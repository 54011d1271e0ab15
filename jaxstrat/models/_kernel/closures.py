"""Notice a model of one row that sums over all the rows, which it has got from a closure."""

from jax.extend.core import ClosedJaxpr, JaxprEqn

from jaxstrat._jax.jaxprs import constants_of, equations, shape_of

# A shorter array is more likely a few constants than the data.
_FEWEST_ROWS = 10


def summed_lengths(program: ClosedJaxpr, row_leaves: int) -> list[int]:
    """The lengths of the arrays that a program of θ and a row closes over, and sums or loops along.

    If one is the number of rows, each row's loss depends on the others, and its gradient is no
    longer its effect on the estimate.
    """
    inputs = program.jaxpr.invars
    given = inputs[: 1 + row_leaves]
    constants = (*inputs[1 + row_leaves :], *constants_of(program.jaxpr))
    # The parameters are taken out of θ by equations that only rearrange.
    parameters = {inputs[0]}
    for equation in program.eqns:
        if equation.primitive.name in ("slice", "reshape") and equation.invars[0] in list(
            parameters
        ):
            parameters.update(equation.outvars)
    own, held = (
        {n for v in some for n in shape_of(v)} for some in ((*given, *parameters), constants)
    )
    summed = {size for equation in equations(program.jaxpr) for size in _summed(equation)}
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
