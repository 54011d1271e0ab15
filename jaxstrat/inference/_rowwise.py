"""H, I and the sandwich's sums over independent rows, in one pass."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._arrays import PyTree
from jaxstrat._labels import end_labels, scores_at
from jaxstrat._linalg import gram, positive
from jaxstrat._objective import Block
from jaxstrat.inference._guard import Flips
from jaxstrat.inference._scores import Scores


class Spread(NamedTuple):
    """Sums over the independent units, rows or groups, of their effects d on the estimate."""

    cov: jax.Array  # Σ ddᵀ
    fourth: jax.Array  # Σ d⁴
    alone: jax.Array  # the variances that as many labels from the target would give
    second: jax.Array  # Σ d² and Σ d³ without the jackknife's factors
    third: jax.Array


class Rowwise(NamedTuple):
    H: jax.Array
    I: jax.Array
    spread: Spread
    flips: Flips | None
    leverage: jax.Array  # h, per row
    influence: jax.Array | None  # d, of shape (p, n)


def sum_rows(scores: Scores, y: PyTree, *, jackknife: bool, influence: bool) -> Rowwise:
    objective, resolved, theta = scores.objective, scores.resolved, scores.theta
    loss, J_inverse, n = objective.loss, scores.J_inverse, scores.count.sum()
    others = _other_labels(loss.structure.classes, y, objective.mass)

    def part(
        block: Block, count: jax.Array, w: jax.Array, a: jax.Array | None, columns: PyTree
    ) -> tuple[PyTree, PyTree]:
        g = loss.scores(theta, block)
        centred, e = g - scores.mean[:, None], scores.residuals(g, columns)
        H, I = gram(e, count * w), gram(centred, count * w)
        u, flips = J_inverse @ g, None
        if others is None:
            h = _leverage(scores, block, w, g, u)
        else:
            g_other = scores_at(loss, theta, block[0], others[0], len(w))
            u_other = J_inverse @ g_other
            flips = Flips.of(w * others[1][:, None, None] * (u - u_other), count)
            # A row that is fitted exactly has no score, but another label's points the same way.
            exact = (g * u).sum(0) == 0
            g_h = jnp.where(exact, g_other[0] - g_other[-1], g)
            h = _leverage(scores, block, w, g_h, jnp.where(exact, u_other[0] - u_other[-1], u))

        c, c_alone = w, jnp.ones_like(w)
        if jackknife:
            c, c_alone = w * _inflation(h), _inflation(h / positive(n * w))
        if jackknife and a is not None:
            # A row alone in its stratum has no spread of its own, and takes the whole sample's.
            lone = is_lone(a)
            e, c = jnp.where(lone, centred, e), c / jnp.where(lone, 1.0, 1 - a)
        psi = -J_inverse @ e
        cov = gram(psi, count * c**2)
        if resolved.offset is not None:
            # Here I − H can be indefinite. This keeps the total definite for a small pool.
            cov += gram(psi, count * jnp.maximum(w / resolved.pool_size - c**2, 0.0))
        spread = Spread(
            cov=cov,
            fourth=psi**4 @ (count * c**4),
            alone=(u - (J_inverse @ scores.mean)[:, None]) ** 2 @ (count * w * c_alone**2 / n),
            second=psi**2 @ (count * w**2),
            third=psi**3 @ (count * w**3),
        )
        return (H, I, spread, flips if jackknife else None), (h, psi * c if influence else None)

    totals, rows = objective.rows.scan(
        part, scores.count, resolved.weights, resolved.leverage, scores.columns
    )
    return Rowwise(*totals, *rows)


def is_lone(leverage: jax.Array) -> jax.Array:
    """Whether a row fixes its own weight's target, as the one label of a stratum does."""
    return leverage > 1 - 1e-5


def _other_labels(
    classes: int | None, y: PyTree, mass: jax.Array
) -> tuple[PyTree, jax.Array] | None:
    if classes is not None:
        return jnp.arange(classes), jnp.ones(classes)
    return end_labels(y, mass) if jax.tree.leaves(y) else None


def _leverage(scores: Scores, block: Block, w: jax.Array, g: jax.Array, u: jax.Array) -> jax.Array:
    """h = w uᵀ∇²ℓ u / uᵀg with u = J⁻¹g: the hat value, for a linear predictor."""
    curvature = (u * scores.objective.loss.hessian_times(scores.theta, block, u)).sum(0)
    return jnp.maximum(w * curvature / positive((u * g).sum(0)), 0.0)


def _inflation(h: jax.Array) -> jax.Array:
    """1 / (1 − h), where a fit without the row exists.

    At h = 1 the row alone fixes a parameter, and has no residual to inflate. Beyond 1, which
    takes a loss that isn't convex, the factor is held at 10.
    """
    return 1 / jnp.where(h < 1 - 1e-6, 1 - h, jnp.where(h < 1 + 1e-6, 1.0, 0.1))
