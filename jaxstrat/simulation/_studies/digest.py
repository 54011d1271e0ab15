"""Short texts that change when a user's functions do, and are the same in every process.

They cover the user's own code and the values that it reads. A library's code counts by its name.
"""

import dis
import hashlib
import sys
import sysconfig
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    f"{Path(__file__).parents[2]}/",
)
_CODE = "function or Python version"


def digests(value: Any) -> dict[str, str]:
    """One for the code, and one for each variable, by what a message would call it."""
    found: defaultdict[str, Any] = defaultdict(hashlib.sha256)
    seen: dict[int, Any] = {}  # they are kept, so that nothing else takes their numbers

    def visit(name: str, value: Any) -> None:
        if isinstance(value, FunctionType) and _is_own(value.__code__.co_filename):
            if seen.setdefault(id(value), mark := (value,)) is mark:
                found[_CODE].update(repr(list(_code(value.__code__))).encode())
                for variable, held in _variables(value):
                    visit(f"value of `{variable}`", held)
            return
        content, held = _opened(value)
        found[name].update(content if isinstance(content, bytes) else ascii(content).encode())
        if held and id(value) not in open_now:
            open_now.add(id(value))
            for inner in held:
                visit(name, inner)
            open_now.remove(id(value))

    open_now: set[int] = set()
    visit("value that a function is bound to", value)
    return {name: each.hexdigest() for name, each in found.items()}


def _opened(value: Any) -> tuple[Any, list[Any]]:
    """What stands for the value itself, and what it holds."""
    kind = type(value).__name__
    if isinstance(value, jax.Array) and not isinstance(value.dtype, np.dtype):
        return kind, [jax.random.key_data(value)]
    if isinstance(value, np.ndarray | jax.Array) or hasattr(type(value), "to_numpy"):
        array = np.asarray(value)
        return (
            (kind, [array.tolist()]) if array.dtype.hasobject else (array.tobytes(), [array.shape])
        )
    if isinstance(value, tuple | list | dict):
        return len(value), list(value.items() if isinstance(value, dict) else value)
    if isinstance(value, set | frozenset):  # whose order differs between processes
        return sorted(map(repr, value)), []
    if isinstance(value, partial):
        return kind, [getattr(value.func, "fun", value.func), value.args, value.keywords]
    if isinstance(value, MethodType):
        return kind, [value.__func__, value.__self__]
    if isinstance(value, type):
        members = vars(value).items() if _is_own(value) else ()
        return value.__name__, [
            v for k, v in members if k[:2] != "__" or isinstance(v, FunctionType)
        ]
    if isinstance(value, ModuleType) or (callable(value) and hasattr(value, "__name__")):
        return value.__name__, [vars(value).get("__wrapped__")] if hasattr(
            value, "__dict__"
        ) else []
    if (
        is_dataclass(value)
        or isinstance(value, SimpleNamespace | Namespace)
        or _is_own(type(value))
    ):
        return kind, [type(value), getattr(value, "__dict__", None)]
    text = repr(value)
    return kind if " at 0x" in text and not isinstance(value, str) else text, []


def _is_own(source: str | type | ModuleType) -> bool:
    """Whether a file, a class or a module is the user's, and no library's."""
    if isinstance(source, str):
        return not source.startswith(_LIBRARIES)
    module = source if isinstance(source, ModuleType) else sys.modules.get(source.__module__)
    file = getattr(module, "__file__", None)
    return _is_own(file) if file else getattr(module, "__name__", None) == "__main__"


def _variables(f: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents
    yield "a default argument", (f.__defaults__, f.__kwdefaults__)
    steps = [step for code in _nested(f.__code__) for step in dis.get_instructions(code)]
    attributes = [step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")]
    for name in dict.fromkeys(step.argval for step in steps if step.opname == "LOAD_GLOBAL"):
        if isinstance(value := f.__globals__.get(name), ModuleType) and _is_own(value):
            yield from ((f"{name}.{a}", vars(value)[a]) for a in attributes if a in vars(value))
        yield name, value


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _code(code: CodeType) -> Iterator[Any]:
    for each in _nested(code):
        yield each.co_code, each.co_names
        for constant in each.co_consts:
            if not isinstance(constant, CodeType):
                yield sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
