"""Keep a NumPy array's 32-bit and 64-bit forms apart inside JAX.

JAX converts each NumPy array that it meets to the precision in force, and reuses the result for as
long as any traced program holds it, at whatever precision is in force by then. An array that both
a fit and the user's own 32-bit code read would reach one of them in the other's precision.

A function can reach an array by any route, so the only place to mend this is the conversion itself.
That is done at the first call that needs 64 bits, and only if JAX has the fault. This file can go
when tests/fitting/test_precision.py passes without it on the oldest JAX that is supported.
"""

import weakref
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.interpreters import xla


class _Converter:
    """JAX's conversion, remembered for each precision.

    It must be remembered, since JAX knows a constant that a program uses twice by its identity.
    """

    def __init__(self, converted_type: type) -> None:
        self._converted_type = converted_type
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


@cache
def separate_precisions() -> None:
    """Replace JAX's conversion, unless this release of JAX keeps the two apart by itself."""
    if (handlers := getattr(xla, "canonicalize_dtype_handlers", None)) is None:
        return
    convert, array = handlers[np.ndarray], np.zeros(1)
    with jax.enable_x64(False):
        narrow = convert(array)
    with jax.enable_x64(True):
        wide = convert(array)
    if wide is narrow:
        handlers[np.ndarray] = _Converter(type(narrow))
