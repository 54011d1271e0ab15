"""When Newton steps stop: at a minimum, or because the loss has none.

The rule compares the decrement gᵀJ⁻¹g with the same for one row's score, the noise. Both are in
the units of the loss, whatever the units of the parameters.

A small decrement is not enough, since it also vanishes where a parameter runs off to infinity.
There each step flattens the loss, and the next is as long again. Near a minimum the curvature
settles, and the steps shrink.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._base.types import Array
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.linalg import is_indefinite, where_positive
from jaxstrat.models._objective import Derivatives

# The decrement that the last few bits of θ leave, relative to θᵀ diag(J) θ.
_ROUNDING = 1e-29
# A decrement under this much of the noise, or this many roundings, doesn't show in the loss.
_UNSEEN, _ROUNDINGS = 1e-10, 1e6
# A gradient is level if its square is under this share of the squared scores.
_LEVEL = 1e-7
# Under separation the noise vanishes too, and the decrement is compared with the first one.
_VANISHED = 1e-14
# One contrary label would stop a run at a decrement near its mass. So a run must go on to this
# share of the lightest row's mass, or to the floor.
_OF_LIGHTEST, _FLOOR = 1e-3, 1e-20
# A step collapses if under this share of the curvature is left at its end. Under separation each
# one leaves 1/e.
_COLLAPSE = 0.75
# The curvature has settled if a step changes it by no more than this share.
_SETTLED = 0.02
# A parameter is running if its step collapses and its next is at least this share as long.
_STEADY = 0.85
# A run this long is separation once the decrement has vanished.
_LONG_RUN = 8
# Rounding often ends a run sooner. A failure is put down to a run of this length that had brought
# the decrement down to this share, unless a large one then shows that there was a way on.
_SHORT_RUN, _SMALL, _LARGE = 4, 1e-4, 100.0
# Above this decrement a run is a long way down from a far start, and its steps are lengthened.
_HIGH, _STRIDE = 1e6, 6.0
# The most negative curvature that a relative gradient of 1 is taken to explain.
_BEND = 1e3


class Progress(NamedTuple):
    decrement: jax.Array
    noise: jax.Array
    size: jax.Array  # θᵀ diag(J) θ
    first_decrement: Array = 1.0  # at most 1

    @property
    def above_rounding(self) -> jax.Array:
        return self.decrement > _ROUNDING * self.size

    @property
    def negligible(self) -> jax.Array:
        """Whether the step's gain is too small for the loss to show."""
        rounding = _ROUNDING * self.size
        # Rounding θ moves each row's loss in proportion to its score.
        of_rows = jnp.sqrt(rounding) * jnp.sqrt(self.noise)
        unseen = _UNSEEN * self.noise + _ROUNDINGS * rounding + of_rows
        return (self.decrement <= unseen) & jnp.isfinite(unseen)

    def within(self, tolerance: float) -> jax.Array:
        limit = tolerance**2 * self.noise + _ROUNDING * self.size
        return (self.decrement <= limit) & jnp.isfinite(limit)


class Runs(NamedTuple):
    """Which parameters are running off to infinity."""

    length: jax.Array  # for each, how many steps in a row it has run
    heading: jax.Array  # the last step of a run that left little to gain, or 0 if none has

    @classmethod
    def none(cls, theta: jax.Array) -> "Runs":
        return cls(jnp.zeros_like(theta), jnp.zeros_like(theta))

    @property
    def adrift(self) -> jax.Array:
        return self.heading.any()

    def after(
        self, running: jax.Array, step: jax.Array, progress: Progress, suspect: Array
    ) -> "Runs":
        """`suspect` marks parameters that seem to be running, with no long run to show for it."""
        length = jnp.where(running, self.length + 1, 0)
        # A suspect replaces no earlier heading, since rounding may have taken over since.
        leaving = running & (length.max() >= _SHORT_RUN) | suspect & ~self.adrift
        small = jnp.minimum(_SMALL * (progress.noise + progress.first_decrement), 1.0)
        heading = jnp.where(progress.decrement > _LARGE, 0.0, self.heading)
        noted = (progress.decrement <= small) & leaving.any()
        return Runs(length, jnp.where(noted, step * leaving, heading))

    def stride(self, decrement: jax.Array) -> jax.Array:
        """How many Newton steps to take at once. Down an exponential, each gains a factor e."""
        return jnp.where((self.length.max() >= _SHORT_RUN) & (decrement > _HIGH), _STRIDE, 1.0)

    def endless(self, progress: Progress, lightest: jax.Array, penalty: jax.Array) -> jax.Array:
        """Whether a run has gone on beyond where any row or a penalty could stop it."""
        decrement, noise, size, first = progress
        vanished = _UNSEEN * jnp.minimum(noise, 1.0) + _VANISHED * first
        limit = jnp.minimum(vanished, _OF_LIGHTEST * lightest + _FLOOR)
        long = self.length >= _LONG_RUN
        free = long.any() & ~(long & (penalty > 0)).any()
        return free & (decrement <= limit + _ROUNDINGS * _ROUNDING * size)


def lightest_row(mass: jax.Array) -> jax.Array:
    return jnp.where(mass > 0, mass, jnp.inf).min()


def scores_cancel(gradient: jax.Array, squares: jax.Array, share: float = _LEVEL) -> jax.Array:
    """For each parameter. This needs no J, so it holds on a plateau too."""
    return gradient**2 <= share * squares


def is_level(
    gradient: jax.Array, squares: jax.Array, diagonal: jax.Array, size: jax.Array
) -> jax.Array:
    """Whether the scores cancel in every parameter, as far as rounding lets them."""
    rounding = gradient**2 <= _ROUNDINGS * _ROUNDING * size * diagonal
    return (scores_cancel(gradient, squares) | rounding).all()


def is_saddle(derivatives: Derivatives, solved: bool) -> jax.Array:
    """Whether the loss curves downwards, by more than a solver's leftover gradient explains.

    If rescaling two parameters leaves the loss unchanged, as in a ReLU network, the valley of
    equal minima is bent, and a point beside it has a negative curvature as small as its gradient.
    """
    gradient, J, squares = derivatives
    spread = squares + (tolerances.SUM * jnp.diagonal(J)) ** 2
    leftover = jnp.abs(gradient) / jnp.sqrt(where_positive(spread))
    return is_indefinite(J, solved * _BEND * leftover)


def is_collapsing(curvature: jax.Array, curvature_there: jax.Array) -> jax.Array:
    return curvature_there < _COLLAPSE * curvature


def is_settled(curvature: jax.Array, curvature_there: jax.Array) -> jax.Array:
    return jnp.abs(curvature_there - curvature) <= _SETTLED * curvature


def is_steady(step: jax.Array, next_step: jax.Array) -> jax.Array:
    return next_step * jnp.sign(step) > _STEADY * jnp.abs(step)
