"""Each row's or group's leverage, and the estimate's bias, with no J and no solve for each unit.

Unit i has the score Gᵢ and the Hessian Cᵢ, both with their weights. Its leverage is uᵀCᵢu / uᵀGᵢ,
where u = J⁻¹Gᵢ. The units are dealt out to a few *probes*, d = J⁻¹ Σ ±αᵢGᵢ. To unit i its own probe
looks like ±αᵢu and some noise, and the other probes show how large that noise is.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.conjugate_gradients import Linear
from jaxstrat._numerics.control import in_turn
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import look_up, sum_by
from jaxstrat._numerics.threads import side_by_side
from jaxstrat.models._penalty import Penalty
from jaxstrat.solvers._curvature import random_signs
from jaxstrat.solvers._estimator import Local

# Among many rows, the noise in their leverages averages out. Groups and few rows get more probes.
_PROBES, _MORE_PROBES, _MANY_ROWS = 12, 64, 2000
# The probes are solved to the first share, so nothing is known of a 1 − h under the second.
PROBE_TOLERANCE, _LEAST_REST = 3e-3, 1e-2
# J's slope is a central difference over this share of a probe.
_STEP = 1e-2

Slopes = Callable[[Array], tuple[Array, Array]]


class Leverage(NamedTuple):
    inflation: Array  # 1 / (1 − h), for each labeled row
    parameters: Array  # Σ h: how many the labels really have to fit
    bend: Array  # ∇ tr(V J(θ)), as in `bias.py`


def by_probes(
    local: Local, theta: Array, solve: Linear, scale: Array, count: Array, groups: Array | None
) -> Leverage:
    """The labeled rows come first in `local.whole`. `scale` stands in for J's diagonal."""
    whole, mass, n = local.whole, local.by_row.mass, len(count)
    probes = _PROBES if groups is None and n > _MANY_ROWS else _MORE_PROBES
    unit = xp.arange(n) if groups is None else xp.searchsorted(xp.sort(groups), groups)
    present = sum_by(unit, 1.0 * (mass > 0), n) > 0
    rank = xp.cumsum(present) - 1
    own, sign = rank % probes, look_up(random_signs(n)[0], rank.clip(0))

    def by_unit(slopes: Slopes) -> Slopes:
        return lambda v: tuple(sum_by(unit, part[:n] * mass, n) for part in slopes(v))

    # α makes a unit's score as large as its curvature implies, so no residual drowns another.
    of_scores = by_unit(whole.slopes_at(theta))
    of_plain = of_scores if whole is local.by_row else by_unit(local.by_row.slopes_at(theta))
    signs = random_signs(len(theta))[:2] + np.array([[0.3], [-0.1]])
    slopes, curvatures = in_turn(
        lambda t: (of_scores(t)[0], of_plain(t)[1]), signs / xp.sqrt(scale)
    )
    square = xp.abs(curvatures).sum(0) / where_positive((slopes**2).sum(0), np.inf)
    alpha = xp.sqrt(xp.where(square < np.inf, square, 0.0))

    def probe(m: Array) -> tuple[Array, ...]:
        signed = xp.pad(look_up(sign * alpha * (own == m), unit) * mass, (0, len(whole.mass) - n))
        d = solve(replace(whole, mass=signed, penalty=Penalty(0 * theta)).gradient(theta))
        return d, *of_scores(d)

    d, G, C = side_by_side(probe, np.arange(probes))
    is_own, shared = (
        np.arange(probes)[:, None] == own,
        xp.maximum(1 - probes / present.sum(), 0.0),
    )

    def beyond_noise(values: Array) -> tuple[Array, Array]:
        noise = shared * (~is_own * values).sum(0) / (probes - 1)
        return (is_own * values).sum(0) - noise, noise

    # The share of C that lies along u, which is 1 for a loss of one index. Where noise hides it, a
    # unit gets that of all the units. A row that stands for several is left out once.
    (curvature, _), (slope, noise) = beyond_noise(C), beyond_noise((alpha * G) ** 2)
    usual, prior = (curvature.sum() / where_positive(slope.sum(), np.inf)).clip(0, 1), 3 * noise
    along = xp.maximum(curvature + usual * prior, 0.0) / where_positive(slope + prior, np.inf)
    copies = where_positive(count) if groups is None else 1.0
    length = sign * alpha * (is_own * G).sum(0)
    h, noise = length * along / copies, noise * (along / copies) ** 2
    # So that the square of the inflation is unbiased, to second order in the noise.
    rest = xp.maximum(1 - h, xp.maximum(xp.sqrt(1.5 * noise), _LEAST_REST))
    inflation = look_up(rest / (rest**2 + 1.5 * noise), unit)

    # Σ ddᵀ is about the covariance V of θ, times the mean α².
    dispersion = length / where_positive(alpha**2, np.inf) / copies
    size = _STEP * xp.sqrt(where_positive(dispersion.sum() / where_positive(length.sum())))
    steps = size * d.reshape(4, -1, len(theta)).sum(1)
    ends = side_by_side(whole.gradient, theta + xp.concatenate([steps, -steps]))
    bend = (ends - whole.gradient(theta)).sum(0) / _STEP**2
    return Leverage(inflation, h @ (count if groups is None else present), bend)
