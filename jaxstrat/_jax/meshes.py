"""Trace a program that was written for one device inside `shard_map`, or under an explicit mesh.

There JAX records in an array's type how it is spread over the devices, and holds every loop and
every gradient to that. The program is kept clear of such types.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import (
    ManualAxisType,
    PartitionSpec,
    auto_axes,
    get_abstract_mesh,
    use_abstract_mesh,
)

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree

Result = TypeVar("Result")


def on_any_mesh(program: Callable[..., Result], *arrays: PyTree) -> Result:
    """`program(*arrays)`, with the layout along any explicit axes left to the compiler."""
    shardings = (jax.typeof(array).sharding for array in jax.tree.leaves(arrays))
    mesh = next((sharding.mesh for sharding in shardings if any(sharding.spec)), None)
    if mesh is None:
        return _per_device(program, *arrays)
    automatic = auto_axes(
        lambda *arrays: _per_device(program, *arrays),
        axes=mesh.explicit_axes,
        out_sharding=PartitionSpec(),
    )
    with use_abstract_mesh(mesh):
        return automatic(*arrays)


def check_not_varying(tree: PyTree) -> None:
    """Inside a program, only a value that a user's function closes over can vary by device."""
    if _varying(tree):
        raise InputError(
            "Inside shard_map, a function closes over an array that differs between the devices, "
            "whose gradients would be mixed. Pass that array as an argument of a "
            "jax.tree_util.Partial, or give shard_map check_vma=False."
        )


def _per_device(program: Callable[..., Result], *arrays: PyTree) -> Result:
    """Under `shard_map`, a gradient in a value that the devices share would be summed over them."""
    axes = _varying(arrays)
    result = program(*(jax.tree.map(lambda a: _entering(a, axes), arrays) if axes else arrays))
    check_not_varying(result)
    return jax.tree.map(partial(_retype.bind, was=(), now=axes), result) if axes else result


def _varying(tree: PyTree) -> tuple[Any, ...]:
    """The axes of the mesh along which some array differs between the devices."""
    return tuple(
        axis
        for axis in get_abstract_mesh().manual_axes
        if any(axis in jax.typeof(a).manual_axis_type.varying for a in jax.tree.leaves(tree))
    )


def _entering(array: Array, axes: tuple[Any, ...]) -> jax.Array:
    # A shared array is cast first, so that a gradient from outside does sum over the devices.
    missing = tuple(axis for axis in axes if axis not in _varying(array))
    return _retype.bind(lax.pcast(array, missing, to="varying"), was=axes, now=())


def _retyped(array: Any, *, was: tuple[Any, ...], now: tuple[Any, ...]) -> Any:
    return array.update(
        sharding=array.sharding.update(mesh=get_abstract_mesh()),
        manual_axis_type=ManualAxisType(varying=frozenset(now)),
    )


# The identity, which changes the axes along which a type varies. `pcast` can't take an axis away,
# and where it adds one, its transpose is a sum over the devices.
_retype = Primitive("retype")
_retype.def_abstract_eval(_retyped)
mlir.register_lowering(_retype, lambda _, array, was, now: [array])
ad.deflinear2(_retype, lambda cotangent, _, was, now: [_retype.bind(cotangent, was=now, now=was)])
batching.defvectorized(_retype)
