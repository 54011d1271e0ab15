"""The talk's matrices, with weighted sums over the labeled rows in place of its expectations.

    J = E ∇²ℓ          →  Σ w ∇²ℓ + λ
    I = V[∇ℓ]          →  Σ w (g − ḡ)(g − ḡ)ᵀ,  where g = ∇ℓ is a row's score
    H = E V[∇ℓ | x]    →  Σ w (g − f)(g − f)ᵀ,  where f is the weighting's guess at E[g | x]

n times the covariance tends to J⁻¹IJ⁻¹ from the labels alone, and to J⁻¹HJ⁻¹ with the weights.
"""

from dataclasses import dataclass
from functools import partial

import jax

from jaxstrat._base.types import Array
from jaxstrat._numerics.conditioning import hessian_root
from jaxstrat._numerics.linalg import symmetric
from jaxstrat._numerics.sums import gram
from jaxstrat.models._objective import Block, Derivatives, Objective
from jaxstrat.solvers._estimator import Local
from jaxstrat.weighting._guess import Guess, Known


@dataclass(frozen=True)
class Sandwich:
    """The matrices at the estimate `theta`, and the rows that they were summed over."""

    J: jax.Array
    I: jax.Array
    H: jax.Array
    J_inverse: jax.Array
    definite: jax.Array  # whether J is
    theta: jax.Array
    weights: jax.Array  # w, per row, with Σ count · w = 1
    count: jax.Array  # per row; 0 for padding
    pool_size: Array | None  # N
    mean_score: jax.Array  # ḡ
    derivatives: Derivatives  # of the objective, with its penalty
    objective: Objective
    guess: Guess
    coefficients: jax.Array  # of the guess's regression
    root: jax.Array  # R, with RRᵀ = J⁻¹
    local: Local

    @property
    def supervised(self) -> jax.Array:
        """J⁻¹IJ⁻¹."""
        return self.around(self.I)

    @property
    def semi_supervised(self) -> jax.Array:
        """J⁻¹HJ⁻¹."""
        return self.around(self.H)

    def as_stated(self) -> tuple[jax.Array, ...]:
        """J, I and H. Those of estimating equations are of ψ, and not of its mixture."""
        if (A := self.local.jacobian) is None:
            return self.J, self.I, self.H
        return A, *(symmetric(A @ cov @ A.T) for cov in (self.supervised, self.semi_supervised))

    def around(self, middle: jax.Array) -> jax.Array:
        """J⁻¹ `middle` J⁻¹."""
        # In this order, rounding can't give a variance to a direction that J fixes well.
        return self.root @ (self.root.T @ middle @ self.root) @ self.root.T

    def residuals(self) -> tuple[jax.Array, jax.Array]:
        """Every row's e = g − f, and its g − ḡ. Both have shape (n, p)."""

        def of_block(block: Block, known: Known) -> tuple[jax.Array, jax.Array]:
            g = self.objective.loss.scores(self.theta, block)
            return g - self.guess.at(known, self.coefficients), g - self.mean_score[:, None]

        e, centred = self.objective.rows.map(of_block, self.guess.known)
        return e.T, centred.T


def make_sandwich(
    theta: jax.Array, local: Local, weights: Array, count: Array, guess: Guess, N: Array
) -> Sandwich:
    """Two passes over the rows, a block at a time. Inside a block the row axis is last."""
    objective, guess = local.by_row, guess.mixed(local.mixing)
    loss, regression = objective.loss, guess.regression

    def first_pass(block: Block, w: Array, z: Array, z_mass: Array) -> tuple[Derivatives, Array]:
        sums = objective.of_block(theta, block, w)
        if guess.is_mean:
            return sums, sums.gradient[None]
        return sums, regression.moments(z, loss.scores(theta, block) * z_mass)

    rows = objective.rows_for_J if guess.is_mean else objective.rows
    sums, moments = rows.sum(first_pass, objective.mass, regression.rows, regression.mass)
    g_bar, coefficients = sums.gradient, regression.solve(moments)
    derivatives = objective.penalized(sums._replace(gradient=g_bar + local.pull), theta)
    J = derivatives.J

    def second_pass(block: Block, w: jax.Array, known: Known) -> tuple[jax.Array, jax.Array]:
        g, f = loss.scores(theta, block), guess.at(known, coefficients)
        return gram(g - g_bar[:, None], w), gram(g - f, w)

    if not guess.fitted:
        I = H = symmetric(objective.scatter(theta, g_bar, objective.mass))
    else:
        I, H = map(symmetric, objective.rows.sum(second_pass, objective.mass, guess.known))
    if guess.shares is not None:
        # The variance within the strata and that between them. The sum for I is never compiled.
        I = H + symmetric(gram((coefficients - g_bar).T, guess.shares / guess.shares.sum()))
    root, definite = hessian_root(J, partial(objective.times_J, theta))
    given = theta, weights, count, N, g_bar, derivatives, objective, guess, coefficients
    return Sandwich(J, I, H, root @ root.T, definite, *given, root, local)
