"""What a weighted Newton step needs of the rows."""

from typing import NamedTuple

from jaxstrat._base.types import Array


class Derivatives(NamedTuple):
    """Σ w∇ℓ, Σ w∇²ℓ, and Σ w(∇ℓ)² elementwise, which is the scale of the gradient's noise."""

    gradient: Array
    J: Array
    squared_scores: Array
