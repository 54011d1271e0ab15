"""Number the groups of the labeled rows and of the pool, so that a shared group has one number."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat._input.categories import Categories, categorize, numbering, split_columns
from jaxstrat._input.checks import Check, nonfinite, same_length
from jaxstrat._input.containers import as_array, column_names, columns_like, one_per_row
from jaxstrat._numerics.arrays import is_traced, namespace


class Grouping(NamedTuple):
    """The labeled rows' groups lie below `size`, and the pool's below `pool_size`."""

    labeled: Array = None
    size: int = 0
    pool: Array = None
    pool_size: int = 0
    checks: tuple[Check, ...] = ()


def read_groups(groups: Any, pool_groups: Any, n: int, pool_rows: int | None) -> list[Grouping]:
    """One grouping for each column. A row of the pool that lacks the second stands alone in it."""
    if pool_groups is not None and groups is None:
        raise InputError(
            "`pool_groups` needs `groups` too: the same variable, for the labeled rows."
        )
    if groups is None:
        return [Grouping()]
    columns = split_columns(groups, "groups")
    if len(columns) > 2:
        raise InputError(
            f"`groups` has {len(columns)} columns, and clustering goes two ways at most. Leave "
            "out any column whose groups lie within another's."
        )
    in_pool = [None] * len(columns)
    if pool_groups is not None:
        pool_groups = columns_like(pool_groups, column_names(groups), "pool_groups")
        if len(in_pool := split_columns(pool_groups, "pool_groups")) != len(columns):
            raise InputError(
                f"`groups` has {len(columns)} columns, but `pool_groups` has {len(in_pool)}. If "
                "only labeled rows have the second, as with raters, give it NaN in the pool."
            )
    first, *second = map(number_groups, columns, in_pool)
    same_length(n, "y", len(first.labeled), "groups")
    if first.pool is not None and pool_rows is not None:
        same_length(pool_rows, "pool", len(first.pool), "pool_groups")
    return [first, *map(_with_lone_rows, second)]


def number_groups(groups: Any, pool_groups: Any, name: str = "groups") -> Grouping:
    """For any pair of arguments `name` and `pool_name`."""
    return (_traced if is_traced((groups, pool_groups)) else _concrete)(groups, pool_groups, name)


def cells(first: Grouping, second: Grouping) -> Grouping:
    """The groups of rows that agree on both. It has the checks of the `first`."""
    size = max(second.size, second.pool_size)
    pairs = (first.labeled, second.labeled), (first.pool, second.pool)
    labeled, pool = (None if a is None else a.astype(np.int64) * size + b for a, b in pairs)
    return number_groups(labeled, pool)._replace(checks=first.checks)


def count_by(codes: Array, count: Array, size: int) -> Array:
    xp = namespace(codes, count)
    return xp.bincount(codes, count, **{"minlength" if xp is np else "length": size})


def are_ratings(labels: Array, rows: Array) -> Array:
    """Whether groups with so many `labels` and `rows` in the pool are items, joined to ratings.

    A join repeats only the items that were rated, though a rater may have skipped a few.
    """
    several, single, rated = rows > 1, rows == 1, labels > 0
    filled = labels @ several / (rows @ several).clip(1)
    skipped_few = (filled > 0.8) & ((single & rated).sum() < 0.4 * single.sum())
    # Were the unlabeled groups like the others, so many would all have one row with this chance.
    by_chance = (((single & rated).sum() + 1) / (rated.sum() + 2)) ** (single & ~rated).sum()
    return ((filled == 1) | skipped_few) & (by_chance < 1e-3)


def _with_lone_rows(grouping: Grouping) -> Grouping:
    missing = [check.bad for check in grouping.checks if not check.labeled]
    if not missing:
        return grouping
    rows, size = len(grouping.pool), grouping.pool_size
    pool = namespace(grouping.pool).where(missing[0], size + np.arange(rows), grouping.pool)
    checks = tuple(check for check in grouping.checks if check.labeled)
    return grouping._replace(pool=pool, pool_size=size + rows, checks=checks)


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
        return Grouping(codes, len(labels), checks=checks)
    pool = categorize(columns_like(pool_groups, column_names(groups), other), other)
    if _is_text(labels) != _is_text(pool.labels) and labels and set(pool.labels) - {None}:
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
    )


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
