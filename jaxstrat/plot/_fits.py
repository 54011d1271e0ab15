"""Figures of fits: their strata, balance and ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._input.checks import whole_number
from jaxstrat.plot._drawing import given_or_new, legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED_STRATA = _MOST_TESTS = 20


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

    ax = given_or_new(ax)
    top = 1.15 * max(target.max(), labeled.max())
    ax.plot([0, top], [0, top], color="0.6", lw=1, linestyle="--", label="labeled in proportion")
    for rows, label, marker, color in (~merged, "kept", "o", "C0"), (merged, "merged", "x", "C3"):
        if rows.any():
            ax.scatter(
                target[rows], labeled[rows], marker=marker, color=color, label=label, clip_on=False
            )
    if len(target) <= _MOST_NAMED_STRATA:
        # Strata are often of like size, so their names stand in a column, in their order upwards.
        heights = (np.argsort(np.lexsort((target, labeled))) + 0.5) / len(target)
        line = {"arrowstyle": "-", "color": "0.75", "lw": 0.6, "relpos": (0, 0.5)}
        for name, x, y, height in zip(report.labels, target, labeled, heights, strict=True):
            place: dict[str, Any] = {
                "xytext": (1.03, height),
                "textcoords": "axes fraction",
                "va": "center",
            }
            ax.annotate(
                str(name), (x, y), **place, arrowprops=line, size=8, parse_math=False, zorder=0
            )
    ax.set(xlim=(0, top), ylim=(0, top), xlabel="share of the target", ylabel="share of the labels")
    legend(ax, loc="upper left")
    return ax


def balance(fit: Any, *, ax: Axes | None = None) -> Axes:
    """Draw how far the weighted labeled rows are from the pool, in up to 20 tests, worst first.

    A fair sample stays within the grey band. Beside each test is its difference in the pool's
    standard deviations. If a shift was undone, a ring marks where each test stood before.

    Args:
        fit: A `Fit` or `FormulaFit` that has a pool.
        ax: The axes to draw on. By default, those of a new figure.
    """
    _require_single(fit, "fit")
    if (found := fit.balance) is None or not fit.ok:
        raise InputError(
            "This fit has no balance to draw. That takes a fit that succeeded, and a pool that has "
            "predictions, features or the formula's columns."
        )
    before = found.before if getattr(fit.report, "shifted", False) else None
    drawn = (before or found).worst_first()[:_MOST_TESTS]
    z, y = np.asarray(found.z)[drawn], np.arange(len(drawn))
    ax = given_or_new(ax)
    ax.axvspan(-found.limit, found.limit, color="0.92", label="a fair sample")
    ax.axvline(0, color="0.6", lw=1)
    unfair = abs(z) > found.limit
    for rows, marker, color in (~unfair, "o", "C0"), (unfair, "X", "C3"):
        ax.hlines(y[rows], 0, z[rows], color=color, lw=1)
        ax.plot(z[rows], y[rows], marker, color=color)
    sizes = [f"{found.difference[i]:+.2f} sd" for i in drawn]
    reach = 1.15 * max([found.limit, *abs(z)])
    if before is not None:
        ax.plot(before.z[drawn], y, "o", color="0.4", fillstyle="none", label="before")
        ax.plot([], [], "o", color="C0", label="after")
        sizes = [
            f"{before.difference[i]:+.2f} → {size}" for i, size in zip(drawn, sizes, strict=True)
        ]
        reach = max(reach, 1.15 * abs(before.z).max())
    names = [f"{found.names[i]}  ({size})" for i, size in zip(drawn, sizes, strict=True)]
    ax.set_yticks(y, names, parse_math=False)
    ax.set(xlim=(-reach, reach), ylim=(len(y) - 0.5, -0.5 - 0.1 * max(len(y), 4)))
    ax.set_xlabel("labeled rows less the pool, in standard errors")
    legend(ax, loc="upper right", ncols=3, columnspacing=0.6, handletextpad=0.3, handlelength=1)
    return ax


def ranks(fit: Any, *, level: float = 0.95, top: int = 40, ax: Axes | None = None) -> Axes:
    """Draw the best players' ranks, with ranges that hold all at once.

    Args:
        fit: A `FormulaFit` of the formula "winner ~ versus(a, b)".
        level: The chance that all the ranges hold.
        top: How many players to draw.
        ax: The axes to draw on. By default, those of a new figure.
    """
    if not hasattr(fit, "leaderboard"):
        raise InputError('`fit` must be that of a formula such as "winner ~ versus(a, b)".')
    table = fit.leaderboard(level).head(whole_number(top, "top"))
    ax, y = given_or_new(ax), np.arange(len(table))
    places = table.worst_rank - table.best_rank + 0.9
    ax.barh(y, places, 0.6, table.best_rank - 0.45, color="C0", alpha=0.3)
    ax.plot(table["rank"], y, "o", color="C0", markersize=4)
    ax.set_yticks(y, table.player, parse_math=False)
    ax.set(xlim=(0.4, table.worst_rank.max() + 0.6), ylim=(len(y) - 0.5, -0.5))
    ax.locator_params("x", integer=True)
    ax.set_xlabel(f"rank, and its range at a joint level of {100 * level:g}%")
    return ax


def _require_single(fit: Any, name: str) -> None:
    if np.ndim(getattr(fit, "coef", 0)) != 1:
        raise InputError(f"`{name}` must be one fit, not a batch of them or another object.")
