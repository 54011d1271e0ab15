"""The result of `fit_formula`: a `Fit` that knows its table."""

import copy
import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxstrat._base.console import printable, wrapped
from jaxstrat._base.errors import InputError
from jaxstrat._results.columns import COLUMNS
from jaxstrat._results.fit import Fit
from jaxstrat.frames._answers.averages import Averages
from jaxstrat.frames._answers.baselines import labels_alone, taken_as_true
from jaxstrat.frames._answers.contrast import estimate_contrasts
from jaxstrat.frames._answers.estimates import LOGARITHM, as_frame, as_text, mapped_back
from jaxstrat.frames._answers.leaderboard import leaderboard
from jaxstrat.frames._answers.means import subgroup_means
from jaxstrat.frames._answers.population_totals import subgroup_totals
from jaxstrat.frames._answers.report import FormulaReport, from_dict
from jaxstrat.frames._answers.target import Target
from jaxstrat.frames._files.reading import load
from jaxstrat.frames._formula.coding import Coding
from jaxstrat.frames._formula.models import Family, Predictor
from jaxstrat.frames._formula.players import Players
from jaxstrat.frames._options import column_names
from jaxstrat.frames._sampling.sampling import Sampling
from jaxstrat.frames._table.messages import tell


@dataclass(frozen=True, eq=False, repr=False)
class FormulaFit:
    """A fit to a table. It also has the members of its `Fit`, such as `coef` and `conf_int`.

    It keeps the table for averages and means. A pickle leaves the table out.

    Attributes:
        fit: The `Fit` of the array call.
        formula: The formula, as given.
        classes: For an outcome of classes, their names in the order of their codes 0, 1, ….
            With two, the second is the event.
    """

    fit: Fit
    formula: str
    classes: tuple[str, ...] | None
    _coding: Coding | Players
    _family: Family
    _notes: tuple[str, ...]
    _sampling: Sampling | None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sampling": None}

    def __copy__(self) -> "FormulaFit":
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "FormulaFit":
        return replace(self, fit=copy.deepcopy(self.fit, memo))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "fit":
            raise AttributeError(f"'FormulaFit' object has no attribute {name!r}")
        return getattr(self.fit, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for name in dir(self.fit) if name[0] != "_")]

    def tidy(
        self,
        level: float = 0.95,
        *,
        exponentiate: bool = False,
        simultaneous: bool = False,
        p_values: bool = False,
    ) -> pd.DataFrame:
        """One row per coefficient: `term`, `estimate`, `std_error`, `lower`, `upper`, `gain`.

        Args:
            level: The intervals' confidence level.
            exponentiate: Give exp of each coefficient: an odds, rate or hazard ratio. The p-value
                is then for a ratio of 1.
            simultaneous: The intervals hold all at once. The p-values stay those of single rows.
            p_values: Add the column `p_value`, as either option above does too.
        """
        fit = self.fit
        ends = fit.conf_int(level, simultaneous=simultaneous).T
        columns = fit.names, fit.coef, fit.se, *ends, fit.gain
        frame = pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))
        if p_values or exponentiate or simultaneous:
            frame["p_value"] = fit.p_values
        return self._exponentiated(frame) if exponentiate else frame

    def contrast(
        self,
        contrasts: str | Sequence[str] | Mapping[str, str],
        *,
        level: float = 0.95,
        exponentiate: bool = False,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Combinations of the coefficients, with the columns of `tidy` and `p_value`.

        Args:
            contrasts: Such as "a - b" or "(a + b) / 2 = 1", in the names that `tidy` shows. Give
                several as a list, or as a mapping from a name for each.
            level, exponentiate, simultaneous: As in `tidy`.
        """
        zeros = self._coding.reference if isinstance(self._coding, Players) else None
        frame = as_frame(estimate_contrasts(self.fit, contrasts, zeros), level, simultaneous)
        return self._exponentiated(frame) if exponentiate else frame

    def marginal_effects(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        data: Any = None,
        function: Callable[[Any, Any], Any] | None = None,
        level: float = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """How the prediction changes with each variable, on average over the target.

        A number gets the slope, through every term that it is in. A variable with levels gets the
        change from its first level to each other one.

        Args:
            variables: Columns that the formula reads. By default, all of them.
            by, at, data, function, level, simultaneous: As in `average_predictions`.
        """
        names = column_names(variables, "variables")
        return self._averages(by, at, data, function).effects(names, level, simultaneous)

    def average_predictions(
        self,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        data: Any = None,
        function: Callable[[Any, Any], Any] | None = None,
        level: float = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """The mean of `predict` over the target, with the columns of `tidy` and `p_value`.

        The target's rows are the pool's, or if there is none that has the formula's columns, the
        labeled rows under their weights. The standard errors allow for those rows being a sample.

        Args:
            by: Columns whose subgroups each get their own average.
            at: For some of the formula's variables, a value or a list of them to give every row.
            data: Other rows to average over. They are taken as fixed, and add no noise.
            function: As in `predict`.
            level, simultaneous: As in `tidy`.
        """
        return self._averages(by, at, data, function).predictions(level, simultaneous)

    def means(
        self,
        by: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """The outcome's mean in each subgroup of the target, whether or not the model is right.

        It is a new fit with the same weighting and groups. Three classes or more get their shares.

        Args:
            by: Columns whose combinations of values are the subgroups.
            level, simultaneous: As in `tidy`.
        """
        sampling, names = self._with_table("Fit it again."), column_names(by, "by")
        return subgroup_means(sampling, list(self._coding.uses), names, level, simultaneous)

    def totals(
        self,
        by: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """The outcome's total in each subgroup of the population. The rest is as in `means`.

        The population has as many rows as the sampling weights add up to, or as `marginal` counts.
        """
        sampling, names = self._with_table("Fit it again."), column_names(by, "by")
        return subgroup_totals(sampling, list(self._coding.uses), names, level, simultaneous)

    def with_baselines(self, machine: str | None = None) -> dict[str, Fit]:
        """This fit beside that to the labels alone, and that to a machine's labels taken as true.

        It is for `js.side_by_side` and `js.plot.intervals`. `machine` is a column of guesses at the
        outcome, by default that of `predictions`. Without one there are only two fits.
        """
        sampling = self._with_table("Fit it again.")
        given, machine = (
            (sampling, self._family, self._coding.matrix),
            machine or sampling.dear.of_outcome,
        )
        fits = {"labels alone": labels_alone(*given)}
        if machine is not None:
            if sampling.outcome.time is not None:
                raise InputError("One column can't stand for a time and an event. Drop `machine`.")
            fits[f"{machine} taken as true"] = taken_as_true(*given, machine)
        return fits | {"corrected": self.fit}

    def leaderboard(self, level: float = 0.95) -> pd.DataFrame:
        """For versus(), each `player` with its `rank`, its `best_rank` and its `worst_rank`.

        `level` is the chance that all those ranges hold at once. The columns of `tidy` follow, for
        the score less the mean of all scores.
        """
        if not isinstance(self._coding, Players):
            raise InputError('A leaderboard needs a formula such as "winner ~ versus(a, b)".')
        return leaderboard(self.fit, self._coding, level)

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
        give a row for each class's probability, and a column `class`. A Cox model gives the hazard
        relative to that of a row whose terms are all 0.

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
            estimate, back = self._family.prediction(self.fit, x)
        else:
            by_row = jax.vmap(_checked(function), (None, 0))
            estimate, back = self.fit.estimate(lambda params: by_row(params, x)), np.asarray
            if estimate.value.shape != (len(x),):
                raise InputError("`function` must give one number for each row.")
        value = back(estimate.value)
        ends = back(estimate.conf_int(level, symmetric=symmetric)).reshape(-1, 2)
        frame = pd.DataFrame(
            {"estimate": value.ravel(), "lower": ends[:, 0], "upper": ends[:, 1]},
            index=table.frame.index.repeat(value.size // len(x)),
        )
        if value.ndim == 2:
            frame.insert(0, "class", self._family.predicted_classes * len(x))
        return frame

    def notes(self) -> list[str]:
        """How the table was read, what was merged, and every caveat, a line each."""
        return [*self.fit.notes(), *self._notes]

    def summary(self, level: float = 0.95) -> str:
        """The formula, a table for people, and the `notes`."""
        paired = isinstance(self._coding, Players)
        text, notes = self.fit.summary(level), self.notes() if paired else self._notes
        if paired:
            text = text.partition("\n")[0] + "\n\n" + as_text(self.leaderboard(level), level)
        text += "\n" if paired or self.fit.notes() else "\n\n"
        text += "\n".join(wrapped(note) for note in notes)
        return printable(f"{self._title()}\n{text}".rstrip())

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
        frame = self.leaderboard() if isinstance(self._coding, Players) else self.tidy()
        table = frame.to_html(index=False, escape=True, float_format="{:.4g}".format)
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes())
        # The classes keep a notebook from typesetting what lies between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self._title())}</b><br>'
            f"{html.escape(heading)}, 95% intervals</p>{table}<ul>{notes}</ul></div>"
        )

    def _title(self) -> str:
        name = self._family.name.replace("_", " ").capitalize().replace("y terry", "y-Terry")
        return f"{name} model: {self.formula}"

    def _exponentiated(self, frame: pd.DataFrame) -> pd.DataFrame:
        if self._family.name == "probit":
            raise InputError(
                "A probit coefficient is the logarithm of no ratio, so drop `exponentiate`. The "
                "logistic model gives odds ratios."
            )
        return mapped_back(frame, LOGARITHM)

    def _averages(self, by: Any, at: Any, data: Any, function: Any) -> Averages:
        fit, coding, family, by = self.fit, self._coding, self._family, column_names(by, "by")
        if isinstance(coding, Players):
            raise InputError(
                "Players have no averages. Use `leaderboard`, `contrast` or `predict`."
            )
        predictor = family.predictor() if function is None else Predictor(_checked(function))
        if data is None:
            sampling = self._with_table("Give the rows to average over as `data`, or fit it again.")
            target = Target.of(sampling, fit, coding, by)
        else:
            target = Target.fixed(load(data, "the new rows"))
            tell([target.rows.table.notes])
        return Averages(fit, coding, family, target, predictor, by, at)

    def _with_table(self, remedy: str) -> Sampling:
        if self._sampling is None:
            raise InputError(f"This fit was pickled, which leaves out its table. {remedy}")
        return self._sampling


def _checked(function: Any) -> Callable[[Any, Any], Any]:
    if not callable(function):
        raise InputError(f"`function` must be a function of (params, x), not {function!r}.")
    return function
