"""`vmap` in chunks that fit a cache, on every core and device.

The common case is compiled first: a lean program, which only marks the replicates that need rare
work. A few of those are redone by ordinary calls, and many by the whole program.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._base.errors import InputError, silently
from jaxstrat._base.types import PyTree
from jaxstrat._input.containers import num_rows
from jaxstrat._jax.programs import check_memory
from jaxstrat._jax.traces import Traced, same_numbers, trace
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.arrays import to_host
from jaxstrat._numerics.branches import lean
from jaxstrat.models._model import as_pytree
from jaxstrat.simulation._chunks import is_unbatchable, run_chunks

# This many ordinary calls take far less time than compiling the whole program, and the second
# about as long. In between, they are made if they are this rare.
_FEW, _MOST_REDONE, _RARE = 64, 256, 1 / 32
# How far the two routes may differ by rounding, relative to the largest entry of a result.
_ROUNDING = 1e-9
_DRAWN_ONCE = (
    "A function gives other numbers each time it is called, as when it draws from NumPy. They "
    "would be drawn once, and serve every replicate. Draw with jax.random and a replicate's key, "
    "or run a plain loop, as js.study does with jit=False. If all replicates should share the "
    "numbers, draw them outside the function."
)


def replicate(f: Callable[..., PyTree], *batched: PyTree) -> PyTree:
    """`jax.vmap(f)(*batched)`, in chunks of bounded memory, on all cores, devices and processes.

    `f` runs with 64-bit types, and the result holds NumPy arrays. A batch of random keys lets `f`
    draw its own data. Chunks and devices don't change the results beyond rounding. `f` is traced on
    every call, and compiled only if it does something new.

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


class _Form(NamedTuple):
    """How to rebuild the arguments from plain arrays: their pytree, and which are random keys."""

    structure: Any
    keys: tuple[Any, ...]

    def call(self, f: Callable[..., PyTree], arrays: list[jax.Array]) -> PyTree:
        leaves = [
            array if impl is None else jax.random.wrap_key_data(array, impl=impl)
            for array, impl in zip(arrays, self.keys, strict=True)
        ]
        result = f(*jax.tree.unflatten(self.structure, leaves))
        if any(map(_is_key, jax.tree.leaves(result))):
            raise InputError("`f` returns a random key. Return jax.random.key_data(key) instead.")
        return result


def _in_chunks(f: Callable[..., PyTree], inputs: list[np.ndarray], form: _Form) -> PyTree:
    def traced(apply: Callable[..., PyTree]) -> Traced:
        with jax.set_mesh(None):
            return trace(apply, f, [jax.ShapeDtypeStruct(a.shape[1:], a.dtype) for a in inputs])

    common, again = (traced(lambda f, a: lean(lambda: form.call(f, a))) for _ in range(2))
    if not same_numbers(common, again):
        raise InputError(_DRAWN_ONCE)
    *types, _ = (v.aval for v in common.body.jaxpr.outvars)
    size, each = len(inputs[0]), sum(a.size * a.dtype.itemsize for a in types)  # type: ignore[attr-defined]
    check_memory(size * each, f"Return less from each of the {size:,} replicates.")

    # Every process takes an equal part, so the last ones may run past the end.
    part = -(-size // jax.process_count())
    rows = np.minimum(part * jax.process_index() + np.arange(part), size - 1)
    outputs = [np.zeros((part, *a.shape), a.dtype) for a in types]  # type: ignore[attr-defined]
    lacking = np.ones(part, bool)  # until the lean program has run
    results, _ = common.body.result.unflatten([*outputs, lacking])

    def worth_going_on(done: int) -> bool:
        """Not if most replicates need care. The first few thousand settle that."""
        return done > _FEW**2 or done - (part - np.count_nonzero(lacking)) <= max(_FEW, done / 2)

    run_chunks(common, inputs, rows, np.arange(part), [*outputs, lacking], worth_going_on)
    left = np.flatnonzero(lacking)

    def ordinary(at: int) -> PyTree:
        return form.call(f, [jax.device_put(array[rows[at]]) for array in inputs])

    few = len(left) <= max(_FEW, min(_RARE * part, _MOST_REDONE))
    if len(left) and not (few and _redone(ordinary, lacking, results)):
        run_chunks(traced(form.call), inputs, rows, left, outputs)
    return results if jax.process_count() == 1 else _gathered(results, size)


def _redone(ordinary: Callable[[int], PyTree], lacking: np.ndarray, results: PyTree) -> bool:
    """Fill in the replicates that are `lacking` by ordinary calls, if `f` means the same in those.

    It may not: it could use what only a tracer has. So it must first give the same as
    the lean program on a replicate that needed no care.
    """
    outputs = jax.tree.leaves(results)
    structure: Any = jax.tree.structure(results)

    def leaves_of(at: int) -> list[np.ndarray]:
        with silently():
            leaves = structure.flatten_up_to(ordinary(at))
        pairs = zip(leaves, outputs, strict=True)
        return [np.asarray(leaf, output.dtype).reshape(output.shape[1:]) for leaf, output in pairs]

    control = int(lacking.argmin())
    try:
        if lacking[control] or not all(
            map(_agree, leaves_of(control), (a[control] for a in outputs))
        ):
            return False
        for at in np.flatnonzero(lacking).tolist():
            for output, values in zip(outputs, leaves_of(at), strict=True):
                output[at] = values
    except Exception:  # what is wrong under tracing too, the whole program will raise
        return False
    return True


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = first.astype(complex), second.astype(complex)
    scale = np.abs(second).max(initial=1.0, where=np.isfinite(second))
    return np.allclose(first, second, 0.0, _ROUNDING * scale, equal_nan=True)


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
    return hasattr(value, "sharding") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _is_list_of_numbers(node: Any) -> bool:
    return (
        type(node) is list and bool(node) and (np.isscalar(node[0]) or _is_list_of_numbers(node[0]))
    )


def _gathered(results: PyTree, size: int) -> PyTree:
    from jax.experimental.multihost_utils import process_allgather

    with jax.set_mesh(None):
        return jax.tree.map(lambda a: np.array(a[:size]), process_allgather(results, tiled=True))
