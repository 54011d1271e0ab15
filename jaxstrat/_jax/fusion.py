"""Keep XLA from fusing an array's computation into everything that reads it."""

import jax
import numpy as np
from jax import lax


def once(values: jax.Array) -> jax.Array:
    """The same values, in a form that XLA computes once.

    It repeats a chain of cheap operations wherever the result is read, even once for each
    parameter. It never repeats a division, and this one is by 1.
    """
    if values.dtype != np.float64:
        return values
    return lax.div(values, lax.convert_element_type(lax.eq(values, values), values.dtype))
