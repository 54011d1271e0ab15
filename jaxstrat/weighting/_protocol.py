"""What a weighting is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._input.checks import Check, same_form
from jaxstrat._input.containers import by_name
from jaxstrat._input.order import Indexes
from jaxstrat.models._model import Model
from jaxstrat.solvers._estimator import Estimator
from jaxstrat.weighting._balance import Covariates
from jaxstrat.weighting._guess import Guess


class Examples(NamedTuple):
    """The arguments of `fit` that a weighting's own are read against. None without a model."""

    model: Model
    x: PyTree
    y: PyTree
    columns: tuple[str, ...] | None  # of x, if it was a data frame
    counts: Array | None
    groups: Array | None  # numbered, as are the pool's
    pool_groups: Array | None
    bad: Array  # whether some value has failed a check, in a call that doesn't raise
    # If `x` and `pool_x` are only summaries of very many columns, the two as they were given.
    whole_x: tuple[PyTree, PyTree] | None = None

    def read_pool_x(
        self, pool_x: PyTree, columns: tuple[str, ...] | None, name: str = "pool_x"
    ) -> PyTree:
        """The pool's x as the model takes it, from a table with those `columns`, or none."""
        pool_x = self.model._x.read(by_name(pool_x, columns, self.columns, name), name)
        same_form(pool_x, name, self.x, "x")
        return pool_x


@dataclass(frozen=True)
class Sample:
    """The rows, as `Weighting.weigh` sees them. Padding has a count of 0."""

    count: Array  # how many observations each labeled row stands for
    pool_count: Array | None  # the same for the pool's rows, if kept; or their weights
    pool_size: Array | None  # N, or None if the target is known exactly
    estimator: Estimator | None  # for a pilot fit; None in js.sample_weights
    differentiable: bool  # whether the call is under a transformation
    groups: Array | None = None  # numbered, as are the pool's
    pool_groups: Array | None = None

    def normalized(self, base: Array | None = None) -> Array:
        """Weights in proportion to `base`, or equal ones, with Σ count · weight = 1."""
        weights = (self.count > 0) * (1.0 if base is None else base)
        return weights / (weights @ self.count)


class Report:
    """What a weighting tells of its work, as `Fit.report`: a registered dataclass of arrays."""

    def heading(self) -> Iterable[str]:
        """Phrases for the first line of the summary."""
        return ()

    def remarks(self) -> Iterable[str]:
        """Sentences for the foot of the summary."""
        return ()

    def caveats(self, flags: int) -> Iterable[str]:
        """Sentences that an ordinary call also gives as warnings."""
        return ()


class Weights(NamedTuple):
    """One weight per labeled row, on any scale, and what the covariance must know of them."""

    weights: Array
    guess: Guess | None = None  # None if the weights weren't fitted to these rows
    missed: Array = False  # per target, whether no weights reach it; any fails the fit
    start: Array | None = None  # flat parameters that are a better start than the model's
    flags: Array = 0
    report: Report | None = None
    guessed: Any = None  # for a fit with no J, `GuessedLabels` in place of a `guess`

    @property
    def shifted(self) -> Array:
        """Whether they undo a shift that was found."""
        if self.guessed:
            return self.guessed.shift.undone
        return getattr(self.report, "shifted", np.False_)


class Weighting(ABC):
    """A description of the target: a frozen dataclass, registered as a pytree.

    Mark its fields with `per_label` and `per_pool_row`, and `fit` will read, check and pad them.
    Only `weigh` has to be written.
    """

    name: ClassVar[str] = "weighted"  # the summary speaks of a "weighted fit"
    needs_pilot: ClassVar[bool] = False  # whether `weigh` fits the model, and forms its J
    _guesses_labels: ClassVar[bool] = False  # whether it has a `pool_x`, and can do without J
    _indexes: ClassVar[Indexes] = ()  # of the pandas objects that it was made from

    @abstractmethod
    def weigh(self, sample: Sample) -> Weights:
        """The weights. A user's own method runs inside a compiled program."""

    def prepare(self, examples: Examples | None) -> tuple["Weighting", Iterable[Check]]:
        """The weighting as it is to be used, and any further checks on its values."""
        return self, ()

    def _covariates(self, examples: Examples) -> Covariates | None:
        """What the labeled rows can be compared with the pool by."""
        return None

    def _guesses_at_label(self, x: PyTree) -> Array | None:
        """Columns that may be guesses at the label, less any that may rightly equal it."""
        return None

    def _guessed_rows(self, x: PyTree, y: PyTree) -> Iterable[tuple[str, Block]]:
        """Rows that the model is evaluated at besides the labeled ones, under their names."""
        return ()

    def finish_report(self, report: Report) -> Report:
        """Add to a report what `prepare` kept out of the compiled program, such as names."""
        return report

    def explain(self, missed: Array, parameters: tuple[str, ...]) -> str:
        """The message of the error when no weights reach the target."""
        return f"{type(self).__name__} found no finite weights that reach its target."
