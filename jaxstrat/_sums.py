"""Many sums over the row axis in one loop.

On a CPU each separate sum first writes its terms to memory, which costs more than adding them.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._arrays import PyTree

# Above this size a matrix product is faster than the loop.
_SMALL = 6


class Gram(NamedTuple):
    """The terms massᵢ vᵢvᵢᵀ, for the columns vᵢ of a (p, rows) array. They are never stored."""

    columns: jax.Array
    mass: jax.Array


def sum_rows(terms: PyTree) -> PyTree:
    """Sum every leaf over its last axis. A `Gram` sums to a p × p matrix."""
    leaves, structure = jax.tree.flatten(terms, is_leaf=lambda node: isinstance(node, Gram))
    by_shape: dict[tuple[int, ...], list[jax.Array]] = defaultdict(list)
    for leaf in leaves:
        if not isinstance(leaf, Gram):
            by_shape[leaf.shape].append(leaf)
        elif len(leaf.columns) <= _SMALL:
            weighted = leaf.columns * leaf.mass
            by_shape[weighted.shape].extend(weighted * row for row in leaf.columns)
    sums = {shape: iter(_together(tuple(arrays))) for shape, arrays in by_shape.items()}

    def total(leaf: Any) -> jax.Array:
        if not isinstance(leaf, Gram):
            return next(sums[leaf.shape])
        if len(leaf.columns) <= _SMALL:
            return jnp.stack([next(sums[leaf.columns.shape]) for _ in range(len(leaf.columns))])
        return jnp.einsum("ib,jb->ij", leaf.columns * leaf.mass, leaf.columns)

    return jax.tree.unflatten(structure, [total(leaf) for leaf in leaves])


def gram(columns: jax.Array, mass: jax.Array) -> jax.Array:
    """Σᵢ massᵢ vᵢvᵢᵀ."""
    return sum_rows(Gram(columns, mass))  # type: ignore[no-any-return]


@jax.custom_jvp
def _together(arrays: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
    def add(a: tuple[jax.Array, ...], b: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        return tuple(map(lax.add, a, b))

    return lax.reduce(arrays, (0.0,) * len(arrays), add, (arrays[0].ndim - 1,))  # type: ignore[no-any-return]


# A sum is linear. JAX's general rule for `reduce` would unroll a tree of pairwise sums.
@_together.defjvp
def _together_jvp(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
    return _together(*primals), tuple(tangent.sum(-1) for tangent in tangents[0])
