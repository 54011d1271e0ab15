"""Newton's method from products J·v alone, in memory that grows with p and not with p²."""

from typing import NamedTuple

import numpy as np

from jaxstrat._base.status import Status, first_failure, when
from jaxstrat._base.types import Array
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.branches import only_if
from jaxstrat._numerics.control import while_loop
from jaxstrat._numerics.linalg import where_positive
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._curvature import scales, solve_J
from jaxstrat.solvers._line_search import as_predicted, backtrack
from jaxstrat.solvers._protocol import Solution
from jaxstrat.solvers._separation import Runs, is_collapsing, is_steady, look_beyond
from jaxstrat.solvers._stopping import Progress, is_level, is_settled, scores_cancel

# The share of the gradient that one run of conjugate gradients may leave, near the minimum and far
# from it. Only exact steps show a parameter running off, which a penalty makes rare.
_RESIDUAL, _RESIDUAL_IF_PENALIZED = 1e-4, 0.1
_MOST_PRODUCTS = 2000
# A parameter takes part in a step that moves it by this share.
_MOVES = 1e-4
# A run has not ended if Newton's method would go on by this share of its last step.
_STEP_LEFT = 0.3


class _State(NamedTuple):
    theta: Array
    step: Array
    scale: Array
    runs: Runs
    done: Array
    status: Array
    steps: Array


def newton_cg(objective: Objective, max_steps: int, tolerance: float, start: Array) -> Solution:
    """Newton steps, which end as those of `Newton` do."""
    loosest = xp.where(objective.penalty.present, _RESIDUAL_IF_PENALIZED, _RESIDUAL)

    def iterate(last: _State) -> _State:
        theta, gradient = last.theta, objective.gradient(last.theta)
        scale, squares = scales(objective, theta, last.scale)
        far = xp.sqrt((gradient**2 / scale).sum() / where_positive((squares / scale).sum()))
        residual = xp.minimum(xp.maximum(far, _RESIDUAL), loosest)
        step = solve_J(objective.J_at(theta), scale, -gradient, residual, _MOST_PRODUCTS)
        # If J isn't definite even along the gradient, the step is down that.
        step, solved = xp.where(step.any(), step, -gradient / scale), step.any()
        # A step of conjugate gradients has the curvature that it descends by.
        decrement = -gradient @ step
        slope_there, curvature_there = (v @ step for v in objective.along(theta + step, step))
        # Rounding excuses no step that can be seen in θ, as when a scale runs to 0.
        unseen = (xp.abs(step) <= _MOVES * xp.maximum(xp.abs(theta), 1.0)).all()
        progress = Progress(decrement, (squares / scale).sum(), unseen * (scale @ theta**2))

        predicted = as_predicted((-decrement, slope_there), (decrement, curvature_there))
        negligible = progress.negligible & is_level(gradient, squares, scale, progress.size)
        search = ~(negligible | predicted)
        length = backtrack(objective, theta, step, -decrement, np.float64(1), search, solved)

        # A parameter with a tiny part of the loss doesn't show in sums along the step.
        moving = (xp.abs(step) > _MOVES * xp.abs(theta)) & (objective.penalty.ridge == 0)
        pulled = moving & ~scores_cancel(gradient, squares) & (step * theta > 0)
        visible = solved & (decrement > progress.rounding)
        collapsing = visible & is_collapsing(decrement, curvature_there)
        # At a kink the curvature collapses too, but not as predicted.
        fading = collapsing & predicted & (slope_there < 0)
        running = (pulled & (predicted | negligible) | moving & fading) & is_steady(last.step, step)
        runs = last.runs.after(running, step, progress, fading & running)
        settled = ~visible | is_settled(decrement, curvature_there)
        converged = progress.within(tolerance) & settled & ~pulled.any()
        endless = runs.endless(progress, objective)
        ends, onward = only_if(
            endless,
            lambda _: look_beyond(objective, theta, step, runs, progress),
            (np.False_, step),
        )
        separated, length = endless & ~ends, xp.where(ends, 1.0, length)
        status = first_failure(
            when((last.steps == 0) & ~xp.isfinite(gradient).all(), Status.NONFINITE_START),
            when(separated, Status.SEPARATED),
            when(~converged, Status.NOT_CONVERGED),
        )
        done = separated | converged | (length == 0)
        theta = xp.where(length > 0, theta + length * onward, theta)
        return _State(theta, step, scale, runs, done, status, last.steps + 1)

    none, scale = np.int32(0), scales(objective, start)[0]
    end = while_loop(
        lambda state: ~state.done & (state.steps < max_steps),
        iterate,
        _State(start, xp.zeros_like(start), scale, Runs.none(start), np.False_, none, none),
    )

    def still_running(_: Array) -> Array:
        # Conjugate gradients lose sight of a direction that has become very flat.
        slope, curvature = (
            v @ end.runs.heading for v in objective.along(end.theta, end.runs.heading)
        )
        return (end.status != Status.OK) | (-slope >= _STEP_LEFT * curvature)

    adrift = only_if(end.runs.adrift, still_running, end.runs.adrift)
    status = first_failure(when(adrift, Status.SEPARATED), end.status)
    return Solution(end.theta, status, end.steps, xp.where(adrift, end.runs.heading, end.step))
