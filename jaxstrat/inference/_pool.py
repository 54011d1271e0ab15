"""What it costs that the target is known only from a pool of N rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._base.arrays import Array, PyTree
from jaxstrat._base.blocks import Rows
from jaxstrat._base.errors import InputError
from jaxstrat._base.sums import gram, sum_by
from jaxstrat.inference._sandwich import Sandwich
from jaxstrat.models._objective import Block
from jaxstrat.weighting._guess import Known


class PoolNoise(NamedTuple):
    """The covariance that a pool of independent rows adds, in two parts, and a possible bias."""

    own: jax.Array  # V(f) / N
    shared: jax.Array  # 2 Cov(e, f) / N, since the labeled rows are in the pool
    # How far the estimate was moved by guesses beyond any that a label has put to the test.
    untested: jax.Array
    third: jax.Array  # the third moment of its effect on each coefficient


def pool_noise(sandwich: Sandwich, count: Array | None) -> PoolNoise:
    N, guess, J_inverse = sandwich.pool_size, sandwich.guess, sandwich.J_inverse
    assert N is not None
    on_labels = (sandwich.supervised - sandwich.semi_supervised) / N
    mass = sandwich.objective.mass

    def labeled(_: Block, known: Known) -> jax.Array:
        return J_inverse @ guess.at(known, sandwich.coefficients)

    f = sandwich.objective.rows.map(labeled, guess.known)
    centre = (f @ mass)[:, None]
    if guess.pool is None or guess.on_pool is None or count is None:
        # Strata keep no pool, since their weights give the labeled rows just its guesses.
        third = -((f - centre) ** 3) @ mass / N**2
        return PoolNoise(on_labels, 0 * on_labels, 0 * third, third)
    on_pool = guess.on_pool

    def sums(block: PyTree, share: jax.Array) -> tuple[jax.Array, ...]:
        u, tested = (
            J_inverse @ on_pool(rows, sandwich.coefficients) - centre
            for rows in (block, block if guess.tested is None else guess.tested(block))
        )
        return u @ share, gram(u, share), u**3 @ share, (u - tested) @ share

    mean, square, cube, untested = Rows(guess.pool, len(f)).sum(sums, count / count.sum())
    own = (square - jnp.outer(mean, mean)) / N
    third = (3 * mean * jnp.diagonal(square) - 2 * mean**3 - cube) / N**2
    return PoolNoise(own, on_labels - gram(f - centre, mass) / N, untested, third)


def pool_effects(sandwich: Sandwich, count: Array, group: jax.Array, size: int) -> jax.Array:
    """P_g = −J⁻¹ Σ_{j∈g} (fⱼ − f̄)/N, for a pool that comes in groups."""
    pool, on_pool = sandwich.guess.pool, sandwich.guess.on_pool
    if pool is None or on_pool is None:
        raise InputError("`pool_groups` needs a weighting whose `Guess` was given its `pool`.")
    f = Rows(pool, len(sandwich.theta)).map(lambda block: on_pool(block, sandwich.coefficients))
    share = count / count.sum()
    return -sum_by(group, ((f - (f @ share)[:, None]) * share).T, size) @ sandwich.J_inverse
