"""Read strata of any type as integer codes into an array of shares or counts."""

import numbers
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxstrat._base.errors import InputError, argument_error
from jaxstrat._base.types import Array
from jaxstrat._input.categories import Categories, categorize, numbering, ordered
from jaxstrat._input.containers import (
    MISSING_CODE,
    as_array,
    as_codes,
    as_floats,
    column_labels,
    column_names,
    columns_like,
    is_missing,
    key_order,
    one_per_row,
    select,
)
from jaxstrat._jax.programs import check_memory
from jaxstrat._numerics.arrays import is_traced

# About what a fit holds for each stratum, with its name in the report.
_BYTES_PER_STRATUM = 200


class Coded(NamedTuple):
    """A code outside `totals` is an error, which `fit` reports unless that row's count is 0.

    `names` goes on past `totals` to name such codes. Without names, a code is the user's value.
    """

    codes: Array
    totals: Array
    names: tuple[str, ...] | None
    pool: Array | None = None


def against_marginal(strata: Any, marginal: Any, num_strata: int | None) -> Coded:
    keys, totals = read_shares(marginal, "marginal")
    if num_strata is not None and num_strata != len(totals):
        raise InputError(f"`num_strata` is {num_strata}, but `marginal` has {len(totals)} entries.")
    if keys is None:
        return Coded(_as_indices(strata, "strata"), totals, None)
    if is_traced(strata):
        return Coded(_match(strata, keys), totals, _names(keys))
    labeled = categorize(_in_key_order(strata, marginal), "strata")
    labels = keys + ordered(set(labeled.labels) - set(keys) - {None})
    if len(labels) > len(keys):
        _refuse_continuous(labeled, "strata")
    return Coded(labeled.recoded(numbering(labels) | {None: MISSING_CODE}), totals, _names(labels))


def against_pool(strata: Any, pool: Any, num_strata: int | None) -> Coded:
    if num_strata is not None and (is_traced(strata) or is_traced(pool)):
        return _numbered_pool(strata, pool, num_strata)
    if is_traced(pool):
        raise InputError(
            "A traced `pool` needs `num_strata`, since shapes must be known under jit."
        )
    unlabeled = categorize(columns_like(pool, column_names(strata), "pool"), "pool")
    if not len(unlabeled.codes):
        raise InputError("`pool` has no rows.")
    if None in unlabeled.labels:
        raise InputError(
            f"`pool` is missing (NaN) or infinite in row {unlabeled.missing.argmax()}. "
            "Give such rows a stratum of their own."
        )
    if is_traced(strata):
        # Strata that the pool lacks share one more, which is empty there.
        labels = ordered(set(unlabeled.labels))
        codes, spare = _match(strata, labels), ["(not in the pool)"]
    else:
        labeled = categorize(strata, "strata")
        _refuse_continuous(labeled, "strata")
        _refuse_continuous(unlabeled, "pool")
        _refuse_disjoint(labeled, unlabeled)
        labels = ordered(set(labeled.labels + unlabeled.labels) - {None})
        if num_strata is not None and all(isinstance(v, numbers.Real) for v in labels):
            return _numbered_pool(strata, pool, num_strata)
        codes, spare = labeled.recoded(numbering(labels) | {None: MISSING_CODE}), []
    pool_codes = unlabeled.recoded(numbering(labels))
    totals = np.bincount(pool_codes, minlength=len(labels) + len(spare)).astype(np.float64)
    return Coded(codes, totals, _names([*labels, *spare]), pool_codes)


def read_shares(shares: Any, name: str) -> tuple[list[Hashable] | None, Array]:
    """The keys in sorted order, if there are any, and the shares or counts in that order."""
    keys = None
    if hasattr(shares, "items") and not hasattr(shares, "columns"):
        pairs = [(_plain(key), value) for key, value in shares.items()]
        table = dict(pairs)
        if len(table) < len(pairs):
            twice = next(key for i, (key, _) in enumerate(pairs) if key in dict(pairs[:i]))
            raise InputError(f"`{name}` has the key {twice!r} twice. Add its shares together.")
        if any(map(is_missing, table)):
            raise InputError(f"`{name}` has a missing (NaN) key. Give that stratum a name.")
        keys = ordered(set(table))
        shares = [table[key] for key in keys]
    totals = as_floats(shares, name)
    if totals.ndim != 1 or not totals.size:
        raise InputError(f"`{name}` must have one share per stratum, but has shape {totals.shape}.")
    if is_traced(totals):
        return keys, totals
    bad = ~(np.isfinite(totals) & (totals >= 0))
    if bad.any():
        at = int(bad.argmax())
        raise InputError(
            f"`{name}` is {totals[at]:g} for stratum {at if keys is None else keys[at]!r}. "
            "Shares must be finite and not negative."
        )
    if not totals.any():
        raise InputError(f"`{name}` is zero for every stratum. Some share must be positive.")
    return keys, totals


