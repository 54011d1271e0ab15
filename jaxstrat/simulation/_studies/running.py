"""Run a study's settings: compiled, with few programs, or in a plain loop."""

from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import jax
import numpy as np

from jaxstrat._base.errors import unwarned
from jaxstrat._jax.programs import announced
from jaxstrat.simulation._replicate import Batch
from jaxstrat.simulation._studies.checkpoint import Checkpoint, Record
from jaxstrat.simulation._studies.grid import float_names, identity
from jaxstrat.simulation._studies.outcome import TrialResult
from jaxstrat.simulation._studies.trial import Trial
from jaxstrat.simulation._workers import Progress

# This many programs may be compiling while another runs.
_AHEAD = 2
# With a checkpoint, compiled replicates run in rounds of at least this many.
_LEAST_ROUND = 64
# Settings, by their places in the grid.
Trials = dict[int, Trial]


def run_settings(
    trials: list[Trial], replicates: int, jit: bool, checkpoint: Checkpoint | None
) -> Generator[tuple[int, list[TrialResult]], None, None]:
    """As each setting is finished: its place, and each estimator's outcomes."""
    records = {at: Record(trial, replicates, checkpoint) for at, trial in enumerate(trials)}
    with closing(Progress(replicates * len(trials))) as progress:

        def fill(at: int, step: int, run: Callable[[np.ndarray], list[TrialResult]]) -> None:
            with closing(records[at]) as record:
                for gap in record.gaps():
                    for start in gap[::step]:
                        record.add(start, run(np.arange(start, min(start + step, gap.stop))))

        left = {at: sum(map(len, record.gaps())) for at, record in records.items()}
        progress.finish(replicates * len(trials) - sum(left.values()))
        pending = {at: trials[at] for at in records if left[at]}
        if jit:
            for batch, group in _compiled_ahead(_batches(pending, replicates)):
                batch.check_room(replicates * len(trials))
                step = -(-_LEAST_ROUND // batch.round) * batch.round if checkpoint else replicates
                for at, trial in group.items():
                    fill(at, step, partial(_compiled, batch, trial, progress))
                    yield at, records.pop(at).outcomes()
        else:
            for at, trial in pending.items():
                fill(at, 1, partial(_ordinary, trial, progress))
                yield at, records.pop(at).outcomes()
    yield from ((at, record.outcomes()) for at, record in records.items())


def _compiled(
    batch: Batch, trial: Trial, progress: Progress, indices: np.ndarray
) -> list[TrialResult]:
    return batch.run(trial, [indices], progress)


def _ordinary(trial: Trial, progress: Progress, indices: np.ndarray) -> list[TrialResult]:
    """Of one replicate. Its warnings are counted, as flags, and not shown."""
    with unwarned():
        outcomes = trial(indices.item())
    progress.finish(1)
    return jax.tree.map(lambda values: np.array([values]), outcomes)


def _batches(trials: Trials, replicates: int) -> Iterator[tuple[Batch, Trials]]:
    """Each program that is needed, and the settings that it serves."""
    if not trials:
        return
    floats = float_names([trial.setting for trial in trials.values()])

    for alike in _grouped(trials, floats):
        names, first = _traceable(list(alike.values()), floats, replicates)
        for group in _grouped(alike, names):
            group = {at: trial.with_traced(names) for at, trial in group.items()}
            yield first or _batch(next(iter(group.values())), replicates), group
            first = None


def _batch(trial: Trial, replicates: int) -> Batch:
    return Batch(trial, [np.broadcast_to(0, replicates)])


def _traceable(
    trials: list[Trial], floats: tuple[str, ...], replicates: int
) -> tuple[tuple[str, ...], Batch | None]:
    """The floats that the functions can take with no known values, and the first's trace."""
    kept: tuple[str, ...] = ()
    batch, tries = None, [floats] if floats and len(trials) > 1 else []
    while tries:
        names = kept + (added := tries.pop())
        # An error that has another cause comes again when none is traced.
        with suppress(Exception):
            traced = _batch(trials[0].with_traced(names), replicates)
            if all(trial.means_the_same_traced(names) for trial in trials):
                batch, kept = traced, names
        tries += [(name,) for name in added if kept != names and len(added) > 1]
    return kept, batch


def _grouped(trials: Trials, traced: tuple[str, ...]) -> list[Trials]:
    groups: dict[Hashable, Trials] = {}
    for at, trial in trials.items():
        fixed = {name: value for name, value in trial.setting.items() if name not in traced}
        leaves, form = jax.tree.flatten([truth for truth in trial.truths if not callable(truth)])
        key = identity(fixed), *map(type, fixed.values()), form, *map(np.shape, leaves)
        groups.setdefault(key, {})[at] = trial
    return list(groups.values())


def _compiled_ahead(batches: Iterator[tuple[Batch, Trials]]) -> Iterator[tuple[Batch, Trials]]:
    """XLA compiles on threads of its own, while the next is traced and the last one runs."""
    waiting: deque[tuple[Future[object], Batch, Trials]] = deque()
    with ThreadPoolExecutor(_AHEAD) as pool:
        while True:
            while len(waiting) <= _AHEAD and (following := next(batches, None)):
                waiting.append((pool.submit(following[0].lowered()), *following))
            if not waiting:
                return
            compiling, batch, group = waiting.popleft()
            with announced():
                compiling.result()
            yield batch, group
