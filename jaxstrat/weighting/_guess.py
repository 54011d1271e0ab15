"""The one idea behind every fitted weighting: a guess f at each row's score g.

The guess is known on the pool too, and the weights make its labeled mean match the pool's. What
it leaves, e = g − f, gives H.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import stop_gradient, xp
from jaxstrat._numerics.branches import either
from jaxstrat._numerics.control import in_turn
from jaxstrat._numerics.linalg import generalized_inverse, where_positive
from jaxstrat._numerics.sums import gram, look_up, sum_by
from jaxstrat.weighting._regressions import Indicators, Regressors
from jaxstrat.weighting._scaling import standardize

# What a guess needs to know of some rows: their z and their offset, with the row axis last.
Known = tuple[Array, Array | None]


@dataclass(frozen=True)
class Guess:
    """How the scores are guessed. Make one with `by_stratum`, `linear` or `given`.

    In each, `weights` are those that the guess is fitted under, as a rule the fit's own, and
    `count` is the sample's. A `pool` has rows first.
    """

    regression: Indicators | Regressors
    own_share: Array | None = None  # a: how much of a row's guess is its own score
    offset: Array | None = None  # a part of f that isn't regressed: (p, n), with mean 0
    pool: PyTree = None
    # f, from a block of the pool and the regression's coefficients.
    on_pool: Callable[[PyTree, Array], Array] | None = None
    # A block of the pool, pulled into the range in which labels have put the guess to the test.
    tested: Callable[[PyTree], PyTree] | None = None
    # If the weights merely carry a correction that was found under other weights, a row's effect
    # has those, `base`. The pool then supplies a share of the curvature, which no row can lever.
    base: Array | None = None
    pool_curvature: Array = 0.0
    # Where rows are in each other's guesses, the summed covariances of their weighted residuals.
    paired: Array | None = None
    # If f is a stratum's mean score under the fit's own weights, each stratum's weight.
    shares: Array | None = None
    # If x is guessed too: from J⁻¹, how far down and up a wrong x would move the estimate, for
    # each row at weight 1. And how much of a change of label the guess would then leave.
    moves: Callable[[Array], tuple[Array, Array]] | None = None
    label_share: Array = 1.0
    # If `base` was fitted to undo a shift: the factor on each row's residual when it is left out,
    # and two shares of the target, that with too few labels and that past the last label. If not,
    # the bias that a shift too slight to be seen may leave in the mean score.
    refit: Array | None = None
    uncovered: tuple[Array, Array] | None = None
    bias: Array | None = None

    @classmethod
    def by_stratum(
        cls, strata: Array, num_strata: int, weights: Array, count: Array, pool: Array = None
    ) -> "Guess":
        """The mean score of a row's stratum. The strata are integers below `num_strata`."""
        share = sum_by(strata, weights * count, num_strata)
        regression = Indicators(strata, weights * count, share)
        own_share = weights * look_up(1 / where_positive(share), strata)
        return cls(regression, own_share, None, pool, regression.fitted)

    @classmethod
    def linear(cls, features: Array, weights: Array, count: Array, pool: Array = None) -> "Guess":
        """The regression of the scores on a constant and `features`, of shape (n, k)."""
        mass = weights * count
        scaling = stop_gradient(standardize(features.T, mass / mass.sum()))

        def with_constant(features: Array) -> Array:
            return xp.concatenate([xp.ones(features[:1].shape), scaling(features)])

        def on_pool(block: Array, coefficients: Array) -> Array:
            return regression.fitted(with_constant(block), coefficients)

        z = with_constant(features.T)
        A = gram(z, mass)
        regression = Regressors(z, mass, A, generalized_inverse(A, tolerances.SINGULAR))
        own_share = weights * (z * (regression.inverse @ z)).sum(0)
        return cls(regression, own_share, None, pool, on_pool, within_range_of(features))

    @classmethod
    def given(
        cls,
        scores: Array,
        own_share: Array,
        weights: Array,
        count: Array,
        pool: PyTree,
        on_pool: Callable[[PyTree], Array],
    ) -> "Guess":
        """Guessed `scores` of shape (p, n), up to a constant.

        `on_pool` gives the same, with the same constant, for a block of `pool`, whose arrays then
        have the row axis last.
        """
        mass = weights * count / (weights @ count)
        mean = (scores @ mass)[:, None]

        def in_full(block: PyTree, coefficients: Array) -> Array:
            return on_pool(block) - mean + coefficients.T

        return cls(mean_guess(mass).regression, own_share, scores - mean, pool, in_full)

    def mixed(self, mixing: Array | None) -> "Guess":
        """The guess at `mixing` times the scores. A regression on them needs no telling."""
        if mixing is None or self.offset is None or (given := self.on_pool) is None:
            return self

        def on_pool(block: PyTree, coefficients: Array) -> Array:
            return mixing @ given(block, 0 * coefficients) + coefficients.T

        paired = None if self.paired is None else mixing @ self.paired @ mixing.T
        plain = self.moves
        moves = None if plain is None else lambda J_inverse: plain(J_inverse @ mixing)
        offset, bias = jax.tree.map(lambda a: mixing @ a, (self.offset, self.bias))
        return replace(self, offset=offset, on_pool=on_pool, paired=paired, moves=moves, bias=bias)

    @property
    def fitted(self) -> bool:
        """Whether the weights were fitted to these rows."""
        return self.own_share is not None

    @property
    def is_mean(self) -> bool:
        """Whether this is the `mean_guess`."""
        return not self.fitted and self.offset is None and self.on_pool is None

    @property
    def known(self) -> Known:
        return self.regression.rows, self.offset

    def at(self, known: Known, coefficients: Array) -> Array:
        """f for a block of labeled rows, of shape (p, rows)."""
        f = self.regression.fitted(known[0], coefficients)
        return f if known[1] is None else f + known[1]


def within_range_of(labeled: PyTree) -> Callable[[PyTree], PyTree]:
    """A function that clips a block, whose rows are last, to the range of these rows."""
    low = jax.tree.map(lambda rows: rows.min(0)[..., None], labeled)
    high = jax.tree.map(lambda rows: rows.max(0)[..., None], labeled)
    return lambda block: jax.tree.map(xp.clip, block, low, high)


def of_both(f: Callable[[PyTree], Array], block: PyTree, tested: PyTree) -> tuple[Array, Array]:
    """f of a block, and f of its `tested` form, which differs from it in few rows."""
    if tracing():  # a loop, so that f is compiled once
        both = in_turn(lambda second: f(either(second, tested, block)), np.array([False, True]))
        return both[0], both[1]
    values, changes = f(block), jax.tree.map(np.not_equal, block, tested)
    moved = np.vstack([a.reshape(-1, a.shape[-1]) for a in jax.tree.leaves(changes)]).any(0)
    of_tested = values.copy()
    if moved.any():
        of_tested[..., moved] = f(jax.tree.map(lambda a: a[..., moved], tested))
    return values, of_tested


def mean_guess(mass: Array) -> Guess:
    """The guess of weights that weren't fitted: the mean score. The masses sum to 1."""
    return Guess(Regressors(xp.ones((1, len(mass))), mass, xp.ones((1, 1)), xp.ones((1, 1))))
