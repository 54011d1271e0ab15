"""Steps of limited-memory BFGS, in units taken from the loss."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxstrat._base.types import Array, Carry
from jaxstrat._numerics.backend import set_at, xp
from jaxstrat._numerics.branches import either
from jaxstrat._numerics.control import scan, while_loop
from jaxstrat._numerics.linalg import where_positive
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._curvature import scales

# The relative gradient at which Newton steps take over. Much lower, and the line search would
# compare rounding errors, and a separated loss would be too flat to be told from a minimum.
_HANDOVER = 1e-5
# A parameter's squared scores over its curvature are taken to be at most this many times the loss.
_MOST_NOISE = 10.0
_MEMORY, _MOST_TRIES = 8, 50
# Wolfe's conditions: the shares of the first slope that the fall must reach, and that may be left.
_FALL, _FLATTER = 1e-4, 0.9


class _Point(NamedTuple):
    u: Array
    value: Array
    gradient: Array


class _State(NamedTuple):
    """The last few steps and their changes of gradient are in rows that are written in turn."""

    here: _Point
    moves: Array
    changes: Array
    steps: Array
    fell: Array


def descend(
    objective: Objective, start: Array, max_steps: int, rescaled: bool = True
) -> tuple[Array, Array]:
    """Step until the gradient is small or the loss stops falling. Gives θ and the steps taken.

    If it is `rescaled`, each parameter gets units in which its curvature is about 1.
    """
    objective = objective.first_order()
    value, gradient = objective.value_and_gradient(start)
    scale, squares = scales(objective, start) if rescaled else (1.0, 0.0)
    # Far from its minimum a robust loss has no curvature, and the scores must give the units.
    scale = xp.maximum(scale, squares / where_positive(_MOST_NOISE * xp.abs(value), np.inf))
    unit = where_positive(((squares + gradient**2) / scale).sum())
    stretch = xp.sqrt(unit / scale)

    def at(u: Array) -> _Point:
        value, gradient = objective.value_and_gradient(start + stretch * u)
        return _Point(u, value / unit, gradient * stretch / unit)

    def step(last: _State) -> _State:
        here, there = last.here, _search(at, last.here, _direction(last))
        fell = (there.value < here.value) & xp.isfinite(
            there.value + there.gradient @ there.gradient
        )
        slot = last.steps % _MEMORY
        moves = set_at(last.moves, slot, there.u - here.u)
        changes = set_at(last.changes, slot, there.gradient - here.gradient)
        return _State(either(fell, there, here), moves, changes, last.steps + 1, fell)

    def unfinished(state: _State) -> Array:
        gradient = state.here.gradient
        return state.fell & (gradient @ gradient > _HANDOVER**2) & (state.steps < max_steps)

    none = xp.zeros((_MEMORY, len(start)))
    first = _Point(none[0], value / unit, gradient * stretch / unit)
    end = while_loop(unfinished, step, _State(first, none, none, np.int32(0), np.True_))
    return xp.where(end.here.u == 0, start, start + stretch * end.here.u), end.steps


def _direction(state: _State) -> Array:
    """The two-loop recursion of Nocedal (1980). A pair with no positive curvature plays no part."""
    s, y, q = state.moves, state.changes, -state.here.gradient
    newest_first = (state.steps - 1 - np.arange(_MEMORY)) % _MEMORY
    rho = 1 / where_positive(xp.einsum("mp,mp->m", s, y), np.inf)

    def back(q: Array, k: Array) -> tuple[Array, Array]:
        alpha = rho[k] * (s[k] @ q)
        return q - alpha * y[k], alpha

    def forth(q: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        k, alpha = pair
        return q + (alpha - rho[k] * (y[k] @ q)) * s[k], None

    q, alphas = scan(back, q, newest_first)
    newest = newest_first[0]
    q = q / where_positive(rho[newest] * (y[newest] @ y[newest]))
    return scan(forth, q, (newest_first[::-1], alphas[::-1]))[0]


def _search(at: Callable[[Array], _Point], here: _Point, direction: Array) -> _Point:
    """A point that meets the weak Wolfe conditions, by doubling and bisection, or the best seen."""
    slope = here.gradient @ direction

    def attempt(state: Carry) -> Carry:
        best, low, high, _, tries = state
        length = xp.where(high < np.inf, (low + high) / 2, xp.maximum(2 * low, 1.0))
        there = at(here.u + length * direction)
        falls = there.value <= here.value + _FALL * length * slope
        done = falls & (there.gradient @ direction >= _FLATTER * slope)
        bracket = xp.where(falls, length, low), xp.where(falls, high, length)
        return either(falls, there, best), *bracket, done, tries + 1

    first = here, np.float64(0), np.float64(np.inf), np.False_, np.int32(0)
    return while_loop(lambda state: ~state[3] & (state[4] < _MOST_TRIES), attempt, first)[0]
