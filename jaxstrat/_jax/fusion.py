"""Keep XLA from fusing an array's computation into everything that reads it.

This can go when `lax.optimization_barrier` holds on a CPU, where XLA drops it before fusing.
"""

import numpy as np
from jax import lax

from jaxstrat._base.types import Array
from jaxstrat._jax.tracing import tracing


def once(values: Array) -> Array:
    """The same values, in a form that XLA computes once.

    It repeats a chain of cheap operations wherever the result is read, even once for each
    parameter. It never repeats a division, and this one is by 1.
    """
    if not tracing() or values.dtype != np.float64:
        return values
    return lax.div(values, lax.convert_element_type(lax.eq(values, values), values.dtype))
