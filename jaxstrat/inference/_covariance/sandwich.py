"""The talk's matrices, with weighted sums over the labeled rows in place of its expectations.

    J = E ∇²ℓ          →  Σ w ∇²ℓ + λ
    I = V[∇ℓ]          →  Σ w (g − ḡ)(g − ḡ)ᵀ,  where g = ∇ℓ is a row's score
    H = E V[∇ℓ | x]    →  Σ w (g − f)(g − f)ᵀ,  where f is the weighting's guess at E[g | x]

n times the covariance tends to J⁻¹IJ⁻¹ from the labels alone, and to J⁻¹HJ⁻¹ with the weights.
"""

from dataclasses import dataclass
from functools import partial

import jax

from jaxstrat._base.types import Array, Block
from jaxstrat._numerics.conditioning import hessian_root
from jaxstrat._numerics.linalg import is_indefinite, symmetric
from jaxstrat._numerics.sums import gram
from jaxstrat.models._kernel.derivatives import Derivatives
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._estimator import Local
from jaxstrat.weighting._guess import Guess, Known


@dataclass(frozen=True)
class Sandwich:
    """The matrices at the estimate `theta`, and the rows that they were summed over."""

    J: Array
    I: Array
    H: Array
    J_inverse: Array
    definite: Array  # whether J is
    theta: Array
    weights: Array  # w, per row, with Σ count · w = 1
    count: Array  # per row; 0 for padding
    pool_size: Array | None  # N
    mean_score: Array  # ḡ
    derivatives: Derivatives  # of the objective, with its penalty
    objective: Objective
    guess: Guess
    coefficients: Array  # of the guess's regression
    root: Array  # R, with RRᵀ = J⁻¹
    local: Local
    keeps_influence: bool = False  # whether each row's effect is wanted, which takes n × p numbers

    @property
    def supervised(self) -> Array:
        """J⁻¹IJ⁻¹."""
        return self.around(self.I)

    @property
    def semi_supervised(self) -> Array:
        """J⁻¹HJ⁻¹."""
        return self.around(self.H)

    def is_indefinite(self, cov: Array) -> Array:
        """Judged in a basis in which collinear columns can't make it seem so."""
        basis = self.J @ self.root
        return is_indefinite(basis.T @ cov @ basis)

    def around(self, middle: Array) -> Array:
        """J⁻¹ `middle` J⁻¹."""
        # In this order, rounding can't give a variance to a direction that J fixes well.
        return self.root @ (self.root.T @ middle @ self.root) @ self.root.T

    def residuals(self) -> tuple[Array, Array]:
        """Every row's e = g − f, and its g − ḡ. Both have shape (n, p)."""

        def of_block(block: Block, known: Known) -> tuple[Array, Array]:
            g = self.objective.loss.scores(self.theta, block)
            return g - self.guess.at(known, self.coefficients), g - self.mean_score[:, None]

        e, centred = self.objective.rows.map(of_block, self.guess.known)
        return e.T, centred.T


def make_sandwich(
    theta: Array, local: Local, weights: Array, count: Array, guess: Guess, N: Array
) -> Sandwich:
    """Two passes over the rows, a block at a time. Inside a block the row axis is last."""
    objective, guess = local.by_row, guess.mixed(local.mixing)
    regression = guess.regression

    def first_pass(block: Block, w: Array, z: Array, z_mass: Array) -> tuple[Derivatives, Array]:
        here = objective.at(theta, block, 2)
        sums = here.derivatives(w)
        if guess.is_mean:
            return sums, sums.gradient[None]
        return sums, regression.moments(z, here.scores() * z_mass)

    rows = objective.rows_for_J if guess.is_mean else objective.rows
    sums, moments = rows.sum(first_pass, objective.mass, regression.rows, regression.mass)
    g_bar, coefficients = sums.gradient, regression.solve(moments)
    derivatives = objective.penalized(sums._replace(gradient=g_bar + local.pull), theta)
    J = derivatives.J

    def second_pass(block: Block, w: Array, known: Known) -> tuple[Array | None, Array]:
        g, f = objective.at(theta, block, 1).scores(), guess.at(known, coefficients)
        return gram(g - g_bar[:, None], w) if guess.shares is None else None, gram(g - f, w)

    if not guess.fitted:
        I = H = symmetric(objective.scatter(theta, g_bar, objective.mass))
    else:
        I, H = jax.tree.map(symmetric, objective.rows.sum(second_pass, objective.mass, guess.known))
    if guess.shares is not None:
        # The variance within the strata and that between them.
        I = H + symmetric(gram((coefficients - g_bar).T, guess.shares / guess.shares.sum()))
    root, definite = hessian_root(J, partial(objective.times_J, theta))
    given = theta, weights, count, N, g_bar, derivatives, objective, guess, coefficients
    return Sandwich(J, I, H, root @ root.T, definite, *given, root, local)
