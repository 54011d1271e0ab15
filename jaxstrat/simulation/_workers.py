"""Run chunks of work on several threads, with a progress bar."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from jaxstrat._base.console import progress_bar


def run_all(
    run: Callable[[int], int],
    starts: range,
    threads: int,
    total: int,
    worth_going_on: Callable[[int], bool],
) -> None:
    """Each thread takes the next chunk until none is left, or an error or Ctrl-C stops them all."""
    pending, stop, done = iter(starts), threading.Event(), [0] * threads

    def work(worker: int) -> None:
        while not stop.is_set() and (start := next(pending, None)) is not None:
            done[worker] += run(start)
            if not worth_going_on(sum(done)):
                stop.set()

    bar = progress_bar(total, " replicates")
    with ThreadPoolExecutor(threads) as pool:
        try:
            running = {pool.submit(work, worker) for worker in range(threads)}
            while running:
                finished, running = wait(running, timeout=0.2, return_when=FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                bar.update(sum(done) - bar.n)
        finally:
            stop.set()
            bar.close()
