"""cov = J⁻¹ M J⁻¹, from its parts: the labeled rows, the pool and a floor."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._base.arrays import PyTree
from jaxstrat._base.linalg import where_positive
from jaxstrat._base.status import Flag, when
from jaxstrat.inference._groups import pool_effects, sum_groups
from jaxstrat.inference._guard import Guard
from jaxstrat.inference._kinks import is_kinked
from jaxstrat.inference._rowwise import is_lone, sum_over_rows
from jaxstrat.inference._scores import Scores

FEW_GROUPS = 10


class Groups(NamedTuple):
    """Group numbers for the labeled rows, below `size`, and for the pool, below `pool_size`."""

    labeled: jax.Array
    size: int
    pool: jax.Array | None
    pool_size: int


class Covariance(NamedTuple):
    H: jax.Array
    I: jax.Array
    cov: jax.Array
    gain: jax.Array
    support: jax.Array
    guard: Guard | None
    dof: jax.Array | None
    influence: jax.Array | None
    leverage: jax.Array
    no_interval: jax.Array
    degenerate: jax.Array
    flags: jax.Array


def covariance(
    scores: Scores, y: PyTree, groups: Groups | None, *, jackknife: bool, influence: bool
) -> Covariance:
    resolved, n, p = scores.resolved, scores.count.sum(), len(scores.theta)
    rows = sum_over_rows(scores, y, jackknife=jackknife, influence=influence)
    spread, dof, J = rows.spread, None, scores.derivatives.J
    fitted = resolved.leverage is not None
    lone = resolved.leverage is not None and is_lone(resolved.leverage).any()
    flags = when(rows.leverage.max() > 0.99, Flag.HIGH_LEVERAGE) | when(n < 2 * p, Flag.FEW_LABELS)

    grouped_pool = groups is not None and groups.pool is not None
    if groups is not None:
        P = None if groups.pool is None else pool_effects(scores, groups.pool, groups.pool_size)
        spread, G, lone = sum_groups(scores, groups.labeled, groups.size, P, jackknife=jackknife)
        dof = G - 1
        flags |= when(max(FEW_GROUPS, p + 1) > G, Flag.FEW_GROUPS)
        flags |= when(resolved.pool_size is not None and not grouped_pool, Flag.UNGROUPED_POOL)

    cov, plugin, whole = spread.cov, spread.second, rows.within + rows.between
    if resolved.pool_size is not None and not grouped_pool:
        from_pool = rows.between / resolved.pool_size
        cov, plugin = cov + from_pool, plugin + jnp.diagonal(from_pool)
    if jackknife and fitted:
        cov += 2 * whole / n**2
    H, I = J @ jnp.stack([rows.within, whole]) @ J
    H, I, cov = ((a + a.T) / 2 for a in (H if fitted else I, I, cov))
    if not jackknife:
        flags |= when(lone, Flag.SINGLE_LABEL)

    variance = jnp.diagonal(cov)
    no_scores, no_variance = scores.vanishing(jnp.minimum(variance, spread.alone))
    no_interval = no_scores | no_variance
    if not scores.objective.loss.structure.smooth:
        flags |= when(is_kinked(scores, cov), Flag.KINKED)
    return Covariance(
        H=H,
        I=I,
        cov=cov,
        gain=spread.alone / where_positive(variance),
        support=jnp.diagonal(spread.cov) ** 2 / where_positive(spread.fourth),
        guard=None
        if rows.flips is None
        else Guard(jnp.abs(plugin), spread.third, rows.flips.reach),
        dof=dof,
        influence=rows.influence,
        leverage=rows.leverage,
        no_interval=no_interval,
        degenerate=no_scores.all() if dof is None else no_scores.all() | (dof < 1),
        flags=flags | when(no_interval.any(), Flag.NO_INTERVAL),
    )
