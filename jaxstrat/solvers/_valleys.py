"""Newton's method for a penalized loss that may not be convex, such as a network's.

Such a loss lies in bent valleys, where Newton's steps are short and each costs a Hessian. Steps of
L-BFGS are no longer, and far cheaper. The valleys also hold saddles, where two units are alike.

L-BFGS keeps the parameters' own units, as the penalty does. Those of the curvature at the start
took four times as many steps.
"""

from dataclasses import dataclass

import jax
import numpy as np

from jaxstrat._base.status import Status
from jaxstrat._base.types import Array, Carry
from jaxstrat._jax.tracing import tracing
from jaxstrat._numerics.backend import traced_once, xp
from jaxstrat._numerics.branches import only_if
from jaxstrat._numerics.control import while_loop
from jaxstrat._numerics.linalg import invert
from jaxstrat.models._objective import Objective
from jaxstrat.solvers._newton import Newton
from jaxstrat.solvers._protocol import Solution
from jaxstrat.solvers._quasi_newton import descend

_ROUNDS = 4
# A point is level if its squared gradient is under this share of the squared scores.
_LEVEL = 1e-9
# L-BFGS may take this many steps for each that Newton's method may.
_CHEAPER = 25
# A later round starts this share of the parameters' size from where the last one ended.
_SHAKE = 0.02


@dataclass(frozen=True)
class ThroughValleys(Newton):
    """Unless J is definite at the start, L-BFGS goes first. A failure is shaken and tried again."""

    def minimize(self, objective: Objective, start: Array) -> Solution:
        newton = Newton(self.max_steps, self.tolerance)
        if objective.likely_convex or objective.loss.structure.built_in:
            return newton.minimize(objective, start)
        penalized, finish = (
            objective.penalty.present,
            traced_once(lambda t: newton.minimize(objective, t)),
        )
        bent = np.True_
        if objective.hessian_allowed:
            bent = ~invert(objective.derivatives(start).J)[1]
        noise = np.random.default_rng(0).normal(size=len(start))

        def round_(state: Carry) -> Carry:
            last, rounds, _ = state
            size = xp.abs(last.theta) + xp.abs(last.theta).mean()
            theta = last.theta + _SHAKE * (rounds > 0) * size * xp.roll(noise, rounds)
            theta, steps = only_if(
                penalized & (bent | (rounds > 0)),
                lambda pair: descend(objective, pair[0], _CHEAPER * self.max_steps, rescaled=False),
                (theta, np.int32(0)),
            )
            found = finish(theta)
            # Steps that stall short of a level point have met a kink, as they would again.
            again = found.status != Status.OK
            again = (
                penalized
                & again
                & (_is_level(found) | (found.steps >= self.max_steps) & (rounds == 0))
            )
            return found._replace(steps=last.steps + steps + found.steps), rounds + 1, again

        blank = Solution(start, 0, 0)
        if tracing():
            blank = jax.tree.map(xp.zeros_like, jax.eval_shape(finish, start))
        first = blank._replace(theta=start), np.int32(0), np.True_
        return while_loop(lambda state: state[2] & (state[1] < _ROUNDS), round_, first)[0]


def _is_level(solution: Solution) -> Array:
    if solution.derivatives is None:
        return np.False_
    gradient, _, squares = solution.derivatives
    return gradient @ gradient < _LEVEL * squares.sum()
