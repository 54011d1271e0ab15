"""The columns of a table by which its labeled rows are compared with the pool."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat.frames._formula.dear import Dear
from jaxstrat.frames._formula.outcome import Outcome
from jaxstrat.frames._sampling.features import as_numbers, times_in
from jaxstrat.frames._sampling.survey import TableDesign
from jaxstrat.frames._sampling.target_sample import Codes
from jaxstrat.frames._sampling.weighting import LabeledTable
from jaxstrat.frames._table.messages import quote
from jaxstrat.frames._table.table import Column
from jaxstrat.weighting._balance import MOST_COLUMNS, Balance, Covariates, Side, check_balance
from jaxstrat.weighting._copied import copies_label

_MOST_LEVELS = 8

_Compared = tuple[str, np.ndarray, np.ndarray]


def covariates(source: LabeledTable, names: Iterable[str]) -> Covariates | None:
    """Those of the columns that the pool has too. Each gets one test before any gets a second."""
    if (pool := source.pool) is None:
        return None
    found = [
        (rank, one)
        for name in dict.fromkeys(names)
        if source.table.matches(name) and pool.matches(name)
        for rank, one in enumerate(
            _compared(source.table.column(name), source.labeled, pool.column(name))
        )
    ]
    kept = [one for _, one in sorted(found, key=lambda pair: pair[0])[:MOST_COLUMNS]]
    return Covariates.of_columns(kept)


def against_table(
    source: LabeledTable, design: TableDesign, names: list[str], base_weights: str | None
) -> Callable[[np.ndarray], Balance] | None:
    """The test of a fit's weights, if there is no pool but the table has unlabeled rows.

    `base_weights` may be a survey's, and the rows must then be like the table without them.
    """
    drawn = design.drawn
    if drawn.rows.size == drawn.labels:
        return None
    compared = covariates(replace(source, pool=source.table), names)
    if not (compared and compared.names):
        return None
    ways = [drawn.groups] + [drawn.crossed] * (drawn.crossed.labeled is not None)

    def test(weights: np.ndarray) -> Balance:
        accounts = [(weights, drawn.shares)]
        if base_weights is not None:
            accounts.append((np.ones(drawn.labels), np.ones(drawn.rows.size)))
        found = (_balance(compared, *account, way) for account in accounts for way in ways)
        return reduce(Balance.or_milder, found)

    return test


def repeats_outcome(source: LabeledTable, outcome: Outcome, dear: Dear, names: list[str]) -> bool:
    """Whether one of those columns is the outcome in every labeled row, however it is coded."""
    if outcome.time is not None or set(dear.columns) - {outcome.name}:
        return False
    y, count = outcome.values[source.labeled], np.ones(np.count_nonzero(source.labeled))
    for name in names:
        column = source.table.column(name)
        if column.is_measurement:
            guess = column.numbers()[source.labeled]
        else:  # the label of the first row with each value, if the values are as many as labels
            codes = column.distinct[0][source.labeled]
            _, first, place = np.unique(codes, return_index=True, return_inverse=True)
            guess = y[first][place] if len(first) == len(np.unique(y)) < len(y) / 2 else None
        if copies_label(guess, y, count):
            return True
    return False


def point_out_design_weights(
    source: LabeledTable, design: TableDesign, name: str, others: list[str]
) -> None:
    """Inverse chances of a label make the labeled rows like the table. A survey's weights make
    them like its population, and a weighting would then undo that.
    """
    base, column = design.weights.base, source.table.column(name)
    if source.pool is not source.table or design.weights.pool is not None or base is None:
        return
    names = [name, *others] if np.isfinite(column.numbers()).all() else others
    varies = source.labeled.all() and np.ptp(base) > 0
    if varies or unlike_table(source, names, base, design.sample.groups):
        source.notes.caveats.append(
            f"Under {quote(name)} the labeled rows are unlike the table, so it is not the "
            "inverse chance of a label. If it is a survey's weight, give it as `pool_weights`. As "
            "`base_weights` it is cancelled, and the fit describes the table's rows unweighted."
        )


def unlike_table(source: LabeledTable, names: list[str], base: np.ndarray, groups: Codes) -> bool:
    """Whether those columns show the labeled rows, under `base`, to be no fair sample of it."""
    compared = covariates(replace(source, pool=source.table), names)
    if not (compared and compared.names):
        return False
    balance = _balance(compared, base, np.ones(len(source.table)), groups)
    return bool((abs(balance.z) > balance.limit).any())


def _balance(compared: Covariates, own: np.ndarray, table: np.ndarray, groups: Codes) -> Balance:
    labeled, pool = (
        Side(w / w.sum(), np.ones(len(w)), g) for w, g in zip((own, table), groups, strict=True)
    )
    size = max((codes.max() + 1 for codes in groups if codes is not None), default=0)
    return check_balance(compared, labeled, pool, size)


def _compared(own: Column, labeled: np.ndarray, pool: Column) -> Iterator[_Compared]:
    """A number is itself, and text gives its commonest levels. Empty cells count as typical."""
    if any(map(_is_quantity, (own, pool))):
        try:
            ours, theirs = as_numbers(own)[labeled], as_numbers(pool)
        except InputError:  # codes, of which only most are numbers
            pass
        else:
            if (known := np.isfinite(theirs)).all() or known.mean() > np.isfinite(ours).mean() / 2:
                typical = np.median(theirs[known]) if not known.all() else 0.0
                ours, theirs = (np.where(np.isfinite(a), a, typical) for a in (ours, theirs))
                yield own.name, ours, theirs
            return
    theirs = pool.categories()
    ours = own.categories(theirs.categories)[labeled]
    if theirs.isna().mean() > (1 + ours.isna().mean()) / 2:
        return  # it was filled in with the labels
    rows = np.bincount(theirs.codes + 1, minlength=len(theirs.categories) + 1)[1:]
    for code in np.argsort(-rows, kind="stable")[: 1 if len(rows) == 2 else _MOST_LEVELS]:
        level = theirs.categories[code]
        if rows[code] * len(ours) >= len(theirs):  # a label is to be expected
            yield f"{own.name} = {level}", np.asarray(ours.isin([level])), theirs.codes == code


def _is_quantity(column: Column) -> bool:
    return times_in(column) is not None or (
        column.looks_numeric() and not column.stored_as_categories
    )
