"""Sums over rows, a block at a time, so that memory doesn't grow with n × p.

Inside a block the row axis comes last, where vector instructions can run along it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxstrat._base.types import PyTree
from jaxstrat._jax.fusion import once
from jaxstrat._jax.programs import check_memory
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.threads import on_threads

# The lengths of a block in an ordinary call, for which kernels are compiled. A pass over fewer rows
# than the third is not worth a second kernel, nor a second thread.
SHORT_BLOCK, LONG_BLOCK, _MANY_ROWS = 512, 8192, 2**15
# NumPy's working arrays should hold about this many numbers, and must hold no more than the second.
_USUAL, _MOST = 2**18, 2**22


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
    With no `width` they are all one block.
    """

    def __init__(self, data: PyTree, width: int | None, shards: int = 1, least: int = 250) -> None:
        leaves = jax.tree.leaves(data)
        self.data, self._width, self._shards = data, width, shards
        self._length = len(leaves[0]) // shards
        width = width and max(width, *(leaf[:1].size for leaf in leaves))
        if width is None:
            self._block = self._length
        elif tracing():
            self._block = max(least, round_down(fast_memory() // width))
        else:
            self._block = _numpy_block(self._length, width, least)
        # All the rows, if they make a single block.
        self.whole = jax.tree.map(once, rows_last(data)) if self._length <= self._block else None

    @property
    def at_once(self) -> bool:
        return self._width is None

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
        return (self._in_a_program if tracing() else self._in_python)(f, columns)

    def _in_python(self, f: Callable[..., tuple[Any, Any]], columns: PyTree) -> tuple[Any, Any]:
        def visit(start: int) -> tuple[Any, Any]:
            rows = slice(start, start + self._block)
            data = jax.tree.map(lambda a: a[rows], self.data)
            return f(rows_last(data), *jax.tree.map(lambda a: a[..., rows], columns))

        def fill(start: int, whole: np.ndarray, part: np.ndarray) -> None:
            whole[..., start : start + self._block] = part

        total, first = visit(0)
        check_memory(self._length * sum(a[..., 0].nbytes for a in jax.tree.leaves(first)))
        rows = jax.tree.map(lambda a: np.empty((*a.shape[:-1], self._length), a.dtype), first)
        jax.tree.map(partial(fill, 0), rows, first)
        starts = range(self._block, self._length, self._block)
        others = on_threads(visit, starts) if self._length >= _MANY_ROWS else map(visit, starts)
        for start, (part, found) in zip(starts, others, strict=True):
            total = jax.tree.map(np.add, total, part)
            jax.tree.map(partial(fill, start), rows, found)
        return total, rows

    def _in_a_program(self, f: Callable[..., tuple[Any, Any]], columns: PyTree) -> tuple[Any, Any]:
        f = jax.jit(f)  # traced once, for its shapes and for the loop

        def visit(start: Any, size: int) -> tuple[Any, Any]:
            data = jax.tree.map(lambda a: self._cut(a, 0, start, size), self.data)
            rest = jax.tree.map(lambda a: self._cut(a, a.ndim - 1, start, size), columns)
            total, rows = f(rows_last(data), *rest)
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


def _numpy_block(rows: int, width: int, least: int) -> int:
    if rows >= _MANY_ROWS and LONG_BLOCK * width <= 2 * _USUAL:
        return LONG_BLOCK
    if SHORT_BLOCK * width > _MOST:
        return max(least, _MOST // width)
    # A few short blocks at once, so that Python's time counts for less.
    return SHORT_BLOCK * min(max(_USUAL // (SHORT_BLOCK * width), 1), 4)


def rows_last(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda a: a.transpose(*range(1, a.ndim), 0), tree)


def rows_first(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda a: a.transpose(a.ndim - 1, *range(a.ndim - 1)), tree)


def _merge_last(array: jax.Array) -> jax.Array:
    return array.reshape(*array.shape[:-2], -1)
