"""Checks on values, written once: they raise in an ordinary call and give a status under `jit`."""

import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._base.errors import InputError, argument_error
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.containers import is_sparse
from jaxstrat._numerics.arrays import is_sharded, is_traced, namespace, to_host

RowName = Callable[[int], str]


def plain_row(index: int) -> str:
    return f"row {index}"


class Check(NamedTuple):
    """Where a check fails, and the message for the first such place, given its index and name.

    With `labeled`, `bad` has one entry per labeled row, and rows of count 0 are excused. With
    `argument`, the message is what follows that name.
    """

    bad: Array
    message: Callable[[int, str], str]
    labeled: bool = True
    argument: str | None = None


def any_per_row(mask: Array) -> Array:
    return mask if mask.ndim == 1 else mask.any(axis=tuple(range(1, mask.ndim)))


def not_finite(name: str, row: str) -> str:
    return f"`{name}` has a missing (NaN) or infinite value in {row}. Fill it in or drop the row."


def nonfinite(tree: PyTree, name: str, *, labeled: bool = True) -> Iterator[Check]:
    for leaf in jax.tree.leaves(tree):
        if leaf.dtype.kind != "f":
            continue
        if is_sparse(leaf):
            leaf = leaf @ np.zeros(leaf.shape[1])  # NaN in a row that isn't finite
        xp = namespace(leaf)
        # A finite sum clears a large array in one pass, without a mask of its size.
        if xp is np and np.isfinite(np.einsum(leaf, range(leaf.ndim), [])):
            continue
        yield Check(any_per_row(~xp.isfinite(leaf)), lambda _, row: not_finite(name, row), labeled)


def outside(values: Array, bad: Array, name: str, expected: str, *, labeled: bool = True) -> Check:
    """The elements of `values` marked by `bad` aren't among those `expected`."""

    def message(index: int, row: str) -> str:
        host = to_host(values)
        first = np.ravel(host[index])[np.argmax(to_host(bad)[index])]
        found = np.unique(host)
        listed = ", ".join(f"{v:g}" for v in found[:8])
        extent = listed if len(found) <= 8 else f"{found[0]:g} to {found[-1]:g}"
        # All the digits that it takes to see why 1.0000001 isn't a fraction.
        shown = f"{first:g}" if float(f"{first:g}") not in (0, 1) else f"{first:.17g}"
        return f"holds {shown} in {row} (values found: {extent}). Expected {expected}."

    return Check(any_per_row(bad), message, labeled, name)


def bad_weights(weights: Array | None, name: str, active: Array | None) -> Iterator[Check]:
    """Per-row weights must be finite, not negative, and not all zero."""
    if weights is None:
        return
    yield from nonfinite(weights, name)
    yield outside(weights, weights < 0, name, "no negative values")
    positive = weights > 0 if active is None else (weights > 0) & active
    yield Check(
        ~positive.any(),
        lambda *_: f"`{name}` is zero in every row. Some must be positive.",
        labeled=False,
    )


def run_checks(
    checks: Iterable[Check], active: Array | None, *, throw: bool, row_name: RowName = plain_row
) -> Array:
    """Whether any check fails. With `throw`, the first failure is raised."""
    failed: Array = np.False_
    for bad, message, labeled, argument in checks:
        if labeled and active is not None:
            bad = bad & active
        if is_traced(bad):
            failed = failed | bad.any()
        elif bad.any():
            if throw:
                index = int(np.argmax(to_host(bad) if is_sharded(bad) else bad))
                text = message(index, (row_name if labeled else plain_row)(index))
                raise InputError(text) if argument is None else argument_error(argument, text)
            failed = np.True_
    return failed


def same_length(n: int, name: str, other: int | None, other_name: str) -> None:
    if other is not None and other != n:
        raise InputError(
            f"The lengths differ: `{name}` has {n} rows and `{other_name}` has {other}. "
            "They must describe the same rows, in the same order."
        )


def exactly_one(**given: Any) -> None:
    count = sum(value is not None for value in given.values())
    if count != 1:
        first, second = given
        raise InputError(
            f"Give exactly one of `{first}` and `{second}`, not {'both' if count else 'neither'}."
        )


def needs_pool(pool_weights: Any, pool: Any) -> None:
    if pool_weights is not None and pool is None:
        raise InputError("`pool_weights` has no meaning without `pool`. Add that, or drop it.")


def same_form(tree: PyTree, name: str, like: PyTree, like_name: str) -> None:
    forms = [jax.tree.map(lambda a: str(a.shape[1:]), t) for t in (tree, like)]
    if forms[0] != forms[1]:
        raise InputError(
            f"A row of `{name}` must have the form of a row of `{like_name}`, but has shape "
            f"{forms[0]} against {forms[1]}."
        )


def whole_number(value: Any, name: str, least: int = 1, most: int = 2**53) -> int:
    """An argument such as a count or a seed, as a Python integer. It can't be traced."""
    scalar = getattr(value, "shape", None) == () and namespace(value) is np
    number = value.item() if scalar else value
    real = isinstance(number, numbers.Real) and not isinstance(number, bool)
    if not (real and least <= number <= most and number == int(number)):
        large = real and number > most
        extent = f"from {least} to {most:,}" if large else f"of {least} or more"
        raise InputError(f"`{name}` must be a whole number {extent}, not {value!r}.")
    return int(number)
