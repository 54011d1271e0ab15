"""Predict every labeled row, and every row of the pool, by a learner that didn't see its fold."""

from typing import NamedTuple

from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.control import in_turn
from jaxstrat.weighting._learned.default_learner import EXTRA_TERMS, train
from jaxstrat.weighting._learned.features import Scales, as_table
from jaxstrat.weighting._learned.folds import FOLDS, UNSEEN, Folds


class Predictions(NamedTuple):
    """The targets that are predicted, of shapes (targets, n) and (targets, N)."""

    labeled: Array
    pool: Array


def cross_fit(
    table: Array, pool: PyTree, scales: Scales, folds: Folds, targets: Array, mass: Array
) -> Predictions:
    """With the default learner. `table` has rows last, and `pool` has them first."""
    own, each = scales(table), xp.arange(FOLDS)
    learners, labeled = in_turn(lambda k: train(own, targets, mass * (folds.labeled != k)), each)

    def held_out(by_fold: Array, fold: Array) -> Array:
        shares = xp.where(fold == UNSEEN, 1 / FOLDS, each[:, None] == fold)
        return (shares[:, None] * by_fold).sum(0)

    def predict(block: PyTree, fold: Array) -> Array:
        z = scales(as_table(block))
        if not folds.by_group:
            return learners.predict(z, fold)
        return held_out(in_turn(lambda k: learners.predict(z, xp.full_like(fold, k)), each), fold)

    width = len(table) + EXTRA_TERMS + FOLDS * len(targets)
    return Predictions(held_out(labeled, folds.labeled), Rows(pool, width).map(predict, folds.pool))
