"""A flag with its message. Each stands beside the test that raises it."""

from typing import NamedTuple

from jaxstrat._base.status import Flag, when
from jaxstrat._base.types import Array


class Caveat(NamedTuple):
    flag: Flag
    message: str  # `_results/notes.py` fills in what stands in braces

    def when(self, condition: Array) -> Array:
        return when(condition, self.flag)
