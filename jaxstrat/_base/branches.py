"""Work that few fits need, and that the others shouldn't pay for."""

from collections.abc import Callable

import jax
from jax import lax

from jaxstrat._base.arrays import Carry


def only_if(needed: jax.Array, update: Callable[[Carry], Carry], value: Carry) -> Carry:
    """`update(value)` if `needed`, and otherwise `value`. It has no reverse derivative.

    Under `vmap`, `lax.cond` runs both branches, but a loop that no lane enters costs nothing.
    """
    return lax.while_loop(
        lambda state: state[0], lambda state: (~state[0], update(state[1])), (needed, value)
    )[1]
