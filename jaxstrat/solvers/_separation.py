"""Watch for parameters that run off to infinity, where the loss has no minimum.

In such a run each Newton step flattens the loss, and the next is as long again. Each parameter is
watched by itself, since it may have too tiny a part of the loss to show in sums along a step. A run
is followed to beyond where the lightest row could stop it, so 5 events in 10¹⁵ have an estimate.
"""

from typing import NamedTuple

import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.branches import rarely
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._stopping import Progress, scores_cancel

# A step collapses if under this share of the curvature is left at its end. Under separation each
# one leaves 1/e.
_COLLAPSE = 0.75
# A parameter is running if its step collapses and its next is at least this share as long.
_STEADY = 0.85
# A run this long is separation once the decrement has vanished.
_LONG_RUN = 8
# Under separation the noise vanishes too, and the decrement is compared with the first one.
_VANISHED = 1e-14
# One contrary label would stop a run at a decrement near its mass. So a run must go on to this
# share of the lightest row's mass, or to the floor.
_OF_LIGHTEST, _FLOOR = 1e-3, 1e-20
# This many steps further on, nothing is left of an exponential. There is an end to the run if this
# many decrements are still to be gained there.
_BEYOND, _REVIVED = 800.0, 1e3
# Rounding often ends a run sooner. A failure is put down to a run of this length that had brought
# the decrement down to this share, unless a large one then shows that there was a way on.
_SHORT_RUN, _SMALL, _LARGE = 4, 1e-4, 100.0
# Above this decrement a run is a long way down from a far start, and its steps are lengthened.
_HIGH, _STRIDE = 1e6, 6.0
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


class Runs(NamedTuple):
    """Which parameters are running."""

    length: Array  # for each, how many steps in a row it has run
    heading: Array  # the last step of a run that left little to gain, or 0 if none has

    @classmethod
    def none(cls, theta: Array) -> "Runs":
        return cls(xp.zeros_like(theta), xp.zeros_like(theta))

    @property
    def adrift(self) -> Array:
        return self.heading.any()

    def after(self, running: Array, step: Array, progress: Progress, suspect: Array) -> "Runs":
        """`suspect` marks parameters that seem to be running, with no long run to show for it."""
        length = xp.where(running, self.length + 1, 0)
        # A suspect replaces no earlier heading, since rounding may have taken over since.
        leaving = (running & (length.max() >= _SHORT_RUN)) | (suspect & ~self.adrift)
        heading = xp.where(progress.decrement > _LARGE, 0.0, self.heading)
        noted = _little_is_left(progress) & leaving.any()
        return Runs(length, xp.where(noted, step * leaving, heading))

    def endless(self, progress: Progress, objective: Objective) -> Array:
        """Whether a run has gone on beyond where any row or a penalty could stop it."""
        lightest = xp.where(objective.mass > 0, objective.mass, np.inf).min()
        long = self.length >= _LONG_RUN
        free = long.any() & ~(long & (objective.penalty.ridge > 0)).any()
        return free & progress.has_vanished(_VANISHED, _OF_LIGHTEST * lightest + _FLOOR)


class Seen(NamedTuple):
    """A point that the solver has come to, and the step that it means to take from there."""

    theta: Array
    derivatives: Derivatives
    diagonal: Array  # of J, as far as it is usable
    variance: Array  # the diagonal of J⁻¹, or 0
    step: Array


class Monitor(NamedTuple):
    """What the steps so far have shown."""

    peak: Array  # the most that J's diagonal has been
    runs: Runs
    descending: Array = np.False_  # whether some run has lasted
    separated: Array = np.False_
    faded: Array = np.False_  # whether what is left of some curvature may be rounding

    @classmethod
    def blank(cls, theta: Array) -> "Monitor":
        return cls(xp.zeros_like(theta), Runs.none(theta))

    def stride(self, decrement: Array) -> Array:
        """How many Newton steps to take at once. Down an exponential, each gains a factor e."""
        return xp.where(self.descending & (decrement > _HIGH), _STRIDE, 1.0)

    def after(self, last: Seen, seen: Seen, progress: Progress, objective: Objective) -> "Monitor":
        steady = is_steady(last.step, seen.step)
        fading = steady & is_collapsing(last.diagonal, seen.diagonal)
        # A combination of parameters that runs shows only in J⁻¹.
        running = fading | (
            steady & (last.variance > 0) & is_collapsing(seen.variance, last.variance)
        )
        faded = seen.diagonal < _FADED * self.peak

        def judged(calm: Monitor) -> Monitor:
            suspect = _suspects(last, seen, progress, running, fading, faded)
            heading = xp.where(running, seen.step, seen.theta)
            runs = self.runs.after(running, heading, progress, suspect)
            descending, separated = (
                runs.length.max() >= _SHORT_RUN,
                runs.endless(progress, objective),
            )
            return Monitor(calm.peak, runs, descending, separated, faded.any() | runs.adrift)

        # Without any of these signs, a judgement would find nothing.
        length = xp.where(running, self.runs.length + 1, 0)
        signs = (length >= _SHORT_RUN) | (running & _little_is_left(progress))
        signs = signs | faded | (self.runs.heading != 0)
        calm = Monitor(xp.maximum(self.peak, seen.diagonal), Runs(length, self.runs.heading))
        return rarely(signs.any(), judged, calm)


def _suspects(
    last: Seen, seen: Seen, progress: Progress, running: Array, fading: Array, faded: Array
) -> Array:
    """The parameters that seem to be running while all the others are at rest."""
    gradient, _, squares = seen.derivatives
    outwards = last.step * seen.theta > 0
    # One long step can pass over the whole of a run.
    idle = faded & (seen.diagonal * seen.theta**2 < _IDLE * progress.noise)
    leapt = idle & outwards & (xp.abs(seen.theta) > _FAR_OUT)
    # A parameter that slides along a valley of equal minima has no slope of its own.
    pulled = -gradient * seen.step > _OWN_SHARE * seen.diagonal * seen.step**2
    one_is_driven_out = (fading & outwards & pulled).any()
    others_rest = (running | leapt | scores_cancel(gradient, squares, _NEARLY_LEVEL)).all()
    return xp.where(others_rest, (running & one_is_driven_out) | leapt, False)


def look_beyond(
    objective: Objective, theta: Array, step: Array, runs: Runs, progress: Progress
) -> tuple[Array, Array]:
    """Whether a run that seems endless has an end after all, and the step to go on with.

    A row with a huge feature makes a run of its own, and hides the others' pull until it is spent.
    So does a narrow kernel in a gap between labels.
    """
    run = xp.where(runs.length > 0, step, 0.0)  # the others' rounding may be far larger
    gradient, product = objective.along(theta + _BEYOND * step, run)
    slope, curvature = gradient @ run, product @ run
    unseen = _REVIVED * (progress.decrement + progress.rounding)
    ends = (curvature >= 0) & (slope**2 > unseen * curvature) & xp.isfinite(slope)
    return ends, xp.where(ends & (slope < 0), _BEYOND, 1.0) * step


def _little_is_left(progress: Progress) -> Array:
    return progress.decrement <= xp.minimum(
        _SMALL * (progress.noise + progress.first_decrement), 1.0
    )


def is_collapsing(curvature: Array, curvature_there: Array) -> Array:
    return curvature_there < _COLLAPSE * curvature


def is_steady(step: Array, next_step: Array) -> Array:
    return next_step * xp.sign(step) > _STEADY * xp.abs(step)
