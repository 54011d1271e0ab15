"""The columns of a table by which its labeled rows are compared with the pool."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat.frames._sampling.survey import Codes, TableDesign
from jaxstrat.frames._sampling.weighting import LabeledTable
from jaxstrat.frames._table.messages import quote
from jaxstrat.frames._table.table import Column
from jaxstrat.weighting._balance import MOST_COLUMNS, Covariates, Side, check_balance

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
    compared, ones = (
        covariates(replace(source, pool=source.table), names),
        np.ones(len(source.table)),
    )
    if not (compared and compared.names):
        return False
    own = Side(base / base.sum(), np.ones(len(base)), groups.labeled)
    balance = check_balance(compared, own, Side(ones / ones.sum(), ones, groups.sample), len(ones))
    return bool((abs(balance.z) > balance.limit).any())


def _compared(own: Column, labeled: np.ndarray, pool: Column) -> Iterator[_Compared]:
    """A number is itself, and text gives its commonest levels. Empty cells count as typical."""
    if own.series.dtype.kind in "mM" or (own.looks_numeric() and not own.stored_as_categories):
        try:
            ours, theirs = _numbers(own)[labeled], _numbers(pool)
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


def _numbers(column: Column) -> np.ndarray:
    if column.series.dtype.kind not in "mM":
        return column.numbers()
    return np.where(column.series.isna(), np.nan, column.series.dt.as_unit("us").astype("int64"))
