"""The control variate behind `prediction_powered` and `learned`.

The scores φ at a row's predicted labels make a guess f at its score g. The estimate solves

    labeled mean of (g − f) + pool mean of f + λθ = 0

so a poor guess biases nothing. After a shift the labeled mean is weighted by an estimate of the
density ratio, and the root is right if either that or the guess is. From the fit to the labels
alone, a few Newton steps come near it. Raking then finds weights under which the mean of g is the
corrected one, for the fit proper.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.control import scan
from jaxstrat.weighting._guess import Guess
from jaxstrat.weighting._pilot import Pilot
from jaxstrat.weighting._protocol import Report
from jaxstrat.weighting._raking import rake
from jaxstrat.weighting._shift.undo import Regression, Shift

# Weights are made after this many Newton steps less one, and the fit proper takes the last.
_ROUNDS = 3
# A subgroup's weights have collapsed if they leave this share of its squared scores.
_COLLAPSED = 0.2


class Control(NamedTuple):
    """The guess that suits one θ."""

    f: Array  # for the labeled rows, of shape (p, n)
    pool_mean: Array  # of f
    own_share: Array  # this and the next are as in `Guess`
    pool_curvature: Array
    coefficients: Any  # what makes f of φ
    corrected: Array = 1.0  # a column with a 0 for each score that gets no guess
    on_terms: Regression | None = None  # after a shift, a further part of f

    def only(self, corrected: Array) -> "Control":
        column = corrected[:, None]
        on_terms = self.on_terms and self.on_terms._replace(slopes=self.on_terms.slopes * column)
        f, pool_mean = self.f * column, self.pool_mean * corrected
        return self._replace(f=f, pool_mean=pool_mean, corrected=column, on_terms=on_terms)


class GuessedLabels(NamedTuple):
    """What a source of guesses gives a fit with no J, which then corrects its own objective.

    Each side has a few labels for every row, and their shares, with the row axis last.
    """

    shift: Shift
    labeled: tuple[PyTree, Array]
    pool: tuple[PyTree, Array]
    pool_mass: Array
    report: Callable[[Array], Report]  # from γ

    def guess(self, f: Array, residuals: Array, on_pool: Array, count: Array) -> Guess:
        """For a few numbers that are guessed in each row, with the rows last."""
        w = self.shift.weights
        guess = Guess.given(f, 0 * w, w, count, on_pool.T, lambda block: block)
        guess = replace(guess, base=w, tested=lambda block: block)
        return self.shift.in_guess(guess, residuals, None, w * count)


class Root(NamedTuple):
    theta: Array
    control: Control
    scores: Array  # g at θ
    pilot_scores: Array
    weights: Array
    missed: Array  # the parameters whose corrections the weights have missed


@dataclass(frozen=True)
class ControlVariate(ABC):
    """A source of guesses supplies the abstract methods. A `block` is of `labeled` or `pool`."""

    shift: Shift
    pilot: Pilot  # under the shift's weights
    labeled: Rows  # what is known of those rows without their labels
    pool: Rows  # the same for the pool
    pool_mass: Array  # sums to 1

    @abstractmethod
    def phi(self, theta: Array, block: PyTree) -> Array:
        """φ, with the rows last."""

    @abstractmethod
    def likeliest(self, block: PyTree) -> Block:
        """Each row's x and one label, which stand for it in the curvature."""

    @abstractmethod
    def tested(self, block: PyTree) -> PyTree:
        """The block, pulled into the range of the labeled rows."""

    @abstractmethod
    def best_control(self, theta: Array, g: Array, phi: Array) -> Control:
        """The guess that leaves least of the labeled rows' scores."""

    @abstractmethod
    def on_pool(self, theta: Array, coefficients: Any, block: PyTree) -> Array:
        """f, of shape (p, rows)."""

    def best_round(self, decrements: Array) -> Array:
        return -1

    def solve(self) -> Root:
        if not self.pilot.loss.structure.separable:
            return self._solve(None)
        # A subgroup whose few labels can't make its correction falls back on those alone.
        corrected = np.ones(len(self.pilot.theta), bool)
        classes = self.pilot.loss.structure.classes or 1
        while (missed := (found := self._solve(corrected)).missed).any() and corrected.any():
            missed = missed.reshape(-1, classes).any(1).repeat(classes) & corrected
            corrected = corrected & ~missed & missed.any()
        return found

    def _solve(self, only: Array | None) -> Root:
        pilot, estimator = self.pilot, self.pilot.estimator

        def curvature(block: PyTree, mass: Array) -> Array:
            return pilot.loss.derivatives(pilot.theta, self.likeliest(block), mass).J

        # The pool knows part of J too. With few labels, steps by their J alone may not converge.
        known = self.pool.sum(curvature, self.pool_mass) - self.labeled.sum(curvature, pilot.mass)
        known = known if only is None else known * only * only[:, None]

        def newton_step(theta: Array, _: None) -> tuple[Array, Any]:
            g = estimator.rows.map(partial(pilot.loss.scores, theta))
            control = self.best_control(theta, g, self.labeled.map(partial(self.phi, theta)))
            if (ratio := self.shift.ratio) is not None:  # the pool's mean of its terms is 0
                more = self.shift.regress(g - control.f, pilot.metric)
                control = control._replace(f=control.f + more.slopes @ ratio.b, on_terms=more)
            control = control if only is None else control.only(only)
            corrected = (g - control.f) @ pilot.mass + control.pool_mean
            onward, decrement = pilot.step(theta, corrected, control.pool_curvature * known)
            return onward, (decrement, (theta, g, corrected, control))

        decrements, rounds = scan(newton_step, pilot.theta, length=_ROUNDS)[1]
        best = self.best_round(decrements)
        theta, g, corrected, control = jax.tree.map(lambda a: a[best], rounds)
        basis, count = pilot.basis, estimator.count
        weights, missed = rake(
            basis.T @ g, corrected @ basis, pilot.weights, count, estimator.differentiable
        )
        if only is not None:  # weights of 0 give a subgroup's scores a mean of 0, and no estimate
            missed = missed | (g**2 @ (weights * count) < _COLLAPSED * (g**2 @ pilot.mass))
        weights = xp.where(pilot.usable, weights, pilot.weights)
        return Root(theta, control, g, rounds[1][0], weights, missed)

    def guess(self, root: Root) -> Guess:
        """What the covariance must know of the control."""
        theta, control, weights = root.theta, root.control, root.weights

        def on_pool(block: PyTree) -> Array:
            return control.corrected * self.on_pool(theta, control.coefficients, block)

        count = self.pilot.estimator.count
        guess = Guess.given(control.f, control.own_share, weights, count, self.pool.data, on_pool)
        guess = replace(
            guess,
            tested=self.tested,
            base=self.pilot.weights,
            pool_curvature=control.pool_curvature,
        )
        return self.shift.in_guess(
            guess, root.scores - control.f, control.on_terms, weights * count
        )
