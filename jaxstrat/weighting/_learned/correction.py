"""Use the scores at the predicted labels, φ, as a control variate.

The guess at a score is f = γφ, plus what repeats of its row say of g − γφ. The estimate solves

    labeled mean of (g − f) + pool mean of f + λθ = 0
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.control import scan, vmap
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import inner_products, look_up, sum_by
from jaxstrat.weighting._guess import Guess, within_range_of
from jaxstrat.weighting._learned.cross_fit import Predictions
from jaxstrat.weighting._learned.labels import Labels, Mix
from jaxstrat.weighting._learned.repeats import SHRINKAGES, Repeats
from jaxstrat.weighting._learned.report import LearnedReport
from jaxstrat.weighting._pilot import Pilot, fit_pilot
from jaxstrat.weighting._protocol import Sample, Weights
from jaxstrat.weighting._raking import rake

# Weights are made after this many Newton steps less one, and the fit proper takes the last.
_ROUNDS = 3
# A move by extrapolation is halved when its square is this share of the variance of the labels
# alone. However wrong it is, it then costs at most a quarter of that share.
_PLAUSIBLE = 0.25
# γ is shrunk towards 0, which it reaches where its square is this many times its variance.
_DOUBT = 2.0


class Pool(NamedTuple):
    """Its rows, which come first."""

    x: PyTree
    predicted: Array
    kind: Array  # as in `Repeats`


class Control(NamedTuple):
    """A guess at some values of shape (m, rows)."""

    gamma: Array
    guess: Array  # for the labeled rows
    by_kind: Array  # what repeats add for a row of the pool
    own_share: Array
    paired: Array
    removed: Array  # the share of the variance


def corrected(
    sample: Sample,
    base: Array,
    labels: Labels,
    predictions: Predictions,
    repeats: Repeats,
    pool: Pool,
) -> Weights:
    estimator, count = sample.estimator, sample.count
    assert estimator is not None
    assert sample.pool_count is not None
    pool_mass = sample.pool_count / sample.pool_count.sum()
    pilot, mix = fit_pilot(estimator, base), labels.mix(predictions.labeled)
    loss, mass = pilot.loss, base * count
    pool_rows = Rows(pool, len(mix[1]) * len(pilot.theta))
    in_pool = sum_by(pool.kind, pool_mass, len(repeats.labeled))

    def phi(theta: Array, block: Pool) -> Array:
        return labels.scores(loss, theta, block.x, labels.mix(block.predicted))

    def tested(block: Pool) -> Pool:
        """It leaves a labeled row as it is, so the guess is one function on both sides."""
        seen = xp.hstack([labels.targets, predictions.labeled]).T
        x, predicted = within_range_of((estimator.x, seen))(block[:2])
        return Pool(x, predicted, block.kind)

    def curvature(x: PyTree, mix: Mix, mass: Array) -> Array:
        return loss.derivatives(pilot.theta, (x, labels.likeliest(mix)), mass).J

    # The pool knows part of J too. With few labels, steps by their J alone may not converge.
    shift = pool_rows.sum(
        lambda b, m: curvature(tested(b).x, labels.mix(b.predicted), m), pool_mass
    )
    shift = shift - estimator.rows.sum(lambda b, mix, m: curvature(b[0], mix, m), mix, mass)

    def advance(theta: Array, _: None) -> tuple[Array, Any]:
        def both(block: Block, mix: Mix) -> tuple[Array, Array]:
            return loss.scores(theta, block), labels.scores(loss, theta, block[0], mix)

        g, guessed = estimator.rows.map(both, mix)
        control = _best_control(g, guessed, pilot.metric, repeats, base)
        whole, within = pool_rows.sum(
            lambda block, m: (phi(theta, block) @ m, phi(theta, tested(block)) @ m), pool_mass
        )
        extrapolated = _trust_beyond(control.gamma * (whole - within), g, pilot, base, count)
        on_pool = within + extrapolated * (whole - within)
        target = (g - control.guess) @ mass + control.gamma * on_pool + in_pool @ control.by_kind
        onward = pilot.step(theta, target, control.gamma * shift)[0]
        return onward, (theta, g, target, control, extrapolated)

    rounds = scan(advance, pilot.theta, length=_ROUNDS)[1]
    theta, g, target, control, extrapolated = jax.tree.map(lambda a: a[-1], rounds)
    basis = pilot.basis
    weights, missed = rake(basis.T @ g, target @ basis, base, count, sample.differentiable)
    used = pilot.usable & ~missed.any()
    weights, theta = xp.where(used, weights, base), xp.where(used, theta, pilot.theta)
    control = jax.tree.map(lambda a: xp.where(used, a, 0.0), control)

    def on_pool(block: Pool) -> Array:
        guessed = extrapolated * phi(theta, block) + (1 - extrapolated) * phi(theta, tested(block))
        return control.gamma * guessed + look_up(control.by_kind, block.kind).T

    own_share = used * base + control.own_share
    guess = Guess.given(control.guess, own_share, weights, count, pool, on_pool)
    guess = replace(guess, tested=tested, base=base, pool_curvature=control.gamma)
    guess = replace(guess, paired=control.paired)
    report = LearnedReport(
        _explained(labels, predictions, repeats, base), control.gamma, control.removed, used
    )
    return Weights(weights, guess, start=theta, report=report)


def _trust_beyond(move: Array, g: Array, pilot: Pilot, base: Array, count: Array) -> Array:
    """How much to keep of the `move` that comes from the pool's rows beyond the labeled range."""
    centred = g - (g @ (base * count))[:, None]
    alone = (centred * (pilot.metric @ centred)).sum(0) @ (base**2 * count)
    return 1 / (1 + move @ pilot.metric @ move / where_positive(_PLAUSIBLE * alone))


