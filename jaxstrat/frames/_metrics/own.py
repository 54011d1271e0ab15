"""A user's metric: a function of each row's truth and answer, or of all, with their weights."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._metrics.definitions import (
    Cases,
    Measured,
    UndefinedError,
    mean_of,
    scores_of,
)

# A metric that takes weights is differentiated by steps of this size, in at most so many cells.
_STEP, _MOST_CELLS = 1e-7, 1000


@dataclass(frozen=True)
class OwnMetric:
    name: str
    f: Callable[..., Any]

    @property
    def weighted(self) -> bool:
        return not isinstance(self.f, np.ufunc) and "sample_weight" in signature(self.f).parameters

    def __call__(self, cases: Cases) -> Measured:
        return self._by_weights(cases) if self.weighted else self._by_row(cases)

    def needs_classes(self) -> InputError:
        return InputError(
            f"The metric {self.name!r} takes a `sample_weight`, so it needs classes, and not "
            "numbers or scores. Use a built-in metric, or a function with a number for each row."
        )

    def _by_row(self, cases: Cases) -> Measured:
        given = [
            _as_given(cases, a.ravel()) for a in np.broadcast_arrays(cases.truth, scores_of(cases))
        ]
        values = np.asarray(
            self.f(*(a.view(_Events) if cases.has_event else a for a in given)), float
        )
        if values.shape != given[0].shape:
            raise InputError(
                f"The metric {self.name!r} must give a number for each row, from arrays of the "
                "truth and the answers. Or it must take a `sample_weight`, as scikit-learn's do."
            )
        if not np.isfinite(values).all():
            raise UndefinedError("it isn't finite in every row, under every label")
        binary = np.isin(values, (0, 1)).all()
        return mean_of(cases, values.reshape(cases.weights.shape), 0 if binary else -np.inf)

    def _by_weights(self, cases: Cases) -> Measured:
        if cases.said.scores is not None and not np.isin(cases.said.scores, (0, 1)).all():
            try:
                self.f(np.array([0, 1, 1]), np.array([0.2, 0.4, 0.7]), sample_weight=np.ones(3))
            except ValueError:  # it is one of classes, which the threshold gives
                pass
            else:
                raise self.needs_classes()
        k = len(cases.classes)
        cells, place = np.unique((cases.truth * k + cases.decided).ravel(), return_inverse=True)
        if len(cells) > _MOST_CELLS:
            raise self.needs_classes()
        weights = np.bincount(place, cases.weights.ravel()).clip(0)
        given = [_as_given(cases, codes) for codes in np.divmod(cells, k)]
        steps = np.eye(len(cells) + 1)[:, 1:] * _STEP
        found = np.array([self.f(*given, sample_weight=weights + step) for step in steps])
        if found.ndim > 1:
            raise InputError(f"The metric {self.name!r} must give one number, not {found[0]}.")
        if not np.isfinite(slopes := (found[1:] - found[0]) / _STEP).all():
            raise UndefinedError("it isn't finite")
        if not slopes.any() and np.count_nonzero(cases.labels - np.diag(np.diag(cases.labels))):
            raise UndefinedError("it doesn't change smoothly with the weights")
        return Measured(found[0], slopes[place].reshape(cases.weights.shape), (-np.inf, np.inf))


def _as_given(cases: Cases, codes: np.ndarray) -> np.ndarray:
    """Classes as the table has them, whether text or numbers. An event is 1, and the rest 0."""
    if cases.has_event or not cases.classes:
        return codes
    numbers = pd.to_numeric(cases.classes, errors="coerce")
    return (np.array(cases.classes, object) if np.isnan(numbers).any() else numbers)[codes]


class _Events(np.ndarray):
    """NumPy would find that no entry equals a class's name, and say nothing."""

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, str):
            raise InputError(
                f"A metric compares with {other!r}, but gets 1 for the event and 0 for the rest."
            )
        return np.asarray(self) == np.asarray(other)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)
