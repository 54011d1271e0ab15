"""Run NumPy's work on every core."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import numpy as np

from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.backend import arithmetic
from jaxstrat._numerics.control import in_turn

_LARGE_ARRAY = 4_000_000


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_threads(f: Callable[[Any], Any], inputs: Iterable[Any]) -> Iterator[Any]:
    """`map`, with only a few results held at a time."""

    def work(one: Any) -> Any:
        with arithmetic():
            return f(one)

    # glibc hands freed memory back to the system, only to fault it in again for the next input. It
    # keeps more once it has seen a large array go, and this one is never touched.
    np.empty(_LARGE_ARRAY)
    running: deque[Future[Any]] = deque()
    with one_blas_thread(), ThreadPoolExecutor(cores()) as pool:
        for one in inputs:
            running.append(pool.submit(work, one))
            if len(running) > 2 * cores():
                yield running.popleft().result()
        yield from (future.result() for future in running)


class _Limit:
    """Calls in several threads may overlap, so only the last to end lifts the limit."""

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController

        self.controller, self.calls, self.limiter = ThreadpoolController(), 0, None


_limit, _lock = cache(_Limit), threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """While our threads keep the cores busy, BLAS's own would only spin beside them."""
    with _lock:
        limit: Any = _limit()
        limit.limiter = (
            limit.limiter if limit.calls else limit.controller.limit(limits=1, user_api="blas")
        )
        limit.calls += 1
    try:
        yield
    finally:
        with _lock:
            limit.calls -= 1
            if not limit.calls:
                limit.limiter.restore_original_limits()


def side_by_side(f: Callable[[Any], Any], inputs: Any) -> Any:
    """`in_turn`, on every core in an ordinary call."""
    if tracing():
        return in_turn(f, inputs)
    return jax.tree.map(lambda *parts: np.array(parts), *on_threads(f, inputs))
