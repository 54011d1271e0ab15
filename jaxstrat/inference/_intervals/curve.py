"""How far a function of the parameters really moves where its tangent would move by a margin.

The function is followed outwards from the estimate, along the direction in which it changes most
for each standard error. So an interval for a probability stays between 0 and 1, and one for a
ratio is nearly Fieller's. A result holds no functions, so this is done at once, at fixed levels.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxstrat._base.types import Array
from jaxstrat._numerics.arrays import namespace
from jaxstrat._numerics.linalg import where_positive

# Intervals are exact at these levels, and interpolated between them.
LEVELS = (0.25, 0.5, 0.68, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999, 1 - 1e-5, 1 - 1e-9, 1 - 1e-15)
# Each path costs one evaluation of every output, so with many outputs they must share paths.
_MOST_EVALUATIONS = 2**20
# An output follows another's path only if the two are this well correlated. It is then taken to
# cross a pole there only if they are nearly the same.
_ALIKE, _SAME = 0.5, 0.99

Flat = Callable[[jax.Array], jax.Array]


class Curve(NamedTuple):
    """Growing distances from the estimate, of shape (outputs, 2 sides, levels)."""

    straight: Array
    bent: Array  # infinite once the function has left its domain or crossed a pole

    def bend(self, margins: Array) -> Array:
        return _interpolate(margins, self.straight, self.bent)

    def straighten(self, margins: Array) -> Array:
        return _interpolate(margins, self.bent, self.straight)


def is_linear(f: Flat, size: int) -> bool:
    """Whether the derivative of `f` is computed without the parameters."""
    slope = jax.vmap(lambda theta: jax.jvp(f, (theta,), (jnp.ones(size),))[1], out_axes=None)
    try:
        jax.eval_shape(slope, jnp.zeros((2, size)))
    except ValueError:  # "the output is batched, but out_axes is None"
        return False
    return True


class _Paths(NamedTuple):
    """Which path each output follows. Every path goes two ways: down its leader, and up."""

    own: tuple[jax.Array, jax.Array]  # for each output and side, the path and the way
    alike: jax.Array  # the output's correlation with the leader, as a column
    rate: jax.Array  # how far its tangent moves for each standard error along the path
    distances: jax.Array  # in standard errors, of shape (levels, paths, 2)


class _Walk(NamedTuple):
    """Where the paths have got to. The first has shape (paths, 2, p), the rest (outputs, 2)."""

    direction: jax.Array
    straight: jax.Array
    bent: jax.Array
    slope: jax.Array
    turned: jax.Array


def follow(
    f: Flat, traced: bool, theta: Array, jacobian: Array, cov: Array, margins: Array
) -> Curve:
    """The curve of one fit. `margins` are those of the tangent, at each of the `LEVELS`."""
    value, every = f(theta), -(-(len(jacobian) ** 2) // _MOST_EVALUATIONS)
    leaders = np.arange(0, len(jacobian), every)
    paths, walk = _start(jacobian, cov, margins, every)

    def visit(leader: Array, distance: Array, direction: Array) -> tuple[Array, ...]:
        there = theta + distance * direction
        # A path that is shared stays straight.
        gradient = jax.grad(lambda t: f(t)[leader])(there) if every == 1 else 0 * there
        return *jax.jvp(f, (there,), (direction,)), gradient

    def advance(last: _Walk, distance: jax.Array) -> tuple[_Walk, Curve]:
        found = jax.vmap(jax.vmap(visit, (None, 0, 0)))(leaders, distance, last.direction)
        walk = _step(last, paths, distance, value, cov, *found)
        return walk, Curve(walk.straight, walk.bent)

    points = (lax.scan if traced else _loop)(advance, walk, paths.distances)[1]
    return _finish(points, paths, margins)


@partial(jax.jit, static_argnames="every")
def _start(jacobian: Array, cov: Array, margins: Array, every: int) -> tuple[_Paths, _Walk]:
    direction, outputs = jnp.nan_to_num(_steepest(jacobian, cov)), jnp.arange(len(jacobian))
    se = where_positive((jacobian * direction).sum(-1, keepdims=True))
    path, correlation = outputs[:, None], jnp.ones_like(se)
    if every > 1:
        correlations = jacobian @ direction[::every].T / se
        path = jnp.abs(correlations).argmax(1, keepdims=True)
        correlation = jnp.take_along_axis(correlations, path, 1)
    own, alike = (path, (correlation * _sign() > 0).astype(int)), jnp.abs(correlation)
    distances = jnp.moveaxis(jnp.nan_to_num(margins / se[..., None])[::every], -1, 0)
    zero = jnp.zeros((len(outputs), 2))
    walk = _Walk(_sign()[:, None] * direction[::every, None], zero, zero, zero + 1, zero > 0)
    return _Paths(own, alike, where_positive(alike * se), distances), walk


@jax.jit
def _step(
    last: _Walk, paths: _Paths, distance: Array, value: Array, cov: Array, *found: Array
) -> _Walk:
    """`found` holds, at the new point of each path, f, its slope, and the leader's gradient."""
    there, slope = (a[(*paths.own, jnp.arange(len(value))[:, None])] for a in found[:2])
    straight, moved = distance[paths.own] * paths.rate, _sign() * (there - value[:, None])
    slope = _sign() * slope / paths.rate

    # Past a turning point, the extreme is that of a parabola with the slopes on either side.
    turning = (slope < 0) & ~last.turned
    width = (straight - last.straight) * last.slope / where_positive(last.slope - slope)
    bent = jnp.where(turning, last.bent + last.slope * width / 2, last.bent)
    pole = (moved < 0) & (slope > 0) & ~last.turned & (paths.alike > _SAME)
    unbounded = jnp.isnan(moved) | pole.any(-1, keepdims=True)
    bent = jnp.where(unbounded, jnp.inf, jnp.fmax(bent, moved))

    onward = _sign()[:, None] * _steepest(found[2], cov)
    onward = jnp.where(jnp.isfinite(onward).all(-1, keepdims=True), onward, last.direction)
    return _Walk(onward, straight, bent, slope, last.turned | turning)


