"""How far a function of the parameters really moves where its tangent would move by a margin.

The function is followed outwards from the estimate, along the direction in which it changes most
for each standard error. So an interval for a probability stays between 0 and 1, and one for a
ratio is nearly Fieller's. A result holds no functions, so this is done at once, at fixed levels.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxstrat._base.arrays import Array, namespace
from jaxstrat._base.linalg import where_positive

# Intervals are exact at these levels, and interpolated between them.
LEVELS = (0.25, 0.5, 0.68, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999, 1 - 1e-5, 1 - 1e-9, 1 - 1e-15)
# Each path costs one evaluation of every output, so with many outputs they must share paths.
_MOST_EVALUATIONS = 2**22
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
    value, cov, outputs = f(theta), jnp.nan_to_num(cov), np.arange(len(jacobian))
    sign = jnp.array([-1.0, 1.0])

    def steepest(gradient: jax.Array) -> jax.Array:
        """The step of one standard error that raises the output most, or NaN."""
        gradient /= jnp.abs(gradient).max(-1, keepdims=True)
        return gradient @ cov / jnp.sqrt((gradient @ cov * gradient).sum(-1, keepdims=True))

    leaders = outputs[:: -(-(len(outputs) ** 2) // _MOST_EVALUATIONS)]
    shared = len(leaders) < len(outputs)
    direction = jnp.nan_to_num(steepest(jacobian))
    se = where_positive((jacobian * direction).sum(-1))
    path, correlation = jnp.asarray(outputs), jnp.ones_like(se)
    if shared:
        every = jacobian @ direction[leaders].T / se[:, None]
        path = jnp.abs(every).argmax(1)
        correlation = every[outputs, path]
    alike = jnp.abs(correlation)[:, None]
    own = path[:, None], (correlation[:, None] * sign > 0).astype(int)

    def visit(leader: Array, step: jax.Array, direction: jax.Array) -> tuple[jax.Array, ...]:
        there, slope = jax.jvp(f, (theta + step,), (direction,))
        return there, slope, direction if shared else jax.grad(lambda t: f(t)[leader])(theta + step)

    def advance(last: _Walk, distance: jax.Array) -> tuple[_Walk, Curve]:
        steps = distance[..., None] * last.direction
        *found, gradient = jax.vmap(jax.vmap(visit, (None, 0, 0)))(leaders, steps, last.direction)
        there, slope = (a[(*own, outputs[:, None])] for a in found)
        rate = where_positive(alike * se[:, None])
        straight, moved = distance[own] * rate, sign * (there - value[:, None])
        slope = sign * slope / rate

        # Past a turning point, the extreme is that of a parabola with the slopes on either side.
        turning = (slope < 0) & ~last.turned
        width = (straight - last.straight) * last.slope / where_positive(last.slope - slope)
        bent = jnp.where(turning, last.bent + last.slope * width / 2, last.bent)
        pole = (moved < 0) & (slope > 0) & ~last.turned & (alike > _SAME)
        unbounded = jnp.isnan(moved) | pole.any(-1, keepdims=True)
        bent = jnp.where(unbounded, jnp.inf, jnp.fmax(bent, moved))

        onward = last.direction if shared else sign[:, None] * steepest(gradient)
        onward = jnp.where(jnp.isfinite(onward).all(-1, keepdims=True), onward, last.direction)
        return _Walk(onward, straight, bent, slope, last.turned | turning), Curve(straight, bent)

    zero = jnp.zeros((len(outputs), 2))
    walk = _Walk(sign[:, None] * direction[leaders, None], zero, zero, zero + 1, zero > 0)
    distances = jnp.moveaxis(jnp.nan_to_num(margins / se[:, None, None])[leaders], -1, 0)
    points = (lax.scan if traced else _loop)(advance, walk, distances)[1]
    straight, bent = (jnp.moveaxis(a, 0, -1) for a in points)
    followed = ((alike > _ALIKE) & (straight[..., 0] > 0))[..., None]
    return Curve(jnp.where(followed, straight, margins), jnp.where(followed, bent, margins))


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
