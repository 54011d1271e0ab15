"""The bias that comes with many parameters, to second order (Rilstone, Srivastava and Ullah, 1996).

    bias = J⁻¹ Σ wᵢ∇²ℓᵢ dᵢ − ½ J⁻¹ ∇ tr(V J(θ))

Here −dᵢ is the effect of row i, or of its group, and V is their covariance. The bias is about
p/√n standard errors, so a fit with few parameters skips it.
"""

import numpy as np

from jaxstrat._base.types import Array, Block
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.branches import only_if, rarely
from jaxstrat._numerics.control import in_turn
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import look_up
from jaxstrat.inference._covariance.assessment import Assessment
from jaxstrat.inference._covariance.protocol import Uncertainty
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.weighting._guess import Known

# The allowance starts where p(p − 3) is this multiple of the coefficients' mean support, and is
# whole at twice that.
_FEW, _START = 3, 0.25
# A batch compiles the allowance at once if a support of one row in so many would need it. A good
# guess leaves the variance to few rows.
_ROWS_EACH, _ROWS_EACH_IF_GUESSED = 16, 40
# Beyond this many parameters, the trace is estimated from as many random directions.
_PROBES = 16
# J's slope is a central difference over this share of a standard error, or so.
_STEP = 1e-3


def allowed_bias(sandwich: Sandwich, assessed: Assessment, groups: Array | None) -> Array:
    """As much of the bias as the intervals allow for."""
    found, p, none = assessed.uncertainty, len(sandwich.theta), xp.zeros_like(sandwich.theta)
    if p <= _FEW:
        return none
    share = (p * (p - _FEW) / where_positive(_START * found.support.mean()) - 1).clip(0, 1)

    def estimated(_: Array) -> Array:
        # With the jackknife's inflation of V, the bias would be overstated by a quarter or more.
        V = found.cov / (found.guard.overstated**2).mean()  # type: ignore[union-attr]
        pull = assessed.unseen * _of_curvatures(sandwich, found, groups)
        pull = pull - _slope_of_trace(sandwich, V) / 2
        return stop_gradient(share * xp.nan_to_num(sandwich.J_inverse @ pull, posinf=0, neginf=0))

    rows_each = _ROWS_EACH if sandwich.guess.base is None else _ROWS_EACH_IF_GUESSED
    likely = rows_each * p * (p - _FEW) > _START * len(sandwich.count)
    return (only_if if likely else rarely)(share > 0, estimated, none)


def _of_curvatures(sandwich: Sandwich, found: Uncertainty, groups: Array | None) -> Array:
    """Σ wᵢ∇²ℓᵢ dᵢ."""
    objective, guess = sandwich.objective, sandwich.guess
    c = sandwich.weights if guess.base is None else guess.base

    def of_block(block: Block, mass: Array, c: Array, known: Known, group: Array) -> Array:
        here = objective.at(sandwich.theta, block, 2)
        if group is None:
            d = sandwich.J_inverse @ (here.scores() - guess.at(known, sandwich.coefficients)) * c
        else:
            d = -look_up(found.group_effects, group).T
        return here.hessian_times(d) @ mass

    return objective.rows.sum(of_block, objective.mass, c, guess.known, groups)


def _slope_of_trace(sandwich: Sandwich, cov: Array) -> Array:
    """Write V = Σ abᵀ. Each term is then the slope of J(θ)b along a."""
    p, root, theta = len(cov), sandwich.root, sandwich.theta
    probes = np.eye(p)
    if p > _PROBES:
        probes = np.random.default_rng(0).choice([-1, 1], (_PROBES, p)) / np.sqrt(_PROBES)
    a, b = probes @ root.T, probes @ (cov @ sandwich.J @ root).T
    step = _STEP * xp.sqrt(where_positive((sandwich.J * cov).sum() / p))
    points = theta + step * xp.concatenate([a, -a])
    products = in_turn(lambda at: sandwich.local.whole.times_J(*at), (points, xp.tile(b, (2, 1))))
    return (products[: len(a)] - products[len(a) :]).sum(0) / (2 * step)
