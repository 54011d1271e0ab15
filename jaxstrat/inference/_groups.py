"""The sandwich when rows come in groups: leave out a whole group at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.arrays import Carry
from jaxstrat._base.linalg import where_positive
from jaxstrat._base.sums import sum_by
from jaxstrat.inference._rowwise import Spread
from jaxstrat.inference._scores import Scores
from jaxstrat.models._objective import Block

# Conjugate gradients are exact after p steps. With more parameters than this, one group's part
# in J is small or of low rank, and these many steps are plenty.
_MOST_STEPS = 10


class Grouped(NamedTuple):
    spread: Spread
    number: jax.Array  # G
    lone: jax.Array  # whether some stratum has all its labels from one group


def sum_groups(
    scores: Scores, group: jax.Array, size: int, pool_effects: jax.Array | None, *, jackknife: bool
) -> Grouped:
    """`group` numbers the rows' groups below `size`. `pool_effects` starts with the same ones."""
    objective, w, count = scores.objective, scores.resolved.weights, scores.count

    def both(block: Block, columns: tuple[jax.Array, jax.Array | None]) -> Carry:
        g = objective.loss.scores(scores.theta, block)
        return g - scores.mean[:, None], scores.residuals(g, columns)

    def total(values: jax.Array, weights: jax.Array) -> jax.Array:
        return -sum_by(group, (values * weights * count).T, size)

    centred, e = objective.rows.map(both, scores.columns)
    G = (sum_by(group, objective.mass, size) > 0).sum()
    v, kappa = scores.resolved.design.leave_out(group, size, objective.mass)
    lone = (kappa == 0) & (w > 0)
    # As many labels from the target would weigh 1/n each, and stand for w of it.
    w_alone = jnp.sqrt(where_positive(w) / count.sum()) * (w > 0)
    plain, alone = total(e, w) @ scores.J_inverse, total(centred, w_alone) @ scores.J_inverse
    d = plain
    if jackknife:
        rest = 1 - sum_by(group, objective.mass, size)
        sums = (
            total(jnp.where(lone, centred, kappa * e), w),
            total(centred, w_alone / where_positive(rest)[group]),
        )
        d, alone = jnp.sqrt((G - 1) / G) * _solve_without(scores, group, v, kappa, jnp.stack(sums))

    def with_pool(d: jax.Array) -> jax.Array:
        return d if pool_effects is None else pool_effects.at[:size].add(d)

    d, plain = with_pool(d), with_pool(plain)
    spread = Spread(d.T @ d, (d**4).sum(0), (alone**2).sum(0), (plain**2).sum(0), (plain**3).sum(0))
    return Grouped(spread, G, lone.any())


def pool_effects(scores: Scores, group: jax.Array, size: int) -> jax.Array:
    """P_g = −J⁻¹ Σ_{j∈g} (fⱼ − f̄)/N, where f = g − e is the part of a score known on the pool."""
    pool = scores.resolved.pool
    assert pool is not None
    f = (
        pool.offset
        if pool.rows is None
        else scores.resolved.design.fitted(pool.rows, scores.regression)
    )
    assert f is not None
    share = pool.count / pool.count.sum()
    return -sum_by(group, ((f - (f @ share)[:, None]) * share).T, size) @ scores.J_inverse


def _solve_without(
    scores: Scores, group: jax.Array, v: jax.Array, kappa: jax.Array, sums: jax.Array
) -> jax.Array:
    """Solve [Σ_{j∉g} wⱼκⱼ∇²ℓⱼ + λ] d_g = sums_g for all groups, with no p × p matrix for each."""
    objective, design, theta = scores.objective, scores.resolved.design, scores.theta
    loss, p = objective.loss, len(theta)

    def moments(block: Block, mass: jax.Array, z: jax.Array) -> jax.Array:
        return design.moments(z, loss.hessians(theta, block).reshape(p * p, -1) * mass)

    # Σ wz∇²ℓ: with v_g, this gives the sum over all rows, from which a group's own are taken.
    T = objective.rows.narrowed(p * p).sum(moments, objective.mass, design.rows).reshape(-1, p, p)

    def times(d: jax.Array) -> jax.Array:
        everyone = lax.scan(
            lambda total, k: (total + k[0][:, None] * (d @ k[1]), None),
            objective.penalty * d,
            (v.T, T),
        )[0]
        own = objective.rows.map(lambda block, u: loss.hessian_times(theta, block, u), d[group].T)
        return everyone - sum_by(group, (own * objective.mass * kappa).T, len(d))

    def dot(a: jax.Array, b: jax.Array) -> jax.Array:
        return (a * b).sum(1, keepdims=True)

    def solve(b: jax.Array) -> jax.Array:
        first = b @ scores.J_inverse
        floor = 1e-24 * dot(b, first).max()

        def step(state: Carry, _: None) -> tuple[Carry, None]:
            d, residual, direction, size = state
            product = times(direction)
            curvature = dot(direction, product)
            # Where the group alone fixes a direction, the others have no curvature along it.
            live = (size > floor) & (
                curvature > 1e-6 * dot(direction, direction @ scores.derivatives.J)
            )
            length = jnp.where(live, size / jnp.where(live, curvature, 1.0), 0.0)
            residual = residual - length * product
            preconditioned = residual @ scores.J_inverse
            new = jnp.where(live, dot(residual, preconditioned), 0.0)
            turned = preconditioned + new / jnp.where(live, size, 1.0) * direction
            return (d + length * direction, residual, turned, new), None

        start = jnp.zeros_like(b), b, first, dot(b, first)
        return lax.scan(step, start, length=min(p, _MOST_STEPS))[0][0]

    return jax.vmap(solve)(sums)
