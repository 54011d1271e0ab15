"""What the curvature does from one Newton step to the next, parameter by parameter.

A parameter may have a tiny part of the loss, so that nothing of it shows in sums along a step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat.solvers._stopping import (
    Progress,
    Runs,
    is_collapsing,
    is_settled,
    is_steady,
    scores_cancel,
)

# A curvature has faded at this share of the most that it has been.
_FADED = 1e-2
# A parameter no longer matters if doubling it would change the loss by this share of the noise.
_IDLE = 1e-3
# A parameter on the log or logit scale is not near a boundary until it is this large.
_FAR_OUT = 10.0
# A parameter is nearly at rest if its squared gradient is this share of its squared scores.
_NEARLY_LEVEL = 1e-3
# A parameter is pulled if its own slope and curvature account for this share of its step.
_OWN_SHARE = 0.5


class Seen(NamedTuple):
    """A point that the solver has come to, and the step that it means to take from there."""

    theta: jax.Array
    gradient: jax.Array
    squares: jax.Array
    diagonal: jax.Array  # of J
    variance: jax.Array  # the diagonal of J⁻¹, or 0
    step: jax.Array


class Watch(NamedTuple):
    variance: jax.Array  # as last seen
    peak: jax.Array  # the most that J's diagonal has been
    runs: Runs

    @classmethod
    def blank(cls, theta: jax.Array) -> "Watch":
        return cls(jnp.zeros_like(theta), jnp.zeros_like(theta), Runs.none(theta))

    def has_settled(self, seen: Seen) -> jax.Array:
        return is_settled(seen.variance, self.variance).all()

    def faded(self, seen: Seen) -> jax.Array:
        return seen.diagonal < _FADED * self.peak

    def after(
        self, last_step: jax.Array, last_diagonal: jax.Array, seen: Seen, progress: Progress
    ) -> "Watch":
        theta, gradient, squares, diagonal, variance, step = seen
        steady = is_steady(last_step, step)
        fading = steady & is_collapsing(last_diagonal, diagonal)
        # A combination of parameters that runs shows only in J⁻¹.
        running = fading | steady & (self.variance > 0) & is_collapsing(variance, self.variance)
        # One long step can pass over the whole of a run.
        idle = self.faded(seen) & (diagonal * theta**2 < _IDLE * progress.noise)
        outwards = last_step * theta > 0
        leapt = idle & outwards & (jnp.abs(theta) > _FAR_OUT)
        others_rest = (running | leapt | scores_cancel(gradient, squares, _NEARLY_LEVEL)).all()
        # A parameter that slides along a valley of equal minima has no slope of its own.
        pulled = -gradient * step > _OWN_SHARE * diagonal * step**2
        suspect = others_rest & ((fading & outwards & pulled).any() & running | leapt)
        runs = self.runs.after(running, jnp.where(running, step, theta), progress, suspect)
        return Watch(variance, jnp.maximum(self.peak, diagonal), runs)
