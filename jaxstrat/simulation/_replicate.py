"""`vmap` in chunks that fit a cache, on every core and device."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec, get_mesh

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import PyTree
from jaxstrat._input.containers import num_rows
from jaxstrat._jax.compiler_options import suited_to
from jaxstrat._jax.programs import Compiled, check_memory
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.arrays import to_host
from jaxstrat._numerics.threads import cores, one_blas_thread
from jaxstrat.models._model import as_pytree
from jaxstrat.simulation._chunks import Needs, is_unbatchable, needs_of
from jaxstrat.simulation._workers import run_all


def replicate(f: Callable[..., PyTree], *batched: PyTree) -> PyTree:
    """`jax.vmap(f)(*batched)`, in chunks of bounded memory, on all cores, devices and processes.

    `f` runs with 64-bit types, and the result holds NumPy arrays. A batch of random keys lets `f`
    draw its own data. Chunks and devices don't change the results beyond rounding. As under `jit`,
    `f` is compiled once, and a global that it reads is frozen then.

    After `jax.distributed.initialize`, every process makes the same call and gets all the results.
    """
    if not callable(f):
        raise InputError(f"`f` must be a function, not {type(f).__name__}.")
    with float64():
        if not tracing():
            return _in_chunks(as_pytree(f), *_read(batched))
        if any(map(is_unbatchable, jax.tree.leaves(batched))):
            return jax.lax.map(lambda arguments: f(*arguments), batched)
        return jax.vmap(f)(*batched)


def _in_chunks(f: Callable[..., PyTree], inputs: list[np.ndarray], form: "_Form") -> PyTree:
    with jax.set_mesh(None):
        traced = _one.trace(f, _shapes(inputs), form=form)
    size, needs, result = len(inputs[0]), needs_of(traced.jaxpr.jaxpr), traced.out_info
    shapes = jax.tree.leaves(result)
    if any(map(_is_key, shapes)):
        raise InputError("`f` returns a random key. Return jax.random.key_data(key) instead.")
    each = sum(a.size * a.dtype.itemsize for a in shapes)
    check_memory(size * each, f"Return less from each of the {size:,} replicates.")

    context, devices = _devices(needs)
    # Every process takes an equal part, so the last ones may run past the end.
    part, threads = -(-size // jax.process_count()), _threads(devices)
    lanes, turns = needs.sizes(-(-part // (threads * len(devices))))
    chunk, mesh = lanes * turns * len(devices), Mesh(np.array(devices), "replicates")
    with jax.set_mesh(context):
        many = _many.tuned(suited_to(needs.largest))
        program = many.executable(f, _shapes(inputs, chunk), form=form, lanes=lanes, mesh=mesh)

    results = jax.tree.map(lambda a: np.zeros((part, *a.shape), a.dtype), result)
    offset, outputs = part * jax.process_index(), jax.tree.leaves(results)

    def run(start: int) -> int:
        first, done = offset + start, min(chunk, part - start)
        # The last chunk repeats a replicate, so that one program serves for all.
        rows = np.minimum(np.arange(first, first + chunk), size - 1)
        picked = slice(first, first + chunk) if first + chunk <= size else rows
        with jax.enable_x64(True), jax.set_mesh(context):
            found = program(f, [array[picked] for array in inputs])
        for output, values in zip(outputs, jax.tree.leaves(found), strict=True):
            output[start : start + done] = np.asarray(values)[:done]
        return done

    with one_blas_thread() if needs.lapack and part > chunk else nullcontext():
        run_all(run, range(0, part, chunk), threads, part)
    return results if jax.process_count() == 1 else _gathered(results, size)


class _Form(NamedTuple):
    """How to rebuild the arguments from plain arrays: their pytree, and which are random keys."""

    structure: Any
    keys: tuple[Any, ...]


def _read(batched: tuple[PyTree, ...]) -> tuple[list[np.ndarray], _Form]:
    leaves, structure = jax.tree.flatten(batched, is_leaf=_is_list_of_numbers)
    inputs = [to_host(jax.random.key_data(v) if _is_key(v) else v) for v in leaves]
    if any(array.dtype.kind in "OUS" for array in inputs):
        raise InputError("The batched arguments must be numeric. Number text strata from 0.")
    if any(_is_key(v) and not v.ndim for v in leaves) or not num_rows(inputs, "batched"):
        raise InputError(
            "js.replicate needs arguments with a leading axis of replicates, such as "
            "jax.random.split(key, 1000)."
        )
    keys = tuple(jax.random.key_impl(v) if _is_key(v) else None for v in leaves)
    return inputs, _Form(structure, keys)


def _shapes(inputs: list[np.ndarray], *batch: int) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct((*batch, *a.shape[1:]), a.dtype) for a in inputs]


def _is_key(value: Any) -> bool:
    return hasattr(value, "sharding") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _is_list_of_numbers(node: Any) -> bool:
    return (
        type(node) is list and bool(node) and (np.isscalar(node[0]) or _is_list_of_numbers(node[0]))
    )


@Compiled
def _one(f: Callable[..., PyTree], arrays: list[jax.Array], *, form: _Form) -> PyTree:
    leaves = [
        array if impl is None else jax.random.wrap_key_data(array, impl=impl)
        for array, impl in zip(arrays, form.keys, strict=True)
    ]
    return f(*jax.tree.unflatten(form.structure, leaves))


@Compiled
def _many(
    f: Callable[..., PyTree], arrays: list[jax.Array], *, form: _Form, lanes: int, mesh: Mesh
) -> PyTree:
    def on_a_device(f: Callable[..., PyTree], arrays: list[jax.Array]) -> PyTree:
        batch = lanes if lanes > 1 else None
        return jax.lax.map(lambda arrays: _one(f, arrays, form=form), arrays, batch_size=batch)

    if mesh.size == 1:
        return on_a_device(f, arrays)
    # With check_vma, the gradient in a start that all devices share would be summed over them.
    split = PartitionSpec("replicates")
    sharded = jax.shard_map(
        on_a_device, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False
    )
    return sharded(f, arrays)


def _devices(needs: Needs) -> tuple[Mesh | None, list[Any]]:
    """The mesh to run under, and the devices to split the replicates over.

    A program that reads an array of the user's mesh can run only there, and is not split.
    """
    if not needs.mesh:
        return None, jax.local_devices()
    if get_mesh().empty or jax.process_count() > 1:
        raise InputError(
            "`f` reads an array that lies on a mesh of devices, but js.replicate lays out its own "
            "work. Convert that array with np.asarray."
        )
    return get_mesh(), jax.local_devices()[:1]


def _threads(devices: list[Any]) -> int:
    """XLA hardly spreads small problems over cores, so threads do. A second one feeds a GPU."""
    if devices[0].platform != "cpu":
        return 2
    return max(1, cores() // len(devices))


def _gathered(results: PyTree, size: int) -> PyTree:
    from jax.experimental.multihost_utils import process_allgather

    with jax.set_mesh(None):
        return jax.tree.map(lambda a: np.array(a[:size]), process_allgather(results, tiled=True))
