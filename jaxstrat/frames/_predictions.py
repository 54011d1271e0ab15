"""From columns of guesses, at the outcome or at any dear columns, to a weighting."""

from collections.abc import Callable

import jax
import numpy as np

from jaxstrat._base.arrays import PyTree
from jaxstrat._base.errors import InputError
from jaxstrat._input.checks import run_checks
from jaxstrat.frames._dear import Dear
from jaxstrat.frames._formula import Left
from jaxstrat.frames._messages import Notes
from jaxstrat.frames._models import Family
from jaxstrat.frames._outcome import Outcome, outcome_column
from jaxstrat.frames._subgroups import Rows
from jaxstrat.frames._table import Table
from jaxstrat.frames._weighting import LabeledTable, Weights
from jaxstrat.weighting._prediction import prediction_powered
from jaxstrat.weighting._protocol import Weighting

# A model's columns, in the rows of a table that a mask picks.
Matrix = Callable[[Table, np.ndarray], np.ndarray]


def by_predictions(
    source: LabeledTable,
    dear: Dear,
    left: Left,
    outcome: Outcome,
    family: Family,
    matrix: Matrix,
    weights: Weights,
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

    pool = Rows.all_of(dear.guessed(source.pool))
    own = Rows(
        pool.table if source.other_pool is None else dear.guessed(source.table), source.labeled
    )
    *time, both = map(np.concatenate, zip(labels(*own), labels(*pool), strict=True))
    y: PyTree = (*time, family.labels(both)) if time else family.labels(both)
    return prediction_powered(
        jax.tree.map(lambda a: a[: own.size], y),
        pool_x=family.features(matrix(*pool)),
        pool_y_pred=jax.tree.map(lambda a: a[own.size :], y),
        x_pred=family.features(matrix(*own)) if dear.guesses else None,
        **weights.options,
    )
