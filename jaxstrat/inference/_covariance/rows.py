"""The sums over independent rows that a covariance needs, in one pass.

They are taken of a row's effect on the estimate, J⁻¹e, and not of e, so that each variance is a
sum of squares whatever the conditioning of J.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxstrat._base.types import Array, PyTree
from jaxstrat._jax.fusion import once
from jaxstrat._numerics import tolerances
from jaxstrat._numerics.linalg import where_positive
from jaxstrat._numerics.sums import gram, row_sums
from jaxstrat.inference._covariance.effects import effects
from jaxstrat.inference._covariance.protocol import Uncertainty
from jaxstrat.inference._covariance.sandwich import Sandwich
from jaxstrat.inference._intervals.guard import Flips
from jaxstrat.models._objective import Block
from jaxstrat.models._other_labels import other_labels
from jaxstrat.weighting._guess import Known


class Moments(NamedTuple):
    """Sums over the independent units, rows or groups, of their effects d on the estimate."""

    cov: Array  # Σ ddᵀ
    fourth: jax.Array  # Σ d⁴
    alone: jax.Array  # the variances that as many labels from the target would give
    second: jax.Array  # Σ d² and Σ d³ without the jackknife's factors
    third: jax.Array


class Design(NamedTuple):
    """Sums over the units of s, a unit's expected part in a coefficient's variance. Its leverage is
    h. These depend on the design and not on the residuals, which a few units can hide.
    """

    total: jax.Array  # Σ s
    inflated: jax.Array  # Σ s / (1 − h)
    squares: jax.Array  # Σ s² / (1 − h)

    @property
    def dof(self) -> jax.Array:
        """About Bell and McCaffrey's degrees of freedom: m − 1 for a level with m units."""
        return self.total**2 / where_positive(self.squares)

    @property
    def overstated(self) -> jax.Array:
        return jnp.maximum(self.inflated / where_positive(self.total), 1.0)


class RowTerms(NamedTuple):
    """A block of rows, whose effects are d = c·ψ. In the plug-in covariance, c = w."""

    psi: jax.Array  # −J⁻¹e
    c: jax.Array
    centred: jax.Array  # −J⁻¹(g − ḡ)
    c_alone: Array  # its factor in the variance of the labels alone
    leverage: jax.Array  # h
    own_share: jax.Array | None  # a


class RowSums(NamedTuple):
    moments: Moments
    design: Design
    flips: Flips | None
    leverage: jax.Array
    influence: jax.Array
    open_ended: Array  # whether the labels are other than classes, or two values

    def uncertainty(self) -> Uncertainty:
        cov, fourth, alone, *_ = self.moments
        support = jnp.diagonal(cov) ** 2 / where_positive(fourth)
        return Uncertainty(cov, alone, support, None, self.influence.T, self.leverage)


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
        block: Block, count: Array, w: Array, b: Array, a: Array, known: Known, by_x: PyTree
    ) -> tuple[PyTree, PyTree]:
        z, offset = known
        found = effects(objective.loss, sandwich.theta, J_inverse, block, others)
        u, curvature, expected, moves = found
        if by_x is not None:
            low, high = moves or by_x
            moves = jnp.minimum(low, by_x[0]), jnp.maximum(high, by_x[1])
        psi = guess.at((z, None if offset is None else J_inverse @ offset), coefficients) - u
        h, b = jnp.maximum(w * curvature, 0.0), w if b is None else b
        terms = RowTerms(psi, b, mean[:, None] - u, 1.0, h, a)
        psi, c, centred, c_alone, *_ = adjust(terms)

        d, plain = psi * once(c), psi * b
        alone = centred**2 * once(count * w * c_alone**2 / n)
        squares = plain**2 * count
        powers = row_sums(d**4 * count, alone, squares, squares * plain)
        moments = Moments(None if sparse else gram(psi, count * c**2), *powers)
        s = expected * b
        design = row_sums(s * (count * b), s * (count * c), s**2 * (count * b * c))
        flips = None if moves is None else Flips.of(moves, b, count)
        return (moments, Design(*design), flips), (h, d, c)

    columns = sandwich.count, sandwich.weights, guess.base, guess.own_share, guess.known
    by_x = None if guess.moves is None else guess.moves(J_inverse)
    rows = objective.rows.narrowed(len(mean)) if sparse else objective.rows
    (moments, design, flips), (leverage, influence, c) = rows.scan(part, *columns, by_x)
    if sparse:
        middle = objective.scatter(sandwich.theta, sandwich.mean_score, sandwich.count * c**2)
        moments = moments._replace(cov=sandwich.around(middle))
    return RowSums(moments, design, flips, leverage, influence, open_ended)
