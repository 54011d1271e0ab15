"""Run the program of one replicate on many, in chunks whose size suits what it needs."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, get_mesh

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import PyTree
from jaxstrat._jax.compiler_options import suited_to
from jaxstrat._jax.jaxprs import equations, uses
from jaxstrat._jax.programs import KEPT, Compiled
from jaxstrat._jax.traces import Body, Traced
from jaxstrat._numerics.blocks import fast_memory
from jaxstrat._numerics.threads import cores, one_blas_thread
from jaxstrat.simulation._workers import run_all

_TURNS = 16
_LAPACK = ("cholesky", "eigh", "lu", "svd", "triangular_solve")
# Under `vmap`, a batch of these keys draws all its numbers from the first one.
_UNBATCHABLE_KEYS = ("key<rbg>", "key<urbg>")


class Needs(NamedTuple):
    largest: int  # the size of the largest array
    unbatchable: bool
    lapack: bool
    mesh: bool  # it reads an array that lies on a mesh of devices

    def sizes(self, per_worker: int) -> tuple[int, int]:
        """How many replicates run side by side, and how many such turns make one call.

        The first keeps the largest array in fast memory. The second spreads the cost of a call,
        yet keeps it short enough for Ctrl-C to be heard. The first is a power of 2.
        """
        fitting = max(1, fast_memory() // max(256, self.largest))
        enough = 1 << (per_worker - 1).bit_length()
        if self.unbatchable:
            return 1, min(fitting, enough, _TURNS)
        lanes = min(1 << (fitting.bit_length() - 1), enough)
        return lanes, min(_TURNS, enough // lanes) if lanes >= 8 else 1


# Reading a fit's program takes as long as running it several hundred times.
@lru_cache(KEPT)
def _needs_of(body: Body) -> Needs:
    inputs = {v.aval for equation in equations(body.jaxpr) for v in equation.invars}
    outputs = {v.aval for equation in equations(body.jaxpr) for v in equation.outvars}
    return Needs(
        max((math.prod(getattr(a, "shape", ())) for a in outputs), default=1),
        any(map(is_unbatchable, outputs)),
        uses(body.jaxpr, *_LAPACK),
        any(hasattr(a, "sharding") and not a.sharding.mesh.empty for a in inputs),
    )


class Layout:
    """How replicates of f, with inputs of these `types`, are laid out over threads and devices."""

    def __init__(self, f: Traced, types: list[jax.ShapeDtypeStruct], replicates: int) -> None:
        self.needs = _needs_of(f.body)
        self.context, self._devices = _devices(self.needs)
        self.threads, devices = _threads(self._devices), len(self._devices)
        self._lanes, turns = self.needs.sizes(-(-replicates // (self.threads * devices)))
        self.chunk = self._lanes * turns * devices
        self._mesh = Mesh(np.array(self._devices), "replicates")
        self._types = [jax.ShapeDtypeStruct((self.chunk, *a.shape), a.dtype) for a in types]

    def placed(self, f: Traced) -> Traced:
        """Its constants are copied to the devices once, and not for each chunk."""
        if self.context is not None:
            return f
        mesh = self._mesh
        with jax.set_mesh(None):
            return jax.device_put(
                f, NamedSharding(mesh, PartitionSpec()) if mesh.size > 1 else self._devices[0]
            )

    def program(self, stage: Callable[..., Any], placed: Traced) -> Any:
        """`stage` is the method of `Compiled` that says how far to take it."""
        many = _many.tuned(suited_to(self.needs.largest))
        with jax.set_mesh(self.context):
            return stage(many, placed, self._types, lanes=self._lanes, mesh=self._mesh)


def run_chunks(
    f: Traced,
    layout: Layout,
    inputs: list[np.ndarray],
    rows: np.ndarray,
    places: np.ndarray,
    outputs: list[np.ndarray],
    tell: Callable[[int], None],
    worth_going_on: Callable[[int], bool] = lambda done: True,
) -> None:
    """At each of the `places`, put in the `outputs` what f gives for that one of the `rows`."""
    f, chunk = layout.placed(f), layout.chunk
    program = layout.program(Compiled.executable, f)

    def run(start: int) -> int:
        at = places[start : start + chunk]
        # The last chunk repeats a replicate, so that one program serves for all.
        picked: Any = rows[at].take(np.arange(chunk), mode="clip")
        if (np.diff(picked) == 1).all():
            picked = slice(picked[0], picked[-1] + 1)  # which copies nothing
        with jax.enable_x64(True), jax.set_mesh(layout.context):
            found = program(f, [array[picked] for array in inputs])
        for output, values in zip(outputs, jax.tree.leaves(found), strict=True):
            output[at] = np.asarray(values)[: len(at)]
        return len(at)

    with one_blas_thread() if layout.needs.lapack and len(places) > chunk else nullcontext():
        run_all(run, range(0, len(places), chunk), layout.threads, tell, worth_going_on)


@Compiled
def _many(f: Traced, arrays: list[jax.Array], *, lanes: int, mesh: Mesh) -> PyTree:
    def on_a_device(f: Traced, arrays: list[jax.Array]) -> PyTree:
        return jax.lax.map(f, arrays, batch_size=lanes if lanes > 1 else None)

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


def is_unbatchable(value: Any) -> bool:
    return str(getattr(value, "dtype", None)) in _UNBATCHABLE_KEYS
