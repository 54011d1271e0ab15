"""Data that numbers one of k things, such as a class or a player, and so can index."""

import numbers
from collections.abc import Iterator

import numpy as np

from jaxstrat._base.arrays import Array, is_traced, namespace
from jaxstrat._base.errors import InputError
from jaxstrat._input.checks import Check, any_per_row, outside, run_checks

# Integers have no NaN.
_MISSING = -(2**62)


def how_many(k: int, things: str) -> int:
    if not isinstance(k, numbers.Integral) or k < 2:
        raise InputError(f"`k` is the number of {things}: a whole number of 2 or more, not {k!r}.")
    return int(k)


def as_numbered(values: Array, name: str, k: int, things: str) -> Array:
    """`values` as integers. A fraction is refused, or under tracing counts as missing."""
    if values.dtype.kind == "i":
        return values
    xp = namespace(values)
    finite, whole = xp.isfinite(values), values == xp.round(values)
    if not is_traced(values):
        run_checks([outside(values, finite & ~whole, name, _range(k, things))], None, throw=True)
    return xp.where(finite & whole, values, _MISSING).astype(np.int64)


def out_of_range(values: Array, name: str, k: int, things: str) -> Iterator[Check]:
    yield Check(
        any_per_row(values == _MISSING),
        lambda _, row: (
            f"`{name}` is missing (NaN) or infinite in {row}. Fill it in or drop the row."
        ),
    )
    yield outside(values, (values < 0) | (values >= k), name, _range(k, things))


def _range(k: int, things: str) -> str:
    return f"{things} numbered from 0 to {k - 1}"
