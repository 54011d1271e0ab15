"""A formula and a table in, a named fit out: read the columns, then call `fit`."""

import copy
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._files.reading import load
from jaxstrat.frames._files.totals import check_for_totals
from jaxstrat.frames._formula.coding import Coding
from jaxstrat.frames._formula.dear import Dear, columns_of
from jaxstrat.frames._formula.models import Family, outcome_kind
from jaxstrat.frames._formula.outcome import Outcome, read_outcome
from jaxstrat.frames._formula.parsing import parse
from jaxstrat.frames._formula.players import Players
from jaxstrat.frames._formula.verdicts import with_verdicts
from jaxstrat.frames._formula_fit import FormulaFit
from jaxstrat.frames._options import check_options, column_names
from jaxstrat.frames._sampling.balance import (
    against_table,
    covariates,
    point_out_design_weights,
    repeats_outcome,
)
from jaxstrat.frames._sampling.learner import Learner
from jaxstrat.frames._sampling.sampling import Sampling
from jaxstrat.frames._sampling.survey import DesignColumns, TableDesign
from jaxstrat.frames._sampling.weighting import LabeledTable, as_marginal
from jaxstrat.frames._table.messages import Notes, listing, plural, quote
from jaxstrat.frames._table.table import Table
from jaxstrat.models._model import Model
from jaxstrat.weighting._shift.undo import read_shift


def fit_formula(
    formula: str,
    data: Any,
    model: str | Model = "logistic",
    *,
    strata: str | Sequence[str] | None = None,
    predictions: str | Mapping[str, str] | None = None,
    calibrate: str | Sequence[str] | None = None,
    learn: bool | str | Sequence[str] | None = None,
    learner: Any = None,
    shift: bool | None = None,
    pool: Any = None,
    marginal: Any = None,
    means: Mapping[str, float] | None = None,
    groups: str | Sequence[str] | None = None,
    base_weights: str | None = None,
    chances: str | None = None,
    pool_weights: str | None = None,
    design_strata: str | None = None,
    population_size: str | float | None = None,
    dear: str | Sequence[str] | None = None,
    event: Any = None,
    levels: Sequence[Any] | Mapping[Any, float] | None = None,
    tau: float | None = None,
    min_count: int | None = None,
    penalty: Any = 0.0,
    covariance: str = "jackknife",
    influence: bool = False,
) -> FormulaFit:
    """Fit a formula to a table in which the rows with an empty outcome are unlabeled.

    A formula is run as Python code, so never take one from someone you don't trust.

    Args:
        formula: Such as "human ~ length + C(topic)", in formulaic's grammar.
        data: A pandas, polars or Arrow table, a dict of columns, or a path as for `read_table`.
        model: "logistic", "probit", "linear", "poisson", "negative_binomial", "quantile", "cox",
            "mean", "softmax", "ordinal", or a `Model`, whose `x` is one row of the formula's
            columns. "cox" takes the outcome `Surv(time, event)`. The formula
            "winner ~ versus(a, b)" implies "bradley_terry".
        strata: One column or several, to post-stratify on.
        predictions: In place of `strata`, a column of another system's guesses at the outcome,
            or a mapping from each `dear` column to the column of its guesses.
        calibrate: In place of either, one column or several whose means the weights must match.
        learn: In place of those, columns to predict the outcome from, besides the formula's own.
            They may hold text and empty cells. True uses the formula's alone.
        learner: With `learn`, as in `js.learned`. A pipeline that starts by vectorizing or encoding
            is given the `learn` columns as they are, and nothing else.
        shift: With `learn` or `predictions`, as in `js.learned`.
        pool: A separate, fair sample of the target. By default it is every row of `data`.
        marginal: In place of a pool, the strata's exact shares or counts: a mapping or Series by
            stratum, or a table with the strata's columns and one more.
        means: In place of a pool, the exact mean of each `calibrate` column.
        groups: A column on which the rows that aren't independent agree, or two, such as items and
            raters, to cluster both ways. An item that has a row for each rating counts once.
        base_weights: A column with the inverse of each labeled row's chance of being labeled.
        chances: In place of `base_weights`, a column with that chance itself. By default it is
            "label_chance", which a plan writes, if the table has such a column.
        pool_weights: A column of sampling weights, if the table or the pool is a weighted sample.
            A labeled row's weight is this times its base weight.
        design_strata: A column with the strata in which a survey drew its rows, or its `groups`.
        population_size: The number of those in the population, if the intervals are to be for that
            finite one. With `design_strata`, a column with that number for each row's stratum.
        dear: The columns that only labeled rows have. A row is labeled when all of them are
            filled. By default it is the outcome.
        event: Which of an outcome's two values counts as 1. By default, yes or true.
        levels: The outcome's classes in order, for "softmax", "ordinal" or a `Model`. With
            versus(), its words for the first player's win, any ties, and the second's win, or a
            mapping from each word to the first player's share of a win.
        tau: For "quantile", which one. By default it is 0.5, the median.
        min_count: As in `post_stratify`.
        penalty: As in `fit`, except that a built-in model's intercepts are left free by a ridge,
            and that it takes no function.
        covariance: "jackknife" or "plugin".
        influence: As in `fit`. Its rows are the labeled ones, in the table's order.
    """
    sampling, family, coding, x = read_formula(dict(locals()))
    source, outcome = sampling.source, sampling.outcome
    y, weighting = sampling.labels(family), sampling.weighting(family, coding.matrix)
    options = family.options(x, y, penalty)
    options["influence"] = bool(influence or sampling.dear.guesses)

    weighted, remarks = bool(strata or predictions or calibrate or learn), source.notes.remarks
    remarks += _remarks(source, outcome, family, weighted)
    if family.name == "quantile":
        remarks.append(f"The model is for the {tau or 0.5:g} quantile of {outcome.name}.")
    # Before the fit, which may fail for one of the caveats.
    told = sampling.tell()
    fit = sampling.fit(family, x, y, weighting, **options)
    classes = None if outcome.classes is None else tuple(outcome.classes)
    return FormulaFit(fit, formula, classes, coding, family, told, sampling)


