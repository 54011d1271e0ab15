"""Keep a NumPy array's 32-bit and 64-bit forms apart inside JAX.

JAX converts each NumPy array that it meets to the precision in force, and reuses the result for as
long as any traced program holds it, at whatever precision is in force by then. An array that both
a fit and the user's own 32-bit code read would reach one of them in the other's precision.

A function can reach an array by any route, so the only place to mend this is the conversion itself.
That is done only while a call of jaxstrat's runs. This file can go when JAX's own memory of a
conversion holds the precision too, which tests/fitting/test_precision.py would show.
"""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.interpreters.xla import canonicalize_dtype_handlers


class _Converter:
    """JAX's conversion, remembered for each precision.

    It must be remembered, since JAX knows a constant that a program uses twice by its identity.
    """

    def __init__(self) -> None:
        self.own = canonicalize_dtype_handlers[np.ndarray]
        self.calls = 0  # that are running, in all threads
        self._converted_type = type(self.own(np.zeros(1)))
        self._known: dict[tuple[int, bool], tuple[weakref.ref, weakref.ref]] = {}

    def __call__(self, array: np.ndarray) -> Any:
        known, key = self._known, (id(array), jax.enable_x64.value)
        if (entry := known.get(key)) and (converted := entry[1]()) is not None:
            return converted

        def forget(_: weakref.ref) -> None:
            known.pop(key, None)

        converted = self._converted_type(np.asarray(array, jax.typeof(array).dtype))
        known[key] = weakref.ref(array, forget), weakref.ref(converted, forget)
        return converted


_converter, _lock = cache(_Converter), threading.Lock()


@contextmanager
def separate_precisions() -> Iterator[None]:
    """Stand in for JAX's conversion until the last call that needs it has ended."""
    with _lock:
        converter = _converter()
        converter.calls += 1
        canonicalize_dtype_handlers[np.ndarray] = converter
    try:
        yield
    finally:
        with _lock:
            converter.calls -= 1
            if not converter.calls:
                canonicalize_dtype_handlers[np.ndarray] = converter.own
