"""From the names of columns to a weighting, and to the groups of the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat._input.checks import run_checks
from jaxstrat._input.containers import key_order
from jaxstrat.frames._code import Use
from jaxstrat.frames._formula import MAX_COLUMNS
from jaxstrat.frames._messages import Notes, listing, plural, point_out_twins, quote
from jaxstrat.frames._models import Family
from jaxstrat.frames._outcome import Outcome
from jaxstrat.frames._table import Column, Table
from jaxstrat.frames._variables import Variable
from jaxstrat.weighting._calibration import calibrate
from jaxstrat.weighting._prediction import prediction_powered
from jaxstrat.weighting._protocol import Weighting
from jaxstrat.weighting._strata import post_stratify

# The column in which a plan gives each row's chance of being labeled.
CHANCE = "label_chance"
_MOST_FRACTIONAL_STRATA = 20


@dataclass(frozen=True)
class LabeledTable:
    """The table, which of its rows are labeled, and the pool if there is one."""

    table: Table
    labeled: np.ndarray
    pool: Table | None
    notes: Notes

    @property
    def needed(self) -> np.ndarray:
        """The rows of `table` that the weighting reads."""
        return self.labeled | (self.pool is self.table)

    @property
    def other_pool(self) -> Table | None:
        return None if self.pool is self.table else self.pool


def by_strata(
    source: LabeledTable,
    names: Sequence[str],
    marginal: Table | None,
    min_count: int | None,
    base: np.ndarray | None,
) -> Weighting:
    """Post-stratify on the combinations of some columns."""
    other = source.other_pool if marginal is None else marginal
    sources = [(source.table, source.needed)] + ([] if other is None else [(other, True)])
    strata = _strata(sources, names, source.notes)
    labeled = strata[0][source.labeled]
    options: dict[str, Any] = {} if min_count is None else {"min_count": min_count}
    if marginal is None:
        return post_stratify(labeled, pool=strata[-1], base_weights=base, **options)
    shares = _shares(marginal, names, strata[-1])
    half = sum(shares.values()) / 2
    for stratum in shares.keys() - set(strata[0].categories) if len(shares) > 2 else ():
        if half and np.isclose(shares[stratum], half):
            raise InputError(
                f"In {marginal.name}, {quote(stratum)} has the sum of the other shares, and is no "
                f"stratum of {source.table.name}, so it looks like a total. Delete it."
            )
    return post_stratify(labeled, marginal=shares, base_weights=base, **options)


def _strata(
    sources: list[tuple[Table, Any]], names: Sequence[str], notes: Notes
) -> list[pd.Categorical]:
    """The stratum of every row, table by table."""
    parts: list[list[pd.Categorical]] = [[] for _ in sources]
    for name in names:
        levels: dict[str, None] = {}
        for part, (table, needed) in zip(parts, sources, strict=True):
            column = table.column(name)
            _refuse_measurement(column)
            part.append(column.categories(levels))
            remedy = "Every row needs a stratum: give these one of their own, such as 'unknown'."
            if table.origin == "frame":
                remedy += " pandas reads the text NA as empty unless keep_default_na=False."
            column.require(part[-1], needed, remedy)
            levels.update(dict.fromkeys(part[-1].categories))
        point_out_twins(name, levels, notes)
    return [_crossed(names, part) for part in parts]


def _refuse_measurement(column: Column) -> None:
    if column.stored_as_numbers:
        numbers = column.numbers()
        fractions = pd.unique(numbers[numbers != np.floor(numbers)])
        if np.count_nonzero(~np.isnan(fractions)) > _MOST_FRACTIONAL_STRATA and (
            column.is_measurement or not column.spelling.holds_codes
        ):
            raise InputError(
                f"Column {quote(column.name)} is continuous ({listing(fractions, 2)}), so it can't "
                "be strata. Cut it into a few bands, or use it in `calibrate` or `predictions`."
            )


def _crossed(names: Sequence[str], columns: list[pd.Categorical]) -> pd.Categorical:
    if len(columns) == 1:
        return columns[0]
    codes, titles = np.zeros(len(columns[0]), dtype=np.int64), [""]
    for name, column in zip(names, columns, strict=True):
        levels = [f"{name}={level}" for level in ["", *column.categories]]
        codes, pairs = pd.factorize(codes * len(levels) + column.codes + 1)
        titles = [f"{titles[p // len(levels)]} & {levels[p % len(levels)]}" for p in pairs]
    return pd.Categorical([title.removeprefix(" & ") for title in titles]).take(codes)


def as_marginal(shares: Mapping[Any, float] | pd.Series, names: Sequence[str]) -> pd.DataFrame:
    """Shares by key as a table, with the strata's columns and then one of shares."""
    rows = [(*(k if isinstance(k, tuple) else [k]), share) for k, share in shares.items()]
    if any(len(row) != len(names) + 1 for row in rows):
        raise InputError(
            f"Each key of `marginal` must have one value for each of {listing(names)}, in order."
        )
    keys = [names[i] for i in key_order(shares, names)]
    frame = pd.DataFrame(rows, columns=[*keys, "share of " + names[0]], dtype=object)
    return frame.set_axis(frame.index + 1).infer_objects()


def _shares(marginal: Table, names: Sequence[str], strata: pd.Categorical) -> dict[str, float]:
    keys = {marginal.column(name).name for name in names}
    others = [name for name in marginal.names if name and name not in keys]
    if len(others) != 1:
        raise InputError(
            f"Besides {listing(names)}, {marginal.name} needs exactly one column, of shares or "
            f"counts. It has {listing(others) or 'none'}."
        )
    column = marginal.column(others[0])
    shares = column.numbers()
    column.require(shares, True, "Give every stratum its share or count.")
    if (repeated := pd.Series(strata).duplicated()).any():
        stratum = quote(strata[int(np.argmax(repeated))])
        raise InputError(f"Stratum {stratum} is in {marginal.name} twice. Add up its shares.")
    return dict(zip(strata, shares.tolist(), strict=True))