def read_formula(options: dict[str, Any]) -> tuple[Sampling, Family, Coding | Players, Any]:
    """From all the arguments of `fit_formula`, by name. The last result is the labeled rows' x."""
    options = options | {"learn": None if options["learn"] is False else options["learn"]}
    check_options(options)
    given = SimpleNamespace(**options)
    formula, model, learn, pool = given.formula, given.model, given.learn, given.pool
    marginal, levels, base_weights = given.marginal, given.levels, given.base_weights
    features = [] if learn is True else column_names(learn, "learn")
    strata, calibrate = (
        column_names(given.strata, "strata"),
        column_names(given.calibrate, "calibrate"),
    )
    weighted = bool(strata or given.predictions or calibrate or learn)
    kind, table, notes = outcome_kind(model), load(given.data, "the table").snapshot(), Notes()
    if isinstance(marginal, Mapping | pd.Series):
        marginal = as_marginal(marginal, strata)
    marginal = None if marginal is None else load(marginal, "the marginal").snapshot()
    if pool is not None:
        pool = load(pool, "the pool").snapshot()
    elif weighted and marginal is None and given.means is None:
        pool = table
    for one in [table] if pool is None or pool is table else [table, pool]:
        if one.origin == "frame":  # a file is checked as it is read
            check_for_totals(one)

    costly = Dear.read(table, column_names(given.dear, "dear"), given.predictions)
    sampled = (options[name] for name in DesignColumns._fields[1:])
    columns = DesignColumns(column_names(given.groups, "groups"), *sampled).completed(table)
    guesses = [*strata, *calibrate, *features, *costly.guess_columns]
    cheap = [*guesses, *columns.names]
    left, terms = parse(formula, table, _reserved(formula, table, cheap, costly), notes)
    costly.check(table, left, terms, cheap, bool(learn))
    if terms.sides:
        _check_paired(model, given.event)
        winner = None if left.outcome.code else left.outcome.text
        words = terms.sides, winner, costly.guess_columns, features, levels, notes
        in_table, table, levels = pool is table, with_verdicts(table, *words), None
        pool = table if in_table else pool and with_verdicts(pool, *words)
    outcome = read_outcome(left, table, kind, given.event, levels, notes)
    source = LabeledTable(table, costly.labeled(table, outcome, notes), pool, notes)
    coding: Coding | Players
    if terms.sides:
        coding = Players.learn(terms.sides, table, source.labeled, given.penalty, notes)
        family = coding.family()
        coding.check_games(
            coding.matrix(table, source.labeled), outcome.values[source.labeled], given.penalty
        )
        notes.remarks.append(coding.remark())
    else:
        coding = Coding.learn(terms, table, source.labeled, notes)
        family = Family.of(model, coding.names, outcome.classes, given.tau).with_columns_for(terms)
    x = family.features(coding.matrix(table, source.labeled))
    coding.report_new_levels(table if pool is None else pool, notes)

    design = TableDesign.read(source, columns, guesses)
    known = [*costly.guess_columns, *strata, *calibrate, *coding.uses, *features]
    known += columns_of(table, list(left)) if costly.columns else []
    known += filter(None, [given.design_strata])
    known = [name for name in known if name not in costly.columns]
    is_whole = pool is table and source.labeled.all() and design.weights.base is None
    family.explain_strata(strata, not is_whole, notes)
    if base_weights is not None:
        point_out_design_weights(source, design, base_weights, [*strata, *calibrate])
    # A case-control study takes its strata from the outcome.
    suspects = guesses if x is None else [*features, *costly.guess_columns]
    sampling = Sampling(
        source=source,
        left=left,
        outcome=outcome,
        dear=costly,
        strata=strata,
        calibrate=calibrate,
        learn=features if learn else None,
        learner=Learner.of(given.learner, table, features),
        shift=read_shift(given.shift),
        marginal=marginal,
        means=copy.copy(given.means),
        min_count=given.min_count,
        design=design,
        known=known,
        covariates=covariates(source, known),
        balance=None if weighted else against_table(source, design, known, base_weights),
        copied=repeats_outcome(source, outcome, costly, suspects),
        covariance=given.covariance,
        penalty=given.penalty,
    )
    return sampling, family, coding, x


