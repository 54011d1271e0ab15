"""`vmap` in chunks that fit a cache, on every core and device."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, subjaxprs
from jax.sharding import Mesh, PartitionSpec

from jaxstrat._base.arrays import PyTree, float64, to_host, tracing
from jaxstrat._base.blocks import fast_memory
from jaxstrat._base.errors import InputError
from jaxstrat._input.containers import num_rows
from jaxstrat.models._model import as_pytree

_TURNS = 16
_LAPACK = {"cholesky", "eigh", "lu", "svd", "triangular_solve"}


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
        if tracing():
            return jax.vmap(f)(*batched)
        inputs, form = _read(batched)
        f, size, devices = as_pytree(f), len(inputs[0]), jax.local_devices()
        traced = _one.trace(f, _shapes(inputs), form)
        if any(map(_is_key, jax.tree.leaves(traced.out_info))):
            raise InputError("`f` returns a random key. Return jax.random.key_data(key) instead.")
        # Every process takes an equal part, so the last ones may run past the end.
        part, threads = -(-size // jax.process_count()), _threads(devices)
        lanes, turns = _sizes(traced.jaxpr.jaxpr, -(-part // (threads * len(devices))))
        chunk, mesh = lanes * turns * len(devices), Mesh(np.array(devices), "replicates")
        program = _many.lower(f, _shapes(inputs, chunk), form, lanes, mesh).compile()

    results = jax.tree.map(lambda a: np.zeros((part, *a.shape), a.dtype), traced.out_info)
    offset, outputs = part * jax.process_index(), jax.tree.leaves(results)

    def run(start: int) -> int:
        first, done = offset + start, min(chunk, part - start)
        # The last chunk repeats a replicate, so that one program serves for all.
        rows = np.minimum(np.arange(first, first + chunk), size - 1)
        picked = slice(first, first + chunk) if first + chunk <= size else rows
        with jax.enable_x64(True):
            found = program(f, [array[picked] for array in inputs])
        for output, values in zip(outputs, jax.tree.leaves(found), strict=True):
            output[start : start + done] = np.asarray(values)[:done]
        return done

    with _linear_algebra_threads(traced.jaxpr.jaxpr, busy=part > chunk):
        _run_all(run, range(0, part, chunk), threads, part)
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


@partial(jax.jit, static_argnames="form")
def _one(f: Callable[..., PyTree], arrays: list[jax.Array], form: _Form) -> PyTree:
    leaves = [
        array if impl is None else jax.random.wrap_key_data(array, impl=impl)
        for array, impl in zip(arrays, form.keys, strict=True)
    ]
    return f(*jax.tree.unflatten(form.structure, leaves))


@partial(jax.jit, static_argnames=("form", "lanes", "mesh"))
def _many(
    f: Callable[..., PyTree], arrays: list[jax.Array], form: _Form, lanes: int, mesh: Mesh
) -> PyTree:
    def on_a_device(f: Callable[..., PyTree], arrays: list[jax.Array]) -> PyTree:
        return jax.lax.map(lambda arrays: _one(f, arrays, form), arrays, batch_size=lanes)

    if mesh.size == 1:
        return on_a_device(f, arrays)
    # With check_vma, the gradient in a start that all devices share would be summed over them.
    split = PartitionSpec("replicates")
    sharded = jax.shard_map(
        on_a_device, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False
    )
    return sharded(f, arrays)


def _threads(devices: list[Any]) -> int:
    """XLA hardly spreads small problems over cores, so threads do. A second one feeds a GPU."""
    if devices[0].platform != "cpu":
        return 2
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // len(devices))


def _linear_algebra_threads(program: Jaxpr, busy: bool) -> AbstractContextManager[Any]:
    """If the chunks keep the cores `busy`, LAPACK's own threads would only spin beside them."""
    if not busy or _LAPACK.isdisjoint(equation.primitive.name for equation in _equations(program)):
        return nullcontext()
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def _equations(program: Jaxpr) -> Iterator[JaxprEqn]:
    yield from program.eqns
    for inner in subjaxprs(program):
        yield from _equations(inner)


def _sizes(program: Jaxpr, per_worker: int) -> tuple[int, int]:
    """How many replicates run side by side, and how many such turns make one call of the program.

    The first keeps the largest array in fast memory. The second spreads the cost of a call,
    yet keeps it short enough for Ctrl-C to be heard. Both are powers of 2.
    """
    outputs = (v.aval for equation in _equations(program) for v in equation.outvars)
    largest = max((math.prod(getattr(a, "shape", ())) for a in outputs), default=1)
    fitting = max(1, fast_memory() // max(256, largest))
    enough = 1 << (per_worker - 1).bit_length()
    lanes = min(1 << (fitting.bit_length() - 1), enough)
    return lanes, min(_TURNS, enough // lanes) if lanes >= 8 else 1


def _run_all(run: Callable[[int], int], starts: range, threads: int, total: int) -> None:
    """Each thread takes the next chunk until none is left, or an error or Ctrl-C stops them all."""
    pending, stop, done = iter(starts), threading.Event(), [0] * threads

    def work(worker: int) -> None:
        while not stop.is_set() and (start := next(pending, None)) is not None:
            done[worker] += run(start)

    bar = _progress_bar(total)
    with ThreadPoolExecutor(threads) as pool:
        try:
            running = {pool.submit(work, worker) for worker in range(threads)}
            while running:
                finished, running = wait(running, timeout=0.2, return_when=FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                if bar is not None:
                    bar.update(sum(done) - bar.n)
        finally:
            stop.set()
            if bar is not None:
                bar.close()


def _progress_bar(total: int) -> Any:
    if sys.stderr is None or not sys.stderr.isatty() or jax.process_index():
        return None
    from tqdm import tqdm

    return tqdm(total=total, unit=" replicates", delay=1, leave=False)


def _gathered(results: PyTree, size: int) -> PyTree:
    from jax.experimental.multihost_utils import process_allgather

    with jax.enable_x64(True):
        return jax.tree.map(lambda a: np.array(a[:size]), process_allgather(results, tiled=True))