def _in_key_order(strata: Any, marginal: Any) -> Any:
    """A data frame's columns, in the order that the keys of a `value_counts()` have them."""
    columns = column_labels(strata)
    ordered_columns = [columns[at] for at in key_order(marginal, columns)]
    return strata if ordered_columns == columns else select(strata, ordered_columns)


def _numbered_pool(strata: Any, pool: Any, size: int) -> Coded:
    check_memory(size * _BYTES_PER_STRATUM, "Leave out `num_strata`, or number the strata from 0.")
    pool = _as_indices(pool, "pool")
    bad = (pool < 0) | (pool >= size)
    totals: Array
    if is_traced(pool):
        pool = jnp.clip(pool, 0, size - 1)
        totals = jnp.where(bad.any(), jnp.nan, jnp.zeros(size).at[pool].add(1.0))
    elif bad.any():
        row = int(bad.argmax())
        value = "a missing value (NaN)" if pool[row] == MISSING_CODE else pool[row]
        raise InputError(f"`pool` holds {value} in row {row}, but `num_strata` is {size}.")
    else:
        totals = np.bincount(pool, minlength=size).astype(np.float64)
    return Coded(_as_indices(strata, "strata"), totals, None, pool)


def _as_indices(strata: Any, name: str) -> Array:
    """Strata that are positions in an array of shares."""
    try:
        values = one_per_row(as_array(strata, name), name)
    except InputError as error:
        if error._argument is None:
            raise
        raise argument_error(
            name,
            error._problem,
            "Shares given as an array, and traced strata, need strata numbered 0, 1, 2, …. For "
            "any others, give `marginal` as a mapping from stratum to share.",
        ) from None
    codes, fractions = as_codes(values)
    if not is_traced(values) and fractions.any():
        raise InputError(_continuous(name, values[fractions][0], len(np.unique(values))))
    return codes


def _match(strata: Any, keys: list[Hashable]) -> Array:
    """The position of each traced stratum among sorted numeric keys, or len(keys)."""
    if not all(isinstance(key, numbers.Real) for key in keys):
        raise InputError(f"Traced `strata` are numbers, so they can't match the key {keys[0]!r}.")
    values, table = one_per_row(as_array(strata, "strata"), "strata"), jnp.array(keys)
    at = jnp.minimum(jnp.searchsorted(table, values), len(keys) - 1).astype(jnp.int64)
    return jnp.where(
        table[at] == values, at, jnp.where(jnp.isfinite(values), len(keys), MISSING_CODE)
    )


def _refuse_continuous(strata: Categories, name: str) -> None:
    distinct, n = len(strata.labels), len(strata.codes)
    table = any(isinstance(label, tuple) for label in strata.labels)
    if distinct <= max(10, n * (0.9 if table else 0.25)):
        return
    for label in strata.labels:
        for value in label if isinstance(label, tuple) else (label,):
            if isinstance(value, float) and not value.is_integer():
                raise InputError(_continuous(name, value, distinct))


def _continuous(name: str, value: float, distinct: int) -> str:
    return (
        f"`{name}` looks continuous: it holds {value:g}, among {distinct} distinct values. "
        "Cut it into bins, or use js.cluster_stratify or js.calibrate."
    )


def _refuse_disjoint(labeled: Categories, pool: Categories) -> None:
    known = [label for label in labeled.labels if label is not None]
    if known and set(known).isdisjoint(pool.labels):
        raise InputError(
            f"No stratum of `strata` (such as {known[0]!r}) occurs in `pool` (which holds "
            f"{pool.labels[0]!r}). They must be the same variable, coded in the same way."
        )


def _plain(key: Any) -> Hashable:
    if isinstance(key, tuple):
        return _plain(key[0]) if len(key) == 1 else tuple(map(_plain, key))
    return key.item() if isinstance(key, np.generic) else key


def _names(labels: list[Hashable]) -> tuple[str, ...]:
    def name(label: Hashable) -> str:
        if isinstance(label, tuple):
            return f"({', '.join(map(name, label))})"
        return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)

    return tuple(map(name, labels))
