"""The scores at the estimate, split into what the weighting explains and a residual."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxstrat._base.linalg import invert
from jaxstrat.models._objective import Block, Derivatives, Objective
from jaxstrat.weighting._protocol import Resolved


@dataclass(frozen=True)
class Scores:
    """What one pass over the rows gives, and every later pass needs."""

    objective: Objective
    resolved: Resolved
    count: jax.Array
    theta: jax.Array
    derivatives: Derivatives  # with the penalty
    J_inverse: jax.Array
    definite: jax.Array
    mean: jax.Array  # ḡ
    regression: jax.Array  # of g − offset on the design

    @classmethod
    def at(
        cls, theta: jax.Array, objective: Objective, resolved: Resolved, count: jax.Array
    ) -> "Scores":
        loss, design = objective.loss, resolved.design

        def part(block: Block, mass: jax.Array, z: jax.Array) -> tuple[Derivatives, jax.Array]:
            moments = design.moments(z, loss.scores(theta, block) * mass)
            return loss.derivatives(theta, block, mass, objective.products), moments

        plain, moments = objective.rows.sum(part, objective.mass, design.rows)
        derivatives = objective.penalized(plain, theta)
        inverse, definite = invert(derivatives.J)
        return cls(
            objective,
            resolved,
            count,
            theta,
            derivatives,
            inverse,
            definite,
            plain.gradient,
            design.solve(moments),
        )

    @property
    def columns(self) -> tuple[jax.Array, jax.Array | None]:
        """The per-row arrays that `residuals` needs, to be cut into blocks."""
        return self.resolved.design.rows, self.resolved.offset

    def residuals(self, g: jax.Array, columns: tuple[jax.Array, jax.Array | None]) -> jax.Array:
        """e, for the scores of one block."""
        z, offset = columns
        e = g - self.resolved.design.fitted(z, self.regression)
        return e if offset is None else e - offset

    def vanishing(self, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Which coefficients have no spread in their scores, and which none in their estimate.

        Zero means no more than rounding and the solver's last error would leave.
        """
        gradient, J, squares = self.derivatives
        size = jnp.abs(J) @ jnp.abs(self.theta)
        noise = 1e-13 * size + jnp.minimum(1e3 * jnp.abs(gradient), 1e-8 * size)
        spread = jnp.sqrt(jnp.maximum(squares - (1 + 1e-12) * self.mean**2, 0.0))
        amplified = jnp.diagonal(self.J_inverse) / jnp.diagonal(J) * (noise + 1e-10 * spread) ** 2
        return spread <= noise, variance * self.count.sum() <= amplified
