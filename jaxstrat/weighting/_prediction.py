"""Prediction-powered weights: the scores at a predicted label serve as control variates."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from numpy.typing import ArrayLike

from jaxstrat._base.arrays import Array, PyTree, float64
from jaxstrat._base.blocks import Rows
from jaxstrat._base.errors import InputError
from jaxstrat._base.linalg import generalized_inverse, invert
from jaxstrat._base.status import Status, when
from jaxstrat._input.checks import Check, bad_weights, nonfinite, same_length
from jaxstrat._input.containers import as_data, as_vector, by_name, column_names, num_rows
from jaxstrat._input.padding import Padding
from jaxstrat.models._objective import Block
from jaxstrat.models._other_labels import scores_at, two_labels
from jaxstrat.weighting._guesses import Regressors
from jaxstrat.weighting._predicted_labels import predicted_scores, read_predictions
from jaxstrat.weighting._protocol import (
    Estimation,
    Labeled,
    Pool,
    Resolved,
    Sample,
    Weighting,
    normalized,
    small_pool,
    static,
)
from jaxstrat.weighting._raking import rake


def prediction_powered(
    y_pred: Any, *, pool_x: Any, pool_y_pred: Any, base_weights: ArrayLike | None = None
) -> Weighting:
    """Use another system's predictions of the label, however biased, to sharpen the fit.

    Args:
        y_pred: The predictions for the labeled rows, from a system that didn't train on them.
            They are shaped like `y`, and may be fractional. For class labels they may also be
            probabilities, of shape (n, classes).
        pool_x: The features of a fair sample of the target, shaped like `x`. Include the labeled
            rows if they were picked from it.
        pool_y_pred: The predictions for that sample.
        base_weights: The labeled rows' sampling weights.
    """
    with float64():
        y_pred, pool_y_pred = as_data(y_pred, "y_pred"), as_data(pool_y_pred, "pool_y_pred")
        n, N = num_rows(y_pred, "y_pred"), num_rows(pool_y_pred, "pool_y_pred")
        if not n or not N:
            raise InputError(f"`{'pool_y_pred' if n else 'y_pred'}` has no rows.")
        columns, pool_x = column_names(pool_x), as_data(pool_x, "pool_x", N)
        base = None if base_weights is None else as_vector(base_weights, "base_weights")
    same_length(N, "pool_y_pred", num_rows(pool_x, "pool_x"), "pool_x")
    same_length(n, "y_pred", None if base is None else len(base), "base_weights")
    return _Predictions(y_pred, pool_x, pool_y_pred, base, columns=columns)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Predictions:
    _kind = "prediction-powered"

    y_pred: PyTree
    pool_x: PyTree
    pool_y_pred: PyTree
    base: Array | None
    pool_count: Array = None
    columns: tuple[str, ...] | None = static()
    grouped_pool: bool = static(False)

    def _rows(self) -> tuple[str, int]:
        return "y_pred", len(jax.tree.leaves(self.y_pred)[0])

    def _pool_rows(self) -> int:
        return len(jax.tree.leaves(self.pool_y_pred)[0])

    def _names(self) -> None:
        return None

    def _read(self, labeled: Labeled) -> tuple[Weighting, Iterable[Check]]:
        model = labeled.model
        if model is None:
            raise InputError(
                "The weights of js.prediction_powered depend on the model and the labels. "
                "Call js.fit, and take `fit.weights`."
            )
        pool_x = by_name(self.pool_x, self.columns, labeled.columns, "pool_x")
        pool_x = model._x.read(pool_x, "pool_x")
        _same_form(pool_x, "pool_x", labeled.x, "x")
        y_pred, wrong = read_predictions(self.y_pred, "y_pred", model, labeled.y)
        pool_y, pool_wrong = read_predictions(self.pool_y_pred, "pool_y_pred", model, labeled.y)
        _same_form(pool_y, "pool_y_pred", y_pred, "y_pred")

        def checks() -> Iterator[Check]:
            yield from wrong
            yield from bad_weights(self.base, "base_weights", labeled.active)
            for found in (
                nonfinite(pool_x, "pool_x"),
                model._x.checks(pool_x, "pool_x"),
                pool_wrong,
            ):
                yield from (problem._replace(labeled=False) for problem in found)

        return _Predictions(y_pred, pool_x, pool_y, self.base), checks()

    def _padded(self, padding: Padding, grouped_pool: bool) -> Weighting:
        pool = Padding.of_pool(self._pool_rows())
        return _Predictions(
            padding(self.y_pred),
            pool(self.pool_x),
            pool(self.pool_y_pred),
            padding(self.base),
            pool.counts(),
            grouped_pool=grouped_pool,
        )

    def _resolve(self, sample: Sample) -> Resolved:
        count, estimation = sample.count, sample.estimation
        assert estimation is not None
        base = normalized(self.base, count)
        pilot = estimation.solve(base, estimation.start)
        # If the pilot fails, the fit proper gets the same weights, fails alike and says why.
        usable = pilot.status == Status.OK
        theta = jnp.where(usable, pilot.theta, estimation.start)
        J_inverse, _ = invert(estimation.objective(base).derivatives(theta).J)
        controls = _Controls(self, estimation, base, count, jnp.where(usable, J_inverse, 0.0))

        # Weights made at the pilot would leave an error of second order in the shift, which is
        # large beside a good predictor's variance. So they are made one Newton step later.
        def advance(theta: jax.Array, _: None) -> tuple[jax.Array, Any]:
            g, target, *rest = controls.at(theta)
            gradient = target + estimation.objective(base).penalty * theta
            return theta - controls.J_inverse @ gradient, (theta, g, target, *rest)

        rounds = lax.scan(advance, theta, length=2)[1]
        theta, g, target, offset, leverage, gamma = jax.tree.map(lambda a: a[-1], rounds)
        weights, _, missed = rake(g, target, base, count, sample.differentiable)
        weights, N = jnp.where(usable, weights, base), self.pool_count.sum()
        pool = Pool(self.pool_count, offset=controls.on_pool(theta, gamma))
        return Resolved(
            weights,
            Regressors.constant(len(count)),
            leverage,
            offset=offset - (offset @ (weights * count))[:, None],
            pool_size=N,
            pool=pool if self.grouped_pool else None,
            start=theta,
            status=when(usable & missed.any(), Status.UNREACHABLE),
            flags=small_pool(N, count),
            missed=missed,
        )


@dataclass(frozen=True)
class _Controls:
    """Three control variates φ: the scores at the predicted label and at two fixed labels.

    Each gets one scalar coefficient γ. A matrix of them would cost more variance than it saves
    once there are several parameters.
    """

    given: _Predictions
    estimation: Estimation
    base: jax.Array
    count: jax.Array
    J_inverse: jax.Array

    def at(self, theta: jax.Array) -> tuple[jax.Array, ...]:
        """The scores g, their corrected mean, Σ γC, the leverage of fitting γ, and γ."""
        estimation, mass, pool_count = (
            self.estimation,
            self.base * self.count,
            self.given.pool_count,
        )
        g, phi = estimation.rows.map(
            lambda block, y_pred: (
                estimation.loss.scores(theta, block),
                self._phi(theta, (block[0], y_pred)),
            ),
            jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1), self.given.y_pred),
        )
        pool_sum = self._pool(theta).sum(lambda rows, c: self._phi(theta, rows) @ c, pool_count)
        g_mean, phi_mean = g @ mass, phi @ mass
        C = phi - phi_mean[..., None]
        U = self.J_inverse @ C

        # A row's part in the variance goes with the square of its weight.
        omega = self.base**2 / (mass @ self.base)
        Gamma = jnp.einsum("mpb,kpb->mk", C * (omega * self.count), U)
        size = jnp.einsum("mp,pq,mq->m", phi_mean, self.J_inverse, phi_mean)
        varies = jnp.diagonal(Gamma) > 1e-20 * size
        inverse = generalized_inverse(Gamma * varies * varies[:, None])
        gamma = inverse @ jnp.einsum("mpb,pb->m", U, (g - g_mean[:, None]) * (omega * self.count))
        own = (jnp.einsum("mk,mpb->kpb", inverse, C) * U).sum((0, 1))
        target = g_mean + gamma @ (pool_sum / pool_count.sum() - phi_mean)
        return g, target, jnp.tensordot(gamma, C, 1), self.base + omega * own / len(g), gamma

    def on_pool(self, theta: jax.Array, gamma: jax.Array) -> jax.Array:
        return self._pool(theta).map(lambda rows: jnp.tensordot(gamma, self._phi(theta, rows), 1))

    def _pool(self, theta: jax.Array) -> Rows:
        return Rows((self.given.pool_x, self.given.pool_y_pred), 3 * len(theta))

    def _phi(self, theta: jax.Array, block: Block) -> jax.Array:
        loss, y = self.estimation.loss, self.estimation.y
        predicted = predicted_scores(loss, theta, block, y)
        fixed = scores_at(loss, theta, block[0], two_labels(y), predicted.shape[-1])
        return jnp.concatenate([predicted[None], fixed])


def _same_form(tree: PyTree, name: str, like: PyTree, like_name: str) -> None:
    forms = [jax.tree.map(lambda a: str(a.shape[1:]), t) for t in (tree, like)]
    if forms[0] != forms[1]:
        raise InputError(
            f"A row of `{name}` must have the form of a row of `{like_name}`, but has shape "
            f"{forms[0]} against {forms[1]}."
        )
