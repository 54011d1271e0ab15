"""Weights that are known in advance: a density ratio, or none at all."""

from collections.abc import Iterable
from dataclasses import dataclass

import jax
from numpy.typing import ArrayLike

from jaxstrat._base.arrays import Array, float64
from jaxstrat._input.checks import Check, bad_weights
from jaxstrat._input.containers import as_vector
from jaxstrat._input.padding import Padding
from jaxstrat.weighting._guesses import Regressors
from jaxstrat.weighting._protocol import Labeled, Resolved, Sample, Weighting, normalized


def importance_weights(ratio: ArrayLike) -> Weighting:
    """Weight each row by a known ratio.

    Args:
        ratio: Shape (n,). The target's density over the labeled rows' density, or the inverse of
            each row's probability of being labeled. A constant factor doesn't matter.
    """
    with float64():
        return _Importance(as_vector(ratio, "ratio"))


def fixed_weights(ratio: jax.Array | None, count: jax.Array) -> Resolved:
    return Resolved(normalized(ratio, count), Regressors.constant(len(count)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Importance:
    _kind = "importance-weighted"

    ratio: Array

    def _rows(self) -> tuple[str, int]:
        return "ratio", len(self.ratio)

    def _pool_rows(self) -> None:
        return None

    def _read(self, labeled: Labeled) -> tuple[Weighting, Iterable[Check]]:
        return self, bad_weights(self.ratio, "ratio", labeled.active)

    def _padded(self, padding: Padding, grouped_pool: bool) -> Weighting:
        return _Importance(padding(self.ratio))

    def _resolve(self, sample: Sample) -> Resolved:
        return fixed_weights(self.ratio, sample.count)

    def _names(self) -> None:
        return None
