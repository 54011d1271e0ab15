"""Ridge regression whose penalties, one for each block of terms, maximize the marginal likelihood.

The updates are MacKay's. The first block is expected to matter. Each other block must pay for one
more degree of freedom than it uses, so that one which explains only noise falls away.
"""

from typing import NamedTuple

import numpy as np

from jaxstrat._base.types import Array, Carry
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import scan
from jaxstrat._numerics.linalg import inverse_root, where_positive, whiten
from jaxstrat._numerics.sums import gram, look_up

# What the first block and each other one are at first expected to explain, over the noise.
_FIRST_SIGNAL, _OTHER_SIGNAL = 4.0, 0.04
# The prior variances, over the noise's, stay between these, which keeps the system well posed.
_LEAST_PRIOR, _MOST_PRIOR = 1e-9, 1e5
# The least share of the targets' variance that is put down to noise.
_LEAST_NOISE = 1e-8
# Terms whose variances add up to less than this are constant but for rounding. Others have about 1.
_CONSTANT = 1e-12
# Leaving a row out multiplies its residual by 20 at most.
_MOST_LEVERAGE = 0.95
# For this many terms a plain elimination compiles sooner than LAPACK's calls, one for each lane.
_FEW_TERMS = 16


class Ridge(NamedTuple):
    """Targets (t, rows) ≈ `intercept` + `coefficients` @ terms (k, rows)."""

    intercept: Array
    coefficients: Array

    def __call__(self, terms: Array) -> Array:
        return self.intercept[..., None] + self.coefficients @ terms


def fit_ridge(
    terms: Array,
    sizes: list[int],
    targets: Array,
    mass: Array,
    rounds: int,
    metric: Array = None,
) -> tuple[Ridge, Array, Array]:
    """The fit to terms in blocks of these `sizes`, its prediction of each row from the others, and
    an R for which RᵀR inverts the terms' sums of squares plus the penalty.

    A row's `mass` is how many observations it counts for. A `metric` weighs the targets' errors.
    """
    n, k = where_positive(mass.sum()), len(terms)
    block = np.repeat(np.arange(len(sizes)), sizes)  # of each term
    member, is_other = 1.0 * (block == np.arange(len(sizes))[:, None]), np.arange(len(sizes)) > 0
    both = xp.concatenate([terms, targets])
    means = both @ mass / n
    both = both - means[:, None]
    z, y, sums = both[:k], both[k:], gram(both, mass)

    def weighed(values: Array) -> Array:
        return values if metric is None else values @ metric

    zz, zy, yy = sums[:k, :k], sums[:k, k:], xp.trace(weighed(sums[k:, k:]))
    identity, by_elimination = xp.eye(k), tracing() and k <= _FEW_TERMS

    def update(carry: Carry, _: None) -> tuple[Carry, None]:
        deviation = look_up(xp.sqrt(carry[0].clip(_LEAST_PRIOR, _MOST_PRIOR)), block)
        precision = identity + deviation[:, None] * zz * deviation
        inverse = whiten(precision).T if by_elimination else inverse_root(precision)
        root = inverse * deviation  # of the coefficients' posterior covariance
        beta = root.T @ (root @ zy)
        noise = xp.maximum(yy - (weighed(beta) * zy).sum(), _LEAST_NOISE * yy) / n
        used = member @ (1 - (inverse**2).sum(0)) + is_other  # degrees of freedom
        return (
            member @ (weighed(beta) * beta).sum(1) / where_positive(noise * used),
            root,
            beta,
        ), None

    size = xp.maximum(member @ (zz * identity).sum(0) / n, _CONSTANT)
    prior = np.where(is_other, _OTHER_SIGNAL, _FIRST_SIGNAL) / size
    _, root, beta = scan(update, (prior, identity, zy), length=rounds)[0]
    # As a product: XLA fuses a plain sum with the matrix product, and takes five times as long.
    leverage = xp.minimum(1 / n + (z.T @ root.T) ** 2 @ xp.ones(k), _MOST_LEVERAGE)
    fit = Ridge(means[k:] - means[:k] @ beta, beta.T)
    return fit, targets - (y - beta.T @ z) / (1 - leverage), root