def _best_control(
    values: Array, guessed: Array, metric: Array, repeats: Repeats, base: Array
) -> Control:
    """The γ in [0, 1] and the shrinkage that leave the least variance, as `metric` measures it."""
    # A row's part in the variance goes with the square of its weight.
    mass, omega = base * repeats.count, base**2 * repeats.count
    v, C = (a - (a @ mass)[:, None] for a in (values, guessed))

    # What repeats leave of a is a − k · others(a). So each row's products are quadratic in k, and
    # the metric is applied once for all the shrinkages.
    (v_others, rest), C_others = repeats.others(v), repeats.others(C)[0]
    parts, pairs = [v, v_others, C, C_others], [(a, b) for b in range(4) for a in range(b + 1)]
    measured = [part.T @ metric for part in parts]
    forms = dict(
        zip(pairs, inner_products(*((parts[a].T, measured[b]) for a, b in pairs)), strict=True)
    )
    total = forms[0, 0] @ omega

    def best_gamma(shrinkage: Array) -> tuple[Array, ...]:
        k = 1 / (rest + shrinkage)
        left, own = (
            forms[a, a] - k * (2 * forms[a, a + 1] - k * forms[a + 1, a + 1]) for a in (0, 2)
        )
        cross = forms[0, 2] - k * (forms[0, 3] + forms[1, 2] - k * forms[1, 3])
        size = xp.maximum(own @ omega, tolerances.REDUNDANT * where_positive(total))
        slope = cross @ omega / size
        # Where a few rows decide the slope, it may be large by chance.
        variance = (cross - slope * own) ** 2 @ (omega * base**2) / size**2
        gamma = (slope - _DOUBT * variance / where_positive(slope, np.inf)).clip(0, 1)
        error = left @ omega - gamma * (2 * cross @ omega - gamma * (own @ omega))
        return error, gamma, own / size

    errors, gammas, own = vmap(best_gamma)(xp.asarray(SHRINKAGES))
    best = errors.argmin()
    gamma, shrinkage = gammas[best], xp.asarray(SHRINKAGES)[best]
    left = v - gamma * C
    return Control(
        gamma,
        gamma * guessed + repeats.of_others(left, shrinkage),
        repeats.on_pool(left, shrinkage),
        (gamma > 0) * (gamma < 1) * base**2 * own[best] / len(v),
        repeats.between_pairs(left, shrinkage, base),
        xp.where(total > 0, 1 - errors[best] / where_positive(total), 0.0),
    )


def _explained(labels: Labels, predictions: Predictions, repeats: Repeats, base: Array) -> Array:
    targets, mass = labels.targets, base * repeats.count
    variance = (targets - (targets @ mass)[:, None]) ** 2 @ mass
    metric = xp.diag(1 / where_positive(variance))
    return _best_control(targets, predictions.labeled, metric, repeats, base).removed
