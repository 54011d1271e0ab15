"""What a study found: each estimator's performance, in each setting."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array
from jaxstrat.simulation._simulate import Simulation
from jaxstrat.simulation._studies.grid import Setting, identity, plain, title
from jaxstrat.simulation._studies.performance import (
    Performance,
    all_measures,
    measured,
    paired_ratio,
)
from jaxstrat.simulation._studies.table import tabulate
from jaxstrat.simulation._studies.terms import listed

if TYPE_CHECKING:
    import pandas as pd

Records = dict[str, Performance]

_NEAR = 1e-7


class Study(Mapping[str, Any]):
    """Each estimator's name -> its `Performance`, or with a grid a list of one for each setting.

    It prints as a table.

    Attributes:
        settings: The grid's settings, in order. Without a grid there is one, which is empty.
        replicates: The number of data sets in each.
        level: The intervals' confidence level.
    """

    def __init__(
        self, settings: list[Setting], records: list[Records], replicates: int, level: float
    ) -> None:
        self.settings, self._records = settings, records
        self.replicates, self.level = replicates, level

    @classmethod
    def of(cls, runs: Mapping[str, Any], level: float | None = None) -> "Study":
        """The measures of what `simulate` gave. Lists of results become a grid over `n`.

        The `level` is 0.95 by default. A study comes back as it is.
        """
        if isinstance(runs, Study):
            if level not in (None, runs.level):
                raise InputError(f"The study's intervals have the level {runs.level}, not {level}.")
            return runs
        level = 0.95 if level is None else level
        given = runs.items() if isinstance(runs, Mapping) else ()
        lists = {name: found if isinstance(found, Sequence) else [found] for name, found in given}
        every = [run for found in lists.values() for run in found]
        if not every or not all(isinstance(run, Simulation) for run in every):
            raise InputError(
                "This needs what js.study or js.simulate returns, or a mapping from names to lists "
                "of the latter's results. To study several sizes, give js.study a `grid`."
            )
        sizes = sorted({run.n for run in every})
        if any(sorted(run.n for run in found) != sizes for found in lists.values()):
            raise InputError(f"Each estimator needs one result for each n of {sizes}.")
        by_size = {name: {run.n: run for run in found} for name, found in lists.items()}
        records = [{name: by_size[name][n].performance(level) for name in runs} for n in sizes]
        listed = any(isinstance(found, Sequence) for found in runs.values())
        settings = [{"n": n} for n in sizes] if listed else [{}]
        return cls(settings, records, min(len(run.ok) for run in every), level)

    def __getitem__(self, name: str) -> Any:
        found = [records[name] for records in self._records]
        return found if self.settings[0] else found[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._records[0])

    def __len__(self) -> int:
        return len(self._records[0])

    def __repr__(self) -> str:
        parts = list(zip(map(title, self.settings), self._records, strict=True))
        return tabulate(parts, self.replicates, self.level)

    def at(self, /, **setting: Any) -> "Study":
        """The part of a grid that has these values. With all its names, a study of one setting."""
        names = list(self.settings[0])
        if unknown := [name for name in setting if name not in names]:
            raise InputError(f"There is no setting {unknown[0]!r}. Choose from {names}.")
        wanted = {name: plain(value) for name, value in setting.items()}
        kept = list(range(len(self.settings)))
        for name, value in wanted.items():
            gaps = [_gap(each[name], value) for each in self.settings]
            kept = [at for at in kept if gaps[at] == min(gaps) < _NEAR]
        if not kept:
            raise InputError(f"No setting has {title(wanted)}. See `settings`.")
        settings = [{k: v for k, v in self.settings[at].items() if k not in wanted} for at in kept]
        return Study(settings, [self._records[at] for at in kept], self.replicates, self.level)

    def mse_ratio(self, name: str, baseline: str) -> tuple[Array, Array]:
        """Per term, one estimator's mean squared error over another's, and its Monte Carlo error.

        It pairs the replicates in which both succeeded, so the noise that they share cancels. With
        a grid, each is a list with an entry for each setting.
        """
        if unknown := [each for each in (name, baseline) if each not in self]:
            raise InputError(f"There is no estimator {unknown[0]!r}. Choose from {list(self)}.")
        found = [_mse_ratio(records, name, baseline) for records in self._records]
        return ([r for r, _ in found], [e for _, e in found]) if self.settings[0] else found[0]

    def tidy(self) -> "pd.DataFrame":
        """A row for each setting, `estimator` and `term`, with columns such as `bias_mcse`."""
        import pandas as pd

        measures = all_measures(each for records in self._records for each in records.values())
        columns: dict[str, list[Any]] = {}
        for setting, records in zip(self.settings, self._records, strict=True):
            for name, record in records.items():
                p = len(record.names)
                rows = {key: [value] * p for key, value in (setting | {"estimator": name}).items()}
                rows["term"] = list(record.names)
                for measure in measures:
                    both = np.broadcast_to(measured(record, measure).reshape(2, -1), (2, p))
                    rows[measure], rows[f"{measure}_mcse"] = both.tolist()
                for key, values in rows.items():
                    columns.setdefault(key, []).extend(values)
        return pd.DataFrame(columns)


def _gap(first: Any, second: Any) -> float:
    """0 if they are the same, and small if rounding alone parts them, as in np.linspace."""
    if identity({"": first}) == identity({"": second}):
        return 0.0
    with suppress(TypeError, ValueError):
        a, b = np.asarray(first), np.asarray(second)
        if a.shape == b.shape and {a.dtype.kind, b.dtype.kind} <= set("iuf"):
            return (abs(a - b) / (abs(b) + _NEAR)).max()
        return 0.0 if first == second else np.inf
    return np.inf


def _mse_ratio(records: Records, name: str, baseline: str) -> tuple[Array, Array]:
    first, second = records[name], records[baseline]
    places = {term: at for at, term in enumerate(second.names)}
    order = [places.get(term, at) for at, term in enumerate(first.names)]
    moved = order != list(range(len(order)))
    if len(order) != len(second.names) or (moved and set(first.names) != set(places)):
        raise InputError(
            f"{name!r} has the terms {listed(first.names)} and {baseline!r} has "
            f"{listed(second.names)}, so they can't be compared term by term."
        )
    both = first.ok & second.ok
    return paired_ratio(first.errors[both] ** 2, second.errors[both][:, order] ** 2)
