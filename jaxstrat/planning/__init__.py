"""From a pilot sample: how many labels are needed, and which rows or strata they should go to."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from jaxstrat.planning._plan import Plan, plan

if _TYPE_CHECKING:
    from jaxstrat.planning._choice import Choice
    from jaxstrat.planning._choose import choose

__all__ = ["Choice", "Plan", "choose", "plan"]


def __getattr__(name: str) -> _Any:
    # These need pandas, which is imported only on first use.
    if name in ("Choice", "choose"):
        return getattr(_import_module("jaxstrat.planning._choose"), name)
    raise AttributeError(f"module 'jaxstrat.planning' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
