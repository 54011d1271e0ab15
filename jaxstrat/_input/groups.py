"""Number the groups of the labeled rows and of the pool, so that a shared group has one number."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._input.categories import Categories, categorize, numbering
from jaxstrat._input.checks import Check, nonfinite, same_length
from jaxstrat._input.containers import as_array, column_names, columns_like, one_per_row
from jaxstrat._numerics.arrays import is_traced


class Grouping(NamedTuple):
    """The labeled rows' groups lie below `size`, and the pool's below `pool_size`."""

    labeled: Array = None
    size: int = 0
    pool: Array = None
    pool_size: int = 0
    checks: tuple[Check, ...] = ()
    crossed: bool = False  # whether several columns made groups that split one column's own


def read_groups(groups: Any, pool_groups: Any, n: int, pool_rows: int | None) -> Grouping:
    if pool_groups is not None and groups is None:
        raise InputError(
            "`pool_groups` needs `groups` too: the same variable, for the labeled rows."
        )
    if groups is None:
        return Grouping()
    grouping = number_groups(groups, pool_groups)
    same_length(n, "y", len(grouping.labeled), "groups")
    if grouping.pool is not None and pool_rows is not None:
        same_length(pool_rows, "pool", len(grouping.pool), "pool_groups")
    return grouping


def number_groups(groups: Any, pool_groups: Any, name: str = "groups") -> Grouping:
    """For any pair of arguments `name` and `pool_name`."""
    return (_traced if is_traced((groups, pool_groups)) else _concrete)(groups, pool_groups, name)


def _concrete(groups: Any, pool_groups: Any, name: str) -> Grouping:
    def missing(categories: Categories, own: str) -> Check:
        thing = "group" if name == "groups" else "stratum"
        return Check(
            categories.missing,
            lambda _, row: f"`{own}` is missing (NaN) in {row}. Give every row a {thing}.",
            labeled=own == name,
        )

    codes, labels = labeled = categorize(groups, name)
    checks, other = (missing(labeled, name),), f"pool_{name}"
    if pool_groups is None:
        return Grouping(codes, len(labels), checks=checks, crossed=_crossed(labels))
    pool = categorize(columns_like(pool_groups, column_names(groups), other), other)
    if _is_text(labels) != _is_text(pool.labels) and labels and pool.labels:
        raise InputError(
            f"`{name}` holds {labels[0]!r} and `{other}` holds {pool.labels[0]!r}. They must "
            "be the same variable, coded in the same way, so that a shared value is seen as one."
        )
    index = numbering(labels + pool.labels) | numbering(labels)
    return Grouping(
        codes,
        len(labels),
        pool.recoded(index),
        len(labels) + len(pool.labels),
        (*checks, missing(pool, other)),
        _crossed(labels),
    )


def _crossed(labels: list[Any]) -> bool:
    rows = [label for label in labels if isinstance(label, tuple)]
    return any(len(set(column)) < len(rows) for column in zip(*rows, strict=False))


def _is_text(labels: list[Any]) -> bool:
    return any(isinstance(label, str) for label in labels)


def _traced(groups: Any, pool_groups: Any, name: str) -> Grouping:
    """A group's number is where it first comes in sorted order, so there can be one per row."""
    labeled = jnp.asarray(one_per_row(as_array(groups, name), name))
    in_order, n = jnp.sort(labeled), len(labeled)
    codes, checks = jnp.searchsorted(in_order, labeled), tuple(nonfinite(labeled, name))
    if pool_groups is None:
        return Grouping(codes, n, checks=checks)
    other = f"pool_{name}"
    pool = jnp.asarray(one_per_row(as_array(pool_groups, other), other))
    shared = jnp.minimum(jnp.searchsorted(in_order, pool), n - 1)
    own = n + jnp.searchsorted(jnp.sort(pool), pool)
    checks += tuple(nonfinite(pool, other, labeled=False))
    return Grouping(
        codes, n, jnp.where(in_order[shared] == pool, shared, own), n + len(pool), checks
    )
