"""Time a call, here or in a new process."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from experiments._report import ROOT


def timed(f: Callable[[], Any], calls: int = 1) -> tuple[float, Any]:
    start = time.perf_counter()
    for _ in range(calls):
        result = f()
    return (time.perf_counter() - start) / calls, result


def least(f: Callable[[], Any]) -> tuple[float, Any]:
    """Of three runs, so without the compiling."""
    return min((timed(f) for _ in range(3)), key=lambda run: run[0])


def readable(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def python(*arguments: str) -> str:
    """What a new Python prints. It gets no cache of compiled programs, and no other JAX setting."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    done = subprocess.run([sys.executable, *arguments], env=env, cwd=ROOT, capture_output=True)
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    return done.stdout.decode()


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Import the function's module in a new process, and call it there on plain values."""
    # A script's `__module__` is "__main__", but its spec has the name to import.
    module, name = function.__globals__["__spec__"].name, function.__name__
    code = f"import json; from {module} import {name}; print(json.dumps({name}(*{arguments!r})))"
    return json.loads(python("-c", code))
