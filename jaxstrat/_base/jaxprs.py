"""Look through a traced program."""

from collections.abc import Iterator

from jax.extend.core import Jaxpr, JaxprEqn, subjaxprs


def equations(program: Jaxpr) -> Iterator[JaxprEqn]:
    """Its equations, and those of its loops and calls."""
    yield from program.eqns
    for inner in subjaxprs(program):
        yield from equations(inner)


def uses(program: Jaxpr, *primitives: str) -> bool:
    return any(equation.primitive.name in primitives for equation in equations(program))
