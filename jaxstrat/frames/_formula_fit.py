"""The result of `fit_formula`: a `Fit` that knows its table."""

import html
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxstrat._base.console import printable
from jaxstrat._base.errors import InputError
from jaxstrat._results.fit import Fit
from jaxstrat.frames._coding import Coding
from jaxstrat.frames._files import load
from jaxstrat.frames._messages import tell
from jaxstrat.frames._models import Family
from jaxstrat.frames._report import COLUMNS, FormulaReport, from_dict


@dataclass(frozen=True, eq=False, repr=False)
class FormulaFit:
    """A fit to a table. It also has the members of its `Fit`, such as `coef` and `conf_int`.

    Attributes:
        fit: The `Fit` of the array call.
        formula: The formula, as given.
        classes: For an outcome of classes, their names in the order of their codes 0, 1, ….
            With two, the second is the event.
    """

    fit: Fit
    formula: str
    classes: tuple[str, ...] | None
    _coding: Coding
    _family: Family
    _notes: tuple[str, ...]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "fit":
            raise AttributeError(f"'FormulaFit' object has no attribute {name!r}")
        return getattr(self.fit, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for name in dir(self.fit) if name[0] != "_")]

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """One row per coefficient: `term`, `estimate`, `std_error`, `lower`, `upper`, `gain`."""
        fit = self.fit
        columns = fit.names, fit.coef, fit.se, *fit.conf_int(level).T, fit.gain
        return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))

    def predict(
        self,
        data: Any,
        function: Callable[[Any, Any], Any] | None = None,
        *,
        level: float = 0.95,
        symmetric: bool = False,
    ) -> pd.DataFrame:
        """The model's mean for each row of `data`: `estimate`, `lower` and `upper`.

        The interval is for that mean, and not for one new label. It is made on the scale of the
        linear predictor, so that a probability stays between 0 and 1. Softmax and ordinal models
        give a row for each class's probability, and a column `class`.

        Args:
            data: The new rows. The result has their index.
            function: `function(params, x)` gives the number to predict from one row of the
                formula's columns. Your own model needs it.
            level: The intervals' confidence level.
            symmetric: As in `Fit.estimate(f).conf_int`.
        """
        table = load(data, "the new rows")
        x = self._coding.matrix(table)
        tell([table.notes])
        if function is None:
            f, back = self._family.prediction(x)
        elif callable(function):
            f, back = (lambda params: jax.vmap(function, (None, 0))(params, x)), np.asarray
        else:
            raise InputError(f"`function` must be a function of (params, x), not {function!r}.")
        estimate = self.fit.estimate(f)
        if function is not None and estimate.value.shape != (len(x),):
            raise InputError("`function` must give one number for each row.")
        value = back(estimate.value)
        ends = back(estimate.conf_int(level, symmetric=symmetric)).reshape(-1, 2)
        frame = pd.DataFrame(
            {"estimate": value.ravel(), "lower": ends[:, 0], "upper": ends[:, 1]},
            index=table.frame.index.repeat(value.size // len(x)),
        )
        if value.ndim == 2:
            frame.insert(0, "class", self._family.classes * len(x))
        return frame

    def notes(self) -> list[str]:
        """How the table was read, what was merged, and every caveat, a line each."""
        return [*self.fit.notes(), *self._notes]

    def summary(self, level: float = 0.95) -> str:
        """The formula, a table for people, and the `notes`."""
        own = [textwrap.fill(note, 96, subsequent_indent="  ") for note in self._notes]
        gap = "\n" if self.fit.notes() else "\n\n"
        text = f"{self._title()}\n{self.fit.summary(level)}{gap}" + "\n".join(own)
        return printable(text.rstrip())

    def to_dict(self, level: float = 0.95) -> dict[str, Any]:
        """Plain values for JSON, as the command prints them. None stands for NaN."""
        described = self.formula, self._family.name, self.classes, int(self.fit.n), level
        return FormulaReport(*described, self.tidy(level), tuple(self.notes())).to_dict()

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> FormulaReport:
        """Open what `to_dict` or the command's --json wrote: the report, and not the whole fit."""
        return from_dict(stored)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        heading = self.fit.summary().partition("\n")[0]
        table = self.tidy().to_html(index=False, escape=True, float_format="{:.4g}".format)
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes())
        # The classes keep a notebook from typesetting what lies between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self._title())}</b><br>'
            f"{html.escape(heading)}, 95% intervals</p>{table}<ul>{notes}</ul></div>"
        )

    def _title(self) -> str:
        return f"{self._family.name.capitalize()} model: {self.formula}"
