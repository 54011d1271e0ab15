"""Keep a study's finished replicates in a folder, so that it resumes or grows.

Each file is an .npz of plain arrays for one run of replicates, and says in JSON what study and
setting it belongs to. It appears whole or not at all, and is never changed.
"""

import io
import json
import os
import time
import uuid
from bisect import insort
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._base.errors import InputError, silently, unwarned
from jaxstrat._numerics.arrays import flatten
from jaxstrat.simulation._studies.digest import digests
from jaxstrat.simulation._studies.grid import Setting, is_number, title
from jaxstrat.simulation._studies.outcome import ARRAYS, TrialResult, joined
from jaxstrat.simulation._studies.trial import Trial, agree, tried

_FORMAT = 2
# Seconds between files: a fiftieth of the time so far, within these bounds.
_SOONEST, _LATEST = 1.0, 60.0


class Part(NamedTuple):
    start: int
    outcomes: list[TrialResult]  # of each estimator

    @property
    def stop(self) -> int:
        return self.start + len(self.outcomes[0].truth)


class Checkpoint:
    """The folder of these `trials`. One that holds another study is refused."""

    def __init__(self, folder: Any, trials: list[Trial], jit: bool) -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
            raise InputError(f"`checkpoint` must be the path of a folder, not {folder!r}.")
        self._folder, first = Path(folder).expanduser(), trials[0]
        self._probes: dict[str, np.ndarray] = {}
        self._hushed = silently if jit else unwarned  # so that a fit fails as it does in the run
        functions = first.draw, first.estimators, first.measures, [*filter(callable, first.truths)]
        before = digests(functions)
        self._probe(first)
        after = digests(functions)
        # What a call changes is a log, a counter or a cache, and no part of the study.
        self._functions = {k: v if after.get(k) == v else None for k, v in before.items()}
        self._study = {
            "format": _FORMAT,
            "key": [str(first.key_kind), first.key_data.tolist()],
            "level": first.level,
            "set of estimators": list(first.names),
            "set of measures": list(first.measure_names),
        }
        by_name = {_spelled(trial.setting): trial for trial in trials}
        if len(by_name) < len(trials):
            raise InputError(
                "A checkpoint can't tell two of the settings apart. Put names in the grid, and "
                "look up what they stand for in the functions."
            )
        self.parts: dict[str, list[Part]] = {}
        self._began = self._written = time.monotonic()
        for about, probe, part in filter(None, map(_read, _shared(self._files()))):
            if changed := self._changes(about):
                raise self._refusal(f"another {changed[0]}")
            if (trial := by_name.get(about["setting"])) is None:
                raise self._refusal(f"a setting that this one lacks, {about['title'] or 'no grid'}")
            if not agree(probe, self._probe(trial)):
                where = f" with {about['title']}" * bool(about["title"])
                raise self._refusal(
                    f"other results for replicate 0{where}, so the truth or a function has "
                    "changed, or one takes random numbers from elsewhere than its key"
                )
            self.parts.setdefault(about["setting"], []).append(part)

    def _changes(self, about: dict[str, Any]) -> list[str]:
        then, now = about.get("functions", {}), self._functions
        pairs = {what: (then.get(what, ""), now.get(what, "")) for what in now | then}
        changed = [what for what, value in self._study.items() if about.get(what) != value]
        return changed + [what for what, (a, b) in pairs.items() if a != b and None not in (a, b)]

    def is_due(self) -> bool:
        now = time.monotonic()
        return now - self._written >= np.clip((now - self._began) / 50, _SOONEST, _LATEST)

    def write(self, trial: Trial, part: Part) -> None:
        self._written = time.monotonic()
        if jax.process_index():
            return
        about = self._study | {
            "functions": self._functions,
            "setting": _spelled(trial.setting),
            "title": title(trial.setting),
            "start": part.start,
            "estimators": [[e.names, list(e.measured), e.by_name] for e in part.outcomes],
        }
        arrays: dict[str, Any] = {"about": json.dumps(about), "probe": self._probe(trial)}
        for i, each in enumerate(part.outcomes):
            named = {name: getattr(each, name) for name in ARRAYS}
            named |= {f"measure{j}": values for j, values in enumerate(each.measured.values())}
            arrays |= {f"{i}.{name}": a for name, a in named.items() if a is not None}
        path = self._folder / f"replicates-{part.start}-{part.stop}-{uuid.uuid4().hex}.npz"
        with path.with_suffix(".unfinished").open("wb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)

    def _files(self) -> list[bytes]:
        if jax.process_index():
            return []
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=self._folder).close()  # better to fail now than after the work
            return [path.read_bytes() for path in sorted(self._folder.glob("replicates-*.npz"))]
        except OSError as error:
            raise InputError(f"`checkpoint` must be a folder to write in: {error}.") from None

    def _probe(self, trial: Trial) -> np.ndarray:
        """Replicate 0 by an ordinary call. It shows changes that the functions' code doesn't."""
        name = _spelled(trial.setting)
        if name not in self._probes:
            fixed = [truth for truth in trial.truths if not callable(truth)]
            unmeasured = replace(trial, measures=[], measure_names=())  # a measure may be a time
            found = tried(lambda: unmeasured(0), self._hushed)
            self._probes[name] = np.hstack([*map(flatten, fixed), found])
        return self._probes[name]

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"The checkpoint in {self._folder} is of a study with {reason}. It can be extended "
            "only by more replicates or settings. Undo the change, or name another folder."
        )