def by_calibration(
    source: LabeledTable,
    names: Sequence[str],
    means: Mapping[str, float] | None,
    base: np.ndarray | None,
) -> Weighting:
    """Rake on some columns: on the mean of a numeric one, and on every share of a text one."""
    variables = [Variable.infer(Use(name), source.table, source.notes) for name in names]
    labeled = {v.name: v.take(source.table, source.labeled) for v in variables}
    levels = {k: v.categories for k, v in labeled.items() if isinstance(v, pd.Categorical)}
    if sum(map(len, levels.values())) > MAX_COLUMNS:
        raise InputError(f"The `calibrate` columns have over {MAX_COLUMNS:,} levels. Merge some.")
    features = _features(labeled, levels)
    if source.pool is not None:
        everywhere = np.ones(len(source.pool), dtype=bool)
        pool = {v.name: v.take(source.pool, everywhere) for v in variables}
        return calibrate(features, pool=_features(pool, levels), base_weights=base)
    targets = dict(means.items()) if isinstance(means, Mapping | pd.Series) else {}
    if levels or set(targets) != set(names):
        raise InputError(
            f"`means` must map each of {listing(names)} to its mean, and those columns must be "
            "numeric. To match the shares of a text column, use `strata` or a `pool`."
        )
    return calibrate(features, means=[targets[name] for name in labeled], base_weights=base)


def _features(columns: Mapping[str, Any], levels: Mapping[str, pd.Index]) -> pd.DataFrame:
    features = {name: values for name, values in columns.items() if name not in levels}
    for name, known in levels.items():
        if len(new := columns[name].categories.difference(known)):
            raise InputError(
                f"No labeled row has {listing(new)} as its {quote(name)}, so no weights can match "
                "the pool. Label such rows, or merge the level with another."
            )
        features |= {f"{name}={level}": columns[name] == level for level in known}
    return pd.DataFrame(features, dtype=np.float64)


def by_predictions(
    source: LabeledTable,
    name: str,
    outcome: Outcome,
    pool_x: np.ndarray | None,
    family: Family,
    base: np.ndarray | None,
) -> Weighting:
    """Use a column of guesses at the outcome, in the labeled rows and in the pool."""
    assert source.pool is not None
    if outcome.time is not None:
        raise InputError(
            "One column of `predictions` can't stand for a time and an event. Name it in `learn`, "
            "`calibrate` or `strata`."
        )

    def read(table: Table, needed: np.ndarray | bool) -> np.ndarray:
        soft = family.name not in ("softmax", "ordinal")
        values = outcome.predictions(table.column(name), needed, soft=soft)
        if soft:  # here, where a row that is out of the model's range can go by its own name
            run_checks(family.model._y.checks(values, name), needed, throw=True, row_name=table.row)
        return values

    pool = read(source.pool, True)
    own = pool if source.other_pool is None else read(source.table, source.labeled)
    both = family.labels(np.concatenate([own[source.labeled], pool]))
    labeled, pool = np.split(both, [len(both) - len(pool)])
    return prediction_powered(labeled, pool_x=pool_x, pool_y_pred=pool, base_weights=base)


def base_weights(source: LabeledTable, name: str | None, chances: str | None) -> np.ndarray | None:
    """The labeled rows' weights, from a column of those or of their inverses."""
    if chances is not None:
        column = source.table.column(chances)
        chance = column.numbers()
        column.require(chance, source.labeled, "Every labeled row needs its chance.")
        if (wrong := source.labeled & ((chance <= 0) | (chance > 1))).any():
            raise InputError(f"{column.holds(wrong)}, but a chance is above 0 and at most 1.")
        source.notes.remarks.append(f"Each labeled row is weighted by 1 / {column.name}.")
        return 1 / chance[source.labeled]
    if name is None:
        return None
    column = source.table.column(name)
    weights = column.numbers()
    column.require(weights, source.labeled, "Every labeled row needs a weight.")
    if (negative := source.labeled & (weights < 0)).any():
        raise InputError(f"{column.holds(negative)}, and a weight can't be negative. Correct it.")
    if source.pool is not None:
        source.notes.remarks.append(
            f"{quote(name)} weights the labeled rows only: each of the "
            f"{plural(len(source.pool), 'row')} in the pool counts once."
        )
    return weights[source.labeled]


class Groups(NamedTuple):
    """Numbered alike. In `table`, which has all its rows, one without a group stands alone."""

    labeled: np.ndarray
    pool: np.ndarray | None
    table: np.ndarray


def groups(source: LabeledTable, name: str) -> Groups:
    remedy = "Every row needs a group: give a row that stands alone a group of its own."
    column = source.table.column(name)
    own = column.categories()
    column.require(own, source.needed, remedy)
    if column.spelling.twins:  # not for letter case alone, which often tells identifiers apart
        point_out_twins(column.name, own.categories, source.notes)
    codes = own.codes.astype(np.int64)
    codes = np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)
    other = source.other_pool
    if other is None or not other.matches(name):
        return Groups(codes[source.labeled], codes if source.pool is source.table else None, codes)
    theirs = other.column(name).categories(own.categories)
    other.column(name).require(theirs, True, remedy)
    both = own.categories.union(theirs.categories, sort=False)
    return Groups(codes[source.labeled], both.get_indexer(theirs.categories)[theirs.codes], codes)
