"""Calibration: rake the weights until some features have the target's means."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxstrat._base.errors import InputError, listed
from jaxstrat._base.types import Array, PyTree
from jaxstrat._input.checks import Check, exactly_one, needs_pool
from jaxstrat._input.containers import as_floats, as_matrix, by_name, column_names, columns_like
from jaxstrat._jax.tracing import float64
from jaxstrat._numerics.arrays import namespace
from jaxstrat.weighting._balance import Covariates
from jaxstrat.weighting._fields import keeps_indexes, per_label, per_pool_row, read_fields, static
from jaxstrat.weighting._guess import Guess
from jaxstrat.weighting._protocol import Examples, Sample, Weighting, Weights
from jaxstrat.weighting._raking import rake


@keeps_indexes
def calibrate(
    features: Any,
    *,
    pool: Any = None,
    means: Any = None,
    base_weights: ArrayLike | None = None,
    pool_weights: ArrayLike | None = None,
) -> Weighting:
    """Rake: w ∝ b · exp(λᵀφ), with λ such that Σ wφ equals the target's means.

    Args:
        features: φ for each labeled row, of shape (n,) or (n, k). Constant and duplicate columns
            are dropped.
        pool: The same features for a fair sample of the target. Include the labeled rows if they
            were picked from it.
        means: In place of `pool`, the exact means. If `features` is a data frame, then a mapping,
            Series or data frame is matched to it by column name.
        base_weights: Sampling weights b to start from.
        pool_weights: The pool's sampling weights, if it is a weighted sample. For labeled rows
            that were picked from it, `base_weights` must then include these as a factor.
    """
    exactly_one(pool=pool, means=means)
    needs_pool(pool_weights, pool)
    names = column_names(features)
    with float64():
        features = as_matrix(as_floats(features, "features"), "features")
        if pool is not None:
            pool = as_matrix(as_floats(columns_like(pool, names, "pool"), "pool"), "pool")
            if not len(pool):
                raise InputError("`pool` has no rows.")
            with np.errstate(invalid="ignore"):
                means = pool.mean(axis=0)
        else:
            means = _read_means(means, names)
    if len(means) != features.shape[1]:
        raise InputError(
            f"`features` has {features.shape[1]} columns, but "
            f"`{'means' if pool is None else 'pool'}` has {len(means)}."
        )
    return read_fields(_Calibration(means, features, base_weights, pool, names, pool_weights))


def _read_means(means: Any, names: tuple[str, ...] | None) -> Array:
    if not hasattr(means, "items"):
        return as_floats(columns_like(means, names, "means"), "means").reshape(-1)
    if names is None and isinstance(means, Mapping):
        raise InputError("`means` is a mapping, so `features` must have column names.")
    given = dict(means.items())
    values = as_floats(list(given.values()), "means").reshape(-1)
    if len(values) != len(given):
        raise InputError("`means` must have one value for each feature. Pass rows as `pool`.")
    return by_name(values, tuple(given), names, "means")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Calibration(Weighting):
    name = "calibrated"

    means: Array
    features: Array = per_label()
    base_weights: Array | None = per_label(weights=True, default=None)
    pool: Array | None = per_pool_row(default=None)
    columns: tuple[str, ...] | None = static()
    pool_weights: Array | None = per_pool_row(weights=True, default=None)

    def prepare(self, examples: Examples | None) -> tuple[Weighting, Iterable[Check]]:
        def message(j: int, _: str) -> str:
            return f"`means` must be finite, but is {self.means[j]} for {self._names()[j]}."

        check = Check(~namespace(self.means).isfinite(self.means), message, labeled=False)
        return replace(self, columns=None), [check]

    def weigh(self, sample: Sample) -> Weights:
        base, count = sample.normalized(self.base_weights), sample.count
        means = self.means
        if self.pool_weights is not None:
            means = self.pool_weights @ self.pool / self.pool_weights.sum()
        weights, missed = rake(self.features.T, means, base, count, sample.differentiable)
        return Weights(weights, Guess.linear(self.features, weights, count, self.pool), missed)

    def _covariates(self, examples: Examples) -> Covariates | None:
        if self.pool is None:
            return None
        return Covariates.of(("features", self.columns, self.features, self.pool))

    def _guesses_at_label(self, x: PyTree) -> Array | None:
        return self.features if x is None else None  # a case-control study calibrates on y

    def explain(self, missed: Array, parameters: tuple[str, ...]) -> str:
        return (
            f"No positive weights on the labeled rows reach the target mean of "
            f"{listed(self._names(), missed)}. The target lies outside the labeled rows' range, or "
            "contradicts another target. Check it, drop that feature, or label rows that are more "
            "like the target."
        )

    def _names(self) -> tuple[str, ...]:
        return self.columns or tuple(f"feature {j}" for j in range(len(self.means)))
