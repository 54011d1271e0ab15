"""From the names of columns to strata or to a calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat._input.containers import key_order
from jaxstrat.frames._formula.code import Use
from jaxstrat.frames._formula.parsing import MAX_COLUMNS
from jaxstrat.frames._formula.variables import Variable
from jaxstrat.frames._table.messages import Notes, listing, point_out_twins, quote
from jaxstrat.frames._table.table import Column, Table
from jaxstrat.weighting._calibration import calibrate
from jaxstrat.weighting._protocol import Weighting
from jaxstrat.weighting._strata.weighting import post_stratify

_MOST_FRACTIONAL_STRATA = 20


class SamplingWeights(NamedTuple):
    """The labeled rows' sampling weights, with their pool weights as a factor, and the pool's."""

    base: np.ndarray | None
    pool: np.ndarray | None

    @property
    def options(self) -> dict[str, Any]:
        return {"base_weights": self.base, "pool_weights": self.pool}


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
    weights: SamplingWeights,
) -> Weighting:
    """Post-stratify on the combinations of some columns."""
    other = source.other_pool if marginal is None else marginal
    sources = [(source.table, source.needed)] + ([] if other is None else [(other, True)])
    strata = _strata(sources, names, source.notes)
    labeled = strata[0][source.labeled]
    options = weights.options | ({} if min_count is None else {"min_count": min_count})
    if marginal is None:
        return post_stratify(labeled, pool=strata[-1], **options)
    shares = _shares(marginal, names, strata[-1])
    half = sum(shares.values()) / 2
    for stratum in shares.keys() - set(strata[0].categories) if len(shares) > 2 else ():
        if half and np.isclose(shares[stratum], half):
            raise InputError(
                f"In {marginal.name}, {quote(stratum)} has the sum of the other shares, and is no "
                f"stratum of {source.table.name}, so it looks like a total. Delete it."
            )
    return post_stratify(labeled, marginal=shares, **options)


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


def marginal_total(marginal: Table, names: Sequence[str]) -> float:
    return float(_share_column(marginal, names).sum())


def _share_column(marginal: Table, names: Sequence[str]) -> np.ndarray:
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
    return shares


def _shares(marginal: Table, names: Sequence[str], strata: pd.Categorical) -> dict[str, float]:
    shares = _share_column(marginal, names)
    if (repeated := pd.Series(strata).duplicated()).any():
        stratum = quote(strata[int(np.argmax(repeated))])
        raise InputError(f"Stratum {stratum} is in {marginal.name} twice. Add up its shares.")
    return dict(zip(strata, shares.tolist(), strict=True))


def by_calibration(
    source: LabeledTable,
    names: Sequence[str],
    means: Mapping[str, float] | None,
    weights: SamplingWeights,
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
        return calibrate(features, pool=_features(pool, levels), **weights.options)
    targets = dict(means.items()) if isinstance(means, Mapping | pd.Series) else {}
    if levels or set(targets) != set(names):
        raise InputError(
            f"`means` must map each of {listing(names)} to its mean, and those columns must be "
            "numeric. To match the shares of a text column, use `strata` or a `pool`."
        )
    return calibrate(features, means=[targets[name] for name in labeled], **weights.options)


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
