"""Intervals for the ranks of k estimates that hold all at once.

Each ordered pair is tested for "i is above j", with one critical value for all pairs: the quantile
of their largest statistic, in a normal simulation. Pairs that pass leave that maximum, and the rest
are tested again. A rank's interval leaves out the places of those found above and below.

Each difference also gets the guard of the less certain of its two estimates. With groups the
critical value is Student's, and above a level of 99% it is Bonferroni's.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

_DRAWS, _STEPS = 4000, 3
# With fewer draws than this in the tail, Bonferroni's quantile is used.
_LEAST_IN_TAIL = 40


def rank_intervals(
    value: np.ndarray,
    cov: np.ndarray,
    level: float,
    dof: float | None,
    guard: Callable[[float], np.ndarray],
) -> np.ndarray:
    """The best and the worst rank of each, where the highest value has rank 1.

    `guard(c)` is what thin support adds to each estimate's two squared margins at the quantile c.
    """
    variance = np.diagonal(cov)
    se = np.sqrt(np.maximum(variance[:, None] + variance - 2 * cov, 0))
    scales, axes = np.linalg.eigh(np.nan_to_num(cov))
    root = axes * np.sqrt(scales.clip(0)) @ axes.T
    draws = root @ np.random.default_rng(0).normal(size=(len(value), _DRAWS))
    above = np.zeros(cov.shape, bool)
    for _ in range(_STEPS):
        noisy = ~above & (se > 0)  # in a census, no pair is
        c = _quantile(draws, noisy / np.where(noisy, se, 1.0), 1 - level) if noisy.any() else 1.0
        c = c if dof is None else -special.stdtrit(dof, special.ndtr(-c))
        down, up = np.nan_to_num(guard(c)).T
        margin = np.sqrt((c * se) ** 2 + np.maximum(down[:, None], up).clip(0))
        if not (found := ~above & (value[:, None] - value > margin)).any():
            break
        above |= found
    return np.column_stack([1 + above.sum(0), len(value) - above.sum(1)])


def _quantile(draws: np.ndarray, weight: np.ndarray, alpha: float) -> float:
    """Of the largest weight[i, j] · (draws[i] − draws[j])."""
    most = -special.ndtri(alpha / np.count_nonzero(weight))
    if alpha * _DRAWS < _LEAST_IN_TAIL:
        return most
    draws, largest = draws.astype(np.float32), np.zeros(_DRAWS, np.float32)
    for own, row in zip(draws, weight.astype(np.float32), strict=True):
        gaps = own - draws[row > 0]
        gaps *= row[row > 0, None]
        np.maximum(largest, gaps.max(0, initial=0), out=largest)
    return min(most, float(np.quantile(largest, 1 - alpha)))
