"""From columns of guesses, at the outcome or at any dear columns, to a weighting."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import PyTree
from jaxstrat._input.checks import run_checks
from jaxstrat.frames._formula.dear import Dear
from jaxstrat.frames._formula.models import Family
from jaxstrat.frames._formula.outcome import Outcome, outcome_column
from jaxstrat.frames._formula.parsing import Left
from jaxstrat.frames._sampling.subgroups import Selection
from jaxstrat.frames._sampling.weighting import LabeledTable, SamplingWeights
from jaxstrat.frames._table.messages import Notes
from jaxstrat.frames._table.table import Column, Table
from jaxstrat.weighting._prediction.weighting import prediction_powered, with_known_parts
from jaxstrat.weighting._protocol import Weighting

# A model's columns, in the rows of a table that a mask picks.
Matrix = Callable[[Table, np.ndarray], np.ndarray]
# Of the other values that the intervals try for dear predictors, and of the x that those make.
_MOST_VALUES, _MOST_NUMBERS = 64, 2**24


def by_predictions(
    source: LabeledTable,
    dear: Dear,
    left: Left,
    outcome: Outcome,
    family: Family,
    matrix: Matrix,
    weights: SamplingWeights,
    shift: bool | None,
) -> Weighting:
    """The formula is worked out with the guesses in place, in the labeled rows and in the pool."""
    assert source.pool is not None
    if dear.of_outcome is not None and left.time is not None:
        raise InputError(
            "One column of `predictions` can't stand for a time and an event. Name it in `learn`, "
            "`calibrate` or `strata`."
        )

    def labels(table: Table, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        if dear.of_outcome is None:
            column = outcome_column(left.outcome, table, Notes())
        else:
            column = table.column(dear.of_outcome)
        soft = family.name not in ("softmax", "ordinal")
        values = outcome.predictions(column, rows, soft=soft)
        if left.time is not None:
            column = outcome_column(left.time, table, Notes())
            column.require(time := column.numbers(), rows, "Every row needs a time.")
            return time[rows], values[rows]
        if soft:  # here, where a row that is out of the model's range can go by its own name
            checks = family.model._y.checks(values, column.name)
            run_checks(checks, rows, throw=True, row_name=table.row)
        return (values[rows],)

    pool = Selection.all_of(dear.guessed(source.pool))
    own = Selection(
        pool.table if source.other_pool is None else dear.guessed(source.table), source.labeled
    )
    *time, both = map(np.concatenate, zip(labels(*own), labels(*pool), strict=True))
    y: PyTree = (*time, family.labels(both)) if time else family.labels(both)
    in_outcome = dear.among(source.table, list(left))
    predictors = [name for name in dear.guesses if name not in in_outcome]
    x_pred = family.features(matrix(*own)) if predictors else None
    weighting = prediction_powered(
        jax.tree.map(lambda a: a[: own.size], y),
        pool_x=family.features(matrix(*pool)),
        pool_y_pred=jax.tree.map(lambda a: a[own.size :], y),
        x_pred=x_pred,
        shift=shift,
        **weights.options,
    )
    others = None
    if x_pred is not None:
        others = _other_x(source, predictors, lambda *rows: family.features(matrix(*rows)), x_pred)
    return with_known_parts(weighting, others, dear.of_outcome is None and not in_outcome)


def _other_x(
    source: LabeledTable, names: list[str], matrix: Callable[..., Any], like: np.ndarray
) -> np.ndarray | None:
    """The labeled rows' x with a dear column at each of its values in turn, on a second axis.

    It is None if those are too many, or if the formula can't take one of them in some row.
    """
    table, rows = source.table, source.labeled
    columns = [table.column(name) for name in names]
    cells = [(column, row) for column in columns for row in _examples(column, rows)]
    if len(cells) > _MOST_VALUES or len(cells) * like.size > _MOST_NUMBERS:
        return None

    def filled(column: Column, row: int) -> Table:
        return table.with_columns({column.name: column.series.array[np.full(len(table), row)]})

    try:
        return np.stack([matrix(filled(*cell), rows) for cell in cells], axis=1)
    except InputError:
        return None


def _examples(column: Column, rows: np.ndarray) -> np.ndarray:
    """A row with each of the column's values, or if it is a measurement, with each quartile."""
    positions = np.flatnonzero(rows)
    if column.is_measurement:
        ranked = positions[np.argsort(column.numbers()[rows])]
        return ranked[[len(ranked) // 4, -1 - len(ranked) // 4]]
    return positions[np.unique(column.distinct[0][rows], return_index=True)[1]]
