"""What the figures share: axes, styles and legends."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxstrat._base.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "osD^vP"  # so that a figure printed in grey can still be read


def pyplot() -> ModuleType:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from error
    return plt


def given_or_new(ax: Axes | None) -> Axes:
    return pyplot().subplots(layout="constrained")[1] if ax is None else ax


def require_mapping(value: Any, name: str, example: str) -> None:
    if not isinstance(value, Mapping) or not value:
        raise InputError(f"`{name}` must be a mapping with at least one entry, such as {example}.")


def side_by_side(count: int, *, span: float) -> tuple[np.ndarray, float]:
    """The centres of `count` equal slots that fill `span` around 0, and their width."""
    width = span / count
    return (np.arange(count) - (count - 1) / 2) * width, width


def style(i: int) -> dict[str, Any]:
    return {"color": f"C{i}", "marker": _MARKERS[i % len(_MARKERS)], "markersize": 4}


def legend(owner: Any, **options: Any) -> None:
    """On axes, or on a figure."""
    # Names come from data, where "$" is a currency and not the start of a formula.
    for text in owner.legend(fontsize="small", **options).get_texts():
        text.set_parse_math(False)
