"""Quantiles, by a check loss that is smoothed with a logistic kernel.

A row's bandwidth is the standard error of its own fitted value θ·x, as in Brown and Wang's induced
smoothing. So it follows the residuals' scale in each part of the data, and the bias vanishes
beside the standard error. The estimate uses a fraction of it, to stay near the exact quantile.
J uses a multiple, since it is a density, which takes many rows to estimate.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jaxstrat._base.status import Flag, Status, when
from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics.linalg import generalized_inverse, where_positive
from jaxstrat._numerics.sums import gram
from jaxstrat.models._objective import Block, Loss, Objective
from jaxstrat.models._quantile import features
from jaxstrat.models._regression import softplus
from jaxstrat.solvers._estimator import Estimator, Local
from jaxstrat.solvers._protocol import Solution

# The scales of the kernel, in bandwidths, for the estimate and for J.
_NARROW, _WIDE = 0.15, 0.6
# The bandwidths have settled when none changes by more than this share in a round.
_SETTLED, _MOST_ROUNDS = 0.05, 40
# A density this many times what the residuals' spread suggests is that of an atom.
_ATOM = 1e6
# Labels that differ by less than this share of their size are tied.
_ROUNDING = 1e-7


class Bandwidth(NamedTuple):
    cov: jax.Array  # of θ, roughly; 0 at first
    most: jax.Array  # the mean absolute residual

    def at(self, x: jax.Array) -> jax.Array:
        """For one row, or for a block."""
        variance = where_positive((x * (self.cov @ x)).sum(0), jnp.inf)
        return (1 / variance + 1 / self.most**2) ** -0.5


@dataclass(frozen=True)
class Smoother(Estimator):
    """Its tuning is a `Bandwidth`."""

    def objective(self, weights: jax.Array, tuning: PyTree = None) -> Objective:
        return self._summed(Partial(_narrow, self._tau, tuning), weights)

    def first_tuning(self, weights: jax.Array, theta: jax.Array) -> Bandwidth:
        def size(block: Block, mass: jax.Array) -> jax.Array:
            return jnp.abs(block[1] - theta @ features(*block)) @ mass

        most = where_positive(self.rows.sum(size, weights * self.count))
        return Bandwidth(jnp.zeros(2 * theta.shape), most)

    def retune(
        self, weights: jax.Array, tuning: Bandwidth, solution: Solution, rounds: jax.Array
    ) -> tuple[Bandwidth, jax.Array]:
        new, change, atom = self._next(weights, tuning, solution.theta)
        unsettled = jnp.abs(change).max() > _SETTLED
        return new, (solution.status == Status.OK) & unsettled & ~atom & (rounds < _MOST_ROUNDS)

    def local(self, weights: jax.Array, theta: jax.Array, tuning: Bandwidth) -> Local:
        by_row = self._summed(
            Partial(_narrow_score_wide_curvature, self._tau, tuning, theta), weights
        )
        _, change, atom = self._next(weights, tuning, theta)
        flags = when(atom | (change.min() < -_SETTLED), Flag.TIED_LABELS)
        return Local(by_row, self.objective(weights, tuning), by_row.loss, flags=flags)

    @property
    def _tau(self) -> Array:
        return self.loss.log_prob.args[0]  # type: ignore[attr-defined]

    def _summed(self, log_prob: Partial, weights: jax.Array) -> Objective:
        return self._sum_of(Loss(log_prob, self.loss.structure, self.start), weights)

    def _gap(self) -> jax.Array:
        """The geometric mean of the gaps between successive labels, or NaN if they all agree.

        Beside a mean residual that one huge label has inflated, all the others would seem tied.
        """
        gap = jnp.abs(self.y - jnp.roll(self.y, 1))
        gap *= (self.count > 0) & (gap > _ROUNDING * jnp.abs(self.y))
        return jnp.exp(jnp.log(where_positive(gap)).sum() / (gap > 0).sum())

    def _next(
        self, weights: jax.Array, last: Bandwidth, theta: jax.Array
    ) -> tuple[Bandwidth, jax.Array, jax.Array]:
        """The bandwidth that the `last` implies, each row's change, and whether any collapsed."""

        def sums(block: Block, w: jax.Array, count: jax.Array) -> jax.Array:
            x = features(*block)
            scale = _WIDE * last.at(x)
            below = jax.nn.sigmoid(-jnp.abs(theta @ x - block[1]) / scale)
            factors = jnp.stack([below * (1 - below) / scale, jnp.ones_like(w), w])
            return jax.vmap(gram, (None, 0))(x, factors * w * count)

        J, G, B = self.rows.sum(sums, weights, self.count)
        most, ridge = self.first_tuning(weights, theta).most, jnp.diag(self.penalty)
        spread = jnp.fmin(most, self._gap())
        inverses = jax.vmap(generalized_inverse)(jnp.stack([J, G / spread]) + ridge)
        cov, usual = self._tau * (1 - self._tau) * inverses @ B @ inverses
        new = Bandwidth(cov, most)

        def compare(block: Block) -> tuple[jax.Array, jax.Array]:
            x = features(*block)
            h = new.at(x)
            return jnp.log(h / last.at(x)), _ATOM * h < Bandwidth(usual, spread).at(x)

        change, atom = self.rows.map(compare)
        return new, change, atom.any()


def _smooth(tau: Array, residual: jax.Array, scale: jax.Array) -> jax.Array:
    """Minus the check loss, smoothed."""
    return -(tau * residual + scale * softplus(-residual / scale))


def _narrow(tau: Array, h: Bandwidth, theta: jax.Array, x: Array, y: jax.Array) -> jax.Array:
    x = features(x, y)
    return _smooth(tau, y - theta @ x, _NARROW * h.at(x))


def _narrow_score_wide_curvature(
    tau: Array, h: Bandwidth, centre: jax.Array, theta: jax.Array, x: Array, y: jax.Array
) -> jax.Array:
    x = features(x, y)
    fitted, at_centre = theta @ x, centre @ x
    u = (at_centre - y) / h.at(x)
    tilt = jax.nn.sigmoid(u / _NARROW) - jax.nn.sigmoid(u / _WIDE)
    return _smooth(tau, y - fitted, _WIDE * h.at(x)) - tilt * (fitted - at_centre)
