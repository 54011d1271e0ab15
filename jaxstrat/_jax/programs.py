"""`jit` that keeps a bounded number of compiled programs, and runs none that can't fit in memory.

Under `jit` itself, a function that is passed as an argument is part of the cache's key. Each new
one would leave its program, and the memory maps of its code, for as long as the process lives.
This can go when `jit` takes a limit on the size of its cache.
"""

import gc
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Generic, TypeVar
from weakref import WeakSet

import jax

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.callbacks import lower
from jaxstrat._jax.compiler_options import Options, understood
from jaxstrat._jax.meshes import on_any_mesh
from jaxstrat._jax.tracing import tracing

Result = TypeVar("Result")

KEPT = 32
# A large program's code takes thousands of memory maps, and Linux allows a process 65,530.
_MAPS, _MOST_MAPS = Path("/proc/self/maps"), 40_000
# A terminal is told of compiling that has taken this many seconds.
_PATIENCE = 2.0
_FEWER = "Use fewer rows, parameters, groups, strata or features of the weighting."


_caches: WeakSet[Any] = WeakSet()


def _make_room() -> None:
    """Past the limit on memory maps, the compiler would abort the process."""
    if _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > _MOST_MAPS:
        for cache in list(_caches):
            cache.cache_clear()
        gc.collect()


class _Program:
    """JAX drops what it has compiled for a function when that function is no more.

    It sees only leaves, since some of its caches would keep a structure, and the functions in it.
    """

    def __init__(
        self, f: Callable[..., Any], options: Options, static: dict[str, Hashable]
    ) -> None:
        # Equal structures may hold different functions, and only the latest is known to be current.
        self.structure: list[Any] = [None]
        structure = self.structure

        def of_leaves(*leaves: Array) -> Any:
            return on_any_mesh(partial(f, **static), *structure[0].unflatten(leaves))

        of_leaves.__name__ = f.__name__
        self.jitted = jax.jit(of_leaves, compiler_options=understood(options))
        self._fits_in_memory = False

    def compile(self, leaves: list[Array]) -> None:
        if self._fits_in_memory:
            return
        with announced():
            use = lower(self.jitted.trace(*leaves)).compile().memory_analysis()
        if use is not None:
            needed = use.temp_size_in_bytes + use.output_size_in_bytes
            check_memory(needed, device=jax.local_devices()[0])
        self._fits_in_memory = True


class Compiled(Generic[Result]):
    """A compiled function, whose positional arguments are traced and whose keywords are static.

    It keeps the programs of the `kept` kinds of call that were made last.
    """

    def __init__(self, f: Callable[..., Result], options: Options = (), kept: int = KEPT) -> None:
        @lru_cache(kept)
        def program(_structure: Any, _shapes: Hashable, /, **static: Hashable) -> _Program:
            _make_room()
            return _Program(f, options, static)

        _caches.add(program)

        self._program, self._f, self._tuned = program, f, {options: self}

    def tuned(self, options: Options) -> "Compiled[Result]":
        """The same function under other options. Only the outermost `jit` may have any."""
        if options not in self._tuned:
            self._tuned[options] = Compiled(self._f, options)
        return self._tuned[options]

    def __call__(self, *arrays: PyTree, **static: Hashable) -> Result:
        program, leaves = self._find(arrays, static)
        if not tracing():
            program.compile(leaves)  # the call that follows finds it in JAX's cache
        return program.jitted(*leaves)

    def trace(self, *arrays: PyTree, **static: Hashable) -> jax.stages.Traced:
        program, leaves = self._find(arrays, static)
        return program.jitted.trace(*leaves)

    def executable(self, *arrays: PyTree, **static: Hashable) -> Callable[..., Result]:
        """The program for arguments of these shapes, compiled now. It takes no keywords."""
        program, leaves = self._find(arrays, static)
        program.compile(leaves)
        compiled = program.jitted.lower(*leaves).compile()
        return lambda *arrays: compiled(*jax.tree.leaves(arrays))

    def lowered(self, *arrays: PyTree, **static: Hashable) -> Callable[[], object]:
        """Do Python's part of `executable` now. What is returned does XLA's, on any thread."""
        program, leaves = self._find(arrays, static)
        return jax.enable_x64(True)(lower(program.jitted.trace(*leaves)).compile)

    def _find(self, arrays: PyTree, static: dict[str, Hashable]) -> tuple[_Program, list[Array]]:
        leaves, structure = jax.tree.flatten(arrays)
        shapes = tuple([getattr(leaf, "shape", ()) for leaf in leaves])
        program = self._program(structure, shapes, **static)
        program.structure[0] = structure
        return program, leaves


def check_memory(needed: int, remedy: str = _FEWER, device: Any = None) -> None:
    """Refuse to allocate more bytes than the `device` has, or else the machine."""
    own = None if device is None else device.memory_stats()  # None for a CPU too
    limit = (own or {}).get("bytes_limit") or _machine_memory()
    if limit is not None and needed > limit:
        raise InputError(
            f"This call needs {needed / 2**30:,.1f} GB of memory, and there are only "
            f"{limit / 2**30:,.1f} GB. {remedy}"
        )


def _machine_memory() -> int | None:
    """None on Windows, which refuses too large an allocation by itself."""
    if not hasattr(os, "sysconf"):
        return None
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@contextmanager
def announced() -> Iterator[None]:
    """Say on a terminal why a call is taking long."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    message = "jaxstrat: compiling. Later calls with the same functions and shapes skip this.\n"
    timer = threading.Timer(_PATIENCE, sys.stderr.write, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
