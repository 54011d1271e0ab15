"""When Newton steps stop: at a minimum, or because the loss has none.

The rule compares the decrement gᵀJ⁻¹g with the same for one row's score, the noise. Both are in
the units of the loss, whatever the units of the parameters.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._base.arrays import Array

# The decrement that the last few bits of θ leave, relative to θᵀ diag(J) θ.
_ROUNDING = 1e-29
# A decrement under this much of the noise, or this many roundings, doesn't show in the loss.
_UNSEEN, _ROUNDINGS = 1e-10, 1e6
# Under separation the noise vanishes too, and the decrement is compared with the first one.
_VANISHED = 1e-14
# Damped steps shrink more slowly, so less is asked of them.
_VANISHED_IF_DAMPED = 1e-6
# A step collapses if under this share of its curvature is left at its end. Under separation each
# one leaves 1/e, and near a minimum none does this many times.
_COLLAPSE, _MOST_COLLAPSES = 0.75, 8


class Progress(NamedTuple):
    decrement: jax.Array
    noise: jax.Array
    size: jax.Array  # θᵀ diag(J) θ
    first_decrement: Array = 1.0  # at most 1
    definite: Array = True

    @property
    def above_rounding(self) -> jax.Array:
        return self.decrement > _ROUNDING * self.size

    @property
    def negligible(self) -> jax.Array:
        return self.decrement <= _UNSEEN * self.noise + _ROUNDINGS * _ROUNDING * self.size

    def converged(self, collapsing: jax.Array, tolerance: float) -> jax.Array:
        return ~collapsing & (self.decrement <= tolerance**2 * self.noise + _ROUNDING * self.size)

    def separated(self, collapsing: jax.Array, collapses: jax.Array) -> jax.Array:
        """The gradient vanishes here too, but every step flattens the loss further."""
        noise, first = self.noise, self.first_decrement
        limit = jnp.where(
            self.definite,
            _UNSEEN * noise + _VANISHED * first,
            _VANISHED_IF_DAMPED * (noise + first),
        )
        return collapsing & (collapses >= _MOST_COLLAPSES) & (self.decrement <= limit)


def is_collapsing(curvature: jax.Array, curvature_there: jax.Array) -> jax.Array:
    return curvature_there < _COLLAPSE * curvature
