"""The further answers that the command can be asked for, as tables by name and as text."""

import textwrap
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jaxstrat.frames._formula_fit import FormulaFit
from jaxstrat.frames._report import COLUMNS, plain_records


@dataclass(frozen=True)
class Requests:
    """The command's options of the same names."""

    p_values: bool
    exponentiate: bool
    simultaneous: bool
    contrast: list[str] | None
    marginal_effects: bool
    average_predictions: bool
    outcome_means: bool
    by: list[str] | None
    at: list[tuple[str, list[str]]] | None

    def as_dict(self, fit: FormulaFit, level: float) -> dict[str, Any]:
        """The keys that the JSON gains."""
        tables = self._tables(fit, level)
        answers = {
            name: {
                "simultaneous": self.simultaneous,
                "rows": plain_records(table),
                "notes": table.attrs.get("notes", []),
            }
            for name, table in tables.items()
        }
        return {"answers": answers} if answers else {}

    def as_text(self, fit: FormulaFit, level: float) -> list[str]:
        """The paragraphs that follow the summary."""
        kind = ", with simultaneous intervals" * self.simultaneous
        return [
            f"{name.replace('_', ' ').capitalize()}{kind}:\n{_text(table, level)}"
            for name, table in self._tables(fit, level).items()
        ]

    def _tables(self, fit: FormulaFit, level: float) -> dict[str, pd.DataFrame]:
        """A table's name tells its scale."""
        tables, scale = {}, "exponentiated_" * self.exponentiate
        common: dict[str, Any] = {"level": level, "simultaneous": self.simultaneous}
        at: dict[str, list[str]] = {}
        for name, values in self.at or []:
            at.setdefault(name, []).extend(values)
        averages = self.marginal_effects or self.average_predictions or self.outcome_means
        if (
            self.p_values
            or self.exponentiate
            or (self.simultaneous and not (self.contrast or averages))
        ):
            table = fit.tidy(exponentiate=self.exponentiate, p_values=True, **common)
            tables[f"{scale}coefficients"] = table
        if self.contrast:
            table = fit.contrast(self.contrast, exponentiate=self.exponentiate, **common)
            tables[f"{scale}contrasts"] = table
        if self.marginal_effects:
            tables["marginal_effects"] = fit.marginal_effects(by=self.by, at=at, **common)
        if self.average_predictions:
            table = fit.average_predictions(by=self.by, at=at, **common)
            tables["average_predictions"] = table
        if self.outcome_means:
            tables["outcome_means"] = fit.means(self.by, **common)
        return tables


def _text(table: pd.DataFrame, level: float) -> str:
    """In the style of the summary."""
    titles = {"term": "", "std_error": "std. error", "p_value": "p-value"}
    titles |= {"lower": f"{50 - 50 * level:.4g}%", "upper": f"{50 + 50 * level:.4g}%"}
    forms = dict.fromkeys(COLUMNS[1:], "#.4g") | {"gain": ".2f", "p_value": "#.2g"}
    columns = []
    for name, values in table.items():
        if name not in forms:
            cells = [titles.get(name, name), *map(str, values)]
            columns.append([cell.ljust(max(map(len, cells))) for cell in cells])
        elif name not in ("gain", "p_value") or values.notna().any():
            cells = [titles.get(name, name), *(format(v, forms[name]).rstrip(".") for v in values)]
            columns.append([cell.rjust(max(map(len, cells))) for cell in cells])
    notes = (textwrap.fill(n, 96, subsequent_indent="  ") for n in table.attrs.get("notes", []))
    return "\n".join([*map("  ".join, zip(*columns, strict=True)), *notes])
