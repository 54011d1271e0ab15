"""From the columns named by `learn` to numbers. Any cell of them may be empty."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat.frames._formula.variables import disguised_numbers
from jaxstrat.frames._sampling.weighting import LabeledTable, SamplingWeights
from jaxstrat.frames._table.messages import Notes, listing, point_out_twins, quote
from jaxstrat.frames._table.table import Column
from jaxstrat.frames._table.text import TRUTH

# A text column gives a feature for this many of its commonest levels, or words, at most.
_MOST_TERMS = 200
# One that is rare in the pool still gets a feature if this many labeled rows have it.
_OFTEN = 5
# The pool's features take 2 GB at this many numbers.
_MOST_NUMBERS = 250_000_000
# The labeled rows' share of empty cells may differ from the pool's by this many standard errors.
_UNFAIR = 6.0
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_WORD = re.compile(r"\w\w+")


class _Features(NamedTuple):
    """What one column gives the learner, for any rows of that column in any table."""

    names: list[str]
    of: Callable[[Column, np.ndarray], np.ndarray]


def coded(
    source: LabeledTable, names: Sequence[str], weights: SamplingWeights
) -> tuple[pd.DataFrame, pd.DataFrame] | tuple[None, None]:
    """The features that those columns give the labeled rows and the pool, if they give any."""
    pool, labeled = source.pool, source.labeled
    assert pool is not None
    columns = [(source.table.column(name), pool.column(name)) for name in names]
    codings = [_code(own, labeled, theirs, weights, source.notes) for own, theirs in columns]
    if not (titles := [title for features in codings for title in features.names]):
        return None, None
    _check_size(len(titles), len(pool))

    def side(k: int, rows: np.ndarray) -> pd.DataFrame:
        parts = [
            features.of(pair[k], rows) for features, pair in zip(codings, columns, strict=True)
        ]
        return pd.DataFrame(np.hstack(parts), columns=titles, copy=False)

    return side(0, labeled), side(1, np.ones(len(pool), bool))


def of_every_row(source: LabeledTable, name: str, base: np.ndarray, notes: Notes) -> np.ndarray:
    """The features that a column gives the table's own rows."""
    column = source.table.column(name)
    features = _code(column, source.labeled, column, SamplingWeights(base, None), notes)
    _check_size(len(features.names), len(source.table))
    return features.of(column, np.ones(len(source.table), bool))


def _check_size(width: int, rows: int) -> None:
    if width * rows > _MOST_NUMBERS:
        raise InputError(
            f"The columns would make {width:,} features for each of {rows:,} rows, and the limit "
            f"is {_MOST_NUMBERS:,} numbers. Name fewer text columns, or give a smaller `pool`."
        )


def _code(
    own: Column, labeled: np.ndarray, pool: Column, weights: SamplingWeights, notes: Notes
) -> _Features:
    """No label is used in choosing the features."""
    if is_numeric(own):
        values = as_numbers(own)[labeled]
        _refuse_unfair(own.name, np.isnan(values), np.isnan(as_numbers(pool)), weights)
        return _of_numbers(own.name, values)
    levels = own.categories()[labeled]
    _refuse_unfair(own.name, levels.isna(), pool.categories().isna(), weights)
    numberlike = disguised_numbers(own, levels)
    if 2 * len(numberlike) > len(levels.categories) and not own.looks_numeric():
        notes.caveats.append(
            f"Column {quote(own.name)} is text, with values such as {listing(numberlike, 3)}, so "
            "`learn` can't use their order. Write plain numbers, or dates such as 2024-03-01. If "
            "they are codes, make the column a categorical one."
        )
    if not _is_free_text(levels):
        point_out_twins(own.name, levels.categories, notes)
    if not (features := _of_text(own.name, levels, pool.categories(levels.categories))).names:
        notes.caveats.append(
            f"Nothing can be learned from {quote(own.name)}: too few rows share a value or "
            "a word in it."
        )
    return features


def is_numeric(column: Column) -> bool:
    return times_in(column) is not None or (
        not column.stored_as_categories and (_is_quantity(column) or column.words() <= set(TRUTH))
    )


