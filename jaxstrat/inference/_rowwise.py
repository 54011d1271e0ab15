"""The sums over independent rows that the covariance needs, in one pass.

They are taken of a row's effect on the estimate, J⁻¹e, and not of e, so that each variance is a
sum of squares whatever the conditioning of J.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._base.arrays import PyTree
from jaxstrat._base.linalg import where_positive
from jaxstrat._base.sums import Products, gram
from jaxstrat.inference._effects import effects
from jaxstrat.inference._guard import Flips
from jaxstrat.inference._scores import Scores
from jaxstrat.models._objective import Block
from jaxstrat.models._other_labels import other_labels


class Spread(NamedTuple):
    """Sums over the independent units, rows or groups, of their effects d on the estimate."""

    cov: jax.Array  # Σ ddᵀ
    fourth: jax.Array  # Σ d⁴
    alone: jax.Array  # the variances that as many labels from the target would give
    second: jax.Array  # Σ d² and Σ d³ without the jackknife's factors
    third: jax.Array


class Rowwise(NamedTuple):
    within: jax.Array  # J⁻¹HJ⁻¹
    between: jax.Array  # J⁻¹(I − H)J⁻¹
    spread: Spread
    flips: Flips | None
    leverage: jax.Array  # h, per row
    influence: jax.Array | None  # d, of shape (p, n)


def sum_over_rows(scores: Scores, y: PyTree, *, jackknife: bool, influence: bool) -> Rowwise:
    objective, resolved, J_inverse = scores.objective, scores.resolved, scores.J_inverse
    n, mean, regression = scores.count.sum(), J_inverse @ scores.mean, scores.regression @ J_inverse
    others = other_labels(objective.loss.structure.classes, y, objective.mass)

    def part(
        block: Block, count: jax.Array, w: jax.Array, a: jax.Array | None, columns: PyTree
    ) -> tuple[PyTree, PyTree]:
        z, offset = columns
        u, curvature, moves = effects(objective.loss, scores.theta, J_inverse, block, others)
        h, mass = jnp.maximum(w * curvature, 0.0), count * w
        centred, psi = mean[:, None] - u, resolved.design.fitted(z, regression) - u
        if offset is not None:
            psi += J_inverse @ offset

        c, c_alone, lone = w, jnp.ones(()), jnp.array(False)
        if jackknife:
            c, c_alone = w * _inflation(h), _inflation(h / where_positive(n * w))
        if jackknife and a is not None:
            # A row alone in its stratum has no spread of its own, and takes the whole sample's.
            lone = is_lone(a)
            psi, c = jnp.where(lone, centred, psi), c / jnp.where(lone, 1.0, 1 - a)
        c_squared = c**2
        if offset is not None and resolved.pool_size is not None:
            # Here I − H can be indefinite. This keeps the total definite for a small pool.
            c_squared = jnp.maximum(c_squared, w / resolved.pool_size)

        products = Products(psi)
        sums = (
            products.gram(jnp.where(lone, 0.0, mass)),
            None if offset is None else gram(centred, mass),
            Spread(
                cov=products.gram(count * c_squared),
                fourth=psi**4 @ (count * c**4),
                alone=centred**2 @ (mass * c_alone**2 / n),
                second=products.diagonal(mass * w),
                third=psi**3 @ (mass * w**2),
            ),
            Flips.of(moves, w, count) if jackknife and moves is not None else None,
        )
        return sums, (h, psi * c if influence else None)

    (within, whole, spread, flips), rows = objective.rows.scan(
        part, scores.count, resolved.weights, resolved.leverage, scores.columns
    )
    between = resolved.design.explained(regression, mean) if whole is None else whole - within
    return Rowwise(within, between, spread, flips, *rows)


def is_lone(leverage: jax.Array) -> jax.Array:
    """Whether a row fixes its own weight's target, as the one label of a stratum does."""
    return leverage > 1 - 1e-5


def _inflation(h: jax.Array) -> jax.Array:
    """1 / (1 − h), where a fit without the row exists.

    At h = 1 the row alone fixes a parameter, and has no residual to inflate. Beyond 1, which
    takes a loss that isn't convex, the factor is held at 10.
    """
    return 1 / jnp.where(h < 1 - 1e-6, 1 - h, jnp.where(h < 1 + 1e-6, 1.0, 0.1))
