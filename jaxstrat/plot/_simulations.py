"""The talk's figures of simulations, against the number of labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat.plot._drawing import (
    given_or_new,
    legend,
    read_limits,
    require_mapping,
    side_by_side,
    style,
)
from jaxstrat.simulation._studies.performance import Performance
from jaxstrat.simulation._studies.result import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def excess_risk(
    runs: Mapping[str, Sequence[Any]],
    *,
    limits: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw boxplots of n × excess risk against n, on a log scale.

    A box spans the quartiles of the fits that succeeded, its whiskers the 5th to 95th
    percentiles, and its marker is the mean. The share of failed fits is written below it.

    Args:
        runs: A study over a grid of n, or an estimator's name -> its results from `simulate`.
        limits: A name -> a `Limit`, or the limit ½ tr(JΣ) of the mean, drawn as a line. A name that
            is also in `runs` takes that estimator's color.
        ax: The axes to draw on. By default, those of a new figure.
    """
    runs = _by_size(runs)
    sizes = _sizes(runs)
    if all(np.isnan(r.excess_risk).all() and r.ok.any() for found in runs.values() for r in found):
        raise InputError("No estimator has an excess risk, which needs a `Fit` with a covariance.")
    ax = given_or_new(ax)
    offsets, width = side_by_side(len(runs), span=0.8)
    at_foot: dict[str, Any] = {
        "transform": ax.get_xaxis_transform(),
        "size": 7,
        "ha": "center",
        "va": "bottom",
    }
    for i, (name, results) in enumerate(runs.items()):
        color = f"C{i}"
        ax.plot([], [], linestyle="none", label=name, **style(i))
        for result in results:
            x = sizes.index(int(result.n)) + offsets[i]
            scaled = int(result.n) * np.asarray(result.excess_risk)[np.asarray(result.ok)]
            if np.isfinite(scaled).any():
                _box(ax, scaled[np.isfinite(scaled)], x, 0.8 * width, i)
            ax.text(x, 0.01, _percent(float(result.failed)), color=color, rotation=90, **at_foot)
    for name, limit in read_limits(limits).items():
        color = f"C{list(runs).index(name)}" if name in runs else "0.3"
        look: dict[str, Any] = {
            "color": color,
            "lw": 1,
            "linestyle": "--",
            "label": f"limit, {name}",
        }
        height = float(getattr(limit, "scaled_excess_risk", limit))
        if bias := float(getattr(limit, "excess_risk", 0.0)):  # a shift that is left
            ax.plot(height + bias * np.array(sizes), **look)
        else:
            ax.axhline(height, **look)
    ax.set(yscale="log", ylabel="n × excess risk")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.margins(y=0.22)  # room for the legend above the boxes, and the failures below
    _size_axis(ax, sizes)
    ax.set_xlabel("labels, n (under each box: the share of fits that failed)")
    legend(ax, loc="upper right", ncols=3)
    return ax


def coverage(
    runs: Mapping[str, Sequence[Any]], *, level: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw how often the intervals cover against n, among the fits that succeeded.

    The line is the mean over the parameters, and the bar spans the worst to the best of them.

    Args:
        runs: A study over a grid of n, or an estimator's name -> its results from `simulate`.
        level: The intervals' confidence level, drawn as a dashed line. By default the study's, or
            0.95.
        ax: The axes to draw on. By default, those of a new figure.
    """
    level = Study.of(runs, level).level if isinstance(runs, Study) else level or 0.95
    runs = _by_size(runs)
    sizes = _sizes(runs)
    ax = given_or_new(ax)
    offsets, _ = side_by_side(len(runs), span=0.2)
    for i, (name, results) in enumerate(runs.items()):
        ordered = sorted(results, key=lambda result: int(result.n))
        x = np.array([sizes.index(int(result.n)) for result in ordered]) + offsets[i]
        covered = [np.ravel(result.coverage(level)) for result in ordered]
        low, mean, high = np.transpose([(c.min(), c.mean(), c.max()) for c in covered])
        ax.vlines(x, low, high, color=f"C{i}", lw=1)
        ax.plot(x, mean, label=name, **style(i))
    ax.axhline(level, color="0.3", lw=1, linestyle="--")
    ax.set_ylabel(f"coverage of {100 * level:g}% intervals")
    _size_axis(ax, sizes)
    legend(ax)
    return ax


class _Run:
    """One setting of a study, as these figures read a `Simulation`."""

    def __init__(self, n: int, record: Performance) -> None:
        self.n, self.ok, self.failed = n, record.ok, record.failed
        self.excess_risk, self.coverage = record.each["excess_risk"], lambda _: record.coverage


def _by_size(runs: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(runs, Study):
        return runs
    sizes = [setting.get("n") for setting in runs.settings]
    if None in sizes or len(set(sizes)) < len(sizes):
        raise InputError(
            'This figure needs a grid over "n" alone. Fix the other settings with result.at(...), '
            "or use js.plot.against."
        )
    return {name: list(map(_Run, sizes, records)) for name, records in runs.items()}  # type: ignore[arg-type]


def _sizes(runs: Mapping[str, Sequence[Any]]) -> list[int]:
    example = '{"stratified": [result_at_500, result_at_1000]}'
    require_mapping(runs, "runs", example)
    for name, results in runs.items():
        listed = isinstance(results, Sequence) and results
        if not listed or not all(hasattr(result, "n") for result in results):
            raise InputError(
                f"`runs[{name!r}]` must be a list of results of js.simulate, as in {example}. Or "
                'pass the whole of a js.study with a grid over "n".'
            )
    return sorted({int(result.n) for results in runs.values() for result in results})


def _box(ax: Axes, values: np.ndarray, x: float, width: float, i: int) -> None:
    line = {"color": f"C{i}"}
    ax.boxplot(
        values,
        positions=[x],
        widths=width,
        whis=(5, 95),
        showfliers=False,
        manage_ticks=False,
        boxprops=line,
        whiskerprops=line,
        capprops=line,
        medianprops=line,
    )
    ax.plot(x, values.mean(), **style(i))


def _percent(share: float) -> str:
    """A share that is not 0 never reads as 0%."""
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def _size_axis(ax: Axes, sizes: list[int]) -> None:
    ax.set_xticks(range(len(sizes)), [f"{n:,}" for n in sizes])
    ax.set(xlim=(-0.5, len(sizes) - 0.5), xlabel="labels, n")
