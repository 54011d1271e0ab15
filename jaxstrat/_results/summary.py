"""A fit as a table for people."""

import numpy as np

from jaxstrat._base.console import aligned, interval_titles, printable, wrapped
from jaxstrat._results.notes import gain_from_pool, list_notes, thinly_supported
from jaxstrat._results.record import FitRecord
from jaxstrat.inference._intervals.spread import read_level

_MOST_ROWS = 200


def summarize(fit: FitRecord, level: float) -> str:
    level = read_level(level)
    remarks = [wrapped(note) for note in list_notes(fit)]
    parts = [_heading(fit), _table(fit, level) if fit.ok else "", "\n".join(remarks)]
    return printable("\n\n".join(part for part in parts if part))


def _heading(fit: FitRecord) -> str:
    facts = [
        f"{(fit._description.weighting or 'supervised').capitalize()} fit: {fit.n:,.0f} labels"
    ]
    if fit.report is not None:
        facts += fit.report.heading()
    if fit._diagnostics.pool_size is not None:
        facts.append(f"a pool of {fit._diagnostics.pool_size:,.0f}")
    if fit.dof is not None:
        facts.append(f"{fit._num_groups:,} groups")
    if (design := fit._design) is not None:
        facts += [f"{design.strata:,.0f} design strata"] * int(design.strata > 1)
        facts += [f"a population of {design.population:,.0f}"] * int(np.isfinite(design.population))
    return ", ".join([*facts, f"{fit._description.covariance or 'no'} covariance"])


def _table(fit: FitRecord, level: float) -> str:
    def numbers(values: np.ndarray, form: str = "#.4g") -> list[str]:
        return [format(v, form).rstrip(".") for v in np.asarray(values)[:_MOST_ROWS]]

    names, values, quantities = fit.names, fit.coef, fit.quantities
    if quantities is not None:
        names, values = fit._description.quantities or (), quantities.value.ravel()
    columns = [["", *names[:_MOST_ROWS]], ["estimate", *numbers(values)]]
    if quantities is not None or fit.cov is not None:
        found = quantities or fit
        low, high = found.conf_int(level).reshape(-1, 2).T
        low_title, high_title = interval_titles(level)
        columns += [
            ["std. error", *numbers(found.se.ravel())],
            [low_title, *numbers(low)],
            [high_title, *numbers(high)],
        ]
    if quantities is None and fit.cov is not None:
        columns.append(["gain", *numbers(fit.gain, ".2f")])
        if (pool := gain_from_pool(fit)) is not None:
            columns.append(["pool", *numbers(pool, ".2f")])
            columns.append(["allocation", *numbers(np.asarray(fit.gain) / pool, ".2f")])
        columns.append(["", *("*" if thin else "" for thin in thinly_supported(fit)[:_MOST_ROWS])])
    lines = [aligned(list(zip(*columns, strict=True)))]
    hidden = len(values) - _MOST_ROWS
    return "\n".join(lines + [f"… and {hidden:,} more"] * (hidden > 0))
