"""Run chunks of work on several threads, with a progress bar."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from jaxstrat._base.console import progress_bar


class Progress:
    """One bar, over runs that follow each other."""

    def __init__(self, total: int) -> None:
        self._bar, self._before = progress_bar(total, " replicates"), 0

    def reach(self, done: int) -> None:
        """The run in hand has got this far."""
        self._bar.update(self._before + done - self._bar.n)

    def finish(self, done: int) -> None:
        self.reach(done)
        self._before += done

    def close(self) -> None:
        self._bar.close()


def run_all(
    run: Callable[[int], int],
    starts: range,
    threads: int,
    tell: Callable[[int], None],
    worth_going_on: Callable[[int], bool],
) -> None:
    """Each thread takes the next chunk until none is left, or an error or Ctrl-C stops them all."""
    pending, stop, done = iter(starts), threading.Event(), [0] * threads

    def work(worker: int) -> None:
        while not stop.is_set() and (start := next(pending, None)) is not None:
            done[worker] += run(start)
            if not worth_going_on(sum(done)):
                stop.set()

    with ThreadPoolExecutor(threads) as pool:
        try:
            running = {pool.submit(work, worker) for worker in range(threads)}
            while running:
                finished, running = wait(running, timeout=0.2, return_when=FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                tell(sum(done))
        finally:
            stop.set()
