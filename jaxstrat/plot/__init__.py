"""Figures of fits and simulations. Each function takes matplotlib axes and returns them."""

from jaxstrat.plot._fits import balance, ranks, strata
from jaxstrat.plot._grids import against
from jaxstrat.plot._intervals import intervals
from jaxstrat.plot._simulations import coverage, excess_risk
from jaxstrat.plot._study import study, zip_plot

__all__ = [
    "against",
    "balance",
    "coverage",
    "excess_risk",
    "intervals",
    "ranks",
    "strata",
    "study",
    "zip_plot",
]
