"""A short text that changes when a user's functions do, and is the same in every process.

It covers their code, and the floats and arrays that they read. Whole numbers, text and lists are
left out, since a counter or a log changes from run to run. A checkpoint tries the functions too.
"""

import hashlib
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

import jax
import numpy as np

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    f"{Path(__file__).parents[2]}/",
)


def digest(value: Any) -> str:
    found = hashlib.sha256()
    for part in _parts(value, {}):
        found.update(part if isinstance(part, bytes) else part.encode(errors="replace"))
    return found.hexdigest()


def _parts(value: Any, seen: dict[int, Any]) -> Iterator[str | bytes]:
    if isinstance(value, float):
        yield value.hex()
    elif isinstance(value, np.ndarray | jax.Array):
        if isinstance(value.dtype, np.dtype) and value.dtype.kind == "f":
            yield np.asarray(value).tobytes()
    elif id(value) not in seen:
        seen[id(value)] = value  # kept, so that nothing else takes its number
        if isinstance(value, FunctionType):
            ours = not value.__code__.co_filename.startswith(_LIBRARIES)
            yield from _code(value.__code__) if ours else [value.__qualname__]
        for inner in _held(value):
            yield from _parts(inner, seen)


def _held(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        if value.__code__.co_filename.startswith(_LIBRARIES):
            return [getattr(value, "__wrapped__", None)]
        cells = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                cells.append(cell.cell_contents)
        read = [value.__globals__.get(name) for name in _names(value.__code__)]
        return [*cells, *read, value.__defaults__, value.__kwdefaults__]
    if isinstance(value, partial):
        return [getattr(value.func, "fun", value.func), value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, tuple | dict):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, type) or not (is_dataclass(value) or callable(value)):
        return []
    if hasattr(value, "__wrapped__"):  # by jit
        return [value.__wrapped__]
    return [type(value).__call__, *getattr(value, "__dict__", {}).values()]


def _names(code: CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _code(code: CodeType) -> Iterator[str | bytes]:
    yield from (code.co_code, repr(code.co_names))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code(constant)
        else:  # a set's order differs between processes
            yield repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)
