"""Sums over rows, a block at a time, so that memory doesn't grow with n × p.

Inside a block the row axis comes last, where vector instructions can run along it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.types import PyTree
from jaxstrat._jax.fusion import once


def fast_memory() -> int:
    """How many numbers one working array should hold: a core's cache, or enough to fill a GPU."""
    return 2**16 if jax.default_backend() == "cpu" else 2**25


def round_down(n: int) -> int:
    """The largest of 1, 5, 25, 125, 250, 500, 1000, … up to n. Each divides the next.

    Rows that are a power of 2 apart in memory would compete for the same lines of the cache.
    """
    return (
        125 << ((n // 125).bit_length() - 1) if n >= 125 else 25 if n >= 25 else 5 if n >= 5 else 1
    )


class Rows:
    """Data with rows first, cut into blocks for work that makes `width` numbers a row.

    If the rows are split evenly over `shards` devices, each block takes its part from every one.
    """

    def __init__(self, data: PyTree, width: int, shards: int = 1, least: int = 250) -> None:
        leaves = jax.tree.leaves(data)
        self.data, self._width, self._shards = data, width, shards
        self._length = len(leaves[0]) // shards
        width = max(width, *(leaf[:1].size for leaf in leaves))
        self._block = max(least, round_down(fast_memory() // width))
        # All the rows, if they make a single block.
        self.whole = jax.tree.map(once, _rows_last(data)) if self._length <= self._block else None

    @property
    def like_a_block(self) -> PyTree:
        """The shapes and types of a block of one row."""
        return jax.tree.map(lambda a: jax.ShapeDtypeStruct((*a.shape[1:], 1), a.dtype), self.data)

    def narrowed(self, width: int) -> "Rows":
        """The same rows in other blocks, for work that makes `width` numbers a row."""
        return Rows(self.data, width, self._shards, least=5)

    def thinned(self, every: int) -> "Rows":
        shards = self._shards if self._length % every == 0 else 1
        return Rows(jax.tree.map(lambda a: a[::every], self.data), self._width, shards)

    def sum(self, f: Callable[..., PyTree], *columns: PyTree) -> PyTree:
        """Σ f(data, *columns) over the blocks. `columns` are arrays with rows last."""
        return self.scan(lambda *block: (f(*block), None), *columns)[0]

    def map(self, f: Callable[..., PyTree], *columns: PyTree) -> PyTree:
        """f(data, *columns), which returns arrays with rows last, for all the rows."""
        return self.scan(lambda *block: (None, f(*block)), *columns)[1]

    def scan(self, f: Callable[..., tuple[Any, Any]], *columns: PyTree) -> tuple[Any, Any]:
        """`sum` and `map` in one pass: f returns a pair."""
        if self.whole is not None:
            return f(self.whole, *columns)
        f = jax.jit(f)  # traced once, for its shapes and for the loop

        def visit(start: Any, size: int) -> tuple[Any, Any]:
            data = jax.tree.map(lambda a: self._cut(a, 0, start, size), self.data)
            rest = jax.tree.map(lambda a: self._cut(a, a.ndim - 1, start, size), columns)
            total, rows = f(_rows_last(data), *rest)
            return total, jax.tree.map(lambda a: a.reshape(*a.shape[:-1], self._shards, size), rows)

        def step(total: PyTree, start: jax.Array) -> tuple[Any, Any]:
            part, rows = visit(start, self._block)
            return jax.tree.map(jnp.add, total, part), rows

        blocks, remainder = divmod(self._length, self._block)
        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: visit(0, self._block)[0]))
        total, rows = lax.scan(step, zero, self._block * jnp.arange(blocks))
        rows = jax.tree.map(lambda a: _merge_last(jnp.moveaxis(a, 0, -2)), rows)
        if remainder:
            part, last = visit(self._length - remainder, remainder)
            total = jax.tree.map(jnp.add, total, part)
            rows = jax.tree.map(lambda *ends: jnp.concatenate(ends, axis=-1), rows, last)
        return total, jax.tree.map(_merge_last, rows)

    def _cut(self, array: jax.Array, axis: int, start: Any, size: int) -> jax.Array:
        before, after = array.shape[:axis], array.shape[axis + 1 :]
        split = array.reshape(*before, self._shards, self._length, *after)
        part = lax.dynamic_slice_in_dim(split, start, size, axis + 1, allow_negative_indices=False)
        return part.reshape(*before, self._shards * size, *after)


def _rows_last(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1), tree)


def _merge_last(array: jax.Array) -> jax.Array:
    return array.reshape(*array.shape[:-2], -1)
