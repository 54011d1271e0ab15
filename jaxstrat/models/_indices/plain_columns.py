"""Columns that are only entries of the row, and constants. NumPy reads those where they lie.

A large fit would otherwise spend most of its time on copying x into a kernel and out again.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Var

from jaxstrat._base.types import Block
from jaxstrat._jax.jaxprs import rearranged, rearranges, run, shape_of
from jaxstrat.models._kernel.running import num_in_block

# With up to this many columns, NumPy's loops are quicker on a copy that runs along the rows.
_NARROW = 8


class PlainColumns:
    """`sources` holds a constant as itself, and entry j of the row's leaf k as k + (1 + j)i."""

    def __init__(self, sources: np.ndarray) -> None:
        follows = (sources.imag[:-1] > 0) & (np.diff(sources) == 1j)
        self._runs = np.split(sources, 1 + np.flatnonzero(~follows))

    def __call__(self, block: Block) -> np.ndarray:
        """Of shape (columns, rows)."""
        leaves, rows = jax.tree.leaves(block), num_in_block(block)

        def read(run: np.ndarray) -> np.ndarray:
            if not run[0].imag:
                return np.full((1, rows), run[0].real)
            entries, first = leaves[int(run[0].real)].reshape(-1, rows), int(run[0].imag) - 1
            return entries[first : first + len(run)]

        parts = list(map(read, self._runs))
        x = parts[0] if len(parts) == 1 else np.concatenate([part.T for part in parts], 1).T
        return np.asarray(x, np.float64, "C" if len(x) <= _NARROW else "K")


def plain_columns(
    layout: ClosedJaxpr, row: Sequence[Var], wanted: Sequence[Any]
) -> list[PlainColumns] | None:
    """For the `wanted` results of a program of a `row`. None if any of them takes arithmetic."""
    known = {
        v: k + 1j * np.arange(1, 1 + math.prod(shape_of(v))).reshape(shape_of(v))
        for k, v in enumerate(row)
    }
    try:
        return [PlainColumns(np.asarray(a, complex)) for a in run(layout, known, wanted, _moved)]
    except (KeyError, NotImplementedError):  # they read a constant of the call, or do arithmetic
        return None


def _moved(equation: JaxprEqn, values: list[Any]) -> Sequence[Any]:
    if (
        equation.primitive.name == "convert_element_type"
        and equation.params["new_dtype"] == np.float64
    ):
        return values
    if not rearranges(equation):
        raise NotImplementedError
    return rearranged(equation, [np.asarray(value, complex) for value in values])
