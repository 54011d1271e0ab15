"""Tell a value that is merely extreme from a wild one. The arrays may be NumPy's or JAX's."""

from typing import NamedTuple

from jaxstrat._base.types import Array
from jaxstrat._numerics.arrays import namespace

# A value is wild if it lies further beyond the plausible range than this many times its width.
_REACH = 2.0


class Limits(NamedTuple):
    """Values are plausible from `low` to `high`, and believed from `least` to `most`."""

    low: Array
    high: Array
    least: Array
    most: Array

    @classmethod
    def around(
        cls, low: Array, high: Array, open_below: Array = 1, open_above: Array = 1
    ) -> "Limits":
        reach = _REACH * (high - low)
        return cls(low, high, low - reach * open_below, high + reach * open_above)

    def tame(self, values: Array) -> Array:
        """Wild values become the nearest plausible ones."""
        wild = (values < self.least) | (values > self.most)
        return namespace(self, values, wild).where(wild, values.clip(self.low, self.high), values)
