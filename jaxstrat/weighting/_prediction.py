"""Prediction-powered weights: the scores at a predicted label serve as control variates."""

from collections.abc import Iterable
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
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.control import scan
from jaxstrat._numerics.linalg import generalized_inverse
from jaxstrat.models._other_labels import scores_at
from jaxstrat.solvers._estimator import Estimator
from jaxstrat.weighting._balance import Covariates
from jaxstrat.weighting._fields import per_label, per_pool_row, read_fields, static
from jaxstrat.weighting._guess import Guess, within_range_of
from jaxstrat.weighting._pilot import fit_pilot
from jaxstrat.weighting._predicted_labels import (
    fixed_labels,
    nearest_labels,
    predicted_scores,
    read_predictions,
    tamer,
)
from jaxstrat.weighting._protocol import Examples, Sample, Weighting, Weights
from jaxstrat.weighting._raking import rake
from jaxstrat.weighting._wrong_guesses import furthest_moves, of_other_rows

# Weights are made after this many Newton steps less one, and the fit proper takes the last.
_ROUNDS = 3


def prediction_powered(
    y_pred: Any,
    *,
    pool_x: Any,
    pool_y_pred: Any,
    x_pred: Any = None,
    base_weights: ArrayLike | None = None,
    pool_weights: ArrayLike | None = None,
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
    """
    given = y_pred, pool_y_pred, pool_x, base_weights, column_names(pool_x)
    return read_fields(_Predictions(*given, pool_weights, x_pred, column_names(x_pred)))


def with_what_is_dear(weighting: Weighting, x_others: PyTree, y_known: bool) -> Weighting:
    """Tell `prediction_powered` which x might have been guessed for each row, on a second axis,
    and whether its label is known without labeling. The intervals then allow for no more than that.
    """
    assert isinstance(weighting, _Predictions)
    return replace(weighting, x_others=x_others, y_known=y_known)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Predictions(Weighting):
    name = "prediction-powered"
    needs_pilot = True

    y_pred: PyTree = per_label()
    pool_y_pred: PyTree = per_pool_row()
    pool_x: PyTree = per_pool_row(default=None)
    base_weights: Array | None = per_label(weights=True, default=None)
    columns: tuple[str, ...] | None = static()
    pool_weights: Array | None = per_pool_row(weights=True, default=None)
    x_pred: PyTree = per_label(default=None)
    x_pred_columns: tuple[str, ...] | None = static()
    x_others: PyTree = per_label(default=None)
    y_known: bool = static(False)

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
        return replace(read, columns=None, x_pred_columns=None), checks

    def _covariates(self, examples: Examples) -> Covariates:
        x, pool_x = examples.x, examples.read_pool_x(self.pool_x, self.columns)
        if self.x_pred is not None:
            x = examples.read_pool_x(self.x_pred, self.x_pred_columns, "x_pred")
        predictions = "y_pred", None, self.y_pred, self.pool_y_pred
        return Covariates.of(predictions, ("x", examples.columns, x, pool_x))

    def explain(self, missed: Array, parameters: tuple[str, ...]) -> str:
        return (
            "No positive weights on the labeled rows can make the correction that the predictions "
            f"ask of {listed(parameters, missed)}. Too few labels inform it, or the pool is unlike "
            "the labeled rows. Label more rows, or use the predictions as strata in "
            "js.post_stratify."
        )

    def weigh(self, sample: Sample) -> Weights:
        count, estimator = sample.count, sample.estimator
        assert estimator is not None
        base = sample.normalized(self.base_weights)
        pilot = fit_pilot(estimator, base)
        usable, theta, estimator = pilot.usable, pilot.theta, replace(estimator, loss=pilot.loss)
        tame = tamer(self.y_pred, estimator.y, count)
        y_pred, pool = tame(self.y_pred), (self.pool_x, tame(self.pool_y_pred))
        moved = jax.tree.map(lambda a, b: (a != b).any(), pool[1], self.pool_y_pred)
        flags = when(xp.stack(jax.tree.leaves(moved)).any(), Flag.WILD_POOL)
        fixed = fixed_labels(estimator, theta, base * count)
        x_pred = estimator.x if self.x_pred is None else self.x_pred
        given = (x_pred, y_pred), fixed, pool, estimator, base, count, sample.pool_count
        controls = _Controls(*given, pilot.metric)
        shift = controls.curvature_shift(theta)

        # Newton steps on the corrected mean score. The pool supplies a share of its curvature, and
        # with few labels for the parameters, steps by their J alone would diverge.
        def advance(theta: Array, _: None) -> tuple[Array, Any]:
            g, target, scores, own_share, gamma = controls.at(theta)
            onward, left = pilot.step(theta, target, _pool_share(gamma) * shift)
            return onward, (left, (theta, g, target, scores, own_share, gamma))

        left, rounds = scan(advance, theta, length=_ROUNDS)[1]
        # As a rule the last, but a step may have overshot.
        best = xp.where(left[-1] < left[0], -1, 0)
        theta, g, target, scores, own_share, gamma = jax.tree.map(lambda a: a[best], rounds)
        basis = pilot.basis
        weights, missed = rake(basis.T @ g, target @ basis, base, count, sample.differentiable)
        weights = xp.where(usable, weights, base)

        def on_pool(block: Block) -> Array:
            return xp.tensordot(gamma, controls.phi(theta, block), 1)

        guess = Guess.given(scores, own_share, weights, count, controls.pool, on_pool)
        guess = replace(guess, tested=lambda block: (block[0], within_range_of(y_pred)(block[1])))
        guess = replace(guess, base=base, pool_curvature=_pool_share(gamma))
        if self.x_pred is not None:
            others = self.x_others
            others = of_other_rows(estimator.x, estimator.y, count) if others is None else others
            guess = replace(
                guess, moves=partial(furthest_moves, estimator, theta, gamma[0], others)
            )
        if self.y_known:  # the guess would follow the label, which then counts as in the pool
            left = xp.maximum(xp.abs(1 - gamma[0]), count.sum() / controls.pool_count.sum())
            guess = replace(guess, label_share=xp.minimum(left, 1.0))
        return Weights(weights, guess, usable & missed, start=theta, flags=flags)


def _pool_share(gamma: Array) -> Array:
    return gamma.sum().clip(0, 1)


@dataclass(frozen=True)
class _Controls:
    """Three control variates φ: the scores at the predicted label and at two fixed labels.

    Each gets one scalar coefficient γ. A matrix of them would cost more variance than it saves
    once there are several parameters.
    """

    predicted: Block  # the labeled rows as the pool has them
    fixed: PyTree
    pool: Block
    estimator: Estimator
    base: Array
    count: Array
    pool_count: Array
    metric: Array

    def at(self, theta: Array) -> tuple[Array, ...]:
        """The scores g, their corrected mean, Σ γφ, each row's own share in it, and γ."""
        estimator, mass, pool_count = self.estimator, self.base * self.count, self.pool_count
        g, phi = estimator.rows.map(
            lambda block, own: (estimator.loss.scores(theta, block), self.phi(theta, own)),
            jax.tree.map(lambda a: xp.moveaxis(a, 0, -1), self.predicted),
        )
        pool = Rows(self.pool, 3 * len(theta))
        pool_sum = pool.sum(lambda rows, c: self.phi(theta, rows) @ c, pool_count)
        g_mean, phi_mean = g @ mass, phi @ mass
        C = phi - phi_mean[..., None]
        U = self.metric @ C

        # A row's part in the variance goes with the square of its weight.
        omega = self.base**2 / (mass @ self.base)
        Gamma = xp.einsum("mpb,kpb->mk", C * (omega * self.count), U)
        size = xp.einsum("mp,pq,mq->m", phi_mean, self.metric, phi_mean)
        varies = xp.diagonal(Gamma) > tolerances.REDUNDANT**2 * size
        inverse = generalized_inverse(Gamma * varies * varies[:, None])
        gamma = inverse @ xp.einsum("mpb,pb->m", U, (g - g_mean[:, None]) * (omega * self.count))
        own = (xp.einsum("mk,mpb->kpb", inverse, C) * U).sum((0, 1))
        target = g_mean + gamma @ (pool_sum / pool_count.sum() - phi_mean)
        return g, target, xp.tensordot(gamma, phi, 1), self.base + omega * own / len(g), gamma

    def curvature_shift(self, theta: Array) -> Array:
        """The Hessian at the predicted labels: the pool's mean, less that of the labeled rows."""
        loss, y = self.estimator.loss, self.estimator.y

        def of_block(block: Block, mass: Array) -> Array:
            return loss.derivatives(theta, (block[0], nearest_labels(block[1], y)), mass).J

        on_pool = Rows(self.pool, len(theta)).sum(of_block, self.pool_count / self.pool_count.sum())
        labeled = Rows(self.predicted, len(theta))
        return on_pool - labeled.sum(of_block, self.base * self.count)

    def phi(self, theta: Array, block: Block) -> Array:
        loss, y = self.estimator.loss, self.estimator.y
        predicted = predicted_scores(loss, theta, block, y)
        fixed = scores_at(loss, theta, block[0], self.fixed, predicted.shape[-1])
        return xp.concatenate([predicted[None], fixed])
