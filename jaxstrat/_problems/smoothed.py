"""Quantiles, by a check loss that is smoothed with a logistic kernel.

A row's bandwidth is the standard error of its own fitted value θ·x, as in Brown and Wang's induced
smoothing. So it follows the residuals' scale in each part of the data, and the bias vanishes
beside the standard error. The estimate uses a fraction of it, to stay near the exact quantile.
J uses a multiple, since it is a density, which takes many rows to estimate. A census has no
standard error, and gets the exact quantile.

The bandwidth is at most the mean absolute residual. It is found by refitting until it changes by
under 5%, with steps that are halved whenever it turns back.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from jaxstrat._base.status import Flag, Status
from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._input.design import Design
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import vmap
from jaxstrat._numerics.linalg import generalized_inverse, where_positive
from jaxstrat._numerics.sums import gram
from jaxstrat._problems.plain import Problem
from jaxstrat.inference._covariance.assessment import Assessment
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._diagnostics.caveat import Caveat
from jaxstrat.inference._intervals.profile import Kinks, by_slope
from jaxstrat.models._loss import RowLoss
from jaxstrat.models._objective import Objective
from jaxstrat.models._quantile import features
from jaxstrat.models._regression import softplus
from jaxstrat.solvers._estimator import Local
from jaxstrat.solvers._protocol import Solution

# The scales of the kernel, in bandwidths, for the estimate and for J.
_NARROW, _WIDE = 0.15, 0.6
# For a finite population the first shrinks, by this factor in a round and down to this scale.
_SHARPEN, _SHARPEST = 8.0, 2e-7
# Between two labels the loss can be flat. A pull of this size to the last round's fit settles that.
_ANCHOR = 1e-6
# The bandwidths have settled when none changes by more than this share in a round.
_SETTLED, _MOST_ROUNDS = 0.05, 40
# A density this many times what the residuals' spread suggests is that of an atom.
_ATOM = 1e6
# Labels that differ by less than this share of their size are tied.
_ROUNDING = 1e-7

TIED_LABELS = Caveat(
    Flag.TIED_LABELS,
    "Many labels are tied at this quantile. The estimate sticks to their value, and its "
    "interval says nothing of whether the next value might be the true one. Estimate the "
    "share of labels up to each value instead, or use js.models.ordinal.",
)


class Bandwidth(NamedTuple):
    cov: Array  # of θ, roughly; 0 at first
    most: Array  # the mean absolute residual
    narrow: Array  # the scale of the estimate's kernel, in bandwidths
    # What the rounds so far have found.
    theta: Array
    density: Array  # the J that gave `cov`
    drift: Array = np.float64(0)  # the last change in the logarithm of a bandwidth
    turns: Array = np.float64(0)  # how often that has changed its sign

    def at(self, x: Array) -> Array:
        """For one row, or for a block."""
        variance = where_positive((x * (self.cov @ x)).sum(0), np.inf)
        return (1 / variance + 1 / self.most**2) ** -0.5


@dataclass(frozen=True)
class Smoother(Problem):
    """Its tuning is a `Bandwidth`."""

    tuned_by_J = True

    def objective(self, weights: Array, tuning: PyTree = None) -> Objective:
        return self._summed(Partial(_narrow, self._tau, tuning), weights)

    def first_tuning(self, weights: Array, theta: Array) -> Bandwidth:
        none = xp.zeros(2 * theta.shape)
        return Bandwidth(none, self._most(weights, theta), np.float64(_NARROW), theta, none)

    def retune(
        self, weights: Array, tuning: Bandwidth, solution: Solution, rounds: Array
    ) -> tuple[Bandwidth, Array]:
        new, change, atom = self._next(weights, tuning, solution.theta)
        unsettled = xp.abs(change).max() > _SETTLED
        # The standard error shrinks with the unseen part of a population, and so must the bias.
        goal = xp.maximum(_NARROW * xp.sqrt(self._unseen), _SHARPEST)
        narrow = xp.where(unsettled, tuning.narrow, xp.maximum(tuning.narrow / _SHARPEN, goal))
        again = (unsettled | (narrow < (1 - _SETTLED) * tuning.narrow)) & ~atom
        again = again & (solution.status == Status.OK) & (rounds < _MOST_ROUNDS)
        return new._replace(narrow=narrow), again

    def local(self, weights: Array, theta: Array, tuning: Bandwidth) -> Local:
        by_row = self._summed(
            Partial(_narrow_score_wide_curvature, self._tau, tuning, theta), weights
        )
        _, change, atom = self._next(weights, tuning, theta)
        flags = TIED_LABELS.when(atom | (change.min() < -_SETTLED))
        return Local(by_row, self.objective(weights, tuning), by_row.loss, flags=flags)

    def completed(self, sandwich: Sandwich, assessed: Assessment, design: Design) -> Assessment:
        found = assessed.uncertainty
        if (guard := found.guard) is None:
            return assessed
        # However far a label moves, its score only changes sign, so none can be missed.
        guard = guard._replace(variance=0 * guard.variance, reach=0 * guard.reach)
        # Beside a gap the bandwidth is far wider than the labels' spacing, and would bias a test.
        tuning: Bandwidth = sandwich.local.whole.loss.function.args[1]  # type: ignore[attr-defined]
        exact = self.objective(sandwich.weights, tuning._replace(narrow=np.float64(_SHARPEST)))
        ahead = partial(self._ahead, sandwich.theta, exact.mass)
        profile = by_slope(exact, sandwich.theta, sandwich.J_inverse, found.cov, ahead)
        return assessed._replace(uncertainty=found._replace(guard=guard.with_profile(profile)))

    @property
    def _tau(self) -> Array:
        return self.loss.function.args[0]  # type: ignore[attr-defined]

    @property
    def _unseen(self) -> Array:
        """Roughly, the share of the population's rows that have no label."""
        if (survey := self.survey) is None:
            return 1.0
        rows = xp.where(survey.rows > 0, survey.rows * survey.weights, 0.0).sum()
        return xp.maximum(1 - self.count.sum() / rows, 0.0)

    def _summed(self, log_prob: Partial, weights: Array) -> Objective:
        return self._sum_of(RowLoss(log_prob, self.loss.structure, self.start), weights)

    def _ahead(self, theta: Array, mass: Array, direction: Array) -> Kinks:
        def of_block(block: Block) -> tuple[Array, Array]:
            x = features(*block)
            rate = direction @ x
            return xp.abs(rate), xp.maximum(xp.sign(rate) * (block[1] - theta @ x), 0.0)

        rate, residual = self.rows.map(of_block)
        jump = xp.maximum(mass, 0.0) * rate * (residual > 0)
        return Kinks(residual / where_positive(rate), jump, residual.max() / rate.max())

    def _most(self, weights: Array, theta: Array) -> Array:
        def size(block: Block, mass: Array) -> Array:
            return xp.abs(block[1] - theta @ features(*block)) @ mass

        return where_positive(self.rows.sum(size, weights * self.count))

    def _gap(self) -> Array:
        """The geometric mean of the gaps between successive labels, or NaN if they all agree.

        Beside a mean residual that one huge label has inflated, all the others would seem tied.
        """
        gap = xp.abs(self.y - xp.roll(self.y, 1))
        gap = gap * ((self.count > 0) & (gap > _ROUNDING * xp.abs(self.y)))
        return xp.exp(xp.log(where_positive(gap)).sum() / (gap > 0).sum())

    def _next(
        self, weights: Array, last: Bandwidth, theta: Array
    ) -> tuple[Bandwidth, Array, Array]:
        """The bandwidth that the `last` implies, each row's change, and whether any collapsed."""

        def sums(block: Block, w: Array, count: Array) -> Array:
            x = features(*block)
            scale = _WIDE * last.at(x)
            odds = xp.exp(-xp.abs(theta @ x - block[1]) / scale)
            factors = xp.stack([odds / (1 + odds) ** 2 / scale, xp.ones_like(w), w])
            return vmap(partial(gram, x))(factors * w * count)

        J, G, B = self.rows.sum(sums, weights, self.count)
        # In a gap between labels, a narrow kernel finds no density and a wide one too much.
        J = last.density + (J - last.density) / 2 ** xp.maximum(last.turns - 1, 0)
        most, ridge = self._most(weights, theta), self.penalty.hessian(theta)
        spread = xp.fmin(most, self._gap())
        inverses = vmap(generalized_inverse)(xp.stack([J, G / spread]) + ridge)
        cov, usual = self._tau * (1 - self._tau) * inverses @ B @ inverses
        new = last._replace(cov=cov, most=most, theta=theta, density=J)

        def compare(block: Block) -> tuple[Array, Array]:
            x = features(*block)
            h = new.at(x)
            return xp.log(h / last.at(x)), _ATOM * h < new._replace(cov=usual, most=spread).at(x)

        change, atom = self.rows.map(compare)
        drift = change @ self.count / self.count.sum()
        turns = last.turns + (drift * last.drift < 0)
        return new._replace(drift=drift, turns=turns), change, atom.any()


def _smooth(tau: Array, residual: Array, scale: Array) -> Array:
    """Minus the check loss, smoothed."""
    return -(tau * residual + scale * softplus(-residual / scale))


def _narrow(tau: Array, h: Bandwidth, theta: Array, x: Array, y: Array) -> Array:
    x = features(x, y)
    width = h.at(x)
    anchor = xp.sqrt(width**2 + ((theta - h.theta) @ x) ** 2) - width
    return _smooth(tau, y - theta @ x, h.narrow * width) - _ANCHOR * anchor


def _narrow_score_wide_curvature(
    tau: Array, h: Bandwidth, centre: Array, theta: Array, x: Array, y: Array
) -> Array:
    x = features(x, y)
    fitted, at_centre = theta @ x, centre @ x
    u = (at_centre - y) / h.at(x)
    tilt = jax.nn.sigmoid(u / h.narrow) - jax.nn.sigmoid(u / _WIDE)
    return _smooth(tau, y - fitted, _WIDE * h.at(x)) - tilt * (fitted - at_centre)
