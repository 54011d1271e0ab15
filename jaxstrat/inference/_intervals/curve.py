"""How far a function of the parameters really moves where its tangent would move by a margin.

The function is followed outwards from the estimate, along the direction in which it changes most
for each standard error. So an interval for a probability stays between 0 and 1, and one for a
ratio is nearly Fieller's. A result holds no functions, so this is done at once, at fixed levels.
"""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._jax.traces import Traced
from jaxstrat._numerics.arrays import namespace
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import in_turn, scan
from jaxstrat._numerics.linalg import where_positive
from jaxstrat.inference._intervals.function import Visits, output_shape, tangent, visit
from jaxstrat.models._kernel.running import on_all

# Intervals are exact at these levels, and interpolated between them.
LEVELS = (0.25, 0.5, 0.68, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999, 1 - 1e-5, 1 - 1e-9, 1 - 1e-15)
# Each path costs one evaluation of every output, so with many outputs they must share paths.
_MOST_EVALUATIONS = 2**20
# An output follows another's path only if the two are this well correlated. It is then taken to
# cross a pole there only if they are nearly the same.
_ALIKE, _SAME = 0.5, 0.99
# A path has kept its direction if that has moved by under this many standard errors.
_UNTURNED = 1e-6
_SIGN = np.array([-1.0, 1.0])


class Curve(NamedTuple):
    """Growing distances from the estimate, of shape (outputs, 2 sides, levels)."""

    straight: Array
    bent: Array  # infinite once the function has left its domain or crossed a pole

    def bend(self, margins: Array) -> Array:
        return _interpolate(margins, self.straight, self.bent)

    def straighten(self, margins: Array) -> Array:
        return _interpolate(margins, self.bent, self.straight)


class _Paths(NamedTuple):
    """Which path each output follows. Every path goes two ways: down its leader, and up."""

    own: tuple[Array, Array]  # for each output and side, the path and the way
    alike: Array  # the output's correlation with the leader, as a column
    rate: Array  # how far its tangent moves for each standard error along the path
    distances: Array  # in standard errors, of shape (levels, paths, 2)


class _Walk(NamedTuple):
    """Where the paths have got to. The first has shape (paths, 2, p), the rest (outputs, 2)."""

    direction: Array
    straight: Array
    bent: Array
    slope: Array
    turned: Array


def tangent_by_paths(f: Traced, theta: np.ndarray) -> tuple[Array, Array]:
    """`tangent`, from the kernel that `follow` needs, so that only that one is compiled."""
    shape, p = output_shape(f), len(theta)
    k = math.prod(shape)
    points, mixes = 2 * len(range(0, k, _sharing(k))), _own_outputs(k)
    if mixes is None and points < p:
        return on_all(tangent, f, theta)
    found = on_all(visit, f, np.tile(theta, (points, 1)), np.eye(points, p), mixes)
    jacobian = found.slopes[:p].T if k >= p else found.gradients[::2]
    return found.values[0].reshape(shape), jacobian


def follow(
    f: Traced,
    theta: Array,
    value: Array,
    jacobian: Array,
    cov: Array,
    margins: Array,
    follows: Array | None,
) -> Curve:
    """The curve of one fit. `margins` are those of the tangent, at each of the `LEVELS`.

    Unless the loss `follows` a straight path, only a function of one linear index is bent, since
    its interval is just that of the index.
    """
    cov, mixes = xp.nan_to_num(cov), _own_outputs(len(value))
    paths, walk = _start(jacobian, cov, margins)

    def advance(last: _Walk, distance: Array) -> tuple[_Walk, Curve]:
        points = theta + distance[..., None] * last.direction
        in_rows = (a.reshape(-1, len(theta)) for a in (points, last.direction))
        found = jax.tree.map(
            lambda a: a.reshape(*distance.shape, -1), on_all(visit, f, *in_rows, mixes)
        )
        walk = _step(last, paths, distance, value, cov, found)
        return walk, Curve(walk.straight, walk.bent)

    end, curve = scan(advance, walk, paths.distances)
    followed = (paths.alike > _ALIKE) & (curve.straight[0] > 0)
    if follows is not None:
        turn = xp.abs(end.direction - walk.direction) > _UNTURNED * xp.sqrt(xp.diagonal(cov))
        followed = followed & ((follows > 0) | (mixes is not None and ~turn.any((1, 2))[:, None]))
    followed = followed[..., None] & ~xp.isinf(margins)
    return Curve(*(xp.where(followed, xp.moveaxis(a, 0, -1), margins) for a in curve))


