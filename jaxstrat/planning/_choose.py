"""Which rows to label next: fit the pilot, aim the chances, and draw."""

import inspect
import math
import zlib
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat._input.checks import exactly_one, whole_number
from jaxstrat.frames._entry import fit_formula
from jaxstrat.frames._files.reading import load
from jaxstrat.frames._formula.dear import Dear, columns_of
from jaxstrat.frames._formula.parsing import parse
from jaxstrat.frames._formula_fit import FormulaFit
from jaxstrat.frames._options import column_names
from jaxstrat.frames._table.messages import Notes, listing, plural, quote, tell
from jaxstrat.frames._table.rounds import CHANCE, CHANCE_BEFORE, ROUND, is_planned
from jaxstrat.frames._table.table import Table
from jaxstrat.inference._intervals.spread import read_level
from jaxstrat.models._model import Model
from jaxstrat.planning._chances import Units, aim
from jaxstrat.planning._choice import Choice
from jaxstrat.planning._forecast import Forecast
from jaxstrat.planning._pilot import LabelsSoFar
from jaxstrat.planning._spread import surprise

_WIDTHS = ["term", "now", "planned", "at_random"]


def choose(
    formula: str,
    data: Any,
    model: str | Model = "logistic",
    *,
    budget: int | None = None,
    width: float | Mapping[str, float] | None = None,
    terms: str | Sequence[str] | None = None,
    features: str | Sequence[str] | None = None,
    floor: float = 0.2,
    level: float = 0.95,
    seed: int = 0,
    **options: Any,
) -> Choice:
    """Draw the rows to label next, favouring those whose label is expected to matter most.

    The labeled rows are the pilot. If there are none, the draw is a random pilot.

    Args:
        formula, data, model, options: As in `fit_formula`, for the fit that you will make.
        budget: How many more rows to label.
        width: In place of that, how wide the intervals of `terms` may be, from end to end. It may
            also map each term to its own width.
        terms: The names of the coefficients to plan for. By default, all.
        features: Columns that may tell where labels matter, besides those that the fit reads. They
            must have been known before any labeling.
        floor: The share of the chances that is spread evenly, in case the aim is wrong.
        level: The confidence level of the intervals.
        seed: Picks the draw.
    """
    _check(budget, width, terms, floor, options)
    level, seed = read_level(level), whole_number(seed, "seed", 0, 2**32 - 1)
    table, notes = load(data, "the table").snapshot(), Notes()
    dear = _dear_columns(formula, table, options)
    named = column_names(features, "features")
    if clash := [name for name in named if table.column(name).name in dear]:
        raise InputError(f"`features` must be known without a label, and {listing(clash)} is not.")

    if (
        is_planned(table)
        and (own := options.get("chances"))
        and table.column(own).name.lower() != CHANCE
    ):
        raise InputError(
            f"{quote(CHANCE)} has the chances of all the rounds so far, so drop `chances`."
        )

    fit, widths = None, pd.DataFrame(columns=_WIDTHS)
    if any(_is_empty(table, name) for name in dear):
        if budget is None:
            raise InputError("No row is labeled, so no width can be foreseen. Give a `budget`.")
        notes.remarks.append("No row is labeled yet, so this is a random pilot.")
        units = Units(np.zeros(len(table)), np.zeros(len(table), bool), np.ones(len(table)))
        chance, unit = units.at_random(min(budget, units.free)), np.arange(len(table))
    else:
        # A plan rests on the pilot's chances, so a shift would mean that those are wrong.
        options["shift"] = False
        fit = fit_formula(formula, table, model, influence=True, **options)
        pilot = LabelsSoFar.of(fit, options, notes)
        units, unit = pilot.units, pilot.members.T.tocsr().indices
        if not units.free:
            raise InputError(f"There is no row left to label in {table.name}.")
        asked = _asked(fit, list(width) if isinstance(width, Mapping) else terms)
        forecast = Forecast.of(fit.fit, asked, units, pilot.effects(asked), level)
        names = [fit.names[j] for j in asked]
        wanted = None if width is None else _wanted(width, names, forecast)
        chance = _chances(pilot, asked, forecast, named, floor, budget, wanted, notes)
        after = (forecast.widths(c) for c in (chance, units.at_random(units.cost(chance))))
        widths = pd.DataFrame(dict(zip(_WIDTHS, [names, forecast.now, *after], strict=True)))
    if budget is not None and budget > units.free:
        notes.remarks.append(f"Only {plural(units.free, 'row')} can still be labeled.")

    # The same seed gives another draw in every round.
    rng = np.random.default_rng([seed, zlib.crc32(units.labeled.tobytes())])
    picked = units.draw(chance, rng)[unit]
    rounds = _rounds_so_far(table, units.labeled[unit])
    number = int(np.nanmax(rounds, initial=0)) + 1
    added = {ROUND: np.where(picked, number, rounds), CHANCE: chance[unit]}
    table = table.with_columns(added | {CHANCE_BEFORE: units.before[unit]})
    return Choice(picked, number, widths, fit, table, level, tell([notes]))


