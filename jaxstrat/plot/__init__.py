"""Figures of fits and simulations. Each function takes matplotlib axes and returns them."""

from jaxstrat.plot._fits import intervals, strata
from jaxstrat.plot._simulations import coverage, excess_risk
from jaxstrat.plot._study import study

__all__ = ["coverage", "excess_risk", "intervals", "strata", "study"]
