"""Pad rows to a few fixed lengths, so that calls of similar size share one compiled program."""

from dataclasses import dataclass

import jax
import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.arrays import is_sharded, namespace
from jaxstrat._numerics.blocks import round_down


def bucket(n: int, width: int = 1, least: int = 500) -> int:
    """The length that n rows are padded to. The dearer the rows, the less padding is allowed."""
    size = least
    while size < n:
        size *= 4
    if size * width**2 <= 2**21:
        return size
    size = 2 * round_down(max(n - 1, 125)) if n > 125 else 125
    step = size if size * width**2 <= 2**24 else max(125, size // 16)
    return -(-n // step) * step


@dataclass(frozen=True)
class Padding:
    """Extends arrays of n rows to `size`, and overwrites the rows that aren't `active`.

    Both kinds of row become copies of the first active one, so that a model never sees a value
    that could make a NaN. Their count is 0.
    """

    n: int
    size: int
    active: Array | None = None

    @classmethod
    def of(cls, n: int, width: int, active: Array | None = None, like: PyTree = None) -> "Padding":
        fixed = tracing() or any(is_sharded(leaf) for leaf in jax.tree.leaves(like))
        return cls(n, n if fixed else bucket(n, width), active)

    def __call__(self, tree: PyTree) -> PyTree:
        unchanged = self.size == self.n and self.active is None
        return tree if unchanged else jax.tree.map(self._fill, tree)

    def counts(self, counts: Array | None = None) -> Array:
        if self.size == self.n and counts is not None:
            return counts
        padded = _aligned((self.size,), np.dtype(np.float64))
        padded[: self.n], padded[self.n :] = 1.0 if counts is None else counts, 0.0
        return padded

    def _fill(self, array: Array) -> Array:
        xp = namespace(array, self.active)
        if xp is not np:
            mask = xp.reshape(self.active, (-1,) + (1,) * (array.ndim - 1))
            first = xp.arange(self.n) == xp.argmax(self.active)
            donor = xp.where(first.reshape(mask.shape), array, 0).sum(axis=0)
            return xp.where(mask, array, donor)
        donor = array[0 if self.active is None else np.argmax(self.active)]
        filled = _aligned((self.size, *array.shape[1:]), array.dtype)
        filled[: self.n], filled[self.n :] = array, donor
        if self.active is not None:
            filled[: self.n][~self.active] = donor
        return filled


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that a CPU device can use in place, which spares a second copy of the data."""
    size = int(np.prod(shape)) * dtype.itemsize
    if size < 2**20:
        return np.empty(shape, dtype)
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
