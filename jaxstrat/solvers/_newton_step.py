"""The step −J⁻¹g, also where J is nearly singular or is not positive definite."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxstrat._base.arrays import Carry
from jaxstrat._base.branches import only_if
from jaxstrat._base.conditioning import is_doubtful, root_from_rows
from jaxstrat._base.conjugate_gradients import Linear
from jaxstrat._base.linalg import invert
from jaxstrat.models._objective import Derivatives

# Past this damping, J isn't finite.
_HOPELESS_DAMPING = 1e30
# A curvature under this share of the squared scores counts as none: a step by it would overflow.
_NO_CURVATURE = 1e-100


class Step(NamedTuple):
    step: jax.Array
    variance: jax.Array  # the diagonal of the inverse that gave it
    damping: jax.Array  # τ, which is 0 if J is positive definite


def usable_diagonal(derivatives: Derivatives) -> jax.Array:
    """The size of J's diagonal, or 0 where that is nothing beside the slope."""
    diagonal, squares = jnp.abs(jnp.diagonal(derivatives.J)), derivatives.squared_scores
    return jnp.where((diagonal < _NO_CURVATURE * squares) & jnp.isfinite(squares), 0.0, diagonal)


def newton_step(
    derivatives: Derivatives, times_J: Linear, scale: jax.Array, first: jax.Array
) -> Step:
    """−(J + τ diag(scale))⁻¹g, for the first τ of 0, `first`, 4 `first`, … that is definite."""
    gradient, J, _ = derivatives
    curved = usable_diagonal(derivatives) > 0
    J = jnp.where(curved[:, None] | ~jnp.eye(len(J), dtype=bool), J, 0.0)

    def attempt(state: Carry) -> Carry:
        tau = jnp.where(state[0] < 0, 0.0, jnp.maximum(4 * state[0], first))
        return tau, *invert(J + jnp.diag(tau * scale))

    tau, inverse, _ = lax.while_loop(
        lambda state: ~state[2] & (state[0] < _HOPELESS_DAMPING),
        attempt,
        (jnp.float64(-1), J, jnp.array(False)),
    )

    def refine(plain: Step) -> Step:
        root, definite = root_from_rows(J, times_J)
        refined = Step(-root @ (gradient @ root), (root**2).sum(1), jnp.zeros_like(tau))
        return jax.tree.map(lambda a, b: jnp.where(definite, a, b), refined, plain)

    plain = Step(-inverse @ gradient, jnp.diagonal(inverse), tau)
    return only_if(is_doubtful(J, inverse, tau == 0), refine, plain)
