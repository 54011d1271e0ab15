"""A solver: the chord method, which computes J seldom and reuses it for several steps."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

import jaxstrat as js


@dataclass(frozen=True)
class Chord(js.solvers.Solver):
    """For a convex loss, from a start that is near enough: it has no line search."""

    steps_per_hessian: int = 3
    max_hessians: int = 20
    tolerance: float = 1e-9

    def minimize(self, objective: js.solvers.Objective, start: jax.Array) -> js.solvers.Solution:
        def one_round(state: tuple) -> tuple:
            theta, _, rounds = state
            inverse = jnp.linalg.inv(objective.derivatives(theta).J)

            def step(_: int, theta: jax.Array) -> jax.Array:
                return theta - inverse @ objective.gradient(theta)

            moved = jax.lax.fori_loop(0, self.steps_per_hessian, step, theta)
            # Under separation the gradient vanishes too, so it is the parameters that must settle.
            settled = jnp.abs(moved - theta).max() <= self.tolerance * (1 + jnp.abs(theta).max())
            return moved, settled, rounds + 1

        def unfinished(state: tuple) -> jax.Array:
            _, settled, rounds = state
            return ~settled & (rounds < self.max_hessians)

        theta, settled, rounds = jax.lax.while_loop(unfinished, one_round, (start, False, 0))
        # A traced solver can't raise, so how it ended is a number.
        status = jnp.where(settled, js.Status.OK, js.Status.NOT_CONVERGED)
        return js.solvers.Solution(theta, status, rounds * self.steps_per_hessian)
