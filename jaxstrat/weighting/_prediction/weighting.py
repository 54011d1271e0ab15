"""Prediction-powered weights: the scores at a predicted label serve as control variates."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import jax
from numpy.typing import ArrayLike

from jaxstrat._base.errors import listed
from jaxstrat._base.status import Flag, when
from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._input.checks import Check, same_form
from jaxstrat._input.containers import column_names
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows, rows_first, rows_last
from jaxstrat.weighting._balance import Covariates
from jaxstrat.weighting._control import GuessedLabels
from jaxstrat.weighting._fields import (
    keeps_indexes,
    model_rows,
    per_label,
    per_pool_row,
    read_fields,
    static,
)
from jaxstrat.weighting._pilot import fit_pilot
from jaxstrat.weighting._prediction.control import PredictedScores
from jaxstrat.weighting._prediction.labels import (
    fixed_labels,
    nearest_labels,
    predicted_labels,
    read_predictions,
    tamer,
)
from jaxstrat.weighting._prediction.wrong_guesses import furthest_moves, of_other_rows
from jaxstrat.weighting._protocol import Examples, Sample, Weighting, Weights
from jaxstrat.weighting._shift.undo import read_shift, undo_shift


@keeps_indexes
def prediction_powered(
    y_pred: Any,
    *,
    pool_x: Any,
    pool_y_pred: Any,
    x_pred: Any = None,
    base_weights: ArrayLike | None = None,
    pool_weights: ArrayLike | None = None,
    shift: bool | None = None,
) -> Weighting:
    """Use another system's predictions of the label, however biased, to sharpen the fit.

    Args:
        y_pred: The predictions for the labeled rows, from a system that didn't train on them.
            They are shaped like `y`, and may be fractional. For class labels they may also be
            probabilities, of shape (n, classes).
        pool_x: The features of a fair sample of the target, shaped like `x`. Include the labeled
            rows if they were picked from it.
        pool_y_pred: The predictions for that sample.
        x_pred: If part of `x` is known only for the labeled rows, their `x` with predictions in
            place of that part. `pool_x` then holds predictions too. If `y` is known for every row,
            give it as its own prediction.
        base_weights: The labeled rows' sampling weights.
        pool_weights: The pool's sampling weights, if it is a weighted sample. For labeled rows
            that were picked from it, `base_weights` must then include these as a factor.
        shift: None looks for a covariate shift in all that is known of every row, and undoes any
            that it finds. True always undoes one, and False says that the labels are random.
    """
    given = y_pred, pool_y_pred, pool_x, base_weights, column_names(pool_x)
    weighting = _Predictions(*given, pool_weights, x_pred, column_names(x_pred))
    return read_fields(replace(weighting, shift=read_shift(shift)))


def with_known_parts(weighting: Weighting, x_others: PyTree, y_known: bool) -> Weighting:
    """Tell `prediction_powered` how much of a row is known without labeling it.

    `x_others` lists, on a second axis, each x that might have been guessed for the row, and
    `y_known` says whether y is known. The intervals then allow for no other wrong guesses.
    """
    assert isinstance(weighting, _Predictions)
    return replace(weighting, x_others=x_others, y_known=y_known)


def with_columns(weighting: Weighting, y_name: str, features: Any, pool: Any) -> Weighting:
    """Tell `prediction_powered` what its guesses are called, and where else to look for a shift."""
    assert isinstance(weighting, _Predictions)
    names = y_name, *(column_names(features) or ())
    return replace(weighting, features=features, pool=pool, names=names)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Predictions(Weighting):
    name = "prediction-powered"
    needs_pilot = _guesses_labels = True

    y_pred: PyTree = per_label()
    pool_y_pred: PyTree = per_pool_row()
    pool_x: PyTree = model_rows(labeled=False)
    base_weights: Array | None = per_label(weights=True, default=None)
    columns: tuple[str, ...] | None = static()
    pool_weights: Array | None = per_pool_row(weights=True, default=None)
    x_pred: PyTree = model_rows(labeled=True)
    x_pred_columns: tuple[str, ...] | None = static()
    x_others: PyTree = per_label(default=None)
    y_known: bool = static(False)
    shift: bool | None = static()
    features: Array | None = per_label(default=None)
    pool: Array | None = per_pool_row(default=None)
    names: tuple[str, ...] | None = static()  # of `y_pred`, and then of the features

    def prepare(self, examples: Examples | None) -> tuple[Weighting, Iterable[Check]]:
        assert examples is not None
        model = examples.model
        pool_x = examples.read_pool_x(self.pool_x, self.columns)
        y_pred, checks = read_predictions(self.y_pred, "y_pred", model, examples.y)
        pool_y, pool_checks = read_predictions(self.pool_y_pred, "pool_y_pred", model, examples.y)
        same_form(pool_y, "pool_y_pred", y_pred, "y_pred")
        on_pool = chain(model._x.checks(pool_x, "pool_x"), pool_checks)
        checks = chain(checks, (check._replace(labeled=False) for check in on_pool))
        x_pred = None
        if self.x_pred is not None:
            x_pred = examples.read_pool_x(self.x_pred, self.x_pred_columns, "x_pred")
            checks = chain(checks, model._x.checks(x_pred, "x_pred"))
        read = replace(self, y_pred=y_pred, pool_y_pred=pool_y, pool_x=pool_x, x_pred=x_pred)
        return replace(read, columns=None, x_pred_columns=None, names=None), checks

    def _covariates(self, examples: Examples) -> Covariates:
        x, pool_x = examples.x, examples.read_pool_x(self.pool_x, self.columns)
        if self.x_pred is not None:
            x = examples.read_pool_x(self.x_pred, self.x_pred_columns, "x_pred")
        names = self.names or ()
        predictions = "y_pred", names[:1], self.y_pred, self.pool_y_pred
        features = "features", names[1:], self.features, self.pool
        return Covariates.of(predictions, ("x", examples.columns, x, pool_x), features)

    def _guesses_at_label(self, x: PyTree) -> Array | None:
        return self.y_pred if self.x_pred is None else None

    def _guessed_rows(self, x: PyTree, y: PyTree) -> Iterator[tuple[str, Block]]:
        def labels(predictions: PyTree) -> PyTree:
            return rows_first(nearest_labels(rows_last(predictions), rows_last(y)))

        yield "the predictions", (x if self.x_pred is None else self.x_pred, labels(self.y_pred))
        yield "the pool", (self.pool_x, labels(self.pool_y_pred))

    def explain(self, missed: Array, parameters: tuple[str, ...]) -> str:
        return (
            "No positive weights on the labeled rows can make the correction that the predictions "
            f"ask of {listed(parameters, missed)}. Too few labels inform it, or the pool is unlike "
            "the labeled rows. Label more rows, or use the predictions as strata in "
            "js.post_stratify."
        )

    def weigh(self, sample: Sample) -> Weights:
        count, pool_count, estimator = sample.count, sample.pool_count, sample.estimator
        assert estimator is not None
        assert pool_count is not None
        tame = tamer(self.y_pred, estimator.y, count)
        pool_y_pred = tame(self.pool_y_pred)
        moved = jax.tree.map(lambda a, b: (a != b).any(), pool_y_pred, self.pool_y_pred)
        flags = when(xp.stack(jax.tree.leaves(moved)).any(), Flag.WILD_POOL)

        own = estimator.x if self.x_pred is None else self.x_pred, tame(self.y_pred)
        pool, base = (self.pool_x, pool_y_pred), sample.normalized(self.base_weights)
        known, pool_known = (own[::-1], self.features), (pool[::-1], self.pool)
        columns = sum(leaf[0].size for leaf in jax.tree.leaves(self.y_pred))
        shift = undo_shift(self.shift, known, pool_known, base, sample, columns)
        pool_mass, flags = pool_count / pool_count.sum(), flags | shift.flags
        if not estimator.hessian_allowed:
            sides = (predicted_labels(rows_last(side[1]), estimator.y) for side in (own, pool))
            guessed = GuessedLabels(
                shift, next(sides), next(sides), pool_mass, lambda _: shift.report(count)
            )
            return Weights(shift.weights, flags=flags, guessed=guessed)
        pilot, width = fit_pilot(estimator, shift.weights), 3 * len(estimator.start)
        variate = PredictedScores(
            shift,
            pilot,
            labeled=Rows(own, width),
            pool=Rows(pool, width),
            pool_mass=pool_mass,
            fixed=fixed_labels(pilot),
        )
        root = variate.solve()
        theta, guess, gamma = root.theta, variate.guess(root), root.control.coefficients[0]
        if self.x_pred is not None:
            others = self.x_others
            others = of_other_rows(estimator.x, estimator.y, count) if others is None else others
            guess = replace(guess, moves=partial(furthest_moves, pilot, theta, gamma, others))
        if self.y_known:  # the guess would follow the label, which then counts as in the pool
            left = xp.maximum(xp.abs(1 - gamma), count.sum() / pool_count.sum())
            guess = replace(guess, label_share=xp.minimum(left, 1.0))
        missed = pilot.usable & root.missed
        return Weights(root.weights, guess, missed, theta, flags, shift.report(count))
