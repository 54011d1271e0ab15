"""The stored form of a formula fit. A change other than a new key needs a new version."""

from dataclasses import dataclass, field
from math import isfinite
from typing import Any

import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat._results.columns import COLUMNS

FORMAT_VERSION = 1

_TYPES: dict[str, Any] = {"formula": str, "model": str, "labels": int, "level": float}


@dataclass(frozen=True, eq=False)
class FormulaReport:
    """What a formula fit reported, as `FormulaFit.from_dict` opens it. It can't predict.

    Attributes:
        formula: The formula, as given.
        model: The model's name, or "custom" for your own.
        classes: As in `FormulaFit`.
        labels: The number of labeled rows.
        level: The confidence level of the intervals.
        answers: The further tables that the command was asked for, as its JSON has them.
    """

    formula: str
    model: str
    classes: tuple[str, ...] | None
    labels: int
    level: float
    _coefficients: pd.DataFrame = field(repr=False)
    _notes: tuple[str, ...] = field(repr=False)
    answers: dict[str, Any] = field(default_factory=dict, repr=False)

    def tidy(self) -> pd.DataFrame:
        """As `FormulaFit.tidy`, with NaN for a number that was not finite."""
        return self._coefficients.copy()

    def notes(self) -> list[str]:
        """As `FormulaFit.notes`."""
        return list(self._notes)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON. None stands for a number that is not finite."""
        return {
            "kind": "formula_fit",
            "format_version": FORMAT_VERSION,
            "formula": self.formula,
            "model": self.model,
            "classes": None if self.classes is None else list(self.classes),
            "labels": self.labels,
            "level": self.level,
            "coefficients": plain_records(self._coefficients),
            "notes": self.notes(),
        } | ({"answers": self.answers} if self.answers else {})


def plain_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows, with None for a number that is not finite."""
    return [
        {key: None if isinstance(v, float) and not isfinite(v) else v for key, v in row.items()}
        for row in table.to_dict("records")
    ]


def from_dict(stored: Any) -> FormulaReport:
    # The first release wrote no "kind". Of its two stored forms, only a Fit has "coef".
    kind = isinstance(stored, dict) and stored.get("kind", "fit" if "coef" in stored else None)
    if kind == "fit":
        raise InputError("This is a stored Fit, not a formula fit. Open it with js.Fit.from_dict.")
    if kind not in ("formula_fit", None) or "format_version" not in stored:
        raise InputError(
            "This is not a stored formula fit. Pass the dict that FormulaFit.to_dict gave; "
            "json.loads reads one from text."
        )
    if stored["format_version"] != FORMAT_VERSION:
        raise InputError(
            f"This has format version {stored['format_version']!r}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade jaxstrat if a later release wrote it."
        )
    try:
        rows = [[row[key] for key in COLUMNS] for row in stored["coefficients"]]
        tidy = pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(COLUMNS[1:], float))
        classes = None if stored["classes"] is None else tuple(stored["classes"])
        fields = {key: convert(stored[key]) for key, convert in _TYPES.items()}
        notes = tuple(stored["notes"])
        fields["answers"] = {**stored.get("answers", {})}
        report = FormulaReport(**fields, classes=classes, _coefficients=tidy, _notes=notes)
        # A value of the wrong type doesn't come back as it was stored.
        written = report.to_dict()
        if changed := [key for key in [*_TYPES, "classes", "notes"] if written[key] != stored[key]]:
            raise TypeError(changed[0])
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"The stored formula fit is incomplete or damaged: {error!r}.") from None
    return report
