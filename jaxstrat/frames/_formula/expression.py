"""A factor as one fixed function of a row: the same for labeled rows, the pool and new rows."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues

from jaxstrat._base.errors import InputError
from jaxstrat.frames._formula import transforms
from jaxstrat.frames._formula.code import Use
from jaxstrat.frames._formula.width import columns_asked
from jaxstrat.frames._table.messages import quote
from jaxstrat.frames._table.text import label

# The rows that are shuffled, to see whether a row's value depends on the others.
_PROBED_ROWS = 200
# Vector instructions can round a row differently in another position. This is relative to the
# factor's largest value.
_ROUNDING = 1e-11


@dataclass(frozen=True, eq=False)
class Expression:
    """One factor. Its first evaluation, on the labeled rows, fixes all that it remembers.

    Attributes:
        text: The factor as the formula has it.
        uses: The columns that it reads.
        code: What is run, or None for a bare column.
        compared: Each constant that a column is tested for being equal to.
        states: By the number of the call, the centre, knots and so on of each transform.
        statistics: By the number of the call, each result that sums up the rows, like `x.mean()`.
        asked: The numbers of columns or levels that its transforms were asked for.
    """

    text: str
    uses: list[Use]
    code: str | None = None
    compared: list[tuple[Use, Any]] = field(default_factory=list)
    states: dict[int, dict[str, Any]] = field(default_factory=dict)
    statistics: dict[int, Any] = field(default_factory=dict)
    asked: set[int] = field(default_factory=set)

    def notes(self) -> list[str]:
        if not self.statistics:
            return []
        values = [f"{v:.6g}" for v in self.statistics.values() if isinstance(v, float)]
        shown = f" ({', '.join(values)})" if values else ""
        return [
            f"{quote(self.text)} takes a statistic of a column from the labeled rows alone"
            f"{shown}, and keeps it for all other rows, as "
            "center(x) does. To use another value, write that number in its place."
        ]

    def evaluate(self, columns: Mapping[Use, pd.Series], *, first: bool = False) -> Any:
        """The values before any coding, in rows that are indexed 0, 1, 2 and so on."""
        inputs = [columns[use] for use in self.uses]
        if self.code is None:
            return inputs[0]
        if not inputs:
            raise InputError(f"The term {quote(self.text)} names no column. Correct or drop it.")
        with running_formula(f"Can't evaluate {quote(self.text)}"):
            values = self._run(inputs, first)
            whole = as_columns(values)
        if not whole or any(np.shape(column) != (len(inputs[0]),) for column in whole):
            raise InputError(f"{quote(self.text)} must give one value for each row.")
        if not self._is_function_of_a_row(inputs, whole):
            raise InputError(
                f"The value of {quote(self.text)} in one row depends on the other rows, so it "
                "would mean one thing among the labeled rows and another in the pool or in "
                "`predict`. Use center(x) or scale(x) or, for a lag, a rank or a group's mean, "
                "add it to the table as a column."
            )
        return values

    def numbers(self, columns: Mapping[Use, pd.Series]) -> np.ndarray:
        """Its columns as the rows of an array, unchecked: for made-up rows, after real ones."""
        with running_formula(f"Can't evaluate {quote(self.text)}"):
            return np.array(as_columns(self._run([columns[use] for use in self.uses])))

    def _run(self, inputs: list[pd.Series], first: bool = False) -> Any:
        def call(number: int | None, function: Any, /, *args: Any, **keywords: Any) -> Any:
            if any(function is transform for transform in transforms.EXPANDING):
                self.asked.add(columns_asked(function, *args, **keywords))
            if number is not None and transforms.takes_state(function):
                keywords["_state"] = self.states.setdefault(number, {})
            return transforms.call(function, *args, **keywords)

        def frozen(number: int, compute: Callable[[], Any]) -> Any:
            if number in self.statistics:
                return self.statistics[number]
            value = compute()
            if first and _sums_up(value, len(inputs[0])):
                self.statistics[number] = value
            return value

        names = transforms.LIBRARY | {
            "_rows_": [column.copy() for column in inputs],
            "_call_": call,
            "_frozen_": frozen,
            "_count_": transforms.as_count,
            "_logical_": transforms.logical,
            "_equality_": transforms.equality,
            "_not_": transforms.negation,
        }
        assert self.code is not None
        return eval(self.code, names)

    def _is_function_of_a_row(self, inputs: list[pd.Series], whole: list[np.ndarray]) -> bool:
        """Whether some rows keep their values alone, in another order, and among made-up rows."""
        n = len(inputs[0])
        if n < 2:
            return True
        rng = np.random.default_rng(0)
        some = rng.permutation(n)[: min(_PROBED_ROWS, n // 2 + 1)]
        # A cap or a threshold that comes from the other rows may show only in the extreme ones.
        numeric = [c for c in map(np.asarray, [*inputs, whole[0]]) if c.dtype.kind in "biuf"]
        alone = {0, n - 1, *(int(end(c)) for c in numeric for end in (np.argmin, np.argmax))}
        # Each probe gives the rows to take of each input, and ends with rows that are real.
        probes = [[rows] * len(inputs) for rows in (some, *(np.array([row]) for row in alone))]
        probes.append([np.r_[rng.choice(some, 2 * len(some)), some] for _ in inputs])
        tolerances = [_tolerance(column) for column in whole]
        for probe in probes:
            real = probe[0][-len(some) :]
            taken = [c.iloc[r].reset_index(drop=True) for c, r in zip(inputs, probe, strict=True)]
            try:
                with running_formula(self.text):
                    part = as_columns(self._run(taken))
            except InputError:
                return probe is probes[-1]  # made-up rows may be ones that the term can't take
            if [np.shape(column) for column in part] != [probe[0].shape] * len(whole):
                return False
            for got, wanted, tolerance in zip(part, whole, tolerances, strict=True):
                if not _agree(got[-len(real) :], wanted[real], tolerance):
                    return False
        return True


def _sums_up(value: Any, rows: int) -> bool:
    """Whether a call's result is a summary of the rows, and not one value for each of them."""
    if isinstance(value, FactorValues):
        return False
    if isinstance(value, np.ndarray | pd.Series | list | tuple):
        return len(value) != rows if getattr(value, "ndim", 1) else True
    return np.isscalar(value)


def unwrap(values: Any) -> Any:
    """A factor's values, without what formulaic has noted on them."""
    return values.__wrapped__ if isinstance(values, FactorValues) else values


def as_columns(values: Any) -> list[np.ndarray]:
    values = unwrap(values)
    if isinstance(values, Mapping):
        return [column for part in values.values() for column in as_columns(part)]
    array = np.asarray(values)
    return list(array.T) if array.ndim == 2 else [array]


def _tolerance(column: np.ndarray) -> float:
    if column.dtype.kind != "f":
        return 0.0
    return _ROUNDING * np.max(abs(column), where=np.isfinite(column), initial=0.0)


def _agree(got: np.ndarray, wanted: np.ndarray, tolerance: float) -> bool:
    if got.dtype.kind in "biuf" and wanted.dtype.kind in "biuf":
        return np.allclose(got, wanted, rtol=0, atol=tolerance, equal_nan=True)
    return pd.Series(got, dtype=object).equals(pd.Series(wanted, dtype=object))


@contextlib.contextmanager
def running_formula(failure: str) -> Iterator[None]:
    with np.errstate(all="ignore"):  # the result is checked, by row
        try:
            yield
        except Exception as error:  # a formula is the user's code, and may raise anything
            raise InputError(f"{failure}: {label(error)}") from error
