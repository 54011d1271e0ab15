"""Mark a weighting's fields, and read, check and pad every weighting by those marks."""

from collections.abc import Callable, Iterator
from dataclasses import field, fields, is_dataclass, replace
from functools import wraps
from inspect import signature
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.checks import Check, bad_weights, nonfinite, same_length
from jaxstrat._input.containers import as_data, as_vector, num_rows
from jaxstrat._input.order import check_order, indexes_of
from jaxstrat._input.padding import Padding
from jaxstrat._jax.tracing import float64
from jaxstrat._numerics.arrays import is_traced
from jaxstrat.weighting._protocol import Weighting

AnyWeighting = TypeVar("AnyWeighting", bound=Weighting)
Arguments = ParamSpec("Arguments")


class _Mark(NamedTuple):
    labeled: bool
    name: str | None = None
    weights: bool = False
    only_for_groups: bool = False
    exact: bool = False
    sparse: bool = False


def per_label(*, weights: bool = False, name: str | None = None, **options: Any) -> Any:
    """A field with one row per labeled row: an array, or a pytree of arrays.

    With `weights`, it is one number a row, and none may be negative. Messages call it by `name`,
    or else by the field's own. The other options are those of `dataclasses.field`: with
    `default=None`, it may be left out.
    """
    return field(metadata={"rows": _Mark(True, name, weights)}, **options)


def per_pool_row(*, weights: bool = False, only_for_groups: bool = False, **options: Any) -> Any:
    """A field with one row per row of the pool.

    With `weights`, it holds the pool's sampling weights, which `weigh` finds in `pool_count`.
    With `only_for_groups`, it is None in `weigh` unless the pool has groups, weights or a design.
    That spares copying a large pool whose summary is in another field.
    """
    return field(metadata={"rows": _Mark(False, None, weights, only_for_groups)}, **options)


def model_rows(*, labeled: bool) -> Any:
    """An optional field that holds an x of the model, which may be a sparse matrix."""
    return field(default=None, metadata={"rows": _Mark(labeled, sparse=True)})


def exact_shares() -> Any:
    """An optional field that gives each row of the pool its exact share of the target."""
    return field(default=None, metadata={"rows": _Mark(False, weights=True, exact=True)})


def static(default: Any = None) -> Any:
    """A field that belongs to the pytree's structure, not to its leaves."""
    return field(default=default, metadata={"static": True})


def keeps_indexes(make: Callable[Arguments, Weighting]) -> Callable[Arguments, Weighting]:
    """A decorator that lets `fit` see the order of the pandas objects that `make` is given."""
    first = next(iter(signature(make).parameters))

    @wraps(make)
    def with_indexes(*given: Arguments.args, **options: Arguments.kwargs) -> Weighting:
        weighting, named = (
            make(*given, **options),
            dict(zip([first], given, strict=False)) | options,
        )
        indexes = indexes_of({k: v for k, v in named.items() if k not in ("marginal", "means")})
        check_order(indexes)
        object.__setattr__(weighting, "_indexes", indexes)  # it is no part of the pytree
        return weighting

    return with_indexes


def read_fields(weighting: AnyWeighting) -> AnyWeighting:
    """The weighting with 64-bit arrays in its marked fields, whose lengths must agree."""
    if not isinstance(weighting, Weighting):
        raise InputError(
            "`weighting` must come from js.post_stratify or the like, or be a "
            f"js.weighting.Weighting, not be a {type(weighting).__name__}. "
            "For an array of weights, use js.importance_weights(weights)."
        )
    if not is_dataclass(weighting) or jax.tree_util.all_leaves([weighting]):
        raise InputError(
            f"Put @jax.tree_util.register_dataclass and @dataclass(frozen=True) above "
            f"{type(weighting).__name__}, so that it can be an argument of a compiled program."
        )
    read, first = {}, dict[bool, tuple[int, str]]()
    with float64():
        for key, name, mark, value in _marked(weighting):
            rows = first[mark.labeled][0] if mark.labeled in first else None
            read[key] = (
                as_vector(value, name)
                if mark.weights
                else as_data(value, name, rows, keep_sparse=mark.sparse)
            )
            if not (length := num_rows(read[key], name)):
                raise InputError(f"`{name}` has no rows.")
            same_length(*first.setdefault(mark.labeled, (length, name)), length, name)
    return replace(weighting, **read)


