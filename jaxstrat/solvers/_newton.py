"""Newton's method, with a line search and damping that cost nothing until they are needed.

It takes full steps for as long as the gradient and the curvature at the end of each are about as
predicted. Only otherwise does it evaluate the loss and backtrack. With more than about 200,000
rows it starts from the fit to a subsample. That shows that there is a minimum, so one Hessian of
all the rows is often enough.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxstrat._base.status import Status, first_failure, when
from jaxstrat._base.types import Array, Carry
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.branches import either, loop_with_rare_work, rarely
from jaxstrat._numerics.control import scan
from jaxstrat._numerics.linalg import invert, where_positive
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._line_search import as_predicted, backtrack
from jaxstrat.solvers._matrix_free import newton_cg
from jaxstrat.solvers._newton_step import Restraint, next_step, usable_diagonal
from jaxstrat.solvers._protocol import Solution, Solver, check_limits
from jaxstrat.solvers._separation import Monitor, Seen, is_collapsing, look_beyond
from jaxstrat.solvers._stopping import Progress, is_level, is_settled

# With many rows, the first steps are taken on one row in this many, or in more, to this tolerance.
_THIN, _ROUGH = 16, 1e-2
# Where a curvature has faded, what is left of it may be rounding. A minimum there must survive a
# nudge of θ by up to this share, outwards and then inwards, which changes how the loss rounds.
_NUDGE = 1e-7


@dataclass(frozen=True)
class Newton(Solver):
    """Newton's method: the default solver.

    Where the fit forms no J, each step is found by conjugate gradients.

    Args:
        max_steps: The most Hessians to evaluate.
        tolerance: Stop at a step this small, relative to the spread of one row's influence. That
            step is still taken, so the error left is about the square of `tolerance`.
    """

    max_steps: int = 200
    tolerance: float = 1e-5

    def __post_init__(self) -> None:
        check_limits(self.max_steps, self.tolerance)

    def minimize(self, objective: Objective, start: Array) -> Solution:
        if not objective.hessian_allowed:
            return newton_cg(objective, self.max_steps, self.tolerance, start)
        least, has_minimum = max(3 * 2**12, 100 * len(start)), np.False_
        # A power of 2 leaves padded rows in whole blocks, and a part of one is traced apart.
        every = max(_THIN, 1 << (len(objective.mass) // (8 * least)).bit_length())
        if len(objective.mass) >= every * least and (thinned := objective.thinned(every)):
            start, has_minimum = _warm_start(objective, thinned, start, self.max_steps)
        iterate = partial(_iterate, objective, _Rule(self.tolerance, has_minimum))
        end = loop_with_rare_work(
            lambda state: ~state.done & (state.steps < self.max_steps),
            iterate,
            _State.before(start),
        )
        return _concluded(end, objective.penalty.ridge)


def _warm_start(
    objective: Objective, thinned: Objective, start: Array, max_steps: int
) -> tuple[Array, Array]:
    """The optimum on a subsample, then a few steps that take only the gradient from all rows.

    The second result says whether each of those was better than the last, as near a minimum.
    """
    rough = Newton(max_steps, _ROUGH).minimize(thinned, start)
    assert rough.derivatives is not None
    inverse, _ = invert(rough.derivatives.J)

    def improve(state: Carry, _: None) -> tuple[Carry, None]:
        theta, before, last_decrement = state
        gradient = objective.gradient(theta)
        decrement = gradient @ inverse @ gradient
        better = decrement < last_decrement / 4
        onward = xp.where(better, theta - inverse @ gradient, before)
        return (onward, xp.where(better, theta, before), xp.where(better, decrement, 0.0)), None

    first = rough.theta, rough.theta, np.float64(np.inf)
    (theta, _, decrement), _ = scan(improve, first, length=3)
    found = rough.status == Status.OK
    return xp.where(found, theta, start), found & (decrement > 0)


class _Rule(NamedTuple):
    tolerance: float
    has_minimum: Array  # a subsample has shown one at the start, so the curvature needn't settle


class _State(NamedTuple):
    """The best point so far, and what is known of the step that is proposed from it."""

    seen: Seen
    restraint: Restraint
    monitor: Monitor
    definite: Array = np.False_
    vetted: Array = np.True_  # the loss is known to fall, or the step is too small for it to show
    first_decrement: Array = np.float64(0)
    nudges: Array = np.int32(0)  # how many steps in a row, this one included, only test a minimum
    steps: Array = np.int32(0)
    done: Array = np.False_
    status: Array = np.int32(Status.OK)

    @classmethod
    def before(cls, start: Array) -> "_State":
        """A step of 0 leads to the start, so that the derivatives are traced in only one place."""
        zero = xp.zeros_like(start)
        seen = Seen(start, Derivatives(zero, xp.zeros(2 * start.shape), zero), zero, zero, zero)
        return cls(seen, Restraint.none(start), Monitor.blank(start))


def _iterate(objective: Objective, rule: _Rule, here: _State) -> _State:
    """Take the proposed step, or shorten it."""
    theta, derivatives, *_, step = here.seen
    there = objective.derivatives(theta + step)
    slope, slope_there = derivatives.gradient @ step, there.gradient @ step
    curvature, curvature_there = step @ derivatives.J @ step, step @ there.J @ step
    # A NaN or an infinity anywhere in the derivatives reaches these two products.
    finite = xp.isfinite(slope_there + curvature_there)
    predicted = here.definite & as_predicted((slope, slope_there), (curvature, curvature_there))
    search = (here.steps > 0) & ~(finite & (here.vetted | predicted))
    longest = xp.where(finite, 1.0, 0.5)
    length = backtrack(objective, theta, step, slope, longest, search, here.definite)

    stuck = (length == 0) | (here.steps == 0)
    stayed = here._replace(
        seen=here.seen._replace(step=length * step),
        restraint=here.restraint.after_shortening(-length * slope),
        vetted=np.True_,
        steps=here.steps + 1,
        done=stuck,
        status=first_failure(
            when(here.steps == 0, Status.NONFINITE_START), when(stuck, Status.NOT_CONVERGED)
        ),
    )
    moved = _arrive(objective, rule, here, there, is_collapsing(curvature, curvature_there))
    return either(finite & (length == 1), moved, stayed)


def _arrive(
    objective: Objective, rule: _Rule, last: _State, derivatives: Derivatives, collapsing: Array
) -> _State:
    """Where the last step leads: find the next, show it to the monitor, and ask whether to stop."""
    theta, diagonal = last.seen.theta + last.seen.step, usable_diagonal(derivatives)
    step, variance, believed, restraint = next_step(
        objective, theta, derivatives, diagonal, last.restraint
    )

    gradient, _, squares = derivatives
    decrement, noise = -gradient @ step, (squares / where_positive(diagonal, restraint.scale)).sum()
    first = where_positive(last.first_decrement, xp.minimum(decrement, 1.0))
    progress = Progress(decrement, noise, diagonal @ theta**2, first)
    seen = Seen(theta, derivatives, diagonal, variance, step * last.monitor.stride(decrement))
    monitor = last.monitor.after(last.seen, seen, progress, objective)

    definite, level = (variance > 0).all(), is_level(gradient, squares, diagonal, progress.size)
    trusted_start = rule.has_minimum & (last.first_decrement == 0)
    settled = is_settled(variance, last.seen.variance).all() | trusted_start
    at_rest = xp.where(definite, believed & settled, level & ~collapsing)
    converged = progress.within(rule.tolerance) & at_rest

    state = _State(
        seen,
        restraint,
        monitor,
        definite=definite,
        vetted=progress.negligible & level,
        first_decrement=first,
        steps=last.steps + 1,
        done=monitor.separated | converged,
        status=when(monitor.separated, Status.SEPARATED),
    )
    state = rarely(monitor.separated, partial(_unless_it_ends, objective, progress), state)
    if objective.loss.structure.built_in:  # its derivatives keep their digits
        return state
    doubtful = converged & monitor.faded & (last.nudges < 2)
    return rarely(doubtful, partial(_nudged, rule, progress, last.nudges), state)


def _unless_it_ends(objective: Objective, progress: Progress, state: _State) -> _State:
    """Call off the verdict of separation if the run has an end."""
    theta, *_, step = state.seen
    ends, step = look_beyond(objective, theta, step, state.monitor.runs, progress)
    onward = state._replace(
        seen=state.seen._replace(step=step),
        monitor=state.monitor._replace(separated=np.False_),
        vetted=np.True_,
        done=np.False_,
        status=np.int32(Status.OK),
    )
    return either(ends, onward, state)


def _nudged(rule: _Rule, progress: Progress, nudges: Array, state: _State) -> _State:
    share = xp.minimum(_NUDGE, rule.tolerance / 4 * xp.sqrt(progress.noise / progress.size))
    step = state.seen.step + (1 - 2 * nudges) * share * state.seen.theta
    seen, done = state.seen._replace(step=step), state.monitor.separated
    return state._replace(seen=seen, vetted=np.True_, nudges=nudges + 1, done=done)


def _concluded(end: _State, ridge: Array) -> Solution:
    theta, derivatives, *_, step = end.seen
    status = first_failure(end.status, when(~end.done, Status.NOT_CONVERGED))
    flat = ~end.definite & ((status == Status.OK) | (status == Status.NOT_CONVERGED))
    # Only where the solver came to rest does a Hessian that isn't definite say anything.
    flat = flat & (end.done | xp.any(xp.diagonal(derivatives.J) == 0))
    theta = xp.where(status == Status.OK, theta + step, theta)
    adrift = (end.monitor.runs.heading * (ridge == 0)).any() & (flat | (status != Status.OK))
    status = first_failure(when(adrift, Status.SEPARATED), when(flat, Status.SINGULAR), status)
    last_step = xp.where(adrift, end.monitor.runs.heading, step)
    return Solution(theta, status, end.steps, last_step, derivatives)
