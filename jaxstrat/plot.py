"""Figures of fits and simulations. Each function takes matplotlib axes and returns them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxstrat._base.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["coverage", "excess_risk", "intervals", "strata"]

_MARKERS = "osD^vP"  # so that a figure printed in grey can still be read
_MOST_NAMED_STRATA = 20


def intervals(
    fits: Mapping[str, Any],
    *,
    level: float = 0.95,
    terms: Sequence[str] | None = None,
    truth: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the coefficients and intervals of several fits side by side, one row per coefficient.

    Args:
        fits: A name for the legend -> a `Fit` or `FormulaFit`. Coefficients are matched by name.
        level: The intervals' confidence level.
        terms: The names of the coefficients to draw, top to bottom. By default, all.
        truth: Reference values, one per row drawn.
        ax: The axes to draw on. By default, those of a new figure.
    """
    _require_mapping(fits, "fits", '{"with strata": fit}')
    for name, fit in fits.items():
        _require_single(fit, f"fits[{name!r}]")
    known = list(dict.fromkeys(term for fit in fits.values() for term in fit.names))
    terms = known if terms is None else [terms] if isinstance(terms, str) else list(terms)
    if unknown := [term for term in terms if term not in known]:
        raise InputError(f"No fit has a coefficient {unknown[0]!r}. Choose from {known}.")
    if truth is not None and np.size(truth) != len(terms):
        raise InputError(f"`truth` has {np.size(truth)} values for {len(terms)} coefficients.")

    ax = _axes(ax)
    offsets, _ = _side_by_side(len(fits), span=0.6)
    for i, (name, fit) in enumerate(fits.items()):
        names = list(fit.names)
        drawn = [term for term in terms if term in names]
        own = [names.index(term) for term in drawn]
        y = np.array([terms.index(term) for term in drawn]) + offsets[i]
        lower, upper = np.asarray(fit.conf_int(level))[own].T
        label = name if fit.ok else f"{name} (failed)"
        ax.hlines(y, lower, upper, color=f"C{i}")
        ax.plot(np.asarray(fit.coef)[own], y, linestyle="none", label=label, **_style(i))
    if truth is not None:
        y = np.arange(len(terms))
        ax.vlines(np.ravel(truth), y - 0.4, y + 0.4, color="black", lw=1, label="reference")
    ax.set_yticks(range(len(terms)), terms, parse_math=False)
    ax.set_ylim(len(terms) - 0.5, -0.5 - 0.12 * len(terms))  # with room for the legend
    ax.set_xlabel(f"estimate and {100 * level:g}% interval")
    _legend(ax, loc="upper right", ncols=3)
    return ax


