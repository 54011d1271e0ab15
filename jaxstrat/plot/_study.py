"""Figures of one setting of a simulation study."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat.plot._drawing import (
    BAR,
    as_percent,
    chosen,
    given_or_new_panels,
    shared_legend,
    side_by_side,
    style,
)
from jaxstrat.simulation._studies.grid import title
from jaxstrat.simulation._studies.performance import (
    SHARES,
    Performance,
    all_measures,
    all_terms,
    all_values,
    of_term,
    worth_showing,
)
from jaxstrat.simulation._studies.result import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_USUAL = ("bias", "sd", "se", "coverage", "width", "no_interval", "unbounded", "failed")


def study(
    result: Mapping[str, Any],
    *,
    measures: Sequence[str] | None = None,
    terms: Sequence[str] | None = None,
    axes: Sequence[Axes] | None = None,
) -> list[Axes]:
    """Draw a panel for each measure, with a row for each term and a mark for each estimator.

    A bar spans 1.96 Monte Carlo errors each way. A dashed line marks no bias, or the level.

    Args:
        result: What `js.study` or `js.simulate` returned, for one setting.
        measures: Names of a `Performance`'s measures. By default bias, sd, se, coverage, width and
            failed, where they are known, and the missing and unbounded intervals if there are any.
        terms: The names of the terms to draw, top to bottom. By default, all.
        axes: One for each measure. By default, those of a new figure.
    """
    result = one_setting(result)
    terms = chosen(terms, all_terms(result), all_terms(result), "terms")
    measures = chosen(
        measures, all_measures(result.values()), worth_showing(result, _USUAL), "measures"
    )
    size = 1 + 1.9 * len(measures), 1.6 + len(terms) * (0.2 + 0.12 * len(result))
    panels = given_or_new_panels(axes, len(measures), len(measures), size)

    for ax, measure in zip(panels, measures, strict=True):
        _panel(ax, result, measure, terms)
    panels[0].set_yticks(range(len(terms)), terms, parse_math=False)
    if "sd" in measures and "se" in measures:
        _same_scale([panels[measures.index(measure)] for measure in ("sd", "se")])
    shared_legend(panels, axes is None, panels[0].lines[: len(result)], list(result))
    return panels


def zip_plot(
    result: Mapping[str, Any], *, term: str | None = None, axes: Sequence[Axes] | None = None
) -> list[Axes]:
    """Draw every interval about the truth, a panel for each estimator, with the misses on top.

    They are ranked by how near they come to missing, so the colour changes at the coverage.

    Args:
        result: What `js.study` or `js.simulate` returned, for one setting.
        term: The name of the term. By default, the one that some estimator covers least often.
        axes: One for each estimator that has intervals. By default, those of a new figure.
    """
    result = one_setting(result)
    records = {name: each for name, each in result.items() if each.intervals is not None}
    if not records:
        raise InputError("No estimator gave intervals.")
    terms = all_terms(records)
    lowest = {
        t: np.fmin.reduce([of_term(r, "coverage", t)[0] for r in records.values()]) for t in terms
    }
    term = chosen(
        None if term is None else [term], terms, [min(terms, key=lowest.__getitem__)], "term"
    )[0]
    records = {name: each for name, each in records.items() if term in each.names}
    size = 0.6 + 2.8 * len(records), 3.8
    panels = given_or_new_panels(axes, len(records), len(records), size, sharex=True, sharey=True)
    for ax, (name, record) in zip(panels, records.items(), strict=True):
        _zip(ax, record, record.names.index(term))
        ax.axhline(result.level, color="0.2", lw=1, linestyle="--")
        ax.axvline(0, color="0.2", lw=1)
        covers = of_term(record, "coverage", term)
        ax.set_title(f"{name}: {covers[0]:.1%} ({100 * covers[1]:.1f})", parse_math=False)
        ax.set_xlabel(f"{term}, less its truth", parse_math=False)
        ax.set_ylim(0, 1)
        ax.yaxis.set_major_formatter(as_percent)
    panels[0].set_ylabel("intervals, from the best to the worst")
    shared_legend(panels, axes is None, panels[0].collections[:2], ["covers", "misses"])
    return panels


def _zip(ax: Axes, record: Performance, at: int) -> None:
    truth = np.broadcast_to(record.truth, record.estimates.shape)[record.ok, at]
    error, (low, high) = record.errors[record.ok, at], record.intervals[record.ok, at].T - truth
    covers = (low <= 0) & (high >= 0)
    with np.errstate(all="ignore"):
        order = np.lexsort([error / (error - np.where(error > 0, low, high)), ~covers])
    height = (np.argsort(order) + 0.5) / max(len(order), 1)
    ends = np.array([low, high])
    # An interval with no end runs off the figure, and the widest few don't set its scale.
    reach = (
        1.3 * np.quantile(np.abs(ends[np.isfinite(ends)]), 0.995) if np.isfinite(ends).any() else 1
    )
    for shown, color in (covers, "C0"), (~covers, "C3"):
        ax.hlines(height[shown], *ends[:, shown].clip(-reach, reach), color=color, lw=0.6)


def _panel(ax: Axes, result: Study, measure: str, terms: list[str]) -> None:
    offsets, _ = side_by_side(len(result), span=0.6)
    for i, record in enumerate(result.values()):
        drawn = [term for term in terms if term in record.names]
        value, error = np.reshape([of_term(record, measure, term) for term in drawn], (-1, 2)).T
        y = np.array([terms.index(term) for term in drawn]) + offsets[i]
        ends = np.array([value - BAR * error, value + BAR * error])
        ax.hlines(y, *(ends.clip(0, 1) if measure in SHARES else ends), color=f"C{i}")
        ax.plot(value, y, linestyle="none", **style(i))
    if (aim := {"bias": 0.0, "coverage": result.level}.get(measure)) is not None:
        ax.axvline(aim, color="0.3", lw=1, linestyle="--", zorder=0)
    for row in range(1, len(terms), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=-1)
    ax.set(title=measure.replace("_", " "), ylim=(len(terms) - 0.5, -0.5), yticks=[])
    ax.locator_params(axis="x", nbins=3)
    if measure in SHARES:
        ax.xaxis.set_major_formatter(as_percent)
        if not all_values(result, measure).any():
            ax.set_xlim(-0.001, 0.01)


def one_setting(result: Mapping[str, Any]) -> Study:
    result = Study.of(result)
    if len(result.settings) > 1:
        raise InputError(
            f"This figure is of one setting. Pick it with result.at({title(result.settings[0])}), "
            "or draw the whole grid with js.plot.against."
        )
    return result.at(**result.settings[0])


def _same_scale(panels: list[Axes]) -> None:
    limits = np.array([ax.get_xlim() for ax in panels])
    for ax in panels:
        ax.set_xlim(limits.min(), limits.max())
