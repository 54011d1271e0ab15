"""A simulation study of any estimators, on data from any function."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import fields, replace
from functools import partial
from os import PathLike
from typing import Any

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import PyTree
from jaxstrat._input.checks import whole_number
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.arrays import flatten
from jaxstrat.inference._intervals.spread import read_level
from jaxstrat.simulation._population import read_key
from jaxstrat.simulation._studies.checkpoint import Checkpoint
from jaxstrat.simulation._studies.grid import Setting, Taker, read_grid, signature_of, taker
from jaxstrat.simulation._studies.outcome import (
    TrialResult,
    check_ends,
    with_shared_names,
)
from jaxstrat.simulation._studies.performance import MEASURES, Performance, assess
from jaxstrat.simulation._studies.result import Records, Study
from jaxstrat.simulation._studies.running import run_settings
from jaxstrat.simulation._studies.terms import are_named, read_truth
from jaxstrat.simulation._studies.trial import Trial

# A replicate's number goes into its key as 32 bits.
_MOST_REPLICATES = 2**32
_DATA = "the whole of what `draw` returns"


def study(
    draw: Callable[..., Any],
    estimators: Mapping[str, Callable[..., Any]],
    *,
    truth: Any,
    replicates: int,
    key: jax.Array,
    grid: Any = None,
    measures: Mapping[str, Callable[..., Any]] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    level: float = 0.95,
    jit: bool = True,
) -> Study:
    """Apply every estimator to the same simulated data sets, and measure how each one does.

    The functions run on `replicate`, with 64-bit types. Each gets, by keyword, the settings of the
    `grid` that it has parameters for.

    Args:
        draw: `draw(key)` makes one data set, in any form.
        estimators: A name -> a function of one data set. It returns a `Fit`, an `Estimate`, a
            table like that of `tidy`, a plain estimate as an array or a pytree, or a dict of an
            "estimate" with its "se", its "conf_int", or both. That has shape (p, 2), or is a tuple
            (lower, upper) of arrays. An "se" alone gives the normal interval.
        truth: What the estimates aim at: a flat vector, a pytree like the estimate, a dict by the
            terms' names, or a function of the data set that gives one of those. A dict with the
            same keys as `estimators` gives each its own. A function whose first parameter is a
            setting gets no data set, and may be any Python.
        replicates: The number of data sets.
        key: A random key. Data set i is drawn from `jax.random.fold_in(key, i)`, so more
            replicates extend the same sequence, and every setting has the same random numbers.
        grid: Names -> lists of values, for every combination, or a list of settings.
        measures: A name -> a function of an estimator's result and the data set. It gives a number,
            one for each term, or None, and its mean is reported.
        checkpoint: A folder that keeps finished replicates. The same call resumes from it, and may
            add replicates or settings.
        level: The intervals' confidence level.
        jit: If False, the functions are called in a plain loop, and may be any Python. An
            estimator that raises `FitError` then counts as failed.
    """
    if tracing():
        raise InputError(
            "js.study can't be traced: it compiles and batches its own work. Call it in a plain "
            "loop, or use js.replicate under the transformation."
        )
    settings = read_grid(grid)
    names = list(settings[0])
    drawing = taker(draw, names, "`draw`", "a random key")
    example = '{"plain": lambda data: js.fit(model, *data)}'
    fitting = _takers(estimators or None, "estimator", names, example, _DATA)
    example = '{"steps": lambda fit, data: fit.steps}'
    measuring = _takers(measures or {}, "measure", names, example, "a result", "its data set")
    replicates = whole_number(replicates, "replicates", most=_MOST_REPLICATES)
    level = read_level(level)
    each_its_own = isinstance(truth, Mapping) and set(truth) == set(fitting)
    targets = [
        _Target(t, names) for t in ([truth[n] for n in fitting] if each_its_own else [truth])
    ]
    used = [drawing, *fitting.values(), *measuring.values(), *(t.function for t in targets)]
    _check_names(names, list(measuring), list(filter(None, used)))

    with float64():
        key = read_key(key)
        seed = jax.random.key_impl(key), np.asarray(jax.random.key_data(key))
        trial = partial(
            Trial,
            tuple(fitting),
            level,
            *seed,
            drawing,
            tuple(fitting.values()),
            list(measuring.values()),
            tuple(measuring),
        )
        copies = 1 if each_its_own else len(fitting)
        trials = [trial(tuple(t.at(each) for t in targets) * copies, each) for each in settings]
        kept = None if checkpoint is None else Checkpoint(checkpoint, trials, jit)
        with closing(run_settings(trials, replicates, jit, kept)) as finished:
            records = {
                at: _assessed(trials[at], found if each_its_own else with_shared_names(found))
                for at, found in finished
            }
    return Study(settings, _all_named([records[at] for at in sorted(records)]), replicates, level)


def _takers(
    functions: Any, kind: str, settings: list[str], example: str, *arguments: str
) -> dict[str, Taker]:
    if not isinstance(functions, Mapping):
        raise InputError(f"`{kind}s` must map at least one name to a function, such as {example}.")
    for name in functions:
        if not isinstance(name, str):
            raise InputError(f"The names of the `{kind}s` must be text, not {name!r}.")
    return {
        name: taker(f, settings, f"The {kind} {name!r}", *arguments)
        for name, f in functions.items()
    }


def _check_names(settings: list[str], measures: list[str], functions: list[Taker]) -> None:
    """Each becomes a column of `tidy`, and a measure an attribute too."""
    if unused := [name for name in settings if not any(name in f.takes for f in functions)]:
        raise InputError(
            f"No function takes the setting {unused[0]!r}. Give `draw`, `truth`, an estimator or a "
            "measure a parameter of that name."
        )
    own = [name for name in measures if name != "excess_risk"]
    taken = ["estimator", "term", *MEASURES, *(f"{name}_mcse" for name in (*MEASURES, *own))]
    members = [*(each.name for each in fields(Performance)), *dir(Performance)]
    clashes = [name for name in settings if name in (*taken, *own)]
    if clashes := clashes + [name for name in own if name in (*taken, *members)]:
        raise InputError(f"The name {clashes[0]!r} already stands for a result. Choose another.")


class _Target:
    """A truth as it was given: numbers, a function of the settings, or one of the data set."""

    def __init__(self, truth: Any, settings: list[str]) -> None:
        self._given, self.function = truth, None
        if callable(truth):
            signature = signature_of(truth)
            first = next(iter(signature.parameters.values()), None) if signature else None
            self._of_data = not (
                first and (first.name in settings or first.kind is first.VAR_KEYWORD)
            )
            self.function = taker(truth, settings, "`truth`", *[_DATA] * self._of_data)
            if self._of_data and self.function.takes and first and first.default is not first.empty:
                raise InputError(
                    f"`truth` would get the data set as {first.name!r}, which has a default. Drop "
                    "that default, or put a setting first."
                )

    def at(self, setting: Setting) -> PyTree:
        if self.function and self._of_data:
            return self.function
        truth = self.function(setting) if self.function else self._given
        values = read_truth(truth)
        if not np.isfinite(flatten(values)).all():
            raise InputError(f"`truth` must be finite, but is {truth!r}.")
        return values


def _assessed(trial: Trial, found: list[TrialResult]) -> Records:
    records = {}
    for name, outcomes, target in zip(trial.names, found, trial.truths, strict=True):
        if not (finite := np.isfinite(outcomes.truth).all(axis=1)).all():
            raise InputError(f"`truth` must be finite, but isn't in replicate {finite.argmin()}.")
        check_ends(outcomes, name)
        in_order = {m: outcomes.measured[m] for m in trial.measure_names if m in outcomes.measured}
        outcomes = replace(outcomes, measured=in_order | outcomes.measured)
        records[name] = assess(outcomes, truth_varies=callable(target))
    return records


def _all_named(settings: list[Records]) -> list[Records]:
    """Where an estimator always failed, its terms have the names that it gave them elsewhere."""
    told = {
        (name, len(each.names)): each.names
        for records in settings
        for name, each in records.items()
        if each.ok.any()
    }
    for records in settings:
        for name, each in records.items():
            if not each.ok.any() and not are_named(each.names):
                records[name] = replace(each, names=told.get((name, len(each.names)), each.names))
    return settings