def count_rows(weighting: Weighting, *, labeled: bool) -> tuple[int | None, str]:
    """The number of labeled rows or of the pool's, and the argument that shows it."""
    for _, name, mark, value in _marked(weighting):
        if mark.labeled == labeled:
            return num_rows(value, name), name
    return None, "weighting"


def without_weightless(weighting: Weighting, counts: Array | None) -> Array | None:
    """The counts, with 0 for each row that is given a weight of 0. Such a row is left out."""
    for _, _, mark, value in _marked(weighting):
        if mark.weights and mark.labeled and (is_traced(value) or not value.all()):
            # If every weight is 0, the check of the weights must still see some rows.
            counts = (1.0 if counts is None else counts) * ((value != 0) | ~value.any())
    return counts


def given_weights(weighting: Weighting, *, labeled: bool) -> Array | None:
    """The sampling weights of the labeled rows, or of the pool."""
    found = (v for _, _, mark, v in _marked(weighting) if mark.weights and mark.labeled == labeled)
    return next(found, None)


def pool_rows(weighting: Weighting) -> PyTree:
    """The first of the pool's fields."""
    return next(value for _, _, mark, value in _marked(weighting) if not mark.labeled)


def with_weights(weighting: AnyWeighting, labeled: Array, pool: Array | None) -> AnyWeighting:
    """The weighting with these sampling weights, wherever it takes some and has none."""
    marks = {one.name: one.metadata.get("rows") for one in fields(weighting)}  # type: ignore[arg-type]
    own = {key: mark for key, mark in marks.items() if mark and mark.weights and not mark.exact}
    own = {key: mark for key, mark in own.items() if getattr(weighting, key) is None}
    pool = None if count_rows(weighting, labeled=False)[0] is None else pool
    filled = {key: labeled if mark.labeled else pool for key, mark in own.items()}
    return replace(weighting, **filled)  # type: ignore[type-var]


def field_checks(weighting: Weighting, active: Array | None) -> Iterator[Check]:
    for _, name, mark, value in _marked(weighting):
        if mark.weights and mark.labeled:
            yield from bad_weights(value, name, active)
        elif mark.weights:
            yield from (check._replace(labeled=False) for check in bad_weights(value, name, None))
        else:
            yield from nonfinite(value, name, labeled=mark.labeled)


class Padded(NamedTuple):
    """A weighting as an argument of the compiled program."""

    weighting: Weighting
    pool_count: Array | None  # sums to `pool_size`, if there is one
    pool_size: Array | None


def pad_fields(
    weighting: Weighting, padding: Padding, of_pool: Padding, whole_pool: bool
) -> Padded:
    N, padded = count_rows(weighting, labeled=False)[0], dict[str, PyTree]()
    pool_count, size = None, None if N is None else np.float64(N)
    whole_pool |= given_weights(weighting, labeled=False) is not None
    for key, _, mark, value in _marked(weighting):
        if mark.labeled:
            padded[key] = padding(value)
        elif N is None or (mark.only_for_groups and not whole_pool):
            padded[key] = None
        elif mark.exact:
            padded[key], pool_count, size = None, of_pool.counts(value), None
        elif mark.weights:
            size, value = (value > 0).sum().astype(np.float64), value / value.max()
            padded[key] = pool_count = of_pool.counts(value * size / value.sum())
        else:
            padded[key] = of_pool(value)
            pool_count = of_pool.counts() if pool_count is None else pool_count
    return Padded(replace(weighting, **padded), pool_count, size)  # type: ignore[type-var]


def _marked(weighting: Any) -> Iterator[tuple[str, str, _Mark, PyTree]]:
    for one in fields(weighting):
        mark, value = one.metadata.get("rows"), getattr(weighting, one.name)
        if mark is not None and not (value is None and one.default is None):
            yield one.name, mark.name or one.name, mark, value
