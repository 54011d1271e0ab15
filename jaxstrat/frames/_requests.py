"""The further answers that the command can be asked for, as tables by name and as text."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from jaxstrat._base.errors import silently
from jaxstrat.frames._answers.estimates import as_text
from jaxstrat.frames._answers.report import plain_records
from jaxstrat.frames._formula.players import Players
from jaxstrat.frames._formula_fit import FormulaFit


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
    outcome_totals: bool
    by: list[str] | None
    at: list[tuple[str, list[str]]] | None

    def as_dict(self, fit: FormulaFit, level: float) -> dict[str, Any]:
        """The keys that the JSON gains."""
        ranked = {"leaderboard": fit.leaderboard(level)} if isinstance(fit._coding, Players) else {}
        tables = ranked | self._tables(fit, level)
        answers = {
            name: {
                "simultaneous": self.simultaneous and name not in ranked,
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
            f"{name.replace('_', ' ').capitalize()}{kind}:\n{as_text(table, level)}"
            for name, table in self._tables(fit, level).items()
        ]

    def to_draw(self, fit: FormulaFit, level: float) -> Any:
        """The last table that was asked for, or else the fit beside its baselines."""
        if tables := self._tables(fit, level):
            return list(tables.values())[-1]
        if isinstance(fit._coding, Players):
            return fit.leaderboard(level)
        if fit.fit._description.weighting in (None, "importance-weighted"):
            return fit
        with silently():  # one that fails is drawn as such
            return fit.with_baselines()

    def _tables(self, fit: FormulaFit, level: float) -> dict[str, pd.DataFrame]:
        """A table's name tells its scale."""
        tables, scale = {}, "exponentiated_" * self.exponentiate
        common: dict[str, Any] = {"level": level, "simultaneous": self.simultaneous}
        at: dict[str, list[str]] = {}
        for name, values in self.at or []:
            at.setdefault(name, []).extend(values)
        averages = self.marginal_effects or self.average_predictions
        averages |= self.outcome_means or self.outcome_totals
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
        if self.outcome_totals:
            tables["outcome_totals"] = fit.totals(self.by, **common)
        return tables
