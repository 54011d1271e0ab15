"""From a pilot sample: how many labels are needed, and which strata they should go to."""

from jaxstrat.planning._plan import Plan, plan

__all__ = ["Plan", "plan"]