def _chances(
    pilot: LabelsSoFar,
    asked: np.ndarray,
    forecast: Forecast,
    features: list[str],
    floor: float,
    budget: int | None,
    wanted: np.ndarray | None,
    notes: Notes,
) -> np.ndarray:
    units, lever = pilot.units, pilot.levers(asked)
    priority = np.ones(len(asked)) if wanted is None else (forecast.now / wanted) ** 4
    # An effect carries its unit's weight, which is the inverse of the chance so far.
    squares = forecast.squares * units.before[units.labeled, None] ** 2
    squares = squares / np.where(squares.any(0), squares.mean(0), 1.0) @ priority
    overall = lever @ priority
    known = np.column_stack([pilot.features(features, notes), np.log(overall)])
    learned = surprise(known, units.labeled, squares / overall[units.labeled])

    def settle(score: np.ndarray) -> np.ndarray:
        if budget is not None:
            return units.for_budget(score, budget)
        enough = units.raised(score, lambda chance: 1 - (forecast.widths(chance) / wanted).max())
        return units.for_budget(score, math.ceil(units.cost(enough)))

    return aim(units, lever, learned, priority, floor, settle)


def _check(budget: Any, width: Any, terms: Any, floor: Any, options: Mapping[str, Any]) -> None:
    exactly_one(budget=budget, width=width)
    if budget is not None:
        whole_number(budget, "budget")
    if isinstance(width, Mapping) and terms is not None:
        raise InputError("`width` names its terms already, so drop `terms`.")
    widths = list(width.values()) if isinstance(width, Mapping) else [width]
    if budget is None and not (widths and all(_is_within(w, math.inf) for w in widths)):
        raise InputError(f"`width` must be a positive number, or one for each term, not {width!r}.")
    if not _is_within(floor, 1):
        raise InputError(f"`floor` must be above 0 and at most 1, not {floor!r}.")
    if unknown := options.keys() - (
        inspect.signature(fit_formula).parameters.keys() - {"influence"}
    ):
        raise InputError(f"`{min(unknown)}` is no option of a plan, or of its fit.")
    if options.get("base_weights") is not None:
        raise InputError(
            "A plan adds to each row's chance of a label, so give those as `chances`, in place of "
            "`base_weights`. A survey's weights are `pool_weights`."
        )


def _is_within(value: Any, most: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) <= most


def _dear_columns(formula: str, table: Table, options: Mapping[str, Any]) -> list[str]:
    left = parse(formula, table, [], Notes())[0]
    guesses = options.get("predictions")
    dear = Dear.read(table, column_names(options.get("dear"), "dear"), guesses).columns
    return dear or columns_of(table, [left.outcome])


def _is_empty(table: Table, name: str) -> bool:
    column = table.column(name)
    return not ((column.distinct[0] >= 0) & ~column.marked_missing()).any()


def _asked(fit: FormulaFit, terms: Any) -> np.ndarray:
    """The positions of those coefficients."""
    has_interval = [name for name, se in zip(fit.names, fit.se, strict=True) if se > 0]
    names = column_names(terms, "terms") or has_interval
    for name in names:
        if name not in fit.names:
            raise InputError(
                f"There is no term {quote(name)}. The fit has {listing(fit.names, 12)}."
            )
        if name not in has_interval:
            raise InputError(f"The pilot gives {quote(name)} no interval. Label a larger one.")
    return np.array([fit.names.index(name) for name in names])


def _wanted(width: Any, names: list[str], forecast: Forecast) -> np.ndarray:
    wanted = np.array(list(width.values()) if isinstance(width, Mapping) else [width] * len(names))
    least = forecast.widths(np.ones(len(forecast.units.before)))
    for name, asked, possible in zip(names, wanted, least, strict=True):
        if asked < possible:
            raise InputError(
                f"With every row labeled, {quote(name)} would have a width of about "
                f"{possible:.3g}, so {asked:g} is out of reach. Ask for less, or add rows. If "
                "these very rows are the target, give their number as `population_size`."
            )
    return wanted


def _rounds_so_far(table: Table, labeled: np.ndarray) -> np.ndarray:
    """A row that was picked and left unlabeled is free again."""
    if not is_planned(table) and (own := [n for n in (ROUND, CHANCE_BEFORE) if table.matches(n)]):
        raise InputError(f"A plan writes the column {quote(own[0])}, so rename yours.")
    rounds = table.column(ROUND).numbers() if is_planned(table) else np.ones(len(table))
    return np.where(labeled, rounds, np.nan)
