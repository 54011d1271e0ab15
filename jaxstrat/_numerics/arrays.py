"""Arrays and pytrees that may be NumPy's, JAX's, traced or split over devices."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.tracing import tracing


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_sharded(value: Any) -> bool:
    """Whether a concrete array is split over several devices."""
    if type(value) is np.ndarray:  # the usual case, and far quicker to tell
        return False
    concrete = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
    return concrete and not value.is_fully_replicated


def stays_on_device(value: Any) -> bool:
    """Whether a concrete array is sharded or on an accelerator, so that work should go to it."""
    if not isinstance(value, jax.Array) or isinstance(value, jax.core.Tracer):
        return False
    return is_sharded(value) or next(iter(value.devices())).platform != "cpu"


def namespace(*values: Any) -> ModuleType:
    """`jax.numpy` for values that NumPy can't or shouldn't read, and otherwise `numpy`."""
    leaves = jax.tree.leaves(values)
    return jnp if any(isinstance(v, jax.core.Tracer) or is_sharded(v) for v in leaves) else np


def to_host(value: Any) -> Any:
    """A concrete array as NumPy's, gathered if need be from other processes.

    A traced one whose type says that it is sharded is gathered on every device.
    """
    if isinstance(value, jax.core.Tracer):
        sharding = jax.typeof(value).sharding
        whole = sharding.update(spec=jax.sharding.PartitionSpec())
        return jax.sharding.reshard(value, whole) if any(sharding.spec) else value
    if is_sharded(value) and not value.is_fully_addressable:
        from jax.experimental.multihost_utils import process_allgather

        return process_allgather(value, tiled=True)
    return np.asarray(value)


def returned(tree: PyTree) -> PyTree:
    """A result as the caller gets it: NumPy arrays, unless the call is traced."""
    if tracing():
        return tree
    return jax.tree.map(np.asarray if jax.process_count() == 1 else to_host, tree)


def flatten(tree: PyTree) -> Array:
    """The leaves end to end, in `ravel_pytree` order."""
    leaves = [leaf.ravel() for leaf in jax.tree.leaves(tree)]
    return leaves[0] if len(leaves) == 1 else namespace(leaves).concatenate(leaves)


def unflattener(like: PyTree) -> Callable[[Array], PyTree]:
    """The inverse of `flatten`, for trees shaped as `like`."""
    leaves, structure = jax.tree.flatten(like)
    shapes = [leaf.shape for leaf in leaves]
    ends = np.cumsum([0] + [leaf.size for leaf in leaves]).tolist()

    def unflatten(flat: Array) -> PyTree:
        parts = [flat[a:b].reshape(s) for a, b, s in zip(ends, ends[1:], shapes, strict=False)]
        return jax.tree.unflatten(structure, parts)

    return unflatten


def same_tree(first: PyTree, second: PyTree) -> bool:
    structure: object = jax.tree.structure(first)
    return structure == jax.tree.structure(second)
