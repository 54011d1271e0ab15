"""One replicate of a study, in one setting."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat._base.errors import FitError, InputError, silently
from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.tracing import tracing
from jaxstrat.simulation._studies.grid import Setting, Taker, title
from jaxstrat.simulation._studies.outcome import TrialResult, failure, read_measured, read_outcome
from jaxstrat.simulation._studies.terms import read_truth

_UNTRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
# How far a replicate may move between machines, relative to its size, and be the same.
_SAME = 1e-6


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Trial:
    """As a pytree, its arrays are traced, so another key or truth needs no new program."""

    names: tuple[str, ...] = field(metadata={"static": True})
    level: float = field(metadata={"static": True})
    key_kind: Any = field(metadata={"static": True})
    key_data: Array
    draw: Taker
    estimators: tuple[Taker, ...]
    measures: list[Taker]
    measure_names: tuple[str, ...] = field(metadata={"static": True})
    truths: tuple[PyTree, ...]  # each holds numbers, or is a function of the data
    setting: Setting = field(metadata={"static": True})
    floats: dict[str, Array] = field(default_factory=dict)  # the part of it that is traced

    def with_traced(self, names: Collection[str]) -> "Trial":
        return replace(self, floats={name: float(self.setting[name]) for name in names})

    def means_the_same_traced(self, names: Collection[str]) -> bool:
        """A float that is an array may not, as in `isinstance(x, float)` or `(x > 0) + (x > 1)`."""
        later: list[Any] = [*self.estimators, *self.measures, *filter(callable, self.truths)]
        run = Trial.__call__ if any(set(f.takes) & set(names) for f in later) else Trial._drawn
        as_arrays = replace(
            self, floats={name: jnp.asarray(float(self.setting[name])) for name in names}
        )
        return agree(tried(lambda: run(self, 0)), tried(lambda: run(as_arrays, 0)))

    def _drawn(self, index: Array) -> Any:
        key = jax.random.fold_in(jax.random.wrap_key_data(self.key_data, impl=self.key_kind), index)
        draw = partial(self.draw, self.setting | self.floats)
        with _blaming("`draw`", index, self.setting):
            if tracing():
                _check_key_is_used(draw, key)
            return draw(key)

    def __call__(self, index: Array) -> list[TrialResult]:
        data = self._drawn(index)
        each = zip(self.names, self.estimators, self.truths, strict=True)
        return [self._apply(*parts, data, index) for parts in each]

    def _apply(
        self, name: str, estimator: Taker, truth: PyTree, data: Any, index: Array
    ) -> TrialResult:
        setting = self.setting | self.floats
        blaming = partial(_blaming, index=index, setting=self.setting)
        if callable(truth):
            with blaming("`truth`"):
                truth = read_truth(truth(setting, data))
        try:
            with blaming(f"the estimator {name!r}"):
                result = estimator(setting, data)
        except FitError as error:
            if tracing():
                raise
            return failure(truth, error.status)
        with nullcontext() if tracing() else blaming(f"the estimator {name!r}"):
            outcome, own = read_outcome(result, truth, self.level, name), {}
        for measure, f in zip(self.measure_names, self.measures, strict=True):
            with blaming(f"the measure {measure!r} of the estimator {name!r}"):
                if (value := f(setting, result, data)) is not None:
                    own[measure] = read_measured(value, result, outcome.names, measure)
        kept = {m: value for m, value in outcome.measured.items() if m not in self.measure_names}
        return replace(outcome, measured=kept | own)


def tried(call: Callable[[], Any], hushed: Callable[[], Any] = silently) -> np.ndarray:
    """The numbers that an ordinary call gives. A function may work only when it is traced."""
    try:
        with hushed():
            leaves = jax.tree.leaves(call())
    except Exception:
        leaves = []
    numbers = [
        a
        for a in leaves
        if isinstance(a, int | float) or isinstance(getattr(a, "dtype", None), np.dtype)
    ]
    return np.hstack([0.0, *(np.ravel(a) for a in numbers if np.asarray(a).dtype.kind in "biuf")])


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    same_shape = first.shape == second.shape
    return same_shape and np.allclose(first, second, _SAME, _SAME**2, equal_nan=True)


@contextmanager
def _blaming(culprit: str, index: Array, setting: Setting) -> Iterator[None]:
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
        where = f" with {title(setting)}" * bool(setting)
        error.add_note(f"js.study met this in {culprit}{where}, {when}.")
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
