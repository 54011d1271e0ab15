"""Data that numbers one of k things, such as a class or a player, and so can index."""

from collections.abc import Iterator

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.checks import Check, any_per_row, outside, run_checks
from jaxstrat._input.containers import MISSING_CODE, as_codes, one_per_row
from jaxstrat._numerics.arrays import is_traced


def as_numbered(values: Array, name: str, k: int, things: str) -> Array:
    """`values` as integers. A fraction is refused, or under tracing counts as missing."""
    codes, fractions = as_codes(values)
    if not is_traced(values):
        run_checks([outside(values, fractions, name, _range(k, things))], None, throw=True)
    return codes


def read_classes(k: int, y: PyTree, name: str) -> Array:
    if not hasattr(y, "ndim"):
        raise InputError(f"`{name}` must be an array with one class per row, not {type(y)}.")
    return as_numbered(one_per_row(y, name), name, k, "classes")


def out_of_range(values: Array, name: str, k: int, things: str) -> Iterator[Check]:
    yield Check(
        any_per_row(values == MISSING_CODE),
        lambda _, row: (
            f"`{name}` is missing (NaN) or infinite in {row}. Fill it in or drop the row."
        ),
    )
    yield outside(values, (values < 0) | (values >= k), name, _range(k, things))


def _range(k: int, things: str) -> str:
    return f"{things} numbered from 0 to {k - 1}"
