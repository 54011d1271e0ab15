"""What it costs that the target is known only from a pool of N rows."""

from typing import NamedTuple

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._input.survey import Survey
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.blocks import Rows
from jaxstrat._numerics.sums import gram, sum_by
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.weighting._guess import Known


class PoolShares(NamedTuple):
    """How much each row counts in the pool. Everything is None if no pool was kept."""

    mass: Array | None
    weighted: bool
    groups: Array | None
    own: Array | None  # each labeled row's share q of the pool, if the caller knows it

    def of_labeled(self, sandwich: Sandwich, survey: Survey | None = None) -> Array:
        """Each labeled row's q. Failing better, all are taken to have had one chance of a label."""
        N: Array = sandwich.pool_size if survey is None else survey.rows.sum()
        if self.own is not None:
            return self.own
        if sandwich.pool_size is not None and not self.weighted:
            return xp.ones_like(sandwich.weights) / N
        base = sandwich.weights if sandwich.guess.base is None else sandwich.guess.base
        return base * sandwich.count.sum() / N


class PoolNoise(NamedTuple):
    """The covariance that a pool of independent rows adds, in two parts, and a possible bias."""

    own: Array  # V(f) / N
    shared: Array  # 2 Cov(e, f) / N, since the labeled rows are in the pool
    # How far the estimate was moved by guesses beyond any that a label has put to the test.
    untested: Array
    third: Array  # the third moment of its effect on each coefficient


def pool_noise(sandwich: Sandwich, pool: PoolShares) -> PoolNoise:
    N, guess, J_inverse = sandwich.pool_size, sandwich.guess, sandwich.J_inverse
    assert N is not None
    on_labels = (sandwich.supervised - sandwich.semi_supervised) / N
    mass, f = sandwich.objective.mass, -labeled_effects(sandwich, 0.0).T
    centre = (f @ mass)[:, None]
    if guess.pool is None or guess.on_pool is None or pool.mass is None:
        # Strata keep no pool, since their weights give the labeled rows just its guesses.
        third = -((f - centre) ** 3) @ mass / N**2
        return PoolNoise(on_labels, 0 * on_labels, 0 * third, third)
    on_pool, share = guess.on_pool, pool.mass / pool.mass.sum()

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
    if pool.weighted:
        e = J_inverse @ sandwich.residuals()[0].T
        half = xp.inner(e * mass * pool.of_labeled(sandwich), f - centre)
        shared = half + half.T
    return PoolNoise(own, shared, untested, third - cube)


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


def pool_effects(sandwich: Sandwich, count: Array, group: Array, size: int) -> Array:
    """Their sums, for a pool that comes in groups."""
    return sum_by(group, pool_row_effects(sandwich, count)[0], size)
