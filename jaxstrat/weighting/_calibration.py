"""Calibration: rake the weights until some features have the target's means."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxstrat._base.arrays import Array, float64, namespace
from jaxstrat._base.errors import InputError
from jaxstrat._base.linalg import generalized_inverse
from jaxstrat._base.status import Status, when
from jaxstrat._base.sums import gram
from jaxstrat._input.checks import Check, bad_weights, exactly_one, nonfinite, same_length
from jaxstrat._input.containers import (
    as_floats,
    as_matrix,
    as_vector,
    by_name,
    column_names,
    columns_like,
)
from jaxstrat._input.padding import Padding
from jaxstrat.weighting._guesses import Regressors
from jaxstrat.weighting._protocol import (
    Labeled,
    Pool,
    Resolved,
    Sample,
    Weighting,
    normalized,
    small_pool,
    static,
)
from jaxstrat.weighting._raking import rake


def calibrate(
    features: Any,
    *,
    pool: Any = None,
    means: Any = None,
    base_weights: ArrayLike | None = None,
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
    """
    exactly_one(pool=pool, means=means)
    names = column_names(features)
    with float64():
        features = as_matrix(as_floats(features, "features"), "features")
        base = None if base_weights is None else as_vector(base_weights, "base_weights")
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
    same_length(len(features), "features", None if base is None else len(base), "base_weights")
    return _Calibration(features, means, base, pool, names=names)


def _read_means(means: Any, names: tuple[str, ...] | None) -> Array:
    if not hasattr(means, "items"):
        return as_floats(means, "means").reshape(-1)
    if names is None and isinstance(means, Mapping):
        raise InputError("`means` is a mapping, so `features` must have column names.")
    given = dict(means.items())
    values = as_floats(list(given.values()), "means").reshape(-1)
    if len(values) != len(given):
        raise InputError("`means` must have one value for each feature. Pass rows as `pool`.")
    return by_name(values, tuple(given), names, "means")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Calibration:
    _kind = "calibrated"

    features: Array
    means: Array
    base: Array | None
    pool: Array | None
    pool_size: Array | None = None
    pool_count: Array | None = None
    names: tuple[str, ...] | None = static()

    def _rows(self) -> tuple[str, int]:
        return "features", len(self.features)

    def _pool_rows(self) -> int | None:
        return None if self.pool is None else len(self.pool)

    def _names(self) -> tuple[str, ...]:
        return self.names or tuple(f"feature {j}" for j in range(len(self.means)))

    def _read(self, labeled: Labeled) -> tuple[Weighting, Iterable[Check]]:
        return self, self._checks(labeled.active)

    def _checks(self, active: Array | None) -> Iterator[Check]:
        yield from nonfinite(self.features, "features")
        yield from bad_weights(self.base, "base_weights", active)
        yield from nonfinite(self.pool, "pool", labeled=False)
        yield Check(~namespace(self.means).isfinite(self.means), self._no_mean, labeled=False)

    def _no_mean(self, index: int, _: str) -> str:
        return f"`means` must be finite, but is {self.means[index]} for {self._names()[index]}."

    def _padded(self, padding: Padding, grouped_pool: bool) -> Weighting:
        bare = _Calibration(padding(self.features), self.means, padding(self.base), None)
        if self.pool is None:
            return bare
        bare = replace(bare, pool_size=np.float64(len(self.pool)))
        if not grouped_pool:
            return bare
        pool_padding = Padding.of_pool(len(self.pool))
        return replace(bare, pool=pool_padding(self.pool), pool_count=pool_padding.counts())

    def _resolve(self, sample: Sample) -> Resolved:
        count, phi = sample.count, self.features.T
        weights, scaling, missed = rake(
            phi, self.means, normalized(self.base, count), count, sample.differentiable
        )

        def with_constant(phi: jax.Array) -> jax.Array:
            return jnp.concatenate([jnp.ones_like(phi[:1]), scaling(phi)])

        z = with_constant(phi)
        A = gram(z, weights * count)
        inverse = generalized_inverse(A, tolerance=1e-13)
        return Resolved(
            weights,
            Regressors(z, A, inverse),
            leverage=weights * (z * (inverse @ z)).sum(0),
            pool_size=self.pool_size,
            pool=None if self.pool is None else Pool(self.pool_count, with_constant(self.pool.T)),  # type: ignore[arg-type]
            status=when(missed.any(), Status.UNREACHABLE),
            flags=small_pool(self.pool_size, count),
            missed=missed,
        )