def _check_paired(model: Any, event: Any) -> None:
    if model not in ("logistic", "bradley_terry") or event is not None:
        raise InputError(
            "versus() is the Bradley–Terry model, so drop `model` and `event`. `levels` can list "
            "the outcome's words for the first player's win, any ties, and the second's win."
        )


def _reserved(formula: str, table: Table, cheap: list[str], dear: Dear) -> list[str]:
    """The columns that are no part of the formula. An outcome that isn't dear may set weights."""
    if not dear.columns:
        return cheap
    outcome = columns_of(table, list(parse(formula, table, [], Notes())[0]))
    return [
        name for name in cheap if all(table.names[i] not in outcome for i in table.matches(name))
    ]


def _remarks(source: LabeledTable, outcome: Outcome, family: Family, weighted: bool) -> list[str]:
    remarks = []
    if family.name in ("softmax", "ordinal") or len(family.classes) > 2:
        role = "from lowest" if family.name == "ordinal" else "from code 0, the reference"
        remarks.append(
            f"The classes of {quote(outcome.name)}, {role}: {listing(family.classes, 50)}."
        )
    elif family.classes:
        other, event = map(quote, family.classes)
        remarks.append(f"The event is {outcome.name} = {event}, against {other}.")
    unlabeled = np.count_nonzero(~source.labeled)
    if unlabeled and source.pool is not source.table:
        why = "the target was given separately" if weighted else "no strata or the like were named"
        remarks.append(f"Not used: {plural(unlabeled, 'unlabeled row')} ({why}).")
    if not unlabeled and source.pool is source.table:
        remarks.append(
            "Every row is labeled, so the table says no more of the target than the labels do. "
            "Add the unlabeled rows, with an empty outcome, or give a pool."
        )
    return remarks
