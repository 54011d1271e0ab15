"""The figure of a grid: one measure against one setting, with a panel for each other setting."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat.inference._intervals.student import two_sided_quantile
from jaxstrat.plot._drawing import (
    BAR,
    as_percent,
    chosen,
    given_or_new_panels,
    read_limits,
    shared_legend,
    side_by_side,
    style,
)
from jaxstrat.simulation._asymptotics import Limit
from jaxstrat.simulation._studies.grid import Setting, identity, is_number, label, taker, title
from jaxstrat.simulation._studies.performance import (
    SHARES,
    all_measures,
    is_by_term,
    measured,
    of_term,
)
from jaxstrat.simulation._studies.result import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Limits = Mapping[str, Any] | Callable[..., Mapping[str, Any]]

_MOST_PANELS, _COLUMNS = 60, 5
# A measure times n to this power has a limit.
_RATES = {"excess_risk": 1.0, "squared_error": 1.0} | dict.fromkeys(
    ("bias", "sd", "se", "rmse", "width"), 0.5
)


def against(
    result: Mapping[str, Any],
    setting: str,
    measure: str,
    *,
    terms: Sequence[str] | None = None,
    scaled: bool = False,
    limits: Limits | None = None,
    axes: Sequence[Axes] | None = None,
) -> list[Axes]:
    """Draw a measure against a setting, with a panel for each term and each other setting.

    A bar spans 1.96 Monte Carlo errors each way.

    Args:
        result: What `js.study` returned for a grid, or `js.simulate` for a list of sizes.
        setting: The name of the setting on the horizontal axis.
        measure: The name of a `Performance`'s measure, or of your own.
        terms: The names of the terms to draw. By default, all.
        scaled: Multiply by n or √n, the setting "n", so that the measure has a limit.
        limits: Dashed lines: a name -> a height, or a `Limit`, as `js.asymptotics` returns. It may
            be a function of some settings that gives those.
        axes: One for each panel. By default, those of a new figure.
    """
    result = Study.of(result)
    names, records = (
        list(result.settings[0]),
        [r for each in result._records for r in each.values()],
    )
    if not names:
        raise InputError("This study has no grid. Draw it with js.plot.study.")
    chosen([setting], names, [], "setting")
    chosen([measure], all_measures(records), [], "measure")
    if all(np.isnan(measured(record, measure)[0]).all() for record in records):
        raise InputError(f"No estimator has the measure {measure!r}.")
    if scaled and not ("n" in names and measure in _RATES):
        raise InputError(f'`scaled` needs a setting "n", and one of the measures {list(_RATES)}.')
    known = list(dict.fromkeys(term for record in records for term in record.names))
    rows: list[Any] = (
        chosen(terms, known, known, "terms") if is_by_term(records, measure) else [None]
    )
    rests = [{k: v for k, v in each.items() if k != setting} for each in result.settings]
    others = list({identity(rest): rest for rest in rests}.values())
    if (count := len(rows) * len(others)) > _MOST_PANELS:
        raise InputError(f"That is {count} panels. Choose `terms`, or a part with result.at(...).")

    columns = len(others) if min(len(rows), len(others)) > 1 else -(-count // -(-count // _COLUMNS))
    size = 1.4 + 2.6 * columns, 0.9 + 2.5 * -(-count // columns)
    panels = given_or_new_panels(
        axes, count, columns, size, sharey="row" if len(others) > 1 else False
    )
    values = list(
        {identity({"": each[setting]}): each[setting] for each in result.settings}.values()
    )
    figure = _Figure(result, setting, values, measure, scaled, _limit_lines(limits, names))
    for at, (ax, (term, other)) in enumerate(zip(panels, product(rows, others), strict=True)):
        figure.draw(
            ax, term, [i for i, rest in enumerate(rests) if identity(rest) == identity(other)]
        )
        ax.set_title(", ".join(filter(None, [term, title(other)])), size="medium", parse_math=False)
        if at % columns == 0:
            factor = {0.0: "", 0.5: "√n × ", 1.0: "n × "}[figure.rate]
            ax.set_ylabel(factor + measure.replace("_", " "), parse_math=False)
    shared_legend(panels, axes is None, list(figure.marks.values()), list(figure.marks))
    return panels


def _limit_lines(limits: Limits | None, names: list[str]) -> Callable[[Setting], Mapping[str, Any]]:
    """A function is called once for each value of the settings that it takes."""
    if not callable(limits):
        return lambda _: read_limits(limits)
    f, found = taker(limits, names, "`limits`"), {}

    def lines(setting: Setting) -> Mapping[str, Any]:
        if (key := identity({name: setting[name] for name in f.takes})) not in found:
            found[key] = read_limits(f(setting))
        return found[key]

    return lines


class _Figure:
    def __init__(
        self,
        result: Study,
        setting: str,
        values: list[Any],
        measure: str,
        scaled: bool,
        limits: Callable[[Setting], Mapping[str, Any]],
    ) -> None:
        self._result, self._setting, self._measure, self._limits = result, setting, measure, limits
        self._values, self._numeric = values, all(is_number(v) and np.isfinite(v) for v in values)
        self.rate = _RATES[measure] if scaled else 0.0
        self.marks: dict[str, Any] = {}

    def draw(self, ax: Axes, term: str | None, places: list[int]) -> None:
        result, measure = self._result, self._measure
        places = sorted(places, key=lambda at: self._position(result.settings[at]))
        settings = [result.settings[at] for at in places]
        x = np.array(list(map(self._position, settings)))
        factor = np.array([each["n"] ** self.rate if self.rate else 1.0 for each in settings])
        offsets = side_by_side(len(result), span=0.0 if self._numeric else 0.3)[0]
        for i, name in enumerate(result):
            found = [of_term(result._records[at][name], measure, term) for at in places]
            value, error = np.transpose(found) * factor
            ends = np.array([value - BAR * error, value + BAR * error])
            ax.vlines(
                x + offsets[i],
                *(ends.clip(0, 1) if measure in SHARES else ends),
                color=f"C{i}",
                lw=1,
            )
            line = "-" if self._numeric else "none"
            (self.marks[name],) = ax.plot(x + offsets[i], value, lw=1, linestyle=line, **style(i))
        lines = [self._limits(each) for each in settings]
        for name in dict.fromkeys(name for each in lines for name in each):
            heights = [
                self._height(name, each.get(name), at, term)
                for each, at in zip(lines, places, strict=True)
            ]
            color = f"C{list(result).index(name)}" if name in result else "0.3"
            (self.marks[f"limit, {name}"],) = ax.plot(x, heights, color=color, lw=1, linestyle="--")
        if (aim := {"bias": 0.0, "coverage": result.level}.get(measure)) is not None:
            ax.axhline(aim, color="0.3", lw=1, linestyle=":", zorder=0)
        self._axes(ax)

    def _position(self, setting: Setting) -> float:
        if self._numeric:
            return setting[self._setting]
        keys = [identity({"": value}) for value in self._values]
        return keys.index(identity({"": setting[self._setting]}))

    def _height(self, name: str, limit: Any, at: int, term: str | None) -> float:
        if not isinstance(limit, Limit):
            return np.nan if limit is None else float(limit)
        setting, measure = self._result.settings[at], self._measure
        if "n" not in setting or measure not in _RATES:
            raise InputError(
                f'A `Limit` needs a setting "n", and gives a line for {list(_RATES)}. For others, '
                "give the line's height."
            )
        n, records = setting["n"], self._result._records[at]
        alike = [
            r
            for r in (records.get(name), *records.values())
            if r and len(r.names) == len(limit.coef)
        ]
        if not alike or term not in (None, *alike[0].names):
            return np.nan
        bias = limit.coef - np.atleast_2d(alike[0].truth).mean(0)
        sd = np.sqrt(np.diagonal(limit.sigma) / n)
        heights = {
            "excess_risk": limit.excess_risk + limit.scaled_excess_risk / n,
            "squared_error": (bias**2 + sd**2).sum(),
            "bias": bias,
            "rmse": np.hypot(bias, sd),
            "width": 2 * two_sided_quantile(self._result.level, None) * sd,
        }.get(measure, sd)
        return n**self.rate * (heights if term is None else heights[alike[0].names.index(term)])

    def _axes(self, ax: Axes) -> None:
        values = self._values
        if not self._numeric:
            ax.set_xticks(range(len(values)), list(map(label, values)), parse_math=False)
            ax.set_xlim(-0.5, len(values) - 0.5)
        elif min(values) > 0 and max(values) >= 8 * min(values):
            ax.set_xscale("log")
            if len(values) <= 5:
                ax.set_xticks(values, [f"{value:,.6g}" for value in values])
                ax.set_xticks([], minor=True)
        ax.set_xlabel(self._setting, parse_math=False)
        if self._measure in SHARES:
            ax.yaxis.set_major_formatter(as_percent)