def strata(fit: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each stratum's share of the labels against its share of the target.

    A stratum above the diagonal was labeled more often than its share, and is weighted down.
    Merged strata are crosses. Strata are named where there are at most 20.

    Args:
        fit: A `Fit` or `FormulaFit` that was weighted by strata.
        ax: The axes to draw on. By default, those of a new figure.
    """
    _require_single(fit, "fit")
    report = fit.strata
    if report is None:
        raise InputError("This fit has no strata to draw. Fit it with strata first.")
    target, merged = np.asarray(report.share), np.asarray(report.merged, dtype=bool)
    labeled = np.asarray(report.count) / np.sum(report.count)

    ax = _axes(ax)
    top = 1.15 * max(target.max(), labeled.max())
    ax.plot([0, top], [0, top], color="0.6", lw=1, linestyle="--", label="labeled in proportion")
    for rows, label, marker, color in (~merged, "kept", "o", "C0"), (merged, "merged", "x", "C3"):
        if rows.any():
            ax.scatter(
                target[rows], labeled[rows], marker=marker, color=color, label=label, clip_on=False
            )
    if len(target) <= _MOST_NAMED_STRATA:
        for name, x, y in zip(report.labels, target, labeled, strict=True):
            ax.annotate(
                str(name), (x, y), (4, 4), textcoords="offset points", size=8, parse_math=False
            )
    ax.set(xlim=(0, top), ylim=(0, top), xlabel="share of the target", ylabel="share of the labels")
    _legend(ax)
    return ax


def excess_risk(
    runs: Mapping[str, Sequence[Any]],
    *,
    limits: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw boxplots of n × excess risk against n, on a log scale.

    A box spans the quartiles of the fits that succeeded, its whiskers the 5th to 95th
    percentiles, and its marker is the mean. The share of failed fits is written below it.

    Args:
        runs: An estimator's name -> its results from `simulate`, one for each n.
        limits: A name -> the limit ½ tr(JΣ) of the mean, drawn as a line. A name that is also in
            `runs` takes that estimator's color.
        ax: The axes to draw on. By default, those of a new figure.
    """
    sizes = _sizes(runs)
    ax = _axes(ax)
    offsets, width = _side_by_side(len(runs), span=0.8)
    at_foot: dict[str, Any] = {
        "transform": ax.get_xaxis_transform(),
        "size": 7,
        "ha": "center",
        "va": "bottom",
    }
    for i, (name, results) in enumerate(runs.items()):
        color = f"C{i}"
        ax.plot([], [], linestyle="none", label=name, **_style(i))
        for result in results:
            x = sizes.index(int(result.n)) + offsets[i]
            scaled = int(result.n) * np.asarray(result.excess_risk)[np.asarray(result.ok)]
            if scaled.size:
                _box(ax, scaled, x, 0.8 * width, i)
            ax.text(x, 0.01, _percent(float(result.failed)), color=color, rotation=90, **at_foot)
    for name, limit in (limits or {}).items():
        color = f"C{list(runs).index(name)}" if name in runs else "0.3"
        ax.axhline(float(limit), color=color, lw=1, linestyle="--", label=f"limit, {name}")
    ax.set(yscale="log", ylabel="n × excess risk")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.margins(y=0.22)  # room for the legend above the boxes, and the failures below
    _size_axis(ax, sizes)
    ax.set_xlabel("labels, n (under each box: the share of fits that failed)")
    _legend(ax, loc="upper right", ncols=3)
    return ax


def coverage(
    runs: Mapping[str, Sequence[Any]], *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw how often the intervals cover against n, among the fits that succeeded.

    The line is the mean over the parameters, and the bar spans the worst to the best of them.

    Args:
        runs: An estimator's name -> its results from `simulate`, one for each n.
        level: The intervals' confidence level, drawn as a dashed line.
        ax: The axes to draw on. By default, those of a new figure.
    """
    sizes = _sizes(runs)
    ax = _axes(ax)
    offsets, _ = _side_by_side(len(runs), span=0.2)
    for i, (name, results) in enumerate(runs.items()):
        ordered = sorted(results, key=lambda result: int(result.n))
        x = np.array([sizes.index(int(result.n)) for result in ordered]) + offsets[i]
        covered = np.array([np.ravel(result.coverage(level)) for result in ordered])
        ax.vlines(x, covered.min(axis=1), covered.max(axis=1), color=f"C{i}", lw=1)
        ax.plot(x, covered.mean(axis=1), label=name, **_style(i))
    ax.axhline(level, color="0.3", lw=1, linestyle="--")
    ax.set_ylabel(f"coverage of {100 * level:g}% intervals")
    _size_axis(ax, sizes)
    _legend(ax)
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from error
    return plt.subplots(layout="constrained")[1]


def _require_mapping(value: Any, name: str, example: str) -> None:
    if not isinstance(value, Mapping) or not value:
        raise InputError(f"`{name}` must be a mapping with at least one entry, such as {example}.")


def _require_single(fit: Any, name: str) -> None:
    if np.ndim(getattr(fit, "coef", 0)) != 1:
        raise InputError(f"`{name}` must be one fit, not a batch of them or another object.")


def _sizes(runs: Mapping[str, Sequence[Any]]) -> list[int]:
    example = '{"stratified": [result_at_500, result_at_1000]}'
    _require_mapping(runs, "runs", example)
    for name, results in runs.items():
        if not isinstance(results, Sequence) or not results:
            raise InputError(f"`runs[{name!r}]` must be a list of results, as in {example}.")
    return sorted({int(result.n) for results in runs.values() for result in results})


def _side_by_side(count: int, *, span: float) -> tuple[np.ndarray, float]:
    """The centres of `count` equal slots that fill `span` around 0, and their width."""
    width = span / count
    return (np.arange(count) - (count - 1) / 2) * width, width


def _style(i: int) -> dict[str, Any]:
    return {"color": f"C{i}", "marker": _MARKERS[i % len(_MARKERS)], "markersize": 4}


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
    ax.plot(x, values.mean(), **_style(i))


def _percent(share: float) -> str:
    """A share that is not 0 never reads as 0%."""
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def _size_axis(ax: Axes, sizes: list[int]) -> None:
    ax.set_xticks(range(len(sizes)), [f"{n:,}" for n in sizes])
    ax.set(xlim=(-0.5, len(sizes) - 0.5), xlabel="labels, n")


def _legend(ax: Axes, **options: Any) -> None:
    # Names come from data, where "$" is a currency and not the start of a formula.
    for text in ax.legend(fontsize="small", **options).get_texts():
        text.set_parse_math(False)
