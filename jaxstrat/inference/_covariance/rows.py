"""The sums over independent rows that a covariance needs, in one pass.

They are taken of a row's effect on the estimate, J⁻¹e, and not of e, so that each variance is a
sum of squares whatever the conditioning of J.
"""

from collections.abc import Callable
from typing import NamedTuple

from jaxstrat._base.types import Array, Block, PyTree
from jaxstrat._jax.fusion import once
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.backend import xp
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import gram, weighted_sums
from jaxstrat.inference._covariance.effects import effects
from jaxstrat.inference._covariance.protocol import Uncertainty
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._intervals.guard import Flips, Moves
from jaxstrat.models._other_labels import other_labels
from jaxstrat.weighting._guess import Known


class Moments(NamedTuple):
    """Sums over the independent units, rows or groups, of their effects d on the estimate."""

    cov: Array  # Σ ddᵀ
    fourth: Array  # Σ d⁴
    alone: Array  # the variances that as many labels from the target would give
    second: Array  # Σ d² and Σ d³ without the jackknife's factors
    third: Array


class DesignSums(NamedTuple):
    """Sums over the units of s, a unit's expected part in a coefficient's variance. Its leverage is
    h. These depend on the design and not on the residuals, which a few units can hide.
    """

    total: Array  # Σ s
    inflated: Array  # Σ s / (1 − h)
    squares: Array  # Σ s² / (1 − h)

    @classmethod
    def of(cls, u: Array, factor: Array, w: Array, c: Array, count: Array) -> "DesignSums":
        """For rows with s = w²u² · `factor`, and c = w / (1 − h)."""
        square, mass = u * u, count * w * factor
        return cls(
            *weighted_sums(
                (square, mass * w), (square, mass * c), (square * square, mass * factor * w * w * c)
            )
        )

    @property
    def dof(self) -> Array:
        """About Bell and McCaffrey's degrees of freedom: m − 1 for a level with m units."""
        return self.total**2 / where_positive(self.squares)

    @property
    def overstated(self) -> Array:
        return xp.maximum(self.inflated / where_positive(self.total), 1.0)


class RowTerms(NamedTuple):
    """A block of rows, whose effects are d = c·ψ. In the plug-in covariance, c = w."""

    psi: Array  # −J⁻¹e
    c: Array
    centred: Array  # −J⁻¹(g − ḡ)
    c_alone: Array  # its factor in the variance of the labels alone
    leverage: Array  # h
    own_share: Array | None  # a
    refit: Array | None  # as in `Guess`


class RowSums(NamedTuple):
    moments: Moments
    design: DesignSums
    flips: Flips | None
    leverage: Array
    influence: Array
    open_ended: Array  # whether the labels are other than classes, or two values

    def uncertainty(self) -> Uncertainty:
        cov, fourth, alone, *_ = self.moments
        support = xp.diagonal(cov) ** 2 / where_positive(fourth)
        influence = None if self.influence is None else self.influence.T
        return Uncertainty(cov, alone, support, None, influence, self.leverage)


def sum_over_rows(sandwich: Sandwich, adjust: Callable[[RowTerms], RowTerms]) -> RowSums:
    """`adjust` turns the plug-in's terms into those wanted. Unused sums are never compiled."""
    objective, guess, J_inverse = sandwich.objective, sandwich.guess, sandwich.J_inverse
    n = sandwich.count.sum()
    mean, coefficients = J_inverse @ sandwich.mean_score, sandwich.coefficients @ J_inverse
    others = other_labels(objective.loss.structure.classes, objective.rows.data[1], objective.mass)
    open_ended = others is None or others.share.min() < 1 - tolerances.SHARE
    others = others and others._replace(share=others.share * guess.label_share)

    # The effects are never sparse, but if e is, its products take far less time than theirs.
    sparse = objective.sparse and guess.is_mean

    def part(
        block: Block, count: Array, w: Array, b: Array, own: PyTree, known: Known, by_x: PyTree
    ) -> tuple[PyTree, PyTree]:
        (z, offset), b = known, w if b is None else b
        u, curvature, expected, moves = effects(objective, sandwich.theta, J_inverse, block, others)
        if by_x is not None:
            low, high = by_x if moves is None else moves.in_full()[:2]
            moves = Moves(xp.minimum(low, by_x[0]), xp.maximum(high, by_x[1]))
        flips = None if moves is None else Flips.of(moves, b, count)

        psi = guess.at((z, None if offset is None else J_inverse @ offset), coefficients) - u
        h = xp.maximum(w * curvature, 0.0)
        psi, c, centred, c_alone, *_ = adjust(RowTerms(psi, b, mean[:, None] - u, 1.0, h, *own))
        c, square = once(c), psi * psi
        powers = weighted_sums(
            (square * square, count * (c * c) ** 2),
            (centred * centred, once(count * w * c_alone**2 / n)),
            (square, count * b * b),
            (square * psi, count * b * b * b),
        )
        moments = Moments(None if sparse else gram(psi, count * c**2), *powers)
        influence = psi * c if sandwich.keeps_influence else None
        return (moments, DesignSums.of(*expected, b, c, count), flips), (h, influence, c)

    own = guess.own_share, guess.refit
    columns = sandwich.count, sandwich.weights, guess.base, own, guess.known
    by_x = None if guess.moves is None else guess.moves(J_inverse)
    rows = objective.rows.narrowed(len(mean)) if sparse else objective.rows
    (moments, design, flips), (leverage, influence, c) = rows.scan(part, *columns, by_x)
    if sparse:
        middle = objective.scatter(sandwich.theta, sandwich.mean_score, sandwich.count * c**2)
        moments = moments._replace(cov=sandwich.around(middle))
    return RowSums(moments, design, flips, leverage, influence, open_ended)
