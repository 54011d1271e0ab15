"""Call a kernel: as part of the program under tracing, and otherwise compiled, on NumPy's arrays.

An ordinary call pads its rows to one of a few lengths, so that one program serves every n, the
pool, other labels, the pilot and the fit.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.compiler_options import Options
from jaxstrat._jax.programs import KEPT, Compiled
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.blocks import LONG_BLOCK, SHORT_BLOCK, rows_last

# A kernel's program is a small fraction of a whole fit's.
_KEPT = 8 * KEPT
# Rows that make more numbers than this each come in blocks of the second length.
_WIDE, _TINY_BLOCK = 2**13, 32


def block_length(rows: int, width: int = 1) -> int:
    """The length that a kernel is given `rows` rows in, if it makes `width` numbers for each."""
    if tracing():
        return rows
    if width > _WIDE:
        return _TINY_BLOCK
    return LONG_BLOCK if rows > LONG_BLOCK // 2 else SHORT_BLOCK


def on_all(f: Callable[..., PyTree], *arguments: PyTree, options: Options = ()) -> PyTree:
    """`f(*arguments)`, for a function of a module, since its programs are found by its identity."""
    if tracing():
        return f(*arguments)
    return jax.tree.map(np.asarray, _compiled.tuned(options)(arguments, (), f=f))


def on_rows(
    f: Callable[..., PyTree], fixed: tuple[Any, ...], rows: tuple[Any, ...], length: int
) -> PyTree:
    """`f(*fixed, *rows)`, which gives something for each row. The row axis is last."""
    if tracing():
        return f(*fixed, *rows)
    size, parts = num_in_block(rows), []
    for start in range(0, size, length):
        parts.append(_compiled(fixed, _block(rows, start, length), f=f))
    if len(parts) == 1:
        return jax.tree.map(lambda a: np.asarray(a)[..., :size], parts[0])
    return jax.tree.map(lambda *a: np.concatenate(list(map(np.asarray, a)), -1)[..., :size], *parts)


def over_rows(
    f: Callable[..., PyTree], fixed: tuple[Any, ...], block: PyTree, mass: Array, length: int
) -> PyTree:
    """`f(*fixed, block, mass)`, which gives sums over the rows."""
    if tracing():
        return f(*fixed, block, mass)
    padded, total = np.concatenate([mass, np.zeros(-len(mass) % length)]), None
    for start in range(0, len(mass), length):
        part = jax.tree.map(
            np.asarray, _compiled(fixed, _block((block, padded), start, length), f=f)
        )
        total = part if total is None else jax.tree.map(np.add, total, part)
    return total


def num_in_block(block: PyTree) -> int:
    return jax.tree.leaves(block)[0].shape[-1]


def _block(rows: PyTree, start: int, length: int) -> PyTree:
    """With the row axis first, as the data lie in memory. The last row fills what is lacking."""

    def cut(array: np.ndarray) -> np.ndarray:
        part = array.transpose(-1, *range(array.ndim - 1))[start : start + length]
        return part if len(part) == length else part.take(np.arange(length), 0, mode="clip")

    return jax.tree.map(cut, rows)


def _kernel(fixed: tuple[Any, ...], rows: tuple[Any, ...], *, f: Callable[..., PyTree]) -> PyTree:
    return f(*fixed, *rows_last(rows))


_compiled = Compiled(_kernel, kept=_KEPT)
