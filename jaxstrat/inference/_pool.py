"""What it costs that the target is known only from a pool of N rows."""

import jax

from jaxstrat._base.arrays import Array
from jaxstrat._base.blocks import Rows
from jaxstrat._base.errors import InputError
from jaxstrat._base.sums import sum_by
from jaxstrat.inference._sandwich import Sandwich


def pool_covariance(sandwich: Sandwich) -> jax.Array:
    """J⁻¹(I − H)J⁻¹ / N, for a pool of independent rows."""
    assert sandwich.pool_size is not None
    return (sandwich.supervised - sandwich.semi_supervised) / sandwich.pool_size


def pool_effects(sandwich: Sandwich, count: Array, group: jax.Array, size: int) -> jax.Array:
    """P_g = −J⁻¹ Σ_{j∈g} (fⱼ − f̄)/N, for a pool that comes in groups."""
    pool, on_pool = sandwich.guess.pool, sandwich.guess.on_pool
    if pool is None or on_pool is None:
        raise InputError("`pool_groups` needs a weighting whose `Guess` was given its `pool`.")
    f = Rows(pool, len(sandwich.theta)).map(lambda block: on_pool(block, sandwich.coefficients))
    share = count / count.sum()
    return -sum_by(group, ((f - (f @ share)[:, None]) * share).T, size) @ sandwich.J_inverse
