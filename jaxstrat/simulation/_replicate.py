"""`vmap` in chunks that fit a cache, on every core and device."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, subjaxprs

from jaxstrat._arrays import PyTree, float64, num_rows, to_host, tracing
from jaxstrat._blocks import fast_memory
from jaxstrat._errors import InputError
from jaxstrat._model import as_pytree

_TURNS = 4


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
        f, size = as_pytree(f), len(inputs[0])
        traced = _one.trace(f, [jax.ShapeDtypeStruct(a.shape[1:], a.dtype) for a in inputs], form)
    if any(map(_is_key, jax.tree.leaves(traced.out_info))):
        raise InputError("`f` returns a random key. Return jax.random.key_data(key) instead.")

    # Every process takes an equal part, so the last ones may run past the end.
    part = -(-size // jax.process_count())
    devices = _workers()
    lanes, chunk = _sizes(traced.jaxpr.jaxpr, -(-part // len(devices)))
    results = jax.tree.map(lambda a: np.zeros((part, *a.shape), a.dtype), traced.out_info)
    offset, outputs = part * jax.process_index(), jax.tree.leaves(results)

    def run(start: int, device: Any) -> int:
        first, done = offset + start, min(chunk, part - start)
        # The last chunk repeats a replicate, so that one program serves for all.
        rows = np.minimum(np.arange(first, first + chunk), size - 1)
        picked = slice(first, first + chunk) if first + chunk <= size else rows
        with jax.enable_x64(True), jax.default_device(device):
            found = _many(f, [a[picked] for a in inputs], form, lanes)
            for output, values in zip(outputs, jax.tree.leaves(found), strict=True):
                output[start : start + done] = np.asarray(values)[:done]
        return done

    _run_all(run, range(0, part, chunk), devices, part)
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


def _is_key(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return hasattr(value, "sharding") and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)  # type: ignore[arg-type]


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


@partial(jax.jit, static_argnames=("form", "lanes"))
def _many(f: Callable[..., PyTree], arrays: list[jax.Array], form: _Form, lanes: int) -> PyTree:
    return jax.lax.map(lambda arrays: _one(f, arrays, form), arrays, batch_size=lanes)


def _workers() -> list[Any]:
    """A device for each thread. XLA hardly spreads small problems over cores, so threads do."""
    devices = jax.local_devices()
    if devices[0].platform != "cpu":
        return list(devices)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return [devices[i % len(devices)] for i in range(max(cores or 1, len(devices)))]


def _sizes(program: Jaxpr, per_worker: int) -> tuple[int, int]:
    """How many replicates run side by side, and how many make one call of the compiled program.

    The first keeps the largest array in fast memory. The second spreads the cost of a call over
    several turns, yet stays short enough for Ctrl-C to be heard. Both are powers of 2.
    """

    def sizes(program: Jaxpr) -> Iterator[int]:
        for equation in program.eqns:
            yield from (math.prod(getattr(v.aval, "shape", ())) for v in equation.outvars)
        for inner in subjaxprs(program):
            yield from sizes(inner)

    fitting = max(1, 2 * fast_memory() // max(256, *sizes(program), 1))
    enough = 1 << (per_worker - 1).bit_length()
    lanes = min(1 << (fitting.bit_length() - 1), enough)
    return lanes, min(lanes * _TURNS if lanes >= _TURNS else lanes, enough)


def _run_all(run: Callable[[int, Any], int], starts: range, devices: list[Any], total: int) -> None:
    """Each thread takes the next chunk until none is left, or an error or Ctrl-C stops them all."""
    pending, stop, done = iter(starts), threading.Event(), [0] * len(devices)
    # The first chunk compiles the program, once, and its errors come straight to the caller.
    done[0] = run(next(pending), devices[0])

    def work(worker: int) -> None:
        while not stop.is_set() and (start := next(pending, None)) is not None:
            done[worker] += run(start, devices[worker])

    bar = _progress_bar(total)
    with ThreadPoolExecutor(len(devices)) as pool:
        try:
            running = {pool.submit(work, worker) for worker in range(len(devices))}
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
