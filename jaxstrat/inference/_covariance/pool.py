"""What it costs that the target is known only from a pool of N rows."""

from typing import NamedTuple

from jaxstrat._base.errors import InputError
from jaxstrat._base.status import Flag
from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._input.design import Design
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.branches import rarely
from jaxstrat._numerics.sums import gram, sum_by
from jaxstrat.inference._covariance.protocol import Uncertainty
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._diagnostics.caveat import Caveat
from jaxstrat.weighting._guess import Known

# A fit is flagged if guesses that no label has tested move it by over √2 standard errors.
_UNTESTED = 2.0

WILD_POOL = Caveat(
    Flag.WILD_POOL,
    "Some rows of the pool have predictions or features far beyond those of most labeled "
    "rows, so the labels can't tell whether to believe them. Correct them if they are "
    "mistakes. If they are real, label some and use them as a stratum.",
)
COPIED_LABELS = Caveat(
    Flag.WILD_POOL,
    "A guess equals the label in every labeled row, as it does if it was overwritten by the labels "
    "or trained on them. The labels then can't show how it errs in the other rows, so the default "
    "intervals take no gain from it. Use the guesses as they were before the labeling.",
)


class PoolPart(NamedTuple):
    """What the pool adds to the labeled rows' covariance."""

    noise: Array
    untested: Array  # for the bias from guesses that no label has tested
    third: Array  # the third moment of its effect on each coefficient
    flags: Array


def pool_part(sandwich: Sandwich, design: Design, labels: Uncertainty, cautious: bool) -> PoolPart:
    """A pool that comes in groups has no noise here, since that is in the groups' effects."""
    of_labels = labels.cov
    doubt, copied = 0.0, False if design.copied is None else design.copied
    if design.copied is not None:
        none = xp.zeros_like(of_labels)
        doubt = rarely(copied, lambda _: _if_guesses_mislead(sandwich, design), none)
    untested = doubt + _without_labels(sandwich, labels)
    if sandwich.pool_size is None:
        return PoolPart(0.0, cautious * untested, 0.0, WILD_POOL.when(copied))
    own, shared, u, third = _of_independent_rows(sandwich, design)
    if design.pool_groups is None:
        # Only a pool too small to hold the labeled rows can make the sum indefinite.
        noise = own + ~sandwich.is_indefinite(of_labels + own + shared) * shared
    else:
        noise = third = 0.0
    wild = (u**2 > _UNTESTED * xp.abs(xp.diagonal(of_labels + noise))).any()
    if design.copied is not None:  # if every row is labeled, no guess is relied on
        wild = wild | xp.any(doubt > 0)
    return PoolPart(noise, cautious * (xp.outer(u, u) + untested), third, WILD_POOL.when(wild))


def _without_labels(sandwich: Sandwich, labels: Uncertainty) -> Array:
    """After a shift, the scores of a part with too few labels may be two standard deviations off.

    Past the last label they may be one off, unless the labels are classes, which have no tail.
    """
    if sandwich.guess.uncovered is None:
        return 0.0
    thin, beyond = sandwich.guess.uncovered
    open_ended = 1.0 if labels.guard is None else labels.guard.open_ended
    return xp.maximum(2 * thin, open_ended * beyond) ** 2 * sandwich.supervised


def _if_guesses_mislead(sandwich: Sandwich, design: Design) -> Array:
    """The variance that the guesses took away, and the square of how far they moved the estimate.

    Strata may undo uneven labeling, so part of their move may be right.
    """
    count, N = sandwich.count, sandwich.pool_size
    base = (count > 0) / count.sum() if sandwich.guess.base is None else sandwich.guess.base
    centred = sandwich.residuals()[1] @ sandwich.J_inverse
    move, effects = base * count @ centred, centred * (sandwich.weights * count)[:, None]
    if design.groups is None:
        alone = gram(centred.T, sandwich.weights**2 * count)
    else:
        effects = sum_by(design.groups, effects, design.num_groups)
        alone = effects.T @ effects
    unlabeled = 1.0 if N is None else xp.maximum(1 - count.sum() / N, 0.0)
    return unlabeled * (alone + xp.outer(move, move))


def labeled_shares(sandwich: Sandwich, design: Design, N: Array) -> Array:
    """Each labeled row's q. Failing better, all are taken to have had one chance of a label."""
    if design.own_shares is not None:
        return design.own_shares
    if sandwich.pool_size is not None and not design.weighted_pool:
        return xp.ones_like(sandwich.weights) / N
    base = sandwich.weights if sandwich.guess.base is None else sandwich.guess.base
    return base * sandwich.count.sum() / N


def _of_independent_rows(sandwich: Sandwich, design: Design) -> tuple[Array, Array, Array, Array]:
    """V(f) / N; 2 Cov(e, f) / N, since the labeled rows are in the pool; u; the third moment."""
    N, guess, J_inverse = sandwich.pool_size, sandwich.guess, sandwich.J_inverse
    assert N is not None
    on_labels = (sandwich.supervised - sandwich.semi_supervised) / N
    mass, f = sandwich.objective.mass, -labeled_effects(sandwich, 0.0).T
    centre = (f @ mass)[:, None]
    if guess.pool is None or guess.on_pool is None or design.pool_count is None:
        # Strata keep no pool, since their weights give the labeled rows just its guesses.
        third = -((f - centre) ** 3) @ mass / N**2
        return on_labels, 0 * on_labels, 0 * third, third
    on_pool, share = guess.on_pool, design.pool_count / design.pool_count.sum()

    def sums(block: PyTree, q: Array) -> tuple[Array, ...]:
        u, tested = (
            J_inverse @ on_pool(rows, sandwich.coefficients) - centre
            for rows in (block, block if guess.tested is None else guess.tested(block))
        )
        return u @ q, u @ q**2, gram(u, q**2), u**3 @ q**3, (u - tested) @ q

    mean, first, square, cube, untested = Rows(guess.pool, len(f)).sum(sums, share)
    half = xp.outer(mean, first - (share @ share) * mean / 2)
    own = square - half - half.T
    third = (3 * mean * xp.diagonal(square) - 2 * mean**3 * (share @ share)) * (share @ share)
    shared = on_labels - gram(f - centre, mass) / N
    if design.weighted_pool:
        e = J_inverse @ sandwich.residuals()[0].T
        half = xp.inner(e * mass * labeled_shares(sandwich, design, N), f - centre)
        shared = half + half.T
    return own, shared, untested, third - cube


def labeled_effects(sandwich: Sandwich, mean: Array) -> Array:
    """−J⁻¹(f − `mean`) for the labeled rows, of shape (n, p)."""

    def of_block(_: Block, known: Known) -> Array:
        return sandwich.J_inverse @ (mean - sandwich.guess.at(known, sandwich.coefficients))

    return sandwich.objective.rows.map(of_block, sandwich.guess.known).T


def pool_row_effects(sandwich: Sandwich, count: Array) -> tuple[Array, Array]:
    """Pⱼ = −J⁻¹ qⱼ(fⱼ − f̄), of shape (N, p), and f̄ as a column."""
    pool, on_pool = sandwich.guess.pool, sandwich.guess.on_pool
    if pool is None or on_pool is None:
        raise InputError(
            "The pool's groups and design need a weighting whose `Guess` was given its `pool`."
        )
    f = Rows(pool, len(sandwich.theta)).map(lambda block: on_pool(block, sandwich.coefficients))
    share = count / count.sum()
    mean = (f @ share)[:, None]
    return ((mean - f) * share).T @ sandwich.J_inverse, mean
