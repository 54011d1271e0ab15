"""What each row of a block does to the estimate, with its own label and with others."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.fusion import once
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import row_dot
from jaxstrat.models._indices.columns import Slopes, times
from jaxstrat.models._kernel.unrolling import SHORT
from jaxstrat.models._objective import Block, Loss
from jaxstrat.models._other_labels import Others, at_labels


class Effects(NamedTuple):
    u: jax.Array  # J⁻¹g, of shape (p, rows)
    curvature: jax.Array  # uᵀ∇²ℓu / uᵀg, which times a row's weight is its leverage h
    # The u² that the curvature leads one to expect, whatever the row's residual happens to be.
    expected: jax.Array
    # The furthest that another label would move each coefficient, down and up, at weight 1.
    moves: tuple[jax.Array, jax.Array] | None


def effects(
    loss: Loss, theta: jax.Array, J_inverse: jax.Array, block: Block, others: Others | None
) -> Effects:
    indexed = loss.indexed(block)
    if indexed is None or indexed.columns_read_label:
        return _from_slopes(
            partial(loss.scores, theta),
            lambda g: J_inverse @ g,
            lambda g, u: (row_dot(u, g), row_dot(u, loss.hessian_times(theta, block, u))),
            block,
            others,
        )

    # Every score of a row is a combination of its columns, so one product with J⁻¹ serves them all.
    design = indexed.design(block)
    V, (s, h) = design.columns.through(J_inverse), indexed.derivatives(design.at(theta))

    def slopes(block: Block) -> Slopes:
        return indexed.slopes(indexed.design(block).at(theta))

    def forms(s: Slopes, u: jax.Array) -> tuple[jax.Array, jax.Array]:
        t = design.columns.of_each(u)
        return reduce(jnp.add, map(row_dot, t, s)), reduce(jnp.add, map(row_dot, t, times(h, t)))

    if indexed.size > 1:
        return _from_slopes(slopes, partial(_combined, V), forms, block, others)
    # With one index, all of them point along one line.
    v, slope, curvature, moves = V[0][0], s[0][0], h[0][0][0, 0], None
    if others is not None:
        (at_others,) = at_labels(slopes, block[0], others.labels, len(slope))
        changes = others.share[:, None] * (slope - at_others[:, 0])
        low, high = (once(end) * v for end in _extremes(lambda k: changes[k], len(changes)))
        moves = jnp.minimum(low, high), jnp.maximum(low, high)
    length = design.columns.of_each(v)[0][0]
    return Effects(slope * v, curvature * length, v**2 * jnp.maximum(curvature, 0.0), moves)


def _from_slopes(
    slopes: Callable[[Block], PyTree],
    effect: Callable[[PyTree], jax.Array],
    forms: Callable[[PyTree, jax.Array], tuple[jax.Array, jax.Array]],
    block: Block,
    others: Others | None,
) -> Effects:
    """`slopes` stand for the scores g, and have the `effect` u. The `forms` are uᵀg and uᵀ∇²ℓu."""
    s = slopes(block)
    u, moves = effect(s), None
    s_h, u_h = s, u
    if others is not None:
        s_other = at_labels(slopes, block[0], others.labels, u.shape[1])

        def move(k: Array) -> jax.Array:
            return effect(jax.tree.map(lambda a, b: once(others.share[k] * (a - b[k])), s, s_other))

        moves = _extremes(move, len(others.share))
        # A row that is fitted exactly has no score, but another label's points the same way.
        exact = forms(s, u)[0] == 0
        s_h = jax.tree.map(lambda a, b: once(jnp.where(exact, b[0] - b[-1], a)), s, s_other)
        u_h = effect(s_h)
    length, curvature = forms(s_h, u_h)
    length = where_positive(length)
    curvature /= length
    return Effects(u, curvature, u_h**2 / length * jnp.maximum(curvature, 0.0), moves)


def _combined(V: list[jax.Array], s: Slopes) -> jax.Array:
    parts = [
        v[0] * a[0] if len(a) == 1 else jnp.einsum("kpn,kn->pn", v, a)
        for v, a in zip(V, s, strict=True)
    ]
    return reduce(jnp.add, parts)


def _extremes(value: Callable[[Array], jax.Array], count: int) -> tuple[jax.Array, jax.Array]:
    """The least and the most of `value(0)`, `value(1)`, …. A short list is unrolled."""
    if count > SHORT:
        values = jax.vmap(value)(jnp.arange(count))
        return values.min(0), values.max(0)
    each = [value(k) for k in range(count)]
    return reduce(jnp.minimum, each), reduce(jnp.maximum, each)
