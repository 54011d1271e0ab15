"""The figure of a simulation study: a panel for each measure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat.plot._drawing import legend, pyplot, side_by_side, style
from jaxstrat.simulation._performance import MEASURES, SHARES, all_terms, all_values, worth_showing
from jaxstrat.simulation._study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_USUAL = ("bias", "sd", "se", "coverage", "width", "no_interval", "unbounded", "failed")
# A bar is a 95% interval for the measure.
_BAR = 1.96


def study(
    result: Study,
    *,
    measures: Sequence[str] | None = None,
    terms: Sequence[str] | None = None,
    axes: Sequence[Axes] | None = None,
) -> list[Axes]:
    """Draw a panel for each measure, with a row for each term and a mark for each estimator.

    A bar spans 1.96 Monte Carlo errors each way. A dashed line marks no bias, or the level.

    Args:
        result: What `js.study` returned.
        measures: Names of a `Performance`'s measures. By default bias, sd, se, coverage, width and
            failed, where they are known, and the missing and unbounded intervals if there are any.
        terms: The names of the terms to draw, top to bottom. By default, all.
        axes: One for each measure. By default, those of a new figure.
    """
    if not isinstance(result, Study):
        raise InputError(f"`result` must be what js.study returns, not {type(result).__name__}.")
    terms = _chosen(terms, all_terms(result), all_terms(result), "terms")
    measures = _chosen(measures, MEASURES, worth_showing(result, _USUAL), "measures")
    new_figure = axes is None
    if new_figure:
        size = 1 + 1.9 * len(measures), 1.6 + len(terms) * (0.2 + 0.12 * len(result))
        axes = pyplot().subplots(1, len(measures), figsize=size, layout="constrained")[1]
    panels = list(np.ravel(np.asarray(axes)))
    if len(panels) != len(measures):
        raise InputError(f"`axes` has {len(panels)} panels, but {list(measures)} need one each.")

    for ax, measure in zip(panels, measures, strict=True):
        _panel(ax, result, measure, terms)
    panels[0].set_yticks(range(len(terms)), terms, parse_math=False)
    if "sd" in measures and "se" in measures:
        _same_scale([panels[measures.index(measure)] for measure in ("sd", "se")])
    marks = {"handles": panels[0].lines[: len(result)], "labels": list(result)}
    if new_figure:
        columns = min(len(result), len(panels))
        legend(panels[0].figure, **marks, loc="outside upper center", ncols=columns)
    else:
        legend(panels[0], **marks)
    return panels


def _panel(ax: Axes, result: Study, measure: str, terms: list[str]) -> None:
    offsets, _ = side_by_side(len(result), span=0.6)
    for i, record in enumerate(result.values()):
        drawn = [term for term in terms if term in record.names]
        own = [record.names.index(term) for term in drawn]
        # `failed` and `flagged` hold for every term alike.
        value, error = (
            np.broadcast_to(getattr(source, measure), len(record.names))[own]
            for source in (record, record.mcse)
        )
        y = np.array([terms.index(term) for term in drawn]) + offsets[i]
        ends = np.array([value - _BAR * error, value + _BAR * error])
        ax.hlines(y, *(ends.clip(0, 1) if measure in SHARES else ends), color=f"C{i}")
        ax.plot(value, y, linestyle="none", **style(i))
    if (aim := {"bias": 0.0, "coverage": result.level}.get(measure)) is not None:
        ax.axvline(aim, color="0.3", lw=1, linestyle="--", zorder=0)
    for row in range(1, len(terms), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=-1)
    ax.set(title=measure.replace("_", " "), ylim=(len(terms) - 0.5, -0.5), yticks=[])
    ax.locator_params(axis="x", nbins=3)
    if measure in SHARES:
        ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
        if not all_values(result, measure).any():
            ax.set_xlim(-0.001, 0.01)


def _chosen(
    given: Sequence[str] | None, known: Sequence[str], default: list[str], name: str
) -> list[str]:
    chosen = default if given is None else [given] if isinstance(given, str) else list(given)
    if not chosen or any(each not in known for each in chosen):
        raise InputError(f"`{name}` must be one or more of {list(known)}, not {given!r}.")
    return chosen


def _same_scale(panels: list[Axes]) -> None:
    limits = np.array([ax.get_xlim() for ax in panels])
    for ax in panels:
        ax.set_xlim(limits.min(), limits.max())
