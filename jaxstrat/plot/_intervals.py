"""Any table of estimates, or several, as points with their intervals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxstrat._base.errors import InputError
from jaxstrat._results.columns import key_columns
from jaxstrat.plot._drawing import (
    given_or_new,
    legend,
    pyplot,
    require_mapping,
    side_by_side,
    style,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 200
_MOST_ACROSS = 4  # even, so that a metric's differences stay beside it


def intervals(
    fits: Any,
    *,
    level: float = 0.95,
    terms: Sequence[str] | None = None,
    truth: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Any:
    """Draw estimates with their intervals, a row for each quantity and a colour for each result.

    It returns the axes. A table from `evaluate` gets a row for each slice, and a colour for each
    system. Unless `ax` is given, each metric and its differences get their own, in an array.

    Args:
        fits: A fit, an `Estimate`, a `Comparison` or any table of estimates. Or a mapping from
            names for the legend to several, whose rows are matched by name.
        level: The intervals' confidence level, unless a table has them already.
        terms: The names of the rows to draw, top to bottom. By default, all.
        truth: Reference values, one per row drawn.
        ax: The axes to draw on. By default, those of a new figure.
    """
    import pandas as pd

    from jaxstrat.frames._answers.report import FormulaReport
    from jaxstrat.frames._answers.side_by_side import as_table

    if isinstance(fits, Mapping | list | tuple):
        require_mapping(fits, "fits", '{"with strata": fit}')
    tables = []
    for name, fit in (fits if isinstance(fits, Mapping) else {"": fits}).items():
        table = as_table(fit, level, f"fits[{name!r}]" if name else "fits")
        failed = not isinstance(fit, pd.DataFrame) and not getattr(fit, "ok", True)
        keys = key_columns(table)
        rows = _arranged(table, keys, f"{name} (failed)" if failed else str(name), ax is None)
        tables.append(
            rows.assign(**{k: table[k].to_numpy() for k in ("estimate", "lower", "upper")})
        )
    whole = pd.concat(tables, ignore_index=True)

    known = list(whole.row.unique())
    terms = known if terms is None else [terms] if isinstance(terms, str) else list(terms)
    if unknown := [term for term in terms if term not in known]:
        raise InputError(f"No fit has a coefficient {unknown[0]!r}. Choose from {known}.")
    if not terms:
        raise InputError("There are no estimates to draw.")
    if truth is not None and np.size(truth) != len(terms):
        raise InputError(f"`truth` has {np.size(truth)} values for {len(terms)} coefficients.")
    if len(terms) > _MOST_ROWS:
        raise InputError(
            f"A figure takes {_MOST_ROWS} rows, not {len(terms):,}. Pick some by `terms`."
        )

    whole, series = whole[whole.row.isin(terms)], list(whole.series.unique())
    panels = list(whole.groupby("panel", sort=False))
    lines = max(part.row.nunique() * (0.2 + 0.07 * part.series.nunique()) for _, part in panels)
    axes = [given_or_new(ax)] if ax is not None else _panels(len(panels), 1.1 + lines)
    stated = any(
        isinstance(fit, pd.DataFrame | FormulaReport)
        for fit in (fits.values() if isinstance(fits, Mapping) else [fits])
    )
    for axis, (title, part) in zip(axes, panels, strict=True):
        _draw(axis, part, [term for term in terms if (part.row == term).any()], series)
        axis.set_xlabel(
            title or "estimate and " + f"{100 * level:g}% " * (not stated) + "interval",
            parse_math=False,
        )
        if truth is not None:
            y = np.arange(len(terms))
            axis.vlines(np.ravel(truth), y - 0.4, y + 0.4, color="black", lw=1, label="reference")
    named = {k: h for axis in axes for h, k in zip(*axis.get_legend_handles_labels(), strict=True)}
    # matplotlib hides a label that starts with an underscore, unless it is given with its handle.
    entries = {
        "handles": list(named.values()),
        "labels": [k.removeprefix(" ") for k in named],
        "ncols": 3,
    }
    if named and ax is None:
        legend(axes[0].figure, loc="outside upper center", **entries)
    elif named:
        axes[0].set_ylim(top=-0.5 - 0.12 * len(terms))
        legend(axes[0], loc="upper right", **entries)
    return axes[0] if len(axes) == 1 else np.array(axes)


def _arranged(table: Any, keys: list[Any], name: str, in_panels: bool) -> Any:
    """Each estimate's `panel`, `row` and `series`, and the columns that it is split `by`."""

    def joined(columns: list[Any], *first: str) -> list[str]:
        values = (
            zip(*(table[column] for column in columns), strict=True)
            if columns
            else [()] * len(table)
        )
        return [", ".join(filter(None, map(str, (*first, *row)))) for row in values]

    panel, series = [""] * len(table), joined([], name)
    if {"system", "metric"} <= set(keys) and "term" not in keys:
        slices = [key for key in keys if key not in ("system", "metric")]
        keys = ["metric"] * (not in_panels) + (slices or ["system"])
        series = joined(["system"] * bool(slices), name)
        if in_panels:
            paired = table.system.isin(
                table.system[table.get("p_value", table.upper * np.nan).notna()]
            )
            panel = table.metric.where(~paired, table.metric + ", difference")
    elif len(keys) > 1 and "term" in keys and table.term.nunique() == 1:
        keys = [key for key in keys if key != "term"]
    by = ", ".join(str(key) for key in keys if key not in ("term", "system", "metric"))
    return table[[]].assign(panel=panel, row=joined(keys), series=series, by=by)


def _panels(count: int, height: float) -> list[Axes]:
    down, across = -(-count // _MOST_ACROSS), min(count, _MOST_ACROSS)
    size = 2.4 + (4.0 if count == 1 else 3.0) * across, max(down * height, 2.2)
    figure = pyplot().figure(figsize=size, layout="constrained")
    axes = [figure.add_subplot(down, across, k + 1) for k in range(count)]
    for ax in axes:
        ax.locator_params(axis="x", nbins="auto" if count == 1 else 4)
    return axes


def _draw(ax: Axes, table: Any, rows: list[str], every_series: list[str]) -> None:
    parts = list(table.groupby("series", sort=False))
    for offset, (name, part) in zip(side_by_side(len(parts), span=0.7)[0], parts, strict=True):
        y, look = part.row.map(rows.index).to_numpy() + offset, style(every_series.index(name))
        ax.hlines(y, part.lower, part.upper, color=look["color"])
        ax.plot(
            part.estimate,
            y,
            linestyle="none",
            label=name and " " * name.startswith("_") + name,
            **look,
        )
    if table.lower.min() < 0 < table.upper.max():
        ax.axvline(0, color="0.8", lw=1, zorder=0)
    ax.set_yticks(range(len(rows)), rows, parse_math=False)
    ax.set_ylabel("; ".join(filter(None, table.by.unique())), parse_math=False)
    ax.set_ylim(len(rows) - 0.5, -0.5)