@jax.jit
def _finish(points: Curve, paths: _Paths, margins: Array) -> Curve:
    followed = ((paths.alike > _ALIKE) & (points.straight[0] > 0))[..., None]
    return Curve(*(jnp.where(followed, jnp.moveaxis(a, 0, -1), margins) for a in points))


def _steepest(gradient: jax.Array, cov: jax.Array) -> jax.Array:
    """The step of one standard error that raises an output most, or NaN."""
    gradient /= jnp.abs(gradient).max(-1, keepdims=True)
    step = gradient @ jnp.nan_to_num(cov)
    return step / jnp.sqrt((step * gradient).sum(-1, keepdims=True))


def _sign() -> jax.Array:
    return jnp.array([-1.0, 1.0])


def _loop(advance: Callable[..., Any], walk: _Walk, distances: Array) -> tuple[_Walk, Curve]:
    """As `lax.scan`, which an ordinary call would have to compile anew for every function."""
    found = []
    for distance in distances:
        walk, point = advance(walk, distance)
        found.append(point)
    return walk, Curve(*map(jnp.stack, zip(*found, strict=True)))


def _interpolate(at: Array, x: Array, y: Array) -> Array:
    """Along straight lines from the origin through the points, and on past the last one."""
    xp = namespace(at, x, y)
    x, y = (xp.concatenate([xp.zeros_like(a[..., :1]), a], axis=-1) for a in (x, y))
    first = (x[..., 1:-1] < at[..., None]).sum(-1, keepdims=True)
    x0, x1, y0, y1 = (
        xp.take_along_axis(a, first + step, axis=-1)[..., 0] for a in (x, y) for step in (0, 1)
    )
    with np.errstate(all="ignore"):
        inside = y0 + (at - x0) / (x1 - x0) * (y1 - y0)
    return xp.where(at == x0, y0, xp.where(xp.isinf(y1), y1 + 0 * at, inside))
