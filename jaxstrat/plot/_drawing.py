"""What the figures share: axes, styles and legends."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxstrat._base.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "osD^vP"  # so that a figure printed in grey can still be read
# A bar of this many Monte Carlo errors each way is a 95% interval for its measure.
BAR = 1.96


def pyplot() -> ModuleType:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from error
    return plt


def given_or_new(ax: Axes | None) -> Axes:
    return pyplot().subplots(layout="constrained")[1] if ax is None else ax


def given_or_new_panels(
    axes: Sequence[Axes] | None, count: int, columns: int, size: tuple[float, float], **shared: Any
) -> list[Axes]:
    if axes is None:
        rows = -(-count // columns)
        made = pyplot().subplots(rows, columns, figsize=size, layout="constrained", **shared)[1]
        panels = list(np.ravel(made))
        for spare in panels[count:]:
            spare.remove()
        return panels[:count]
    panels = list(np.ravel(np.asarray(axes)))
    if len(panels) != count:
        raise InputError(f"`axes` has {len(panels)} panels, but this figure needs {count}.")
    return panels


def chosen(
    given: Sequence[str] | None, known: Sequence[str], default: list[str], name: str
) -> list[str]:
    names = default if given is None else [given] if isinstance(given, str) else list(given)
    if not names or any(each not in known for each in names):
        raise InputError(f"`{name}` must be one or more of {list(known)}, not {given!r}.")
    return names


def read_limits(limits: Any) -> Mapping[str, Any]:
    limits = {} if limits is None else limits
    if not isinstance(limits, Mapping) or any(map(np.ndim, limits.values())):
        raise InputError("`limits` must map names to numbers, or to what js.asymptotics gives.")
    return limits


def as_percent(share: float, _position: Any) -> str:
    return f"{100 * share:.4g}%"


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


def shared_legend(panels: list[Axes], on_figure: bool, handles: Any, labels: list[str]) -> None:
    """Above a figure that is the library's own, and else in the first panel."""
    if not on_figure:
        return legend(panels[0], handles=handles, labels=labels)
    columns = min(len(labels), max(2, int(panels[0].figure.get_figwidth() / 1.8)))  # type: ignore[union-attr]
    legend(
        panels[0].figure, handles=handles, labels=labels, loc="outside upper center", ncols=columns
    )
