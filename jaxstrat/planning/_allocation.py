"""The whole numbers of labels per stratum that give the least variance."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.types import Array
from jaxstrat._numerics.linalg import where_positive


class PlannedVariance(NamedTuple):
    """Σ share² spread² / n(s) + pool + floor / n², as a function of the counts n(s)."""

    share: Array
    spread: Array
    pool: Array
    floor: Array

    def at(self, counts: jax.Array) -> jax.Array:
        n = jnp.where(counts.sum() > 0, 1.0 * counts.sum(), jnp.nan)
        return (
            ((self.share * self.spread) ** 2 / where_positive(counts)).sum()
            + self.pool
            + self.floor / n**2
        )


@partial(jax.jit, static_argnames="neyman")
def allocate(
    variance: PlannedVariance, least: jax.Array, se: Array, budget: Array, neyman: bool
) -> jax.Array:
    """The best counts of at least `least` for a budget or a standard error; 0s if there are none.

    A stratum's k-th label lowers the variance by (share · spread)² / (k (k − 1)). The best counts
    take every label whose gain passes a threshold, which bisection finds.
    """
    priority = variance.share * (variance.spread if neyman else 1.0)
    priority /= priority.sum()

    def counts_at(log_scale: jax.Array) -> jax.Array:
        return jnp.maximum(
            least, jnp.floor(0.5 + jnp.hypot(0.5, priority * jnp.exp(log_scale))) * (least > 0)
        )

    def enough(counts: jax.Array) -> jax.Array:
        return counts.sum() >= budget if se is None else variance.at(counts) <= se**2

    def halve(_: int, ends: jax.Array) -> jax.Array:
        middle = ends.mean()
        return jnp.where(enough(counts_at(middle)) == jnp.array([False, True]), middle, ends)

    fewer, more = jax.vmap(counts_at)(lax.fori_loop(0, 64, halve, jnp.array([-5.0, 35.0])))
    if budget is not None:
        # Labels that tie at the threshold go to the first strata.
        more = fewer + jnp.diff(
            jnp.minimum(jnp.cumsum(more - fewer), budget - fewer.sum()), prepend=0
        )
    possible = enough(more) & (budget is None or least.sum() <= budget)
    return jnp.where(possible, more, 0).astype(jnp.int64)
