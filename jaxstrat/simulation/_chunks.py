"""What one replicate's program needs, and how many replicates to run at a time."""

import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from jax.extend.core import Jaxpr

from jaxstrat._jax.jaxprs import equations, uses
from jaxstrat._numerics.blocks import fast_memory

_TURNS = 16
_LAPACK = ("cholesky", "eigh", "lu", "svd", "triangular_solve")
# Under `vmap`, a batch of these keys draws all its numbers from the first one.
_UNBATCHABLE_KEYS = ("key<rbg>", "key<urbg>")


class Needs(NamedTuple):
    largest: int  # the size of the largest array
    unbatchable: bool
    lapack: bool
    mesh: bool  # it reads an array that lies on a mesh of devices

    def sizes(self, per_worker: int) -> tuple[int, int]:
        """How many replicates run side by side, and how many such turns make one call.

        The first keeps the largest array in fast memory. The second spreads the cost of a call,
        yet keeps it short enough for Ctrl-C to be heard. The first is a power of 2.
        """
        fitting = max(1, fast_memory() // max(256, self.largest))
        enough = 1 << (per_worker - 1).bit_length()
        if self.unbatchable:
            return 1, min(fitting, enough, _TURNS)
        lanes = min(1 << (fitting.bit_length() - 1), enough)
        return lanes, min(_TURNS, enough // lanes) if lanes >= 8 else 1


# Reading a fit's program takes as long as running it several hundred times.
_known: WeakKeyDictionary[Jaxpr, Needs] = WeakKeyDictionary()


def needs_of(program: Jaxpr) -> Needs:
    if program not in _known:
        inputs = {v.aval for equation in equations(program) for v in equation.invars}
        outputs = {v.aval for equation in equations(program) for v in equation.outvars}
        _known[program] = Needs(
            max((math.prod(getattr(a, "shape", ())) for a in outputs), default=1),
            any(map(is_unbatchable, outputs)),
            uses(program, *_LAPACK),
            any(hasattr(a, "sharding") and not a.sharding.mesh.empty for a in inputs),
        )
    return _known[program]


def is_unbatchable(value: Any) -> bool:
    return str(getattr(value, "dtype", None)) in _UNBATCHABLE_KEYS
