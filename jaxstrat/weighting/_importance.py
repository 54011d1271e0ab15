"""Weights that are known in advance: a density ratio, or inverse chances of a label."""

from dataclasses import dataclass

import jax
from numpy.typing import ArrayLike

from jaxstrat._base.types import Array
from jaxstrat.weighting._fields import keeps_indexes, per_label, read_fields
from jaxstrat.weighting._protocol import Sample, Weighting, Weights


@keeps_indexes
def importance_weights(ratio: ArrayLike) -> Weighting:
    """Weight each row by a known ratio.

    Args:
        ratio: Shape (n,). The target's density over the labeled rows' density, or the inverse of
            each row's probability of being labeled. A constant factor doesn't matter.
    """
    return read_fields(_Importance(ratio))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Importance(Weighting):
    name = "importance-weighted"

    ratio: Array = per_label(weights=True)

    def weigh(self, sample: Sample) -> Weights:
        return Weights(self.ratio)
