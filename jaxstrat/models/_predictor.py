"""Notice when a user's model is a linear predictor, which has a faster Hessian."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.tree_util import Partial

from jaxstrat._base.arrays import PyTree
from jaxstrat.models._model import through_predictor
from jaxstrat.models._objective import evaluate


def as_predictor(log_prob: Callable[..., Any], theta: PyTree, x: PyTree, y: PyTree) -> Any:
    """The same model in the form that `linear_predictor` makes, or None if it has no such form.

    It has one if its traced program uses the vector θ once, in a dot product with the row x.
    """
    vectors = all(getattr(v, "dtype", None) == jnp.float64 for v in (theta, x))
    if not vectors or theta.ndim != 1 or x.shape[1:] != theta.shape:
        return None
    row = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), (x, y))
    closed, result = jax.make_jaxpr(partial(evaluate, log_prob), return_shape=True)(theta, *row)
    program = closed.jaxpr
    first, second, *labels = program.invars
    uses = [eq for eq in program.eqns if any(v is first or v is second for v in eq.invars)]
    if len(uses) != 1 or getattr(result, "shape", None) != ():
        return None
    (dot,) = uses
    z = dot.outvars[0]
    is_dot = dot.primitive.name == "dot_general" and {*map(id, dot.invars)} == {
        id(first),
        id(second),
    }
    if not is_dot or z.aval.shape != () or z.aval.dtype != jnp.float64:
        return None
    rest = [eq for eq in program.eqns if eq is not dot]
    of_z = jaxpr_as_fun(
        ClosedJaxpr(program.replace(invars=[z, second, *labels], eqns=rest), closed.consts)
    )
    return Partial(
        through_predictor,
        Partial(lambda z, y: of_z(z, jnp.zeros(theta.shape), *jax.tree.leaves(y))[0]),
    )