def _is_quantity(column: Column) -> bool:
    """Whether it holds numbers, and not codes that are equal as numbers."""
    if not column.looks_numeric():
        return False
    return column.is_measurement or not column.spelling.twins


def times_in(column: Column) -> pd.Series | None:
    """A column of times, or of text such as 2024-03-01, as a file has them."""
    if column.series.dtype.kind in "mM":
        return column.series
    if column.stored_as_numbers or not all(map(_DATE.match, column.words())) or not column.words():
        return None
    return pd.to_datetime(column.series, format="ISO8601", utc=True, errors="coerce")


def as_numbers(column: Column) -> np.ndarray:
    if (times := times_in(column)) is not None:
        return np.where(times.isna(), np.nan, times.dt.as_unit("us").astype("int64"))
    numbers = column.numbers(", or make the column a categorical one")
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _of_numbers(name: str, labeled: np.ndarray) -> _Features:
    """The value, or the median in place of none. If a labeled row has none, also a mark of that."""
    known = labeled[~np.isnan(labeled)]
    median, width = np.median(known) if len(known) else 0.0, 1 + (len(known) < len(labeled))

    def of(column: Column, rows: np.ndarray) -> np.ndarray:
        empty = np.isnan(values := as_numbers(column)[rows])
        return np.column_stack([np.where(empty, median, values), empty][:width])

    return _Features([name, f"{name} is empty"][:width], of)


def _is_free_text(labeled: pd.Categorical) -> bool:
    """Whether most of the rows that have a value are alone with it."""
    counts = labeled.value_counts()
    return bool(2 * counts[counts > 1].sum() < counts.sum())


def _of_text(name: str, labeled: pd.Categorical, pool: pd.Categorical) -> _Features:
    """A mark for each common level. In free text, for each common word.

    Those that are common among the labels by chance would look like a shift, so the pool decides.
    """
    is_free_text = _is_free_text(labeled)

    def terms_in(text: str) -> set[str]:
        return set(_WORD.findall(text.lower())) if is_free_text else {text}

    def counted(values: pd.Categorical) -> Counter[str]:
        counts = Counter[str]()
        for text, rows in zip(
            ["", *values.categories], np.bincount(values.codes + 1).tolist(), strict=False
        ):
            counts.update(dict.fromkeys(terms_in(text), rows))
        return counts

    counts, own = counted(pool), counted(labeled)
    least = max(2, len(pool) / len(labeled))  # so that a label is due
    common = {t for t in counts if counts[t] >= least} | {t for t in own if own[t] >= _OFTEN}
    commonest = sorted(common, key=lambda term: (-counts[term], term))[:_MOST_TERMS]
    positions = {term: i for i, term in enumerate(commonest)}

    def of(column: Column, rows: np.ndarray) -> np.ndarray:
        values = column.categories(labeled.categories)[rows].remove_unused_categories()
        distinct = [*values.categories, ""]  # an empty cell has the code -1
        marks = np.zeros((len(distinct), len(positions)), dtype=bool)
        for row, text in zip(marks, distinct, strict=True):
            row[[positions[term] for term in terms_in(text) if term in positions]] = True
        return marks[values.codes].astype(float)

    return _Features(
        [f"{name} {'has' if is_free_text else '='} {quote(term)}" for term in positions], of
    )


def _refuse_unfair(name: str, own: np.ndarray, pool: np.ndarray, weights: SamplingWeights) -> None:
    """A column that was filled in during the labeling would bias the fit."""
    w, q = (
        np.full(len(rows), 1 / len(rows)) if given is None else given / given.sum()
        for rows, given in zip((own, pool), weights, strict=True)
    )
    share, target = w @ own, q @ pool
    middle = (share + target) / 2
    variance = middle * (1 - middle) * (w @ w + q @ q)
    if (share - target) ** 2 > _UNFAIR**2 * variance:
        raise InputError(
            f"Column {quote(name)} is empty in {share:.0%} of the labeled rows, but in "
            f"{target:.0%} of the pool. A learner takes only what is known of a row, labeled or "
            "not. Drop the column or, if some rows were labeled more often, give `chances`."
        )
