"""Rows are matched by position. Refuse pandas objects whose indexes show that to be a mistake."""

from collections.abc import Mapping
from typing import Any

import jax

from jaxstrat._base.errors import InputError

# Each argument's name, and the index of a pandas object in it.
Indexes = tuple[tuple[str, Any], ...]


def indexes_of(arguments: Mapping[str, Any]) -> Indexes:
    """A long list holds numbers, and is not searched."""

    def is_long(node: Any) -> bool:
        return isinstance(node, list | tuple) and len(node) > 100

    return tuple(
        (name, leaf.index)
        for name, value in arguments.items()
        for leaf in jax.tree.leaves(value, is_leaf=is_long)
        if hasattr(leaf, "iloc")
    )


def check_order(indexes: Indexes) -> None:
    """An argument is about the pool's rows if its name says so, and else about the labeled ones."""
    for at, (name, index) in enumerate(indexes):
        for other, earlier in indexes[:at]:
            if name.startswith("pool") == other.startswith("pool") and _is_shuffled(index, earlier):
                raise InputError(
                    f"`{other}` and `{name}` have the same pandas index in different orders, but "
                    "rows are matched by position. Reorder one by the other, as in "
                    "b.loc[a.index], or pass b.to_numpy() if the positions are right."
                )


def _is_shuffled(a: Any, b: Any) -> bool:
    if len(a) != len(b) or a.nlevels != b.nlevels or a.equals(b):
        return False
    return bool(a.isin(b).all() and b.isin(a).all())
