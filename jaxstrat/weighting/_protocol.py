"""What a weighting is given, what it must offer, and the one form that it resolves to."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax

from jaxstrat._base.arrays import Array, PyTree
from jaxstrat._base.blocks import Rows
from jaxstrat._base.errors import InputError
from jaxstrat._base.status import Flag, when
from jaxstrat._input.checks import Check
from jaxstrat._input.padding import Padding
from jaxstrat.models._model import Model
from jaxstrat.models._objective import Loss, Objective
from jaxstrat.solvers._protocol import Solution
from jaxstrat.weighting._guesses import Design


def static(default: Any = None) -> Any:
    """A dataclass field that belongs to the pytree's structure, not to its leaves."""
    return field(default=default, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class StrataReport:
    """Per stratum: its `share` of the target and its `count` of labels, whether it was `merged`
    with others, and whether that count is `suspect` for a merged or empty stratum of its share.
    """

    share: Array
    count: Array
    merged: Array
    suspect: Array
    names: tuple[str, ...] | None = static()

    @property
    def labels(self) -> tuple[str, ...]:
        """The strata's names."""
        return self.names or tuple(map(str, range(self.share.shape[-1])))


class Estimation(Protocol):
    """The model on the labeled rows, for a weighting that needs a pilot fit."""

    loss: Loss
    rows: Rows
    start: jax.Array

    @property
    def y(self) -> PyTree: ...

    def objective(self, weights: jax.Array) -> Objective: ...

    def solve(self, weights: jax.Array, start: jax.Array) -> Solution: ...


@dataclass(frozen=True)
class Sample:
    """The labeled rows, as a weighting sees them. `estimation` is None without a model."""

    count: jax.Array
    estimation: Estimation | None
    differentiable: bool


@dataclass(frozen=True)
class Pool:
    """The pool row by row, which is needed only when it comes in groups.

    A row's fitted score is `offset` plus the regression's value at `rows`; either may be None.
    """

    count: jax.Array
    rows: jax.Array | None = None
    offset: jax.Array | None = None


class Resolved(NamedTuple):
    """Weights, and what the covariance must know of how they were made.

    The residual e of a score g is what is left of g − `offset` after regression on `design`.
    """

    weights: jax.Array  # per observation: Σ count · weight = 1
    design: Design
    leverage: jax.Array | None = None  # a, or None if the weights weren't fitted
    offset: jax.Array | None = None  # (p, n), with weighted mean 0
    pool_size: Array | None = None  # N, or None if the target is known exactly
    pool: Pool | None = None
    start: jax.Array | None = None  # a better start than the model's own
    status: Array = 0
    flags: Array = 0
    strata: StrataReport | None = None
    missed: jax.Array | None = None  # per feature, whether it is why no weights exist


class Labeled(NamedTuple):
    """What a weighting's own arguments are read against."""

    model: Model | None
    x: PyTree
    y: PyTree
    columns: tuple[str, ...] | None
    active: Array | None


class Weighting(Protocol):
    """A description of the target. It is a pytree, and `fit` checks and resolves it."""

    @property
    def _kind(self) -> str:
        """What the summary calls a fit with these weights."""

    def _rows(self) -> tuple[str, int]:
        """The argument that has one row per label, and its length."""

    def _pool_rows(self) -> int | None:
        """The length of the pool, if there is one."""

    def _read(self, labeled: Labeled) -> tuple["Weighting", Iterable[Check]]:
        """This weighting with its shapes settled, and the checks on its values."""

    def _padded(self, padding: Padding, grouped_pool: bool) -> "Weighting":
        """The argument of the compiled program: padded, and rid of names and unneeded rows."""

    def _resolve(self, sample: Sample) -> Resolved: ...

    def _names(self) -> tuple[str, ...] | None:
        """The names of its strata or features."""


def check_weighting(weighting: Any) -> None:
    if not hasattr(weighting, "_resolve"):
        raise InputError(
            "`weighting` must come from js.post_stratify, cluster_stratify, calibrate, "
            f"prediction_powered or importance_weights, not be a {type(weighting).__name__}. "
            "For an array of weights, use js.importance_weights(weights)."
        )


def normalized(base: jax.Array | None, count: jax.Array) -> jax.Array:
    """Weights in proportion to `base`, with Σ count · weight = 1."""
    weights = (count > 0) * (1.0 if base is None else base)
    return weights / (weights @ count)


def small_pool(pool_size: Array | None, count: jax.Array) -> Array:
    return 0 if pool_size is None else when(pool_size < count.sum() - 0.5, Flag.SMALL_POOL)
