"""The first step of a fit: from what is known of the target population to weights.

Each weighting is one file. The names here are for writing another, as docs/extending.md shows.
"""

from jaxstrat._input.checks import Check
from jaxstrat.weighting._fields import per_label, per_pool_row
from jaxstrat.weighting._guess import Guess
from jaxstrat.weighting._protocol import Examples, Report, Sample, Weighting, Weights

__all__ = [
    "Check",
    "Examples",
    "Guess",
    "Report",
    "Sample",
    "Weighting",
    "Weights",
    "per_label",
    "per_pool_row",
]
