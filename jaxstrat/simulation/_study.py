"""A simulation study of any estimators, on data from any function."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.checks import whole_number
from jaxstrat._jax.tracing import float64, tracing
from jaxstrat._numerics.arrays import flatten
from jaxstrat.inference._intervals.spread import read_level
from jaxstrat.models._model import as_pytree
from jaxstrat.simulation._outcome import check_ends, read_truth, with_shared_names
from jaxstrat.simulation._performance import MEASURES, Performance, assess, paired_ratio
from jaxstrat.simulation._population import read_key
from jaxstrat.simulation._study_table import tabulate
from jaxstrat.simulation._trial import Trial, run_compiled, run_in_a_loop

if TYPE_CHECKING:
    import pandas as pd

# A replicate's number goes into its key as 32 bits.
_MOST_REPLICATES = 2**32


class Study(Mapping[str, Performance]):
    """Each estimator's name -> its `Performance`. It prints as a table.

    Attributes:
        replicates: The number of data sets.
        level: The intervals' confidence level.
    """

    def __init__(self, records: Mapping[str, Performance], replicates: int, level: float) -> None:
        self._records, self.replicates, self.level = dict(records), replicates, level

    def __getitem__(self, name: str) -> Performance:
        return self._records[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def __repr__(self) -> str:
        return tabulate(self, self.replicates, self.level)

    def mse_ratio(self, name: str, baseline: str) -> tuple[Array, Array]:
        """Per term, one estimator's mean squared error over another's, and its Monte Carlo error.

        It pairs the replicates in which both succeeded, so the noise that they share cancels.
        """
        if unknown := [each for each in (name, baseline) if each not in self]:
            raise InputError(f"There is no estimator {unknown[0]!r}. Choose from {list(self)}.")
        first, second = self[name], self[baseline]
        if len(first.names) != len(second.names):
            raise InputError(
                f"{name!r} has {len(first.names)} terms and {baseline!r} has {len(second.names)}, "
                "so they can't be compared term by term."
            )
        order = list(range(len(first.names)))
        if set(first.names) == set(second.names) and first.names != second.names:
            order = [second.names.index(term) for term in first.names]
        both = first.ok & second.ok
        return paired_ratio(first.errors[both] ** 2, second.errors[both][:, order] ** 2)

    def tidy(self) -> "pd.DataFrame":
        """A row for each `estimator` and `term`, with columns such as `bias` and `bias_mcse`."""
        import pandas as pd

        def rows(name: str, record: Performance) -> pd.DataFrame:
            columns: dict[str, Any] = {"estimator": name, "term": record.names}
            for measure in MEASURES:
                columns[measure] = getattr(record, measure)
                columns[f"{measure}_mcse"] = getattr(record.mcse, measure)
            return pd.DataFrame(columns)

        return pd.concat([rows(*item) for item in self.items()], ignore_index=True)


def study(
    draw: Callable[[jax.Array], Any],
    estimators: Mapping[str, Callable[[Any], Any]],
    *,
    truth: Any,
    replicates: int,
    key: jax.Array,
    level: float = 0.95,
    jit: bool = True,
) -> Study:
    """Apply every estimator to the same simulated data sets, and measure how each one does.

    The functions run on `replicate`, with 64-bit types. A number that they read is
    compiled in, unless it is an argument of a `jax.tree_util.Partial`.

    Args:
        draw: `draw(key)` makes one data set, in any form.
        estimators: A name -> a function of one data set. It returns a `Fit`, an `Estimate`, a plain
            estimate as an array or a pytree, or a dict of an "estimate" with its "se", its
            "conf_int", or both. That has shape (p, 2), or is a tuple (lower, upper) of arrays. An
            "se" alone gives the normal interval.
        truth: What the estimates aim at: a flat vector, a pytree like the estimate, a dict by the
            terms' names, or a function of the data set that gives one of those. A dict with the
            same keys as `estimators` gives each its own.
        replicates: The number of data sets.
        key: A random key. Data set i is drawn from `jax.random.fold_in(key, i)`, so more
            replicates extend the same sequence.
        level: The intervals' confidence level.
        jit: If False, the functions are called in a plain loop, and may be any Python. An
            estimator that raises `FitError` then counts as failed.
    """
    if tracing():
        raise InputError(
            "js.study can't be traced: it compiles and batches its own work. Call it in a plain "
            "loop, or use js.replicate under the transformation."
        )
    _check_function(draw, "`draw`", "a random key")
    _check_estimators(estimators)
    replicates = whole_number(replicates, "replicates", most=_MOST_REPLICATES)
    level = read_level(level)
    with float64():
        key, names = read_key(key), tuple(estimators)
        each_its_own = isinstance(truth, Mapping) and set(truth) == set(names)
        truths = tuple(_read_target(truth[name] if each_its_own else truth) for name in names)
        functions = tuple(map(as_pytree, estimators.values()))
        seed = jax.random.key_impl(key), np.asarray(jax.random.key_data(key))
        trial = Trial(names, level, *seed, as_pytree(draw), functions, truths)
        found = (run_compiled if jit else run_in_a_loop)(trial, replicates)

    records, found = {}, found if each_its_own else with_shared_names(found)
    for name, outcomes, target in zip(names, found, truths, strict=True):
        if not (finite := np.isfinite(outcomes.truth).all(axis=1)).all():
            raise InputError(f"`truth` must be finite, but isn't in replicate {finite.argmin()}.")
        check_ends(outcomes, name)
        records[name] = assess(outcomes, truth_varies=callable(target))
    return Study(records, replicates, level)


def _check_estimators(estimators: Any) -> None:
    if not isinstance(estimators, Mapping) or not estimators:
        raise InputError(
            "`estimators` must map at least one name to a function of a data set, such as "
            '{"plain": lambda data: js.fit(model, *data)}.'
        )
    for name, estimator in estimators.items():
        if not isinstance(name, str):
            raise InputError(f"The names of the `estimators` must be text, not {name!r}.")
        _check_function(estimator, f"The estimator {name!r}", "the whole of what `draw` returns")


def _check_function(f: Any, subject: str, argument: str) -> None:
    demand = f"{subject} must be a function of one argument, {argument}"
    if not callable(f):
        raise InputError(f"{demand}, not {type(f).__name__}.")
    try:
        inspect.signature(f).bind(None)
    except TypeError as error:
        raise InputError(f"{demand}, but can't be called so: {error}.") from None
    except ValueError:  # a built-in function that doesn't tell its arguments
        return


def _read_target(truth: Any) -> PyTree:
    if callable(truth):
        _check_function(truth, "`truth`", "the whole of what `draw` returns")
        return as_pytree(truth)
    values = read_truth(truth)
    if not np.isfinite(flatten(values)).all():
        raise InputError(f"`truth` must be finite, but is {truth!r}.")
    return values
