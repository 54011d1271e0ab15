"""Predict every labeled row, and every row of the pool, by a learner that didn't see its fold."""

from collections.abc import Callable
from typing import NamedTuple

from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows, rows_last
from jaxstrat._numerics.control import in_turn
from jaxstrat.weighting._features import Scales, as_table
from jaxstrat.weighting._learned.default_learner import EXTRA_TERMS, train
from jaxstrat.weighting._learned.folds import FOLDS, UNSEEN, Folds


class Predictions(NamedTuple):
    """The targets that are predicted, of shapes (targets, n) and (targets, N)."""

    labeled: Array
    pool: Array


def cross_fit(
    known: PyTree,
    pool: PyTree,
    count: Array,
    folds: Folds,
    targets: Array,
    mass: Array,
    tabulate: Callable[[PyTree], Array] = as_table,
) -> Predictions:
    """With the default learner. `known` and `pool` have rows first.

    `tabulate` makes a table of a block, in which a row may have several positions.
    """
    table, each = tabulate(rows_last(known)), xp.arange(FOLDS)
    positions = table.shape[1] // len(count)
    count, mass, fold = (xp.tile(a, positions) for a in (count, mass, folds.labeled))
    scales, targets = Scales.of(table, count), targets.reshape(-1, len(count))
    own = scales(table)
    learners, labeled = in_turn(lambda k: train(own, targets, mass * (fold != k)), each)

    def held_out(by_fold: Array, fold: Array) -> Array:
        shares = xp.where(fold == UNSEEN, 1 / FOLDS, each[:, None] == fold)
        return (shares[:, None] * by_fold).sum(0)

    def predict(block: PyTree, fold: Array) -> Array:
        z, fold = scales(tabulate(block)), xp.tile(fold, positions)
        if not folds.by_group:
            return by_row(learners.predict(z, fold))
        by_fold = in_turn(lambda k: learners.predict(z, xp.full_like(fold, k)), each)
        return by_row(held_out(by_fold, fold))

    def by_row(predicted: Array) -> Array:
        return predicted.reshape(len(targets) * positions, -1)

    width = positions * (len(table) + EXTRA_TERMS + FOLDS * len(targets))
    return Predictions(by_row(held_out(labeled, fold)), Rows(pool, width).map(predict, folds.pool))