class Record:
    """The replicates of one setting that are finished, here or in an earlier run."""

    def __init__(self, trial: Trial, replicates: int, checkpoint: Checkpoint | None) -> None:
        self._trial, self._replicates, self._checkpoint = trial, replicates, checkpoint
        self._kept = checkpoint.parts.pop(_spelled(trial.setting), []) if checkpoint else []
        self._kept.sort(key=itemgetter(0))
        self._new: list[Part] = []

    def gaps(self) -> list[range]:
        found, reached = [], 0
        for part in self._kept:
            found.append(range(reached, min(part.start, self._replicates)))
            reached = max(reached, part.stop)
        return list(filter(None, [*found, range(reached, self._replicates)]))

    def add(self, start: int, outcomes: list[TrialResult]) -> None:
        if self._new and self._new[-1].stop != start:
            self.close()
        self._new.append(Part(start, outcomes))
        if len(self._new).bit_count() == 1:  # terms that change are refused soon, at little cost
            self._joined([each.outcomes for each in self._new])
        if self._checkpoint and self._checkpoint.is_due():
            self.close()

    def close(self) -> None:
        """Keep what is new."""
        if self._new:
            new, self._new = self._new, []
            part = Part(new[0].start, self._joined([each.outcomes for each in new]))
            insort(self._kept, part, key=itemgetter(0))
            if self._checkpoint:
                self._checkpoint.write(self._trial, part)

    def outcomes(self) -> list[TrialResult]:
        """Parts may overlap, or go past the end."""
        pieces, reached = [], 0
        for part in self._kept:
            if (stop := min(part.stop, self._replicates)) > reached:
                wanted = itemgetter(slice(reached - part.start, stop - part.start))
                pieces.append(jax.tree.map(wanted, part.outcomes))
                reached = stop
        return self._joined(pieces)

    def _joined(self, pieces: list[list[TrialResult]]) -> list[TrialResult]:
        return list(map(joined, self._trial.names, zip(*pieces, strict=True)))


def _spelled(setting: Setting) -> str:
    def spelled(value: Any) -> Any:
        if is_number(value):
            return int(value) if float(value).is_integer() else value
        return value if isinstance(value, str) else digests(value)

    return json.dumps({name: spelled(value) for name, value in setting.items()}, sort_keys=True)


def _read(content: bytes) -> tuple[dict[str, Any], np.ndarray, Part] | None:
    """None for a file that is damaged, whose replicates are then run again."""
    try:
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        about = json.loads(arrays["about"].item())
        if about["format"] != _FORMAT:
            return about, np.zeros(0), Part(0, [])
        outcomes = [
            TrialResult(
                tuple(names),
                **{name: arrays.get(f"{i}.{name}") for name in ARRAYS},
                measured={name: arrays[f"{i}.measure{j}"] for j, name in enumerate(measures)},
                by_name=by_name,
            )
            for i, (names, measures, by_name) in enumerate(about["estimators"])
        ]
        return about, arrays["probe"], Part(about["start"], outcomes)
    except Exception:  # zipfile, NumPy and json have many kinds between them
        return None


def _shared(files: list[bytes]) -> list[bytes]:
    """The first process's, so that the others need no folder."""
    if jax.process_count() == 1:
        return files
    from jax.experimental.multihost_utils import broadcast_one_to_all

    def told(values: Any, size: int, dtype: Any) -> np.ndarray:
        own = np.zeros(size, dtype) if jax.process_index() else np.asarray(values, dtype)
        return np.asarray(broadcast_one_to_all(own), dtype) if size else own

    with jax.set_mesh(None):
        sizes = told(list(map(len, files)), told([len(files)], 1, np.int64).item(), np.int64)
        content = told(np.frombuffer(b"".join(files), np.uint8), sizes.sum(), np.uint8)
    return [part.tobytes() for part in np.split(content, sizes.cumsum()[:-1])]