def along_lines(f: Traced, theta: Array, value: Array, lines: Array, margins: Array) -> Curve:
    """With no covariance of θ to steer by. The tangent of output j moves by 1 along line j."""

    def of_output(given: tuple[Array, ...]) -> Array:
        j, line, margins = given
        distances = xp.nan_to_num(_SIGN[:, None] * margins, posinf=0, neginf=0)
        return on_all(_on_line, f, theta, line, distances.ravel(), j).reshape(margins.shape)

    there = in_turn(of_output, (np.arange(len(value)), lines, margins))
    moved = _SIGN[:, None] * (there - value[:, None, None])
    # It may come back after a turning point, but is beyond its start only after a pole.
    bent = xp.maximum.accumulate(xp.where(moved >= 0, moved, np.inf), axis=-1)
    return Curve(margins, xp.where(xp.isfinite(margins), bent, margins))


def _on_line(f: Traced, theta: Array, line: Array, distances: Array, j: Array) -> Array:
    """A kernel."""
    return jax.vmap(lambda t: f(theta + t * line).ravel()[j])(distances)


def _sharing(outputs: int) -> int:
    """The number of outputs for each path."""
    return -(-(outputs**2) // _MOST_EVALUATIONS)


def _own_outputs(outputs: int) -> Array | None:
    """For both ways of each path, the output that steers it. Shared paths stay straight."""
    return xp.repeat(xp.eye(outputs), 2, axis=0) if _sharing(outputs) == 1 else None


def _start(jacobian: Array, cov: Array, margins: Array) -> tuple[_Paths, _Walk]:
    every = _sharing(len(jacobian))
    direction, outputs = xp.nan_to_num(_steepest(jacobian, cov)), xp.arange(len(jacobian))
    se = where_positive((jacobian * direction).sum(-1, keepdims=True))
    path, correlation = outputs[:, None], xp.ones_like(se)
    if every > 1:
        correlations = jacobian @ direction[::every].T / se
        path = xp.abs(correlations).argmax(1, keepdims=True)
        correlation = xp.take_along_axis(correlations, path, 1)
    own, alike = (path, (correlation * _SIGN > 0).astype(int)), xp.abs(correlation)
    distances = xp.moveaxis(xp.nan_to_num(margins / se[..., None])[::every], -1, 0)
    zero = xp.zeros((len(outputs), 2))
    walk = _Walk(_SIGN[:, None] * direction[::every, None], zero, zero, zero + 1, zero > 0)
    return _Paths(own, alike, where_positive(alike * se), distances), walk


def _step(
    last: _Walk, paths: _Paths, distance: Array, value: Array, cov: Array, found: Visits
) -> _Walk:
    """With what is `found` at the new point of each path."""
    own = *paths.own, xp.arange(len(value))[:, None]
    there, slope = found.values[own], found.slopes[own]
    straight, moved = distance[paths.own] * paths.rate, _SIGN * (there - value[:, None])
    slope = _SIGN * slope / paths.rate

    # Past a turning point, the extreme is that of a parabola with the slopes on either side.
    turning = (slope < 0) & ~last.turned
    width = (straight - last.straight) * last.slope / where_positive(last.slope - slope)
    bent = xp.where(turning, last.bent + last.slope * width / 2, last.bent)
    pole = (moved < 0) & (slope > 0) & ~last.turned & (paths.alike > _SAME)
    unbounded = xp.isnan(moved) | pole.any(-1, keepdims=True)
    bent = xp.where(unbounded, xp.inf, xp.fmax(bent, moved))

    onward = last.direction
    if found.gradients is not None:
        steepest = _SIGN[:, None] * _steepest(found.gradients, cov)
        onward = xp.where(xp.isfinite(steepest).all(-1, keepdims=True), steepest, onward)
    return _Walk(onward, straight, bent, slope, last.turned | turning)


def _steepest(gradient: Array, cov: Array) -> Array:
    """The step of one standard error that raises an output most, or NaN."""
    gradient = gradient / xp.abs(gradient).max(-1, keepdims=True)
    step = gradient @ cov
    return step / xp.sqrt((step * gradient).sum(-1, keepdims=True))


def _interpolate(at: Array, x: Array, y: Array) -> Array:
    """Along straight lines from the origin through the points, and on past the last one."""
    xp = namespace(at, x, y)
    x, y = (xp.concatenate([xp.zeros_like(a[..., :1]), a], axis=-1) for a in (x, y))
    x, y = (xp.broadcast_to(a, (*at.shape, a.shape[-1])) for a in (x, y))
    first = (x[..., 1:-1] < at[..., None]).sum(-1, keepdims=True)
    x0, x1, y0, y1 = (
        xp.take_along_axis(a, first + step, axis=-1)[..., 0] for a in (x, y) for step in (0, 1)
    )
    with np.errstate(all="ignore"):
        inside = y0 + (at - x0) / (x1 - x0) * (y1 - y0)
    return xp.where(at == x0, y0, xp.where(xp.isinf(y1) & ~xp.isnan(at), y1, inside))
