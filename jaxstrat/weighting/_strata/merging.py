"""Which strata are too thin to stand alone, and whether merging them was safe."""

import numpy as np

from jaxstrat._base.types import Array
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.linalg import where_positive

# The chance, at most, that evenly labeled strata are called suspect by each test.
_FALSE_ALARM = 1e-3
# Stands for an expected count of 0, so that its logarithm is finite.
_NEXT_TO_NONE = 1e-300


def merge_thin(q: Array, n_s: Array, min_count: float) -> tuple[Array, Array]:
    """The stratum that each one becomes, and whether it then shares that with another.

    The rule looks at the expected count n·q. Merging on the observed count alone would pick the
    strata that were unlucky, which biases the weights.
    """
    index = xp.arange(len(q), dtype=np.int32)
    if min_count == 0:
        return index, xp.zeros(len(q), bool)
    # The slack keeps rounding from deciding a count that is exactly at the limit.
    expected_few = n_s.sum() * q < min_count * (1 - tolerances.SHARE)
    thin = (n_s < 1.5) | (expected_few & (n_s < 2 * min_count))
    # The rest stands alone if it can. If not, it joins the kept stratum with the fewest labels.
    alone = (n_s @ thin >= 1.5) | thin.all()
    host = xp.argmin(xp.where(thin == alone, n_s + q / 2, np.inf)).astype(np.int32)
    target = xp.where(thin, host, index)
    members = (target == host) & (q + n_s > 0)
    return target, members & (members.sum() > 1)


def suspect_strata(q: Array, n_s: Array, merged: Array, N: Array | None) -> Array:
    """The strata whose weights may leave a bias, because of how often they were labeled.

    Merged strata get one weight, which is right if they were labeled at one rate. Each is tested
    against that with a Chernoff bound, and all together for a small shift spread over many. A
    stratum that is empty or nearly so is tested against the whole sample's rate.
    """
    q, n_s = stop_gradient((q, n_s))
    n = n_s.sum()
    # A pool's shares are estimates, and under the hypothesis the labels add to them.
    q = q if N is None else (N * q + n_s) / (N + n)
    limit = xp.log((q > 0).sum() / _FALSE_ALARM)
    m, Q = n_s @ merged, q @ merged
    mu = m * q / where_positive(Q)
    own, others = _log_ratio(xp.stack([n_s, m - n_s]), xp.stack([mu, m - mu]))
    surprise = xp.where(merged, own + others, 0.0)

    # Each term has mean 0 and variance 2μ²/(μ + 1)² for a Poisson count.
    excess = merged @ (((n_s - mu) ** 2 - n_s) / (mu + 1))
    diffuse = excess > 8 + 4 * xp.sqrt(merged @ (2 * (mu / (mu + 1)) ** 2))
    unlabeled = (n_s < 1.5) & (merged | (n_s == 0)) & (n * q > limit + 2 * n_s)
    return (surprise > xp.where(diffuse, 1.5, limit)) | unlabeled


def _log_ratio(observed: Array, expected: Array) -> Array:
    return observed * xp.log(where_positive(observed) / where_positive(expected, _NEXT_TO_NONE))
