"""Summaries of simulations, with their Monte Carlo standard errors."""

from typing import Any

import numpy as np
from scipy.stats import sem


def scaled_risk(run: Any) -> str:
    """The mean of n × excess risk over the fits that succeeded."""
    scaled = run.n * run.excess_risk[run.ok]
    return f"{scaled.mean():.2f} ± {sem(scaled):.2f}"


def gain(runs: dict[str, Any]) -> tuple[float, float]:
    """The supervised mean excess risk over the stratified one, where both fits succeeded."""
    both = runs["supervised"].ok & runs["stratified"].ok
    alone, weighted = (runs[name].excess_risk[both] for name in ("supervised", "stratified"))
    ratio = alone.mean() / weighted.mean()
    return ratio, sem(alone - ratio * weighted) / weighted.mean()


def paired_ratio(values: np.ndarray, baseline: np.ndarray, digits: int = 2) -> str:
    """The ratio of two means over the same draws."""
    ratio = values.mean() / baseline.mean()
    return f"{ratio:.{digits}f} ± {sem(values - ratio * baseline) / baseline.mean():.{digits}f}"


def coverage(performance: Any) -> str:
    """The mean over the terms, and the lowest."""
    return f"{performance.coverage.mean():.1%} ({performance.coverage.min():.1%})"
