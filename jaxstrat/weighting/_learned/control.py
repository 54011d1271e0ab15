"""The guess is f = γφ, plus what repeats of its row say of g − γφ.

φ is the score at the labels that the learner predicts.

Rows of the pool beyond the labeled range of x, or of the labels and their predictions, move the
mean score by some m more than they would if clipped. Only 1 / (1 + 4 mᵀJ⁻¹m / s) of it is kept,
where s is the same squared length of the labels' own noise.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.control import vmap
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import look_up_columns, row_dot
from jaxstrat.weighting._control import Control, ControlVariate, GuessedLabels
from jaxstrat.weighting._guess import of_both
from jaxstrat.weighting._learned.labels import Labels
from jaxstrat.weighting._learned.repeats import SHRINKAGES, Repeats
from jaxstrat.weighting._learned.report import LearnedReport
from jaxstrat.weighting._protocol import Weights
from jaxstrat.weighting._shift.undo import Shift

# A move by extrapolation is halved when its square is this share of the variance of the labels
# alone. However wrong it is, it then costs at most a quarter of that share.
_PLAUSIBLE = 0.25
# γ is shrunk towards 0, which it reaches where its square is this many times its variance.
_DOUBT = 2.0


class Predicted(NamedTuple):
    """What is known of some rows without their labels."""

    x: PyTree
    targets: Array
    place: Array | None  # from `Labels.place`
    kind: Array  # as in `Repeats`


class _Coefficients(NamedTuple):
    gamma: Array
    extrapolated: Array  # how far φ is believed beyond the range of the labeled rows
    by_kind: Array  # what repeats add for a row of the pool
    paired: Array  # as in `Guess`
    removed: Array  # the share of the variance


@dataclass(frozen=True)
class LearnedScores(ControlVariate):
    """A block is a `Predicted`."""

    labels: Labels
    repeats: Repeats
    kind_mass: Array  # the pool's, by kind
    into_range: Callable[[PyTree], PyTree]  # for x and the targets

    def phi(self, theta: Array, block: Predicted) -> Array:
        def at(label: Array, share: Array) -> Array:
            return share * self.pilot.scores_at_guess(theta, (block.x, self.labels.as_label(label)))

        return vmap(at)(*self.labels.mix(block.targets, block.place)).sum(0)

    def likeliest(self, block: Predicted) -> Block:
        return self.tested(block).x, self.labels.likeliest(block.targets, block.place)

    def tested(self, block: Predicted) -> Predicted:
        """It leaves a labeled row as it is, so the guess is one function on both sides."""
        x, targets = self.into_range((block.x, block.targets))
        return block._replace(x=x, targets=targets)

    def best_control(self, theta: Array, g: Array, phi: Array) -> Control:
        base, repeats = self.pilot.weights, self.repeats
        best = _least_variance(g, phi, self.pilot.metric, repeats, base)
        gamma, shrinkage = best.gamma, best.shrinkage
        by_kind = repeats.on_pool(best.left, shrinkage)

        def sums(block: Predicted, q: Array) -> tuple[Array, Array]:
            whole, within = of_both(partial(self.phi, theta), block, self.tested(block))
            return within @ q, (whole - within) @ q

        within, beyond = self.pool.sum(sums, self.pool_mass)
        extrapolated = self._trust_beyond(gamma * beyond, g)
        paired = repeats.between_pairs(best.left, shrinkage, base)
        return Control(
            f=gamma * phi + repeats.of_others(best.left, shrinkage),
            pool_mean=gamma * (within + extrapolated * beyond) + self.kind_mass @ by_kind,
            own_share=base + (gamma > 0) * (gamma < 1) * base**2 * best.leverage / len(g),
            pool_curvature=gamma,
            coefficients=_Coefficients(gamma, extrapolated, by_kind, paired, best.removed),
        )

    def on_pool(self, theta: Array, coefficients: _Coefficients, block: Predicted) -> Array:
        whole, within = of_both(partial(self.phi, theta), block, self.tested(block))
        phi = within + coefficients.extrapolated * (whole - within)
        return coefficients.gamma * phi + look_up_columns(coefficients.by_kind, block.kind)

    def weights(self) -> Weights:
        """If none can make the correction, the labels are used alone."""
        root, count = self.solve(), self.pilot.estimator.count
        used = self.pilot.usable & ~root.missed.any()
        root = root._replace(
            theta=xp.where(used, root.theta, self.pilot.theta),
            control=jax.tree.map(lambda a: xp.where(used, a, 0.0), root.control),
            scores=xp.where(used, root.scores, root.pilot_scores),
        )
        found = root.control.coefficients
        guess = replace(self.guess(root), paired=found.paired)
        best = _of_labels(self.labels, self.labeled.data, self.repeats, self.pilot.weights)
        gained = dict(explained=best.removed, trust=found.gamma, removed=found.removed)
        report = LearnedReport(**vars(self.shift.report(count)), **gained, used=used)
        return Weights(root.weights, guess, start=root.theta, flags=self.shift.flags, report=report)

    def _trust_beyond(self, move: Array, g: Array) -> Array:
        """How much to keep of the `move` that comes from rows beyond the labeled range."""
        mass, metric = self.pilot.mass, self.pilot.metric
        centred = g - (g @ mass)[:, None]
        alone = (centred * (metric @ centred)).sum(0) @ (self.pilot.weights * mass)
        return 1 / (1 + move @ metric @ move / where_positive(_PLAUSIBLE * alone))


def without_J(
    shift: Shift, labels: Labels, own: Predicted, pool: Predicted, mass: Array, repeats: Repeats
) -> Weights:
    """For a fit that corrects its own objective. `mass` is the pool's.

    γ and the repeats are applied to the labels here, since there are no scores to apply them to.
    """
    best, targets = _of_labels(labels, own, repeats, shift.weights), labels.targets
    level = ((targets - best.gamma * own.targets.T) @ (shift.weights * repeats.count))[:, None]
    low, high = targets.min(1, keepdims=True), targets.max(1, keepdims=True)

    def mix(side: Predicted, by_repeats: Array) -> tuple[PyTree, Array]:
        guess = (level + best.gamma * side.targets.T + by_repeats).clip(low, high)
        table, shares = labels.mix(guess, labels.place(guess))
        return vmap(labels.as_label)(table), shares

    def report(gamma: Array) -> LearnedReport:
        gained = dict(explained=best.removed, trust=gamma, removed=np.nan * gamma, used=gamma > 0)
        return LearnedReport(**vars(shift.report(repeats.count)), **gained)

    labeled = mix(own, repeats.of_others(best.left, best.shrinkage))
    in_pool = mix(pool, look_up_columns(repeats.on_pool(best.left, best.shrinkage), pool.kind))
    guessed = GuessedLabels(shift, labeled, in_pool, mass, report)
    return Weights(shift.weights, flags=shift.flags, guessed=guessed)


def _of_labels(labels: Labels, own: Predicted, repeats: Repeats, base: Array) -> "_Best":
    targets, mass = labels.targets, base * repeats.count
    metric = xp.diag(1 / where_positive((targets - (targets @ mass)[:, None]) ** 2 @ mass))
    return _least_variance(targets, own.targets.T, metric, repeats, base)


class _Best(NamedTuple):
    gamma: Array
    shrinkage: Array
    left: Array  # the values less γ times their guesses, centred
    leverage: Array  # each row's on γ
    removed: Array


def _least_variance(
    values: Array, guessed: Array, metric: Array, repeats: Repeats, base: Array
) -> _Best:
    """The γ in [0, 1] and the shrinkage that leave the least variance, as `metric` measures it."""
    # A row's part in the variance goes with the square of its weight.
    mass, omega = base * repeats.count, base**2 * repeats.count
    both = xp.concatenate([values, guessed])
    both = both - (both @ mass)[:, None]

    # What repeats leave of a is a − k · others(a). So each row's products are quadratic in k, and
    # the metric is applied once for all the shrinkages. The parts are v, C, and others of each.
    parts = xp.concatenate([both, repeats.others(both)]).reshape(4, *values.shape)
    forms = row_dot(parts.swapaxes(0, 1)[:, :, None], (metric.T @ parts).swapaxes(0, 1)[:, None])
    total = forms[0, 0] @ omega
    k = 1 / (repeats.rest + SHRINKAGES[:, None])
    left, cross, own = (
        forms[a, b] - k * (forms[a, b + 2] + forms[a + 2, b] - k * forms[a + 2, b + 2])
        for a, b in [(0, 0), (0, 1), (1, 1)]
    )

    # From here on there is one of everything for each shrinkage.
    size = xp.maximum(own @ omega, tolerances.REDUNDANT * where_positive(total))
    slope = cross @ omega / size
    # Where a few rows decide the slope, it may be large by chance.
    variance = (cross - slope[:, None] * own) ** 2 @ (omega * base**2) / size**2
    gamma = (slope - _DOUBT * variance / where_positive(slope, np.inf)).clip(0, 1)
    error = left @ omega - gamma * (2 * (cross @ omega) - gamma * (own @ omega))
    best = error.argmin()
    return _Best(
        gamma=gamma[best],
        shrinkage=xp.asarray(SHRINKAGES)[best],
        left=parts[0] - gamma[best] * parts[1],
        leverage=own[best] / size[best],
        removed=xp.where(total > 0, 1 - error[best] / where_positive(total), 0.0),
    )
