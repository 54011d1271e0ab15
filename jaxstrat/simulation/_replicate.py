"""`vmap` in chunks that fit a cache, on every core and device.

The common case is compiled first: a lean program, which only marks the replicates that need rare
work. A few of those are redone by ordinary calls, and many by the whole program.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._base.errors import InputError, silently
from jaxstrat._base.types import PyTree
from jaxstrat._input.containers import num_rows
from jaxstrat._jax.programs import Compiled, check_memory
from jaxstrat._jax.traces import Traced, same_numbers, trace
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.arrays import to_host
from jaxstrat._numerics.branches import lean
from jaxstrat.models._model import as_pytree
from jaxstrat.simulation._chunks import Layout, is_unbatchable, run_chunks
from jaxstrat.simulation._workers import Progress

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
            f, (inputs, form) = as_pytree(f), _read(batched)
            batch = Batch(f, inputs, form)
            with closing(Progress(len(inputs[0]))) as progress:
                return batch.run(f, inputs, progress)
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


_ONE_ARRAY = _Form(jax.tree.structure((0,)), (None,))


class Batch:
    """f, traced for inputs like these. It runs any of them, with any values in f's own leaves."""

    def __init__(
        self, f: Callable[..., PyTree], inputs: list[np.ndarray], form: _Form = _ONE_ARRAY
    ) -> None:
        self._f, self._form, self._size = f, form, len(inputs[0])
        self._types = [jax.ShapeDtypeStruct(a.shape[1:], a.dtype) for a in inputs]
        self._lean, again = (
            self._traced(lambda f, a: lean(lambda: form.call(f, a))) for _ in range(2)
        )
        if not same_numbers(self._lean, again):
            raise InputError(_DRAWN_ONCE)
        self._results: list[Any] = [v.aval for v in self._lean.body.jaxpr.outvars[:-1]]
        self.check_room(self._size)
        self._layout = self._laid_out(self._lean)
        self._run = self._redone = 0

    @property
    def round(self) -> int:
        """So many replicates give every worker one chunk."""
        return self._layout.chunk * self._layout.threads * jax.process_count()

    def check_room(self, replicates: int) -> None:
        each = sum(a.size * a.dtype.itemsize for a in self._results)
        check_memory(replicates * each, f"Return less from each of the {replicates:,} replicates.")

    def lowered(self) -> Callable[[], object]:
        """What compiles the lean program, on any thread."""
        return self._layout.program(Compiled.lowered, self._layout.placed(self._lean))

    def run(self, f: Callable[..., PyTree], inputs: list[np.ndarray], progress: Progress) -> PyTree:
        # Every process takes an equal part, so the last ones may run past the end.
        size, own = len(inputs[0]), jax.tree.leaves(f)
        part = -(-size // jax.process_count())
        rows = np.minimum(part * jax.process_index() + np.arange(part), size - 1)
        outputs = [np.zeros((part, *a.shape), a.dtype) for a in self._results]
        lacking = np.ones(part, bool)  # until the lean program has run
        results, _ = self._lean.body.result.unflatten([*outputs, lacking])

        def worth_going_on(done: int) -> bool:
            """Not if most replicates need care. The first few thousand settle that."""
            finished = part - np.count_nonzero(lacking)
            return done > _FEW**2 or done - finished <= max(_FEW, done / 2)

        def tell(before: int, done: int) -> None:
            progress.reach((before + done) * size // part)

        def ordinary(at: int) -> PyTree:
            return self._form.call(f, [jax.device_put(array[rows[at]]) for array in inputs])

        common, every = (replace(self._lean, own=own), self._layout), np.arange(part)
        run_chunks(
            *common, inputs, rows, every, [*outputs, lacking], partial(tell, 0), worth_going_on
        )
        left = np.flatnonzero(lacking)
        self._run, self._redone = self._run + part, self._redone + len(left)
        few = self._redone <= max(_FEW, min(_RARE * self._run, _MOST_REDONE))
        if len(left) and not (few and _redone(ordinary, lacking, results)):
            whole, layout = self._whole
            told = partial(tell, part - len(left))
            run_chunks(replace(whole, own=own), layout, inputs, rows, left, outputs, told)
        progress.finish(size)
        return results if jax.process_count() == 1 else _gathered(results, size)

    @cached_property
    def _whole(self) -> tuple[Traced, Layout]:
        whole = self._traced(self._form.call)
        return whole, self._laid_out(whole)

    def _traced(self, apply: Callable[..., PyTree]) -> Traced:
        with jax.set_mesh(None):
            return trace(apply, self._f, self._types)

    def _laid_out(self, f: Traced) -> Layout:
        return Layout(f, self._types, -(-self._size // jax.process_count()))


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
