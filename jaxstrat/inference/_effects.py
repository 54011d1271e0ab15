"""What each row of a block does to the estimate, with its own label and with others."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._base.linalg import where_positive
from jaxstrat.models._objective import Block, Loss
from jaxstrat.models._other_labels import Others, at_labels, scores_at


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
    if loss.structure.predictor:
        return _through_predictor(loss, theta, J_inverse, block, others)
    g = loss.scores(theta, block)
    u, moves = J_inverse @ g, None
    g_h, u_h = g, u
    if others is not None:
        g_other = scores_at(loss, theta, block[0], others.labels, g.shape[1])
        u_other = [J_inverse @ other for other in g_other]
        moves = _extremes(
            [share * (u - other) for share, other in zip(others.share, u_other, strict=True)]
        )
        # A row that is fitted exactly has no score, but another label's points the same way.
        exact = _dot(g, u) == 0
        g_h = jnp.where(exact, g_other[0] - g_other[-1], g)
        u_h = jnp.where(exact, u_other[0] - u_other[-1], u)
    length = where_positive(_dot(u_h, g_h))
    curvature = _dot(u_h, loss.hessian_times(theta, block, u_h)) / length
    return Effects(u, curvature, u_h**2 / length * jnp.maximum(curvature, 0.0), moves)


def _through_predictor(
    loss: Loss, theta: jax.Array, J_inverse: jax.Array, block: Block, others: Others | None
) -> Effects:
    """Every score of a row is a multiple of its x, so one product with J⁻¹ serves them all."""
    x = block[0]
    v, (slope, curvature) = J_inverse @ x, loss.in_predictor(theta, block)
    moves = None
    if others is not None:
        slopes = at_labels(lambda b: loss.in_predictor(theta, b)[0], x, others.labels, len(slope))
        changes = others.share[:, None] * (slope - slopes)
        moves = _extremes([changes.min(0) * v, changes.max(0) * v])
    return Effects(slope * v, curvature * _dot(x, v), v**2 * jnp.maximum(curvature, 0.0), moves)


def _extremes(moves: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
    return reduce(jnp.minimum, moves), reduce(jnp.maximum, moves)


def _dot(a: jax.Array, b: jax.Array) -> jax.Array:
    """Row by row. A short sum is unrolled, so that it runs along the rows with its terms."""
    return reduce(jnp.add, list(a * b)) if len(a) <= 8 else (a * b).sum(0)
