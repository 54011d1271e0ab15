"""One replicate of a study, and the two ways to run many: compiled, or in a plain loop."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any

import jax
import numpy as np

from jaxstrat._base.console import progress_bar
from jaxstrat._base.errors import FitError, InputError, unwarned
from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.tracing import tracing
from jaxstrat.simulation._outcome import TrialResult, read_outcome, read_truth
from jaxstrat.simulation._replicate import replicate

_UNTRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Trial:
    """As a pytree, its arrays are traced, so another key or truth needs no new program."""

    names: tuple[str, ...] = field(metadata={"static": True})
    level: float = field(metadata={"static": True})
    key_kind: Any = field(metadata={"static": True})
    key_data: Array
    draw: Callable[[jax.Array], Any]
    estimators: tuple[Callable[[Any], Any], ...]
    truths: tuple[PyTree, ...]  # each holds numbers, or is a function of the data

    def __call__(self, index: Array) -> list[TrialResult]:
        key = jax.random.fold_in(jax.random.wrap_key_data(self.key_data, impl=self.key_kind), index)
        with _blaming("`draw`", index):
            if tracing():
                _check_key_is_used(self.draw, key)
            data = self.draw(key)
        each = zip(self.names, self.estimators, self.truths, strict=True)
        return [self._apply(*parts, data, index) for parts in each]

    def _apply(
        self, name: str, estimator: Callable[[Any], Any], truth: PyTree, data: Any, index: Array
    ) -> TrialResult:
        if callable(truth):
            with _blaming("`truth`", index):
                truth = read_truth(truth(data))
        try:
            with _blaming(f"the estimator {name!r}", index):
                result = estimator(data)
        except FitError as error:
            if tracing():
                raise
            unknown = jax.tree.map(lambda leaf: np.full(leaf.shape, np.nan), truth)
            return replace(read_outcome(unknown, truth, self.level, name), status=error.status)
        return read_outcome(result, truth, self.level, name)


def run_compiled(trial: Trial, replicates: int) -> list[TrialResult]:
    """Each estimator's outcomes, with the replicates on the first axis."""
    return replicate(trial, np.arange(replicates))


def run_in_a_loop(trial: Trial, replicates: int) -> list[TrialResult]:
    """The same, from ordinary calls. Their warnings are counted, as flags, and not shown."""
    found = []
    with unwarned(), closing(progress_bar(replicates, " replicates")) as bar:
        for index in range(replicates):
            found.append(trial(index))
            bar.update()
    return [_stacked(*each) for each in zip(trial.names, zip(*found, strict=True), strict=True)]


def _stacked(name: str, outcomes: tuple[TrialResult, ...]) -> TrialResult:
    """A fit that raised has told nothing of its terms, so the others speak for it."""
    told = [outcome for outcome in outcomes if np.isfinite(outcome.estimate).all()] or outcomes
    names = told[0].names
    if other := next((outcome.names for outcome in told if outcome.names != names), None):
        raise InputError(
            f"The estimator {name!r} gave the terms {list(names)} for one data set, and "
            f"{list(other)} for another. It must give the same ones every time."
        )

    def in_order(outcome: TrialResult) -> TrialResult:
        if outcome.names == names or set(outcome.names) != set(names):
            return outcome
        return replace(outcome, truth=outcome.truth[list(map(outcome.names.index, names))])

    def stack(values: list[Array]) -> Array:
        known = next((np.asarray(value) for value in values if value is not None), None)
        if known is None:
            return None
        blank = np.full_like(known, np.nan if known.dtype.kind == "f" else 0)
        return np.stack([blank if value is None else value for value in values])

    outcomes = tuple(map(in_order, outcomes))
    arrays = [each.name for each in fields(TrialResult) if each.name != "names"]
    return TrialResult(names, *(stack([getattr(o, array) for o in outcomes]) for array in arrays))


@contextmanager
def _blaming(culprit: str, index: Array) -> Iterator[None]:
    """Say which of the user's functions an error comes from."""
    try:
        yield
    except _UNTRACEABLE as error:
        if not tracing():
            raise
        raise InputError(
            f"JAX can't compile {culprit}. Write it with jax.numpy and jax.random, or pass "
            "jit=False to run the study as a plain loop."
        ) from error
    except Exception as error:
        when = (
            "while JAX traced it, which jit=False avoids" if tracing() else f"in replicate {index}"
        )
        error.add_note(f"js.study met this in {culprit}, {when}.")
        raise


def _check_key_is_used(draw: Callable[[jax.Array], Any], key: jax.Array) -> None:
    """NumPy's random numbers would be drawn once, while compiling, and serve every replicate."""

    def arrays(key: jax.Array) -> list[jax.Array]:
        return [leaf for leaf in jax.tree.leaves(draw(key)) if isinstance(leaf, jax.Array)]

    program = jax.make_jaxpr(arrays)(key).jaxpr
    read = [*program.outvars, *(value for equation in program.eqns for value in equation.invars)]
    if not any(value is program.invars[0] for value in read):
        raise InputError(
            "`draw` doesn't use its key, so every replicate would get the same data set. Draw with "
            "jax.random and that key, or pass jit=False to draw with NumPy."
        )
